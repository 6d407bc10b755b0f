"""What a state database needs because it is a SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa


class SqliteFile:
    def __init__(self, path: Path, engine: sa.Engine) -> None:
        self.path = path
        self._engine = engine
        self._inode: int | None = None
        sa.event.listen(engine, "connect", _sync_at_checkpoints)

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
            if not self.path.exists():
                # A deleted database's log must not be taken for the new one's.
                Path(f"{self.path}-wal").unlink(missing_ok=True)
                Path(f"{self.path}-shm").unlink(missing_ok=True)
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            yield


def _sync_at_checkpoints(connection: sqlite3.Connection, _record: object) -> None:
    """A killed process loses nothing. A power cut may lose the last commits, but never damages the file."""
    connection.execute("PRAGMA synchronous = NORMAL")
