"""Dagster's SQLite storage, made cheap: the same tables, behind connections that stay open.

Dagster's own classes build an engine for every event, and a whole database for every run.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

import dagster as dg
import sqlalchemy as sa
from dagster._core.event_api import EventHandlerFn
from dagster._core.events import ASSET_CHECK_EVENTS, ASSET_EVENTS
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.polling_event_watcher import SqlPollingEventWatcher
from dagster._core.storage.event_log.schema import DynamicPartitionsTable, SqlEventLogStorageTable
from dagster._core.storage.runs import SqliteRunStorage
from dagster._serdes import ConfigurableClassData

_BUSY_SECONDS = 60
# A power cut may lose the last events, but cannot damage the file. An erased tenant's events are overwritten.
_PRAGMAS = "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
_INSERT_EVENT = SqlEventLogStorageTable.insert()
_PARTITION = sa.select(DynamicPartitionsTable.c.id).filter_by(
    partitions_def_name=sa.bindparam("name"), partition=sa.bindparam("key")
)


class _OpenDatabase:
    """One connection that threads take in turn. SQLite allows one writer anyway, and a lock wakes a waiter sooner."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.NullPool)
        self._connection: sa.Connection | None = None
        self._lock = threading.RLock()
        self._columns: dict[str, set[str]] = {}
        _databases.add(self)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self._lock:
            if self._connection is None:
                self._connection = self._engine.connect()
            if self._connection.in_transaction():
                yield self._connection
                return
            with self._connection.begin():
                yield self._connection

    def has(self, table: str, column: str | None = None) -> bool:
        """Dagster asks before most queries. What is there stays, so only what is missing is looked for again."""
        if table not in self._columns or (column and column not in self._columns[table]):
            with self.transaction() as connection:
                if not sa.inspect(connection).has_table(table):
                    return False
                self._columns[table] = {each["name"] for each in sa.inspect(connection).get_columns(table)}
        return column is None or column in self._columns[table]

    def settle(self) -> None:
        """Move the write-ahead log into the file, unless another process is using it just now."""
        with self.transaction() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            try:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}").close()

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, check_same_thread=False)
        connection.executescript(_PRAGMAS)
        return connection


_databases: WeakSet[_OpenDatabase] = WeakSet()


def _close_before_fork() -> None:
    """A child that inherited a connection would take its parent's locks on the file for its own."""
    for database in list(_databases):
        database.close()


os.register_at_fork(before=_close_before_fork)


class RunStorage(SqliteRunStorage):
    def __init__(self, conn_string: str, inst_data: ConfigurableClassData | None = None) -> None:
        self.database = _OpenDatabase(Path(conn_string.removeprefix("sqlite:///")))
        super().__init__(conn_string, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Mapping[str, Any]) -> Self:
        return cls.from_local(config_value["base_dir"], inst_data)

    def connect(self) -> AbstractContextManager[sa.Connection]:  # type: ignore[override]
        return self.database.transaction()

    def has_run_stats_index_cols(self) -> bool:
        return self.database.has("runs", "end_time")

    def has_execution_plan_snapshot(self, execution_plan_snapshot_id: str) -> bool:
        # Dagster would load and decode it.
        return self._has_snapshot_id(execution_plan_snapshot_id)

    def has_backfill_id_column(self) -> bool:
        return self.database.has("runs", "backfill_id")

    def dispose(self) -> None:
        self.database.close()


class EventStorage(SqliteEventLogStorage):
    """Keeps the events of all runs in index.db. A run that already has a database of its own stays in it."""

    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        self.database = _OpenDatabase(Path(base_dir, "index.db"))
        self._watcher = SqlPollingEventWatcher(self)
        self._secondary_indexes: set[str] = set()
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Mapping[str, Any]) -> Self:
        return cls(config_value["base_dir"], inst_data)

    @property
    def is_run_sharded(self) -> bool:
        return False

    def index_connection(self) -> AbstractContextManager[sa.Connection]:
        return self.database.transaction()

    def run_connection(self, run_id: str | None = None) -> AbstractContextManager[sa.Connection]:
        if self._own_files(run_id):
            return super().run_connection(run_id)
        return self.index_connection()

    def store_event(self, event: dg.EventLogEntry) -> None:
        if self._own_files(event.run_id):
            super().store_event(event)
            return
        row = self._event_to_row(event)
        with self.index_connection() as connection:
            event_id = connection.execute(_INSERT_EVENT, row).lastrowid
            if event.dagster_event_type in ASSET_EVENTS:
                self._store_asset_event_tags(connection, [event], [event_id])
                self._store_asset_event(connection, event, event_id)
            elif event.dagster_event_type in ASSET_CHECK_EVENTS:
                self.store_asset_check_event(event, event_id)

    def get_event_records(self, *arguments: Any, **options: Any) -> Any:
        return SqlEventLogStorage.get_event_records(self, *arguments, **options)

    def delete_events(self, run_id: str) -> None:
        super().delete_events(run_id)
        for path in self._own_files(run_id):
            path.unlink(missing_ok=True)

    def has_table(self, table_name: str) -> bool:
        return self.database.has(table_name)

    def _has_asset_key_col_on_connection(self, conn: sa.Connection, column_name: str) -> bool:
        return self.database.has("asset_keys", column_name)

    def has_dynamic_partition(self, partitions_def_name: str, partition_key: str) -> bool:
        # Asked for each input and output of a run. Building the query takes longer than running it.
        with self.index_connection() as connection:
            found = connection.execute(_PARTITION, {"name": partitions_def_name, "key": partition_key}).first()
        return found is not None

    def has_secondary_index(self, name: str) -> bool:
        if name not in self._secondary_indexes and super().has_secondary_index(name):
            self._secondary_indexes.add(name)
        return name in self._secondary_indexes

    def watch(self, run_id: str, cursor: str | None, callback: EventHandlerFn) -> None:
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: EventHandlerFn) -> None:
        self._watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        self._watcher.close()
        self.database.close()

    def _event_to_row(self, event: dg.EventLogEntry) -> dict[str, Any]:
        happened = event.dagster_event
        asset_key = happened.asset_key if happened else None
        return {
            "run_id": event.run_id,
            "event": dg.serialize_value(event, separators=(",", ":")),
            "dagster_event_type": happened.event_type_value if happened else None,
            "timestamp": self._event_insert_timestamp(event),
            "step_key": happened.step_key if happened else event.step_key,
            "asset_key": asset_key.to_string() if asset_key else None,
            "partition": happened.partition if happened else None,
        }

    def _own_files(self, run_id: str | None) -> list[Path]:
        if not run_id or not Path(self.path_for_shard(run_id)).exists():
            return []
        return [Path(self.path_for_shard(run_id) + suffix) for suffix in ("", "-wal", "-shm")]
