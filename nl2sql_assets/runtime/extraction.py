"""Running one sub-query into its artifact."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from nl2sql_assets.project.datasource import LOCATION_KEYS
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.runtime.references import Reference, kept, record, reused
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.storing import artifact_events, table_sinks, write_table
from nl2sql_assets.sources.sql.source import read_sql
from nl2sql_assets.storage.artifacts.template import sub_query_metadata
from nl2sql_assets.streaming.batches import Batches, SourceReport
from nl2sql_assets.streaming.events import EventLog


@dataclass
class Extraction:
    """A sub-query that has not run yet. Its rows move only inside `run`, straight to the store."""

    request: Request
    node_id: str
    events: EventLog
    note: Callable[[str], object]
    on_rows: Callable[[int], object]

    def run(self) -> Reference:
        if reference := kept(self.request, self.node_id):
            self.note("Kept the artifact that an earlier attempt at this request finished.")
        elif reference := reused(self.request, self.node_id):
            self.note(f"Reused the artifact that request {reference.request_id} extracted.")
        else:
            pool, size, holder = datasource_slot(self.request, self.node_id)
            waiting = f"Waiting: the datasource allows {size} sub-queries at a time."
            with self.request.workspace.leases.slot(pool, size, holder, lambda: self.note(waiting)):
                reference = record(self.request, self.node_id, self._extract())
        return reference

    def _extract(self) -> Reference:
        request, query = self.request, self.request.plan.sub_queries[self.node_id]
        writer = request.workspace.artifacts.writer
        metadata = sub_query_metadata(request.tenant_id, request.request_id, request.plan, self.node_id)
        sinks = [sink for at, sink in request.plan.sinks() if at[:2] == ("sub_queries", self.node_id)]
        started, report = time.time(), SourceReport()
        with artifact_events(request, self.node_id, metadata, self.events) as outcome, ExitStack() as stack:
            tables: Any = None
            if sinks or query.http:
                request.ensure_still_ours()
                tables = stack.enter_context(table_sinks(request, self.node_id, sinks, self.events, query.types))
            staged = stack.enter_context(writer.stage(self._counted(self._read(report, tables)), metadata, query.types))
            staged.truncated = report.truncated
            staged.warnings += report.warnings
            request.ensure_still_ours()
            if query.sink:
                write_table(tables, query.sink, staged.rows)
            artifact = writer.commit(staged)
            outcome["rows_affected"] = artifact.row_count
            data_references = tables.references() if tables else []
        return Reference(
            artifact=artifact,
            request_id=request.request_id,
            extracted_at=started,
            seconds=round(time.time() - started, 3),
            data_references=data_references,
            metadata=report.metadata,
        )

    def _read(self, report: SourceReport, tables: Any) -> Batches:
        request, query = self.request, self.request.plan.sub_queries[self.node_id]
        project = request.workspace.project
        datasource = project.datasource(request.tenant_id, query.datasource)
        batch_size = project.config.results.fetch_batch_size
        if query.sql is not None:
            parameters = {**request.parameters, RESERVED: request.tenant_id}
            return read_sql(
                query.sql, parameters, datasource, max_rows=query.max_rows, batch_size=batch_size, report=report
            )
        from nl2sql_assets.sources.http.source import read_http
        from nl2sql_assets.storage.state.variables import Variables

        return read_http(
            self.node_id,
            query,
            datasource,
            tenant_id=request.tenant_id,
            request_id=request.request_id,
            parameters=request.parameters,
            batch_size=batch_size,
            events=self.events,
            variables=Variables(request.workspace.state, request.tenant_id, request.request_id, self.node_id),
            sinks=tables,
            report=report,
        )

    def _counted(self, batches: Batches) -> Batches:
        rows = 0
        with closing(batches):
            for batch in batches:
                rows += batch.num_rows
                self.on_rows(rows)
                yield batch


def datasource_slot(request: Request, node_id: str) -> tuple[str, int | None, str]:
    """The pool that the sub-query takes a slot in, the pool's size, and the holder's name."""
    project, name = request.workspace.project, request.plan.sub_queries[node_id].datasource
    settings = project.datasource_settings(request.tenant_id, name)
    own = project.tenant(request.tenant_id).datasources.get(name)
    # A tenant with its own server, or its own limit, does not count against the shared one.
    separate = own is not None and own.model_fields_set & {*LOCATION_KEYS, "max_concurrent"}
    pool = f"datasource/{name}@{request.tenant_id}" if separate else f"datasource/{name}"
    return pool, settings.max_concurrent if settings else None, f"{request.run_id}/{request.plan.name}/{node_id}"
