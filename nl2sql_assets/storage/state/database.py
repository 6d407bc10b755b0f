"""Transactions on the state database, SQLite or PostgreSQL, for any number of threads and processes."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from nl2sql_assets.databases.connections import connection_failure, create_engine
from nl2sql_assets.errors import StateFailed, StoreError
from nl2sql_assets.storage.state import migrations
from nl2sql_assets.storage.state.sqlite_file import SqliteFile, may_be_full_disk


class DiskFull(StateFailed):
    """A SQLite state database has no room to write."""


class StateDatabase:
    def __init__(self, url: sa.URL) -> None:
        self._url = url
        self._engine = create_engine(url, writable=True, pooled=True)
        self._file = SqliteFile(url, self._engine) if url.drivername == "sqlite" else None
        self._is_open = False
        # Held to open and to close, and on SQLite to write: its own lock makes the waiting threads sleep and poll.
        self._lock = threading.RLock()
        weakref.finalize(self, self._engine.dispose)
        _databases.add(self)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Commits on leaving. A broken constraint is the caller's to handle; all else is a StoreError."""
        with self._opened(), self._begin() as connection:
            yield connection

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """For queries only. It neither waits for a writer nor holds one up."""
        with self._opened(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def locked(self) -> Iterator[sa.Connection | None]:
        """After a DiskFull: keep all writers out, using no disk space. For queries only; None if there is no file."""
        with self._our_errors(), self._lock:
            self.close()
            if self._file and self._file.is_created():
                with self._file.write_lock() as connection:
                    yield connection
            else:
                yield None

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self._file else postgresql.insert(table)

    def wipe_deleted(self) -> None:
        """Deleted rows stay readable in a SQLite file and its log until both are rewritten."""
        if not self._file:
            return
        with self._opened(), self._lock, self._engine.connect() as connection:
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                raise StoreError(
                    f"Deleted state is still in {self._file.path}-wal, which another program is reading. "
                    "Close that program, and try again."
                )

    def close(self) -> None:
        """Close the pooled connections. A later call opens new ones."""
        with self._lock:
            self._is_open = False
            self._engine.dispose()

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with self._our_errors():
            if self._needs_opening():
                self._open()
            yield

    @contextmanager
    def _our_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.IntegrityError:
            raise
        except (sa.exc.SQLAlchemyError, OSError) as error:
            # The next call starts afresh, in case the tables are gone.
            self._is_open = False
            kind = DiskFull if self._file and may_be_full_disk(error) else StateFailed
            raise kind(
                f"The state database failed: {connection_failure(error, self._url)}. "
                "Check storage.state_url, and the disk's space and permissions."
            ) from None

    def _needs_opening(self) -> bool:
        return not self._is_open or bool(self._file and self._file.was_replaced())

    def _open(self) -> None:
        with self._lock:
            if not self._needs_opening():
                return
            self.close()
            if not self._is_up_to_date():
                with self._file.setting_up() if self._file else nullcontext(), self._begin() as connection:
                    migrations.migrate(connection)
            if self._file:
                self._file.remember()
            self._is_open = True

    def _is_up_to_date(self) -> bool:
        if self._file and not self._file.is_created():
            return False
        with self._engine.connect() as connection:
            return migrations.is_up_to_date(connection)

    @contextmanager
    def _begin(self) -> Iterator[sa.Connection]:
        if not self._file:
            with self._engine.begin() as connection:
                yield connection
            return
        with self._lock, self._engine.begin() as connection:
            # A transaction that reads before it writes would otherwise fail, not wait, under contention.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection


# A forked child must inherit no connection. It would share PostgreSQL's socket with its parent, and take
# SQLite's file locks for its own when they are not.
_databases: weakref.WeakSet[StateDatabase] = weakref.WeakSet()


def _close_before_fork() -> None:
    for database in list(_databases):
        database.close()


def _reset_in_child() -> None:
    """For what another thread of the parent was using at that moment."""
    for database in _databases:
        database._lock = threading.RLock()
        database._engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_before_fork, after_in_child=_reset_in_child)
