"""What `run` and `resume` return."""

from datetime import UTC, datetime

from nl2sql_assets.storage.artifacts.models import ArtifactRef, Manifest, Page, Record
from nl2sql_assets.storage.artifacts.template import result_metadata
from nl2sql_assets.storage.workspace import Workspace


class RunOutcome(Record):
    """A published request."""

    tenant_id: str
    request_id: str
    run_id: str
    manifest: Manifest
    computed_artifacts: dict[str, ArtifactRef]
    terminal_results: dict[str, Page]


def outcome_of(workspace: Workspace, tenant_id: str, request_id: str, run_id: str) -> RunOutcome:
    reader = workspace.reader(tenant_id)
    manifest = reader.manifest(request_id)
    preview_rows = workspace.project.config.results.preview_rows
    computed = {}
    for result in manifest.results:
        metadata = result_metadata(tenant_id, request_id, result.node_id)
        computed[result.node_id] = ArtifactRef(
            **result.model_dump(),
            **workspace.artifacts.writer.placement(metadata),
            created_at=manifest.created_at or datetime.now(UTC),
            warnings=[warning for warning in manifest.warnings if warning.node_id == result.node_id],
        )
    return RunOutcome(
        tenant_id=tenant_id,
        request_id=request_id,
        run_id=run_id,
        manifest=manifest,
        computed_artifacts=computed,
        terminal_results={node_id: reader.page(request_id, node_id, 0, preview_rows) for node_id in computed},
    )
