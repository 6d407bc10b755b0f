"""The table sinks of one attempt at a sub-query, or at publishing."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

import pyarrow as pa

from nl2sql_assets.databases.column_type import Unwritable
from nl2sql_assets.databases.connections import datasource_url
from nl2sql_assets.databases.writer import TableName, TableWriter
from nl2sql_assets.errors import ConfigError, ConnectionLost, SinkError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.sinks.rows import KeyRange, with_types
from nl2sql_assets.sinks.table import Part, SinkTable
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


class Delivery(NamedTuple):
    """A node's rows for one sink."""

    request_id: str
    node_id: str
    sink: Sink
    # Each call goes through them once more.
    batches: Callable[[], Iterable[pa.RecordBatch]]
    case_index: int | None = None


@dataclass
class _Destination:
    datasource: Datasource
    sink_type: str
    table: SinkTable
    # The nodes whose rows from earlier attempts are gone.
    cleared: set[str] = field(default_factory=set)
    row_count: int = 0
    key_range: KeyRange = field(default_factory=KeyRange)

    def described(self) -> dict[str, Any]:
        return {"sink_type": self.sink_type, "table": str(self.table.name)[:300]}


class TableSinks:
    """One tenant's. A node's first append to a table replaces what its earlier attempts appended."""

    def __init__(self, datasource_for: Callable[[str], Datasource], tenant_id: str, events: EventLog | None) -> None:
        self._datasource_for = datasource_for
        self._tenant_id = tenant_id
        self._events = events
        self._destinations: dict[tuple[str, TableName], _Destination] = {}
        self._writers: dict[str, TableWriter] = {}

    def write(self, deliveries: Sequence[Delivery]) -> None:
        """Each table in one transaction."""
        by_table = defaultdict(list)
        for delivery in deliveries:
            by_table[delivery.sink.datasource, TableName(delivery.sink.schema_name, delivery.sink.table)].append(
                delivery
            )
        for key, together in by_table.items():
            if key not in self._destinations:
                self._destinations[key] = self._destination(*key)
            self._write(self._destinations[key], together)

    def write_page(
        self, delivery: Delivery, types: Mapping[str, str], pick: Callable[[pa.RecordBatch], pa.RecordBatch] | None
    ) -> None:
        """A page has yet to get its `types`. `pick` then chooses its rows, once however often the write is tried."""

        @cache
        def batches() -> list[pa.RecordBatch]:
            typed = [with_types(page, types) for page in delivery.batches()]
            return list(map(pick, typed)) if pick else typed

        self.write([delivery._replace(batches=batches)])

    def delete(self, datasource: str, schema: str | None, table: str, request_id: str, node_id: str) -> None:
        destination = self._destination(datasource, TableName(schema, table))
        stamps = self._stamps(request_id, node_id)
        self._attempt(destination, lambda writer: destination.table.delete(writer, stamps), None)

    def references(self) -> list[dict[str, Any]]:
        """One data_reference for each table."""
        return [
            destination.described() | {"row_count": destination.row_count, "key_range": destination.key_range.as_json()}
            for destination in self._destinations.values()
        ]

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def _destination(self, datasource_name: str, name: TableName) -> _Destination:
        datasource = self._datasource_for(datasource_name)
        return _Destination(datasource, sink_type(datasource), SinkTable(name))

    def _stamps(self, request_id: str, node_id: str) -> dict[str, str]:
        return {"tenant_id": self._tenant_id, "request_id": request_id, "node_id": node_id}

    def _write(self, destination: _Destination, deliveries: Sequence[Delivery]) -> None:
        appending = [each for each in deliveries if each.sink.mode == "append"]
        replaced = [
            self._stamps(each.request_id, each.node_id) for each in appending if each.node_id not in destination.cleared
        ]
        counts: Counter[str] = Counter()
        added: list[str] = []

        def parts() -> Iterator[Part]:
            counts.clear()
            for request_id, node_id, sink, batches, _ in deliveries:
                for batch in batches():
                    raise_if_stopped()
                    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                    yield Part(sink, self._stamps(request_id, node_id), columns, batch.num_rows)
                    counts[node_id] += batch.num_rows
                    for name in filter(columns.__contains__, sink.key):
                        destination.key_range.add(name, columns[name])

        assert self._events is not None
        case_index = deliveries[0].case_index
        target = destination.described() | {"case_index": case_index}
        with ExitStack() as reports:
            outcomes = {
                each.node_id: reports.enter_context(sink_events(self._events, each.node_id, target))
                for each in deliveries
            }
            self._attempt(
                destination, lambda writer: added.extend(destination.table.write(writer, parts, replaced)), case_index
            )
            for node_id, outcome in outcomes.items():
                outcome.update(rows_affected=counts[node_id], columns_added=added)
        destination.cleared |= {each.node_id for each in appending}
        destination.row_count += counts.total()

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
