"""A request's results: its artifacts are combined into scratch files, and those are stored, with the manifest last."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from nl2sql_assets.combine.run import run_combine
from nl2sql_assets.project.parameters import as_json
from nl2sql_assets.project.plan import ANSWER
from nl2sql_assets.runtime.binding import combine_settings
from nl2sql_assets.runtime.deliveries import keep_appended_rows, write_tables
from nl2sql_assets.runtime.extraction import artifact_events
from nl2sql_assets.runtime.inputs import without_keys
from nl2sql_assets.runtime.references import Reference, gather
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.supervision import Supervisor
from nl2sql_assets.runtime.watermarks import move_watermarks, note_reached
from nl2sql_assets.storage.artifacts.models import (
    ArtifactRef,
    Manifest,
    ManifestWarning,
    ResultSummary,
    SubQuerySummary,
)
from nl2sql_assets.storage.artifacts.template import RESULT_PREFIX, result_metadata
from nl2sql_assets.storage.artifacts.writer import Staged
from nl2sql_assets.streaming.events import EventLog


@dataclass(frozen=True)
class Results:
    """All that a request will publish. `publish` takes it from here."""

    started_at: float
    references: dict[str, Reference]
    # Every node's column names, for lineage.
    columns: dict[str, list[str]]
    warnings: list[ManifestWarning]
    # The terminal combine nodes' scratch files.
    staged: dict[str, Staged] = field(default_factory=dict)
    cleanup: ExitStack = field(default_factory=ExitStack)

    @property
    def truncated(self) -> bool:
        return any(reference.artifact.truncated for reference in self.references.values())


class Published(NamedTuple):
    manifest: Manifest
    artifacts: dict[str, ArtifactRef]
    seconds: float
    data_references: list[dict[str, Any]]


def make_results(supervisor: Supervisor, earlier_request_id: str | None) -> Results:
    request = supervisor.request
    started_at = time.time()
    request.ensure_still_ours()
    references = gather(request, request.plan.sub_queries, earlier_request_id)
    artifacts = {node_id: reference.artifact for node_id, reference in references.items()}
    columns = {node_id: artifact.columns for node_id, artifact in artifacts.items()}
    warnings = [warning for artifact in artifacts.values() for warning in artifact.warnings]
    is_truncated = any(artifact.truncated for artifact in artifacts.values())
    warnings += note_reached(request, _extracted_by(references), is_truncated=is_truncated)
    for node_id, artifact in artifacts.items():
        supervisor.note(node_id, "done", artifact.row_count)
    if not request.plan.combine:
        return Results(started_at, references, columns, warnings)

    for node_id in request.plan.combine:
        supervisor.note(node_id, "running")
    store = request.workspace.artifacts
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(store.files.scratch_folder(request.tenant_id, request.request_id))
        tests = request.split.join_tests if request.split else []
        tests = [test for test in tests if not (test.taker and artifacts[test.taker].row_count)]
        combined = run_combine(request.plan, store.files, artifacts, folder, combine_settings(request), tests)
        warnings += _advice(request, artifacts)
        columns |= combined.columns
        for node_id, raised in combined.warnings.items():
            warnings += [ManifestWarning(node_id=node_id, **warning._asdict()) for warning in raised]
        staged = {}
        for node_id, path in combined.results.items():
            metadata = result_metadata(request.tenant_id, request.request_id, node_id)
            staged[node_id] = cleanup.enter_context(store.writer.staged(path, metadata, combined.warnings[node_id]))
            upstream = request.plan.upstream_sub_queries(node_id)
            staged[node_id].truncated = any(artifacts[name].truncated for name in upstream)
        supervisor.check_limits()
        return Results(started_at, references, columns, warnings, staged, cleanup.pop_all())


def publish(supervisor: Supervisor, results: Results, events: EventLog) -> Published:
    request = supervisor.request
    with results.cleanup:
        request.ensure_still_ours()
        artifacts = {node_id: _store(request, node_id, results, events) for node_id in request.plan.terminals()}
        for node_id in request.plan.combine:
            stored = artifacts.get(node_id)
            supervisor.note(node_id, "done", stored.row_count if stored else None)
        supervisor.save_progress()
        supervisor.check_limits()
        data_references = _write_sinks(request, results, events)
        request.ensure_still_ours()
        manifest = _manifest(request, results, artifacts)
        request.workspace.artifacts.write_manifest(request.tenant_id, request.request_id, manifest)
        keep_appended_rows(request)
        move_watermarks(request)
    return Published(manifest, artifacts, round(time.time() - results.started_at, 3), data_references)


def _advice(request: Request, artifacts: Mapping[str, ArtifactRef]) -> list[ManifestWarning]:
    if request.split is None:
        return []
    from nl2sql_assets.runtime.advice import missing_values

    of_keys = [ManifestWarning(node_id=ANSWER, **each.model_dump()) for each in request.split.advice]
    return [*of_keys, *missing_values(request, request.split, artifacts)]


def _write_sinks(request: Request, results: Results, events: EventLog) -> list[dict[str, Any]]:
    """Last of all, so that a table gets no rows of a request that fails elsewhere."""
    if request.plan.is_adhoc and not any(request.plan.sinks()):
        return []
    request.ensure_still_ours()
    rows = {node_id: staged.rows for node_id, staged in results.staged.items()}
    with ExitStack() as opened:
        for node_id in request.plan.node_sinks().keys() - rows.keys():
            artifact = results.references[node_id].artifact
            rows[node_id] = opened.enter_context(
                request.workspace.artifacts.files.parquet(artifact.uri, artifact.bytes)
            )
        return without_keys(request.plan, write_tables(request, rows, _extracted_by(results.references), events))


def _extracted_by(references: Mapping[str, Reference]) -> dict[str, str]:
    return {node_id: reference.request_id for node_id, reference in references.items()}


def _store(request: Request, node_id: str, results: Results, events: EventLog) -> ArtifactRef:
    writer = request.workspace.artifacts.writer
    metadata = result_metadata(request.tenant_id, request.request_id, node_id)
    is_sub_query = node_id in results.references
    event_name = RESULT_PREFIX + node_id if is_sub_query else node_id
    with artifact_events(request, event_name, metadata, events) as outcome:
        if is_sub_query:
            artifact = writer.link(results.references[node_id].artifact, metadata)
        else:
            artifact = writer.commit(results.staged[node_id])
        outcome["rows_affected"] = artifact.row_count
    return artifact


def _manifest(request: Request, results: Results, artifacts: Mapping[str, ArtifactRef]) -> Manifest:
    plan = request.plan
    sub_queries = [
        SubQuerySummary(
            datasource=plan.sub_queries[node_id].datasource,
            request_id=reference.request_id,
            seconds=reference.seconds,
            tables=reference.tables,
            **reference.artifact.model_dump(),
        )
        for node_id, reference in results.references.items()
    ]
    return Manifest(
        request_id=request.request_id,
        tenant_id=request.tenant_id,
        plan=plan.name,
        created_at=datetime.now(UTC),
        parameters=as_json(request.parameters),
        user_id=request.caller.user_id,
        roles=list(request.caller.user.roles or ()) if request.caller.user else [],
        question=request.question,
        sql=plan.sql,
        results=[ResultSummary(node_id=node_id, **artifact.model_dump()) for node_id, artifact in artifacts.items()],
        sub_queries=sub_queries,
        inputs=plan.inputs_by_node(),
        combine_seconds=round(time.time() - results.started_at, 3) if plan.combine else None,
        warnings=results.warnings,
    )
