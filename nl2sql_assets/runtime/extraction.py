"""One sub-query: its rows are read into a scratch file, and that file is stored as its artifact."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.errors import Misfit, QueryError, TooManyKeys
from nl2sql_assets.project.datasource import LOCATION_KEYS
from nl2sql_assets.project.split import TableQuery
from nl2sql_assets.project.tables import TableId
from nl2sql_assets.runtime.binding import binding_meanwhile, reading_of
from nl2sql_assets.runtime.deliveries import PageSinks
from nl2sql_assets.runtime.dialects import statement_for
from nl2sql_assets.runtime.increments import increment_of
from nl2sql_assets.runtime.inputs import read_inputs, without_keys
from nl2sql_assets.runtime.references import Reference, gather, kept, reused, save_reference
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.supervision import Supervisor
from nl2sql_assets.runtime.truncation import unwanted_cut
from nl2sql_assets.sources.choice import source_for, source_version
from nl2sql_assets.sources.protocol import Outlets
from nl2sql_assets.storage.artifacts.models import TableRead
from nl2sql_assets.storage.artifacts.sizes import refuse_large_cells
from nl2sql_assets.storage.artifacts.template import sub_query_metadata
from nl2sql_assets.storage.artifacts.writer import Metadata, Staged
from nl2sql_assets.storage.state.variables import Variables
from nl2sql_assets.storage.withholding import Rules
from nl2sql_assets.streaming.batches import Batches, SourceReport
from nl2sql_assets.streaming.events import EventLog, sink_events

Tell = Callable[[str], object]


@dataclass(frozen=True)
class Extracted:
    """All of a sub-query's rows, in a scratch file. `store_extracted` takes it from here."""

    staged: Staged
    started_at: float
    report: SourceReport
    data_references: list[dict[str, Any]]
    # The figures of the sink.done event, which is written when `cleanup` closes.
    outcome: dict[str, Any]
    source_version: str | None
    cleanup: ExitStack


class Slot(NamedTuple):
    pool: str
    size: int | None
    holder: str

    @property
    def waiting(self) -> str:
        return f"Waiting: the datasource allows {self.size} sub-queries at a time."


def upstream_of(request: Request, node_id: str, earlier_request_id: str | None) -> dict[str, Reference]:
    """The artifacts of all sub-queries that this one depends on, borrowed where they did not run here."""
    return gather(request, request.plan.upstream_sub_queries(node_id) - {node_id}, earlier_request_id)


def extract(
    supervisor: Supervisor, node_id: str, upstream: Mapping[str, Reference], events: EventLog, tell: Tell
) -> Extracted | Reference:
    """Read the sub-query, unless a stored artifact will do."""
    request = supervisor.request
    if reference := kept(request, node_id):
        tell("Kept the artifact that an earlier attempt at this request finished.")
        return reference
    query = request.plan.sub_queries[node_id]
    version = source_version(reading_of(request, node_id, {})) if query.reuse_seconds else None
    may_reuse = query.reuse_seconds and not (query.incremental or query.sink)
    if may_reuse and (reference := reused(request, node_id, version)):
        tell(f"Reused the artifact that request {reference.request_id} extracted.")
        return reference
    slot = datasource_slot(request, node_id)
    with request.workspace.leases.slot(*slot, lambda: tell(slot.waiting)), binding_meanwhile(supervisor):
        read = partial(_read, supervisor, node_id, upstream, events, version)
        inputs = partial(read_inputs, request.workspace.artifacts.files, request.plan, node_id, upstream)
        return _read_table(query, read, inputs) if isinstance(query, TableQuery) else read(inputs())


def store_extracted(supervisor: Supervisor, node_id: str, rows: Extracted | Reference) -> Reference:
    request = supervisor.request
    if isinstance(rows, Reference):
        supervisor.note(node_id, "done", rows.artifact.row_count)
        return rows
    with rows.cleanup:
        supervisor.check_limits()
        request.ensure_still_ours()
        artifact = request.workspace.artifacts.writer.commit(rows.staged)
        rows.outcome["rows_affected"] = artifact.row_count
    reference = Reference(
        artifact=artifact,
        request_id=request.request_id,
        extracted_at=rows.started_at,
        seconds=round(time.time() - rows.started_at, 3),
        data_references=without_keys(request.plan, rows.data_references),
        metadata=rows.report.metadata,
        tables=_tables_read(request, node_id, rows.report),
        source_version=rows.source_version,
    )
    save_reference(request, node_id, reference)
    supervisor.note(node_id, "done", artifact.row_count)
    return reference


def artifact_events(
    request: Request, node_id: str, metadata: Metadata, events: EventLog
) -> AbstractContextManager[dict[str, Any]]:
    uri = request.workspace.artifacts.template.render(metadata)
    return sink_events(events, node_id, {"sink_type": "parquet", "uri": uri})


