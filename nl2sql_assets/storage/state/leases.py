"""Named leases that lapse when their process dies: request claims, and slots that limit concurrency."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa

from nl2sql_assets.errors import StoreError
from nl2sql_assets.storage.state.database import StateDatabase, leases

# How long another machine's lease lasts unrenewed. On this machine we look at the process instead.
LAPSE_SECONDS = 30
_RENEW_SECONDS = 5
_WAIT_SECONDS = 0.2


class Leases:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def acquire(self, name: str, holder: str) -> bool:
        """Take the lease for this process unless a live one has it."""
        mine = {
            "holder": holder,
            "machine": _machine(),
            "pid": os.getpid(),
            "process_started": psutil.Process().create_time(),
            "renewed_at": time.time(),
        }
        try:
            with self._database.transaction() as connection:
                row = connection.execute(leases.select().where(leases.c.name == name).with_for_update()).first()
                if row is None:
                    connection.execute(leases.insert().values(name=name, **mine))
                elif _is_live(row):
                    return False
                else:
                    connection.execute(leases.update().where(leases.c.name == name).values(**mine))
        except sa.exc.IntegrityError:
            return False
        return True

    def holder(self, name: str) -> str | None:
        """Who has the lease, if it is live."""
        rows = self._rows(leases.c.name == name)
        return rows[0].holder if rows and _is_live(rows[0]) else None

    def liveness(self, prefix: str) -> dict[str, bool]:
        """Whether each unreleased lease under the prefix is live."""
        return {row.name: _is_live(row) for row in self._rows(leases.c.name.startswith(prefix, autoescape=True))}

    def release(self, name: str, holder: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(leases.delete().where(leases.c.name == name, leases.c.holder == holder))

    def drop_lapsed(self) -> None:
        with self._database.transaction() as connection:
            for row in connection.execute(leases.select().with_for_update()).all():
                if not _is_live(row):
                    connection.execute(leases.delete().where(leases.c.name == row.name))

    @contextmanager
    def keep(self, name: str, holder: str, *, release: bool = True) -> Iterator[None]:
        """Renew an acquired lease during the block, and release it after."""
        done = threading.Event()

        def renew() -> None:
            mine = leases.update().where(leases.c.name == name, leases.c.holder == holder)
            while not done.wait(_RENEW_SECONDS):
                with suppress(StoreError), self._database.transaction() as connection:
                    connection.execute(mine.values(renewed_at=time.time()))

        threading.Thread(target=renew, name="nl2sql-lease", daemon=True).start()
        try:
            yield
        finally:
            done.set()
            # An unreleased lease lapses, and must not hide the block's own error.
            with suppress(StoreError):
                if release:
                    self.release(name, holder)

    def take_slot(self, pool: str, size: int, holder: str) -> str | None:
        """Acquire one of the pool's slots and return its name, or None if all are taken."""
        live = self.liveness(f"{pool}/")
        names = (f"{pool}/{index}" for index in range(size))
        return next((name for name in names if not live.get(name) and self.acquire(name, holder)), None)

    @contextmanager
    def slot(self, pool: str, size: int | None, holder: str, on_wait: Callable[[], object]) -> Iterator[None]:
        """Wait for a slot and keep it during the block, unless there is no limit or the holder has one."""
        own = leases.c.name.startswith(f"{pool}/", autoescape=True) & (leases.c.holder == holder)
        if size is None or any(map(_is_live, self._rows(own))):
            yield
            return
        waited = False
        while (name := self.take_slot(pool, size, holder)) is None:
            if not waited:
                on_wait()
            waited = True
            time.sleep(_WAIT_SECONDS)
        with self.keep(name, holder):
            yield

    def _rows(self, condition: sa.ColumnElement[bool]) -> list[Any]:
        with self._database.transaction() as connection:
            return list(connection.execute(leases.select().where(condition)))


def _is_live(lease: Any) -> bool:
    if lease.machine != _machine():
        return bool(time.time() - lease.renewed_at < LAPSE_SECONDS)
    try:
        process = psutil.Process(lease.pid)
        # The start time tells a reused pid from the holder; it shifts a little when the clock is set.
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - lease.process_started) < 2
    except psutil.Error:
        return False


@cache
def _machine() -> str:
    """Where a pid means the same process. Containers can share a host name, but not a pid namespace."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()
