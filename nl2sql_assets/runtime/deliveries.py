"""A request's rows in table sinks: when they are written, and how those of a failed request are taken back.

A table and the manifest share no transaction. So a table is noted before rows are appended to it, and the note is
dropped once the request is published. Rows whose note outlives their request are deleted by their stamps.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.errors import Nl2sqlError, StoreError
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.runtime.increments import Increment
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.retention.claims import claimed
from nl2sql_assets.storage.state.appended import Appended, AppendedRows
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.events import EventLog

if TYPE_CHECKING:
    from nl2sql_assets.sinks.tables import TableSinks


class PageSinks:
    """The sinks in a sub-query's rules, for one attempt at it."""

    def __init__(self, request: Request, node_id: str, events: EventLog, increment: Increment | None) -> None:
        self._request = request
        self._node_id = node_id
        self._increment = increment
        self._noted: set[Appended] = set()
        self.tables = _table_sinks(request.workspace, request.tenant_id, events)
        if request.plan.page_sinks_of(node_id):
            request.ensure_still_ours()
            earlier = {"tenant_id": request.tenant_id, "owner_id": request.request_id, "node_id": node_id}
            AppendedRows(request.workspace.state).hand_to(None, **earlier)

    def write(self, sink: Sink, batch: pa.RecordBatch, case_index: int | None = None) -> None:
        from nl2sql_assets.sinks.tables import Delivery

        types = self._request.plan.sub_queries[self._node_id].types
        new = partial(self._increment.new_in_page, (sink.datasource, sink.table)) if self._increment else None
        note = _note_of(self._request, self._node_id, sink)
        if sink.mode == "append" and note not in self._noted:
            AppendedRows(self._request.workspace.state).note(note)
            self._noted.add(note)
        delivery = Delivery(self._request.request_id, self._node_id, sink, lambda: [batch], case_index)
        self.tables.write_page(delivery, types, new)


def write_tables(
    request: Request, rows: Mapping[str, ParquetReader], extracted_by: Mapping[str, str], events: EventLog
) -> list[dict[str, Any]]:
    """Writes the nodes' sinks, after taking back what failed requests left. Returns a reference for each table."""
    from nl2sql_assets.sinks.tables import Delivery

    workspace, notes = request.workspace, AppendedRows(request.workspace.state)
    for node_id, request_id in extracted_by.items():
        if request_id != request.request_id and request.plan.page_sinks_of(node_id):
            notes.hand_to(request.request_id, tenant_id=request.tenant_id, request_id=request_id, node_id=node_id)
    sinks = request.plan.node_sinks()
    with closing(_table_sinks(workspace, request.tenant_id, events)) as tables:
        for note in notes.find(tenant_id=request.tenant_id, plan=request.plan.name):
            if note.owner_id != request.request_id or not request.plan.page_sinks_of(note.node_id):
                _take_back(workspace, note, tables, request.request_id)
        for node_id, sink in sinks.items():
            if sink.mode == "append":
                notes.note(_note_of(request, node_id, sink))
        tables.write(
            [
                Delivery(request.request_id, node_id, sink, partial(_batches, rows[node_id]))
                for node_id, sink in sinks.items()
            ]
        )
        return tables.references()


def keep_appended_rows(request: Request) -> None:
    """Once the request is published. Whoever finds a note that is left here does the same."""
    if any(request.plan.sinks()):
        with suppress(StoreError):
            AppendedRows(request.workspace.state).forget(tenant_id=request.tenant_id, owner_id=request.request_id)


@contextmanager
def taking_back_purged_rows(workspace: Workspace) -> Iterator[None]:
    """Around a purge or an erase, after which a published request can no longer be told from a failed one."""
    failed = []
    # On a full disk, the purge comes first.
    with suppress(StoreError):
        notes = AppendedRows(workspace.state)
        for note in notes.find():
            if note.owner_id and workspace.is_published(note.tenant_id, note.owner_id):
                notes.forget(**note.key)
            else:
                failed.append(note)
    yield
    failures = []
    for note in failed:
        if workspace.requests.get(note.tenant_id, note.owner_id or note.request_id) is None:
            try:
                with closing(_table_sinks(workspace, note.tenant_id, None)) as tables:
                    _take_back(workspace, note, tables, None)
            except Nl2sqlError as error:
                failures.append(error)
    if failures:
        raise failures[0]


def _take_back(workspace: Workspace, note: Appended, tables: "TableSinks", own_id: str | None) -> None:
    """Leaves the rows of a request that is under way."""
    project, notes, tenant_id = workspace.project, AppendedRows(workspace.state), note.tenant_id
    others = {note.request_id, note.owner_id or note.request_id} - {own_id}
    with claimed(workspace, tenant_id, map(str, others), "sink") as held:
        record = workspace.requests.get(tenant_id, note.owner_id or "")
        if held != others or notes.find(**note.key) != [note] or (record and record.state == "between_steps"):
            return
        is_published = note.owner_id is not None and workspace.is_published(tenant_id, note.owner_id)
        settings = project.has_tenant(tenant_id) and project.datasource_settings(tenant_id, note.datasource)
        if not is_published and settings and settings.writable:
            if note.owner_id not in (None, own_id):
                # Or a resume would keep the artifact, and not write its pages again.
                workspace.requests.forget_artifact(tenant_id, str(note.owner_id), note.node_id)
            tables.delete(note.datasource, note.schema_name or None, note.table_name, note.request_id, note.node_id)
        notes.forget(**note.key)


def _note_of(request: Request, node_id: str, sink: Sink) -> Appended:
    table = sink.datasource, sink.schema_name or "", sink.table
    return Appended(request.tenant_id, request.request_id, node_id, *table, request.plan.name, request.request_id)


def _table_sinks(workspace: Workspace, tenant_id: str, events: EventLog | None) -> "TableSinks":
    from nl2sql_assets.sinks.tables import TableSinks

    project = workspace.project
    return TableSinks(lambda name: project.datasource(project.caller(tenant_id), name), tenant_id, events)


def _batches(rows: ParquetReader) -> Iterator[pa.RecordBatch]:
    return rows.batches() if rows.row_count else iter([empty_batch(rows.schema)])
