"""Named leases that lapse when their process dies: request claims, and slots that limit concurrency."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import sqlalchemy as sa

from nl2sql_assets.errors import StoreError
from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.tables import leases
from nl2sql_assets.streaming.stopping import sleep

# How long another machine's lease lasts unrenewed. On this machine we look at the process instead.
LAPSE_SECONDS = 30
_RENEW_SECONDS = 5
_RETRY_SECONDS = 0.5
_WAIT_SECONDS = 0.05

Condition = sa.ColumnElement[bool]


class Leases:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def acquire(self, name: str, holder: str) -> bool:
        """Take the lease for this process unless a live one has it."""
        may_be_ours = False
        try:
            with self._database.transaction() as connection:
                row = connection.execute(leases.select().where(leases.c.name == name).with_for_update()).first()
                if row is None:
                    connection.execute(leases.insert(), {"name": name, **_held_by(holder)})
                elif _is_live(row):
                    return False
                else:
                    connection.execute(leases.update().where(leases.c.name == name), _held_by(holder))
                may_be_ours = True
        except sa.exc.IntegrityError:
            return False
        except StoreError:
            # The answer to the commit was lost.
            if may_be_ours:
                self.release(name, holder)
            raise
        return True

    def holder(self, name: str) -> str | None:
        """Who has the lease, if it is live."""
        rows = self._rows(leases.c.name == name)
        return rows[0].holder if rows and _is_live(rows[0]) else None

    def liveness(self, prefix: str) -> dict[str, bool]:
        with self._database.reading() as connection:
            return liveness(connection, prefix)

    def release(self, name: str, holder: str) -> None:
        """Never fails: if the database does, the lease goes as soon as that works again."""
        self._release(_one(name, holder))

    def drop_lapsed(self) -> None:
        with self._database.transaction() as connection:
            for row in connection.execute(leases.select().order_by(leases.c.name).with_for_update()).all():
                if not _is_live(row):
                    connection.execute(leases.delete().where(leases.c.name == row.name))

    @contextmanager
    def keep(self, name: str, holder: str, *, release: bool = True) -> Iterator[None]:
        """Renew an acquired lease during the block, and release it after."""
        try:
            with self._renewing(_one(name, holder)):
                yield
        finally:
            if release:
                self.release(name, holder)

    @contextmanager
    def keep_free_ones(self, names: Iterable[str], holder: str) -> Iterator[set[str]]:
        """Acquire, in one transaction, those that nobody has, and yield their names. The holder must be a new one."""
        self.drop_lapsed()
        held_by, mine = _held_by(holder), leases.c.holder == holder
        # In order, so that two callers cannot deadlock.
        rows = [{"name": name, **held_by} for name in sorted(set(names))]
        with self._database.transaction() as connection:
            if rows:
                connection.execute(self._database.insert(leases).on_conflict_do_nothing(), rows)
            held = set(connection.scalars(sa.select(leases.c.name).where(mine)))
        try:
            with self._renewing(mine):
                yield held
        finally:
            self._release(mine)

    def take_slot(self, pool: str, size: int, holder: str) -> str | None:
        """Acquire one of the pool's slots and return its name, or None if all are taken."""
        live = self.liveness(f"{pool}/")
        for index in range(size):
            name = f"{pool}/{index}"
            if not live.get(name) and self.acquire(name, holder):
                return name
        return None

    @contextmanager
    def slot(self, pool: str, size: int | None, holder: str, on_wait: Callable[[], object]) -> Iterator[None]:
        """Wait for a slot and keep it during the block, unless there is no limit or the holder has one."""
        if size is None or self._has_slot(pool, holder):
            yield
            return
        name = self.take_slot(pool, size, holder)
        if name is None:
            on_wait()
        while name is None:
            sleep(_WAIT_SECONDS)
            name = self.take_slot(pool, size, holder)
        with self.keep(name, holder):
            yield

    def _has_slot(self, pool: str, holder: str) -> bool:
        return any(_is_live(row) for row in self._rows(_under(f"{pool}/") & (leases.c.holder == holder)))

    def _rows(self, which: Condition) -> Sequence[sa.Row]:
        with self._database.reading() as connection:
            return connection.execute(leases.select().where(which)).all()

    @contextmanager
    def _renewing(self, which: Condition) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(_RENEW_SECONDS):
                self._attempt(leases.update().where(which).values(renewed_at=time.time()))

        threading.Thread(target=renew, name="nl2sql-lease", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _release(self, which: Condition) -> None:
        delete = leases.delete().where(which)

        def retry() -> None:
            time.sleep(_RETRY_SECONDS)
            while not self._attempt(delete):
                time.sleep(_RETRY_SECONDS)

        # On this machine a lease would otherwise count as live for as long as the process does.
        if not self._attempt(delete):
            threading.Thread(target=retry, name="nl2sql-release", daemon=True).start()

    def _attempt(self, statement: sa.Executable) -> bool:
        with suppress(StoreError):
            with self._database.transaction() as connection:
                connection.execute(statement)
            return True
        return False


def liveness(connection: sa.Connection, prefix: str) -> dict[str, bool]:
    """Whether each unreleased lease under the prefix is live."""
    return {row.name: _is_live(row) for row in connection.execute(leases.select().where(_under(prefix)))}


def _one(name: str, holder: str) -> Condition:
    return (leases.c.name == name) & (leases.c.holder == holder)


def _under(prefix: str) -> Condition:
    return leases.c.name.startswith(prefix, autoescape=True)


def _held_by(holder: str) -> dict[str, str | float]:
    return {
        "holder": holder,
        "machine": _machine(),
        "pid": os.getpid(),
        "process_started": psutil.Process().create_time(),
        "renewed_at": time.time(),
    }


def _is_live(lease: sa.Row) -> bool:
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
