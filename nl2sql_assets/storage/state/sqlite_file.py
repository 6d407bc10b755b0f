"""What a state database needs because it is a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from nl2sql_assets.databases.connections import create_engine
from nl2sql_assets.stores.guard import is_full_disk


class SqliteFile:
    def __init__(self, url: sa.URL, engine: sa.Engine) -> None:
        self.path = Path(str(url.database))
        self._url = url
        self._engine = engine
        self._inode: int | None = None
        sa.event.listen(engine, "connect", _sync_at_checkpoints)

    def is_created(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def remember(self) -> None:
        self._inode = self.path.stat().st_ino

    def was_replaced(self) -> bool:
        """Open connections would carry on in a deleted file, where no other process sees their leases."""
        try:
            return self.path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Create the file, or turn on its write-ahead log. One process at a time is in the block."""
        from filelock import FileLock

        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.path}.lock"):
            if not self.is_created():
                # A deleted database's log must not be taken for the new one's.
                Path(f"{self.path}-wal").unlink(missing_ok=True)
                Path(f"{self.path}-shm").unlink(missing_ok=True)
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            yield

    @contextmanager
    def write_lock(self) -> Iterator[sa.Connection]:
        unpooled = create_engine(self._url, writable=True)
        with unpooled.connect() as connection:
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            except sa.exc.OperationalError as error:
                if not may_be_full_disk(error):
                    raise
            else:
                yield connection
                return
        # There is no room for the -shm file, so no process has the database open. A sole user needs no such file.
        with unpooled.connect() as connection:
            connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection


def may_be_full_disk(error: Exception) -> bool:
    """SQLite reports some writes that find no room as plain I/O errors."""
    if isinstance(error, OSError):
        return is_full_disk(error)
    name: str = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
    return name.startswith(("SQLITE_FULL", "SQLITE_IOERR"))


def _sync_at_checkpoints(connection: sqlite3.Connection, _record: object) -> None:
    """A killed process loses nothing. A power cut may lose the last commits, but never damages the file."""
    connection.execute("PRAGMA synchronous = NORMAL")
