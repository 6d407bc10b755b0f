"""Combining a request's artifacts, and publishing its results with the manifest last."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from nl2sql_assets.project.parameters import RESERVED, as_json
from nl2sql_assets.runtime.references import Reference, gather
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.storing import artifact_events, table_sinks, write_table
from nl2sql_assets.storage.artifacts.models import (
    ArtifactRef,
    Manifest,
    ManifestWarning,
    ResultSummary,
    SubQuerySummary,
)
from nl2sql_assets.storage.artifacts.template import RESULT_PREFIX, result_metadata
from nl2sql_assets.streaming.events import EventLog

if TYPE_CHECKING:
    import polars as pl


@dataclass
class Publication:
    """A request's results, not written yet. `run` fills in the fields below `earlier_request_id`."""

    request: Request
    events: EventLog
    earlier_request_id: str | None = None
    results: dict[str, ArtifactRef] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)
    data_references: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0

    def run(self) -> Manifest:
        request, plan, started = self.request, self.request.plan, time.monotonic()
        artifacts = request.workspace.artifacts
        request.ensure_still_ours()
        references = gather(request, self.earlier_request_id)
        self.columns = {node_id: reference.artifact.columns for node_id, reference in references.items()}
        warnings = [warning for reference in references.values() for warning in reference.artifact.warnings]
        if plan.combine:
            warnings += self._combine(references)
        for node_id in plan.terminals():
            if node_id in references:
                self._link(node_id, references[node_id].artifact)
        manifest = Manifest(
            request_id=request.request_id,
            tenant_id=request.tenant_id,
            plan=plan.name,
            created_at=datetime.now(UTC),
            parameters=as_json(request.parameters),
            results=[
                ResultSummary(node_id=node_id, **self.results[node_id].model_dump()) for node_id in plan.terminals()
            ],
            sub_queries=[
                SubQuerySummary(
                    datasource=plan.sub_queries[node_id].datasource,
                    request_id=reference.request_id,
                    seconds=reference.seconds,
                    **reference.artifact.model_dump(),
                )
                for node_id, reference in references.items()
            ],
            warnings=warnings,
        )
        request.ensure_still_ours()
        artifacts.write_manifest(request.tenant_id, request.request_id, manifest)
        self.seconds = round(time.monotonic() - started, 3)
        return manifest

    def _combine(self, references: Mapping[str, Reference]) -> list[ManifestWarning]:
        # Imported here because a plan with no combine nodes needs no polars.
        from nl2sql_assets.combine.graph import combine, combine_errors
        from nl2sql_assets.combine.memory import memory_budget

        request, plan = self.request, self.request.plan
        artifacts = request.workspace.artifacts
        read = {name for node_id in plan.combine for name in plan.inputs(node_id)}
        with (
            artifacts.files.scratch_folder(request.tenant_id, request.request_id) as spill_folder,
            memory_budget(request.workspace.project.config.results.memory_budget_mb, spill_folder) as budget,
        ):
            scans = {name: artifacts.scan_parquet(found.artifact) for name, found in references.items() if name in read}
            combined = combine(plan, scans, {**request.parameters, RESERVED: request.tenant_id}, budget)
            self.columns |= {node_id: node.schema.names() for node_id, node in combined.nodes.items()}
            warnings = [
                ManifestWarning(node_id=node_id, **warning._asdict())
                for node_id, raised in combined.warnings.items()
                for warning in raised
            ]
            for node_id in filter(plan.combine.__contains__, plan.terminals()):
                truncated = any(references[name].artifact.truncated for name in plan.upstream_sub_queries(node_id))
                with combine_errors(node_id):
                    self._write(node_id, combined.nodes[node_id].frame, truncated)
                warnings += self.results[node_id].warnings
        return warnings

    def _write(self, node_id: str, frame: "pl.LazyFrame", truncated: bool) -> None:
        from nl2sql_assets.storage.artifacts.frames import frame_batches

        request, sink = self.request, self.request.plan.combine[node_id].sink
        writer = request.workspace.artifacts.writer
        metadata = result_metadata(request.tenant_id, request.request_id, node_id)
        with artifact_events(request, node_id, metadata, self.events) as outcome, ExitStack() as stack:
            staged = stack.enter_context(writer.stage(frame_batches(frame), metadata))
            staged.truncated = truncated
            request.ensure_still_ours()
            if sink:
                tables = stack.enter_context(table_sinks(request, node_id, [sink], self.events, {}))
                write_table(tables, sink, staged.rows)
                self.data_references += tables.references()
            self.results[node_id] = writer.commit(staged)
            outcome["rows_affected"] = staged.rows.row_count

    def _link(self, node_id: str, artifact: ArtifactRef) -> None:
        request = self.request
        metadata = result_metadata(request.tenant_id, request.request_id, node_id)
        with artifact_events(request, RESULT_PREFIX + node_id, metadata, self.events) as outcome:
            self.results[node_id] = request.workspace.artifacts.writer.link(artifact, metadata)
            outcome["rows_affected"] = artifact.row_count
