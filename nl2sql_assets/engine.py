"""The Python facade: run plans, read results, manage storage."""

import os
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.folder import PLAN_SUFFIXES, Project
from nl2sql_assets.project.ids import check_token
from nl2sql_assets.project.loading import parse_plan, read_plan
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.progress import Progress
from nl2sql_assets.storage.artifacts.models import ArtifactRef, Manifest, Page, Record
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.artifacts.template import result_metadata
from nl2sql_assets.storage.retention.settings import check_store_settings
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.protocol import ResultStore

# Reading results must start fast, so whatever only a run needs is imported when one starts.
if TYPE_CHECKING:
    from nl2sql_assets.runtime.request import Request
    from nl2sql_assets.storage.retention.storage import Storage

PlanSource = str | os.PathLike[str] | Mapping[str, Any]


class RunOutcome(Record):
    """A published request."""

    tenant_id: str
    request_id: str
    run_id: str
    manifest: Manifest
    computed_artifacts: dict[str, ArtifactRef]
    terminal_results: dict[str, Page]


class Engine:
    def __init__(self, workspace: Workspace) -> None:
        """Use `Engine.load`."""
        self._workspace = workspace

    @classmethod
    def load(cls, project_dir: str | os.PathLike[str] | None = None, *, results: ResultStore | None = None) -> Self:
        """Open a project: this folder, else $NL2SQL_PROJECT, else the current one. `results` replaces its store."""
        return cls(open_workspace(project_dir, results))

    def run(
        self,
        plan: PlanSource,
        *,
        tenant: str,
        parameters: Mapping[str, Any] | None = None,
        request_id: str | None = None,
    ) -> RunOutcome:
        """Run a saved plan by name, or an ad-hoc one from a file or a dict. Raises unless it is published."""
        return run_plan(
            self._workspace, find_plan(self._workspace.project, plan), tenant, parameters or {}, request_id, Progress()
        )

    def resume(self, request_id: str, *, tenant: str) -> RunOutcome:
        """Finish a failed or killed request, keeping its finished sub-queries."""
        return resume_request(self._workspace, tenant, request_id, Progress())

    def results(self, tenant: str) -> ResultReader:
        return self._workspace.reader(tenant)

    @property
    def storage(self) -> "Storage":
        from nl2sql_assets.storage.retention.storage import Storage

        return Storage(self._workspace)


def open_workspace(project_dir: str | os.PathLike[str] | None, results: ResultStore | None = None) -> Workspace:
    workspace = Workspace(Project(project_dir), results)
    check_store_settings(workspace)
    return workspace


def find_plan(project: Project, source: PlanSource) -> Plan:
    if isinstance(source, Mapping):
        return parse_plan(dump_yaml(source).encode())
    path = Path(source)
    if isinstance(source, str) and path.name == source and path.suffix.lower() not in PLAN_SUFFIXES:
        return project.plan(source)
    return read_plan(
        path if path.exists() or not (project.folder / path).exists() else project.folder / path, str(source)
    )


def run_plan(
    workspace: Workspace,
    plan: Plan,
    tenant_id: str,
    parameters: Mapping[str, Any],
    request_id: str | None,
    progress: Progress,
) -> RunOutcome:
    from nl2sql_assets.runtime.request import Request

    run_id = str(uuid.uuid4())
    request_id = run_id if request_id is None else request_id
    return _execute(Request(workspace, plan, tenant_id, request_id, run_id, parameters), progress)


def resume_request(workspace: Workspace, tenant_id: str, request_id: str, progress: Progress) -> RunOutcome:
    from nl2sql_assets.runtime.request import Request, unknown_request

    workspace.project.tenant(tenant_id)
    record = workspace.requests.get(tenant_id, check_token(request_id, "request id"))
    if record is None:
        raise unknown_request(tenant_id, request_id)
    plan = parse_plan(record.adhoc_plan.encode()) if record.adhoc_plan else workspace.project.plan(record.plan)
    return _execute(Request(workspace, plan, tenant_id, request_id, str(uuid.uuid4()), resuming=True), progress)


def _execute(request: "Request", progress: Progress) -> RunOutcome:
    from nl2sql_assets.runtime.health import check_execution

    check_execution(request.workspace)
    with request.claimed() as claimed, claimed.tenant_slot(progress.waiting):
        from nl2sql_assets.orchestration.launcher import launch

        launch(claimed, progress)
        return _outcome(claimed)


def _outcome(request: "Request") -> RunOutcome:
    workspace, tenant_id, request_id = request.workspace, request.tenant_id, request.request_id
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
        run_id=request.run_id,
        manifest=manifest,
        computed_artifacts=computed,
        terminal_results={node_id: reader.page(request_id, node_id, 0, preview_rows) for node_id in computed},
    )
