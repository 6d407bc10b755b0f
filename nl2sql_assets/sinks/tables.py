"""The table sinks of one attempt at one node."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from typing import Any, Self

import pyarrow as pa

from nl2sql_assets.databases.column_type import Unwritable
from nl2sql_assets.databases.connections import datasource_url
from nl2sql_assets.databases.writer import TableName, TableWriter
from nl2sql_assets.errors import ConfigError, ConnectionLost, Nl2sqlError, SinkError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.sink_spec import Sink, has_template
from nl2sql_assets.sinks.rows import KeyRange, typed_columns
from nl2sql_assets.sinks.table import SinkTable
from nl2sql_assets.streaming.background import produced
from nl2sql_assets.streaming.events import EventLog, sink_events
from nl2sql_assets.streaming.stopping import raise_if_stopped, sleep

_DEADLOCK_ATTEMPTS = 8
_DEADLOCK_PAUSE_SECONDS = 0.02
# How long a stopped step waits for its statement to end on the server.
_INTERRUPT_SECONDS = 1

# By name, so that only the driver in use is imported.
_WRITERS = {
    "postgresql": "postgres.writer:PostgresWriter",
    "mysql": "mysql.writer:MySqlWriter",
    "sqlite": "sqlite.writer:SqliteWriter",
}


@dataclass
class _Destination:
    datasource: Datasource
    sink_type: str
    table: SinkTable
    cleared: bool = False
    row_count: int = 0
    key_range: KeyRange = field(default_factory=KeyRange)

    def described(self) -> dict[str, Any]:
        return {"sink_type": self.sink_type, "table": str(self.table.name)[:300]}


class TableSinks:
    """Entering deletes what earlier attempts appended, so a retry that writes nothing leaves nothing."""

    def __init__(
        self,
        sinks: Sequence[Sink],
        datasource_for: Callable[[str], Datasource],
        *,
        tenant_id: str,
        request_id: str,
        node_id: str,
        events: EventLog,
        types: Mapping[str, str],
    ) -> None:
        self._sinks = sinks
        self._datasource_for = datasource_for
        self._events = events
        self._types = types
        self._node_id = node_id
        self._stamps = {"tenant_id": tenant_id, "request_id": request_id, "node_id": node_id}
        self._destinations: dict[tuple[str, TableName], _Destination] = {}
        self._writers: dict[str, TableWriter] = {}

    def __enter__(self) -> Self:
        try:
            for sink in self._sinks:
                # A table that a template names is cleared when it is first written.
                if not has_template(sink.table):
                    self._clear_at_start(sink)
        finally:
            # The first write may be hours away, and servers drop idle connections.
            self._disconnect()
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()

    def write(self, sink: Sink, batch: pa.RecordBatch, case_index: int | None = None) -> None:
        """Commit one page or batch."""
        destination = self._destination(sink)

        def work(columns_added: list[str], writer: TableWriter) -> None:
            columns = typed_columns(batch, self._types)
            destination.table.write(writer, sink, columns, batch.num_rows, columns_added)
            for name in sink.key:
                if name in columns:
                    destination.key_range.add(name, columns[name])

        with sink_events(self._events, self._node_id, destination.described() | {"case_index": case_index}) as outcome:
            self._clear(sink, destination)
            self._attempt(destination, partial(work, outcome["columns_added"]), case_index)
            outcome["rows_affected"] = batch.num_rows
        destination.row_count += batch.num_rows

    def references(self) -> list[dict[str, Any]]:
        """One data_reference for each table."""
        return [
            destination.described() | {"row_count": destination.row_count, "key_range": destination.key_range.as_json()}
            for destination in self._destinations.values()
        ]

    def _destination(self, sink: Sink) -> _Destination:
        name = TableName(sink.schema_name, sink.table)
        if (sink.datasource, name) not in self._destinations:
            datasource = self._datasource_for(sink.datasource)
            destination = _Destination(datasource, sink_type(datasource), SinkTable(name, self._stamps))
            self._destinations[sink.datasource, name] = destination
        return self._destinations[sink.datasource, name]

    def _clear_at_start(self, sink: Sink) -> None:
        destination = self._destination(sink)
        try:
            self._clear(sink, destination)
        except Nl2sqlError:
            # Only a failure is worth an event here.
            with sink_events(self._events, self._node_id, destination.described()):
                raise

    def _clear(self, sink: Sink, destination: _Destination) -> None:
        if sink.mode == "append" and not destination.cleared:
            self._attempt(destination, destination.table.delete_own_rows, None)
            destination.cleared = True

    def _attempt(self, destination: _Destination, work: Callable[[TableWriter], None], case_index: int | None) -> None:
        """On a thread, so that a stop reaches the caller while a statement waits for a lock."""
        raise_if_stopped()
        datasource = destination.datasource
        rule = "" if case_index is None else f" (rule case.{case_index})"
        place = f"The sink to table {str(destination.table.name)!r:.300} of datasource '{datasource.name}'{rule} failed"
        # The thread may outlive a stop, so the writer is its own to close until it has succeeded.
        writer = self._writers.pop(datasource.name, None) or _writer_class(destination.sink_type)(datasource)

        def work_and_hand_back(put: Callable[[TableWriter], None]) -> None:
            try:
                _past_deadlocks(writer, work, place)
                put(writer)
            except BaseException:
                writer.close()
                raise

        # Looked up late, as a writer can be interrupted only once it is open.
        for idle in produced(work_and_hand_back, interrupt=lambda: writer.interrupt(), patience=_INTERRUPT_SECONDS):
            self._writers[datasource.name] = idle

    def _disconnect(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()


def _past_deadlocks(writer: TableWriter, work: Callable[[TableWriter], None], place: str) -> None:
    """Does the work, again if it was a deadlock's victim. Failures are raised in our words, after `place`."""
    for attempt in range(_DEADLOCK_ATTEMPTS):
        if attempt:
            sleep(random.uniform(0, _DEADLOCK_PAUSE_SECONDS * 2**attempt))
        try:
            writer.open()
            return work(writer)
        except Unwritable as reason:
            raise SinkError(f"{place}: {reason}") from None
        except UnicodeEncodeError as error:
            raise SinkError(
                f"{place}: a name or value has a character that {error.encoding} lacks. "
                "Correct it, or the url's client_encoding."
            ) from None
        except writer.driver_error as error:
            failure = writer.failure(error)
        if not failure.deadlock:
            break
    if failure.lost_connection:
        raise ConnectionLost(f"{place}: {failure.reason}. Check that the server is up, and resume the request.")
    raise SinkError(
        f"{place}: the database refused it ({failure.reason}). "
        "Check the table's constraints, column types, locks and permissions."
    )


def sink_type(datasource: Datasource) -> str:
    """The kind of database, as events name it. Raises if sinks cannot write to it."""
    kind = datasource_url(datasource).get_backend_name() if datasource.settings.url else None
    if kind is None or kind not in _WRITERS or not datasource.settings.writable:
        raise ConfigError(
            f"A sink cannot write to datasource '{datasource.name}'. "
            "Choose a PostgreSQL, MySQL, MariaDB or SQLite one that has writable: true."
        )
    return kind


def _writer_class(kind: str) -> type[TableWriter]:
    found: type[TableWriter] = resolve_name(f"nl2sql_assets.databases.{_WRITERS[kind]}")
    return found