def datasource_slot(request: Request, node_id: str) -> Slot:
    name = request.plan.sub_queries[node_id].datasource
    settings = request.project.datasource_settings(request.tenant_id, name)
    own = request.project.tenant(request.tenant_id).datasources.get(name)
    pool = f"datasource/{name}"
    # A tenant with its own server, or its own limit, does not count against the shared one.
    if (
        own is not None
        and request.tenant_id in request.project.tenant_ids
        and own.model_fields_set & {*LOCATION_KEYS, "max_concurrent"}
    ):
        pool += f"@{request.tenant_id}"
    size = settings.max_concurrent if settings else None
    return Slot(pool, size, f"{request.run_id}/{request.plan.name}/{node_id}")


def _read_table(
    query: TableQuery, read: Callable[[Mapping[str, Keys]], Extracted], inputs: Callable[[], Mapping[str, Keys]]
) -> Extracted:
    """A statement's keys only save time, so too many of them are left out."""
    try:
        with suppress(TooManyKeys):
            keys = inputs()
            if all(len(each.values) <= query.most_keys for each in keys.values()):
                return read(keys)
        return read({})
    except Misfit as misfit:
        column = query.columns.get(misfit.column, "nl2sql_")
        raise QueryError(misfit.in_a_table("" if column.startswith("nl2sql_") else column)) from None


def _read(
    supervisor: Supervisor,
    node_id: str,
    upstream: Mapping[str, Reference],
    events: EventLog,
    version: str | None,
    inputs: Mapping[str, Keys],
) -> Extracted:
    request = supervisor.request
    query = request.plan.sub_queries[node_id]
    metadata = sub_query_metadata(request.tenant_id, request.request_id, request.plan, node_id)
    started_at = time.time()
    report = SourceReport()
    supervisor.note(node_id, "running", 0)
    with ExitStack() as cleanup:
        outcome = cleanup.enter_context(artifact_events(request, node_id, metadata, events))
        increment, reading = increment_of(request, node_id), reading_of(request, node_id, inputs)
        if increment:
            reading = replace(reading, parameters={**reading.parameters, **increment.parameters})
        sinks, writer = PageSinks(request, node_id, events, increment), request.workspace.artifacts.writer
        variables = Variables(request.workspace.state, request.tenant_id, request.request_id, node_id)
        with closing(sinks.tables):
            batches = source_for(reading).read(Outlets(report, events, sinks, variables, request.workspace))
            staged = cleanup.enter_context(writer.stage(_counted(batches, supervisor, node_id), metadata, query.types))
        warnings = [*staged.warnings, *report.warnings]
        if report.truncated and reading.datasource.settings.base_url is None:
            cut = f"Sub-query '{node_id}' is truncated: reading stopped at max_rows ({reading.cap}) with more to come."
            warnings.append(ColumnWarning("max_rows_reached", None, cut))
        if error := unwanted_cut(request, node_id, {warning.code for warning in warnings}):
            raise error
        if increment and (new_rows := increment.new_rows(staged.rows)):
            staged = cleanup.enter_context(writer.stage(new_rows, metadata))
        staged.truncated = report.truncated or any(each.artifact.truncated for each in upstream.values())
        staged.warnings = warnings
        return Extracted(staged, started_at, report, sinks.tables.references(), outcome, version, cleanup.pop_all())


def _tables_read(request: Request, node_id: str, report: SourceReport) -> list[TableRead]:
    query = request.plan.sub_queries[node_id]
    if isinstance(query, TableQuery) and request.project.means_answers(query.datasource):
        from nl2sql_assets.sources.answers import tables_behind

        return tables_behind(request.workspace, request.caller, query)
    settings = request.project.written_datasource(request.caller, query.datasource).settings
    tables = report.tables
    if settings.url is not None and settings.tables is None and not tables:
        # The operator may list them later. SQL that the parser does not know reads one that is never listed.
        statement = statement_for(request.project, request.tenant_id, query.datasource, query.sql or "")
        named = {(table.name, f"{table.db}.{table.name}".removeprefix(".")) for table in statement.tables()}
        tables = [TableId(names) for names in sorted(named)] if statement.tree else [TableId((), False)]
    rules = Rules(request.project, request.caller, query.datasource)
    return [*rules.record(tables), *rules.record(report.tables_of_rules, by_rule=True)]


def _counted(batches: Batches, supervisor: Supervisor, node_id: str) -> Batches:
    rows = 0
    with closing(batches):
        for batch in batches:
            refuse_large_cells(batch, supervisor.request.caller.limits)
            rows += batch.num_rows
            supervisor.note(node_id, "running", rows)
            supervisor.progress.rows(node_id, rows)
            yield batch
