"""Admitted requests that wait for a worker. Tenants take turns."""

import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401 (their exit hooks must be registered before ours, to run after it)
import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from nl2sql_assets.errors import Nl2sqlError, Stopped, StoreError, TooManyWaiting
from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime.request import Request

log = logging.getLogger(__name__)
# Gives a worker, which returns when its request has ended. If it raises, that is why the request failed.
Workers = Callable[[], AbstractContextManager[Callable[[Request], None]]]


def worker_count(project: Project) -> int:
    return project.config.service.workers or os.cpu_count() or 1


@dataclass(frozen=True, eq=False)
class _Entry:
    request: Request
    # Holds the request's id. If this process dies, the claim lapses and the request counts as failed.
    claim: ExitStack
    ended: Future[None] = field(default_factory=Future)


class RequestQueue:
    """Each running request has a thread."""

    def __init__(self, workers: Workers, size: int, *, has_one_tenant: bool = False) -> None:
        self._workers = workers
        self._size = size
        self._has_one_tenant = has_one_tenant
        self._waiting: dict[str, deque[_Entry]] = {}
        self._arriving: Counter[str] = Counter()
        self._running: Counter[str] = Counter()
        self._last_turn: LRUCache[str, float] = LRUCache(1000)
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._is_closed = False
        self._stop_reason: Stopped | None = None
        self._changed = threading.Condition()
        # A program that ends without closing us still sees its requests through. `atexit` would come too late:
        # by then Python has shut down the thread pools that stores use.
        threading._register_atexit(self.close)  # type: ignore[attr-defined]

    def resize(self, size: int) -> None:
        """With a size of 0, the requests that wait still run, one at a time."""
        with self._changed:
            self._size = size
            self._start_next()

    @contextmanager
    def place_for(self, tenant_id: str, most_waiting: int) -> Iterator[None]:
        """Keep a place while a request is admitted, so that a full queue refuses it before any work is done."""
        with self._changed:
            if self._is_closed:
                raise Stopped("No more requests are taken, as this is shutting down. Ask again shortly.")
            ahead = len(self._waiting.get(tenant_id, ())) + self._arriving[tenant_id]
            if ahead >= most_waiting:
                raise TooManyWaiting(f"{ahead} requests of this tenant are waiting already. Ask again shortly.")
            self._arriving[tenant_id] += 1
        try:
            yield
        finally:
            with self._changed:
                self._arriving -= Counter([tenant_id])
                self._changed.notify_all()

    def add(self, request: Request, claim: ExitStack) -> None:
        entry = _Entry(request, claim)
        # So that a caller who stops waiting cannot cancel it for the others.
        entry.ended.set_running_or_notify_cancel()
        with self._changed:
            self._entries[request.tenant_id, request.request_id] = entry
            self._waiting.setdefault(request.tenant_id, deque()).append(entry)
            self._start_next()

    def end_of(self, tenant_id: str, request_id: str) -> Future[None] | None:
        """Done when the request has ended. None unless it is waiting or running here."""
        entry = self._entries.get((tenant_id, request_id))
        return entry.ended if entry else None

    def drop(self, tenant_id: str, request_id: str) -> None:
        """Give up the place of a request that was told to stop, unless it has started."""
        with self._changed:
            entry = self._entries.get((tenant_id, request_id))
            if entry is None or entry not in self._waiting.get(tenant_id, ()):
                return
            self._leave_the_line(entry)
        self._end(entry)

    def stop_all(self, reason: Stopped) -> None:
        """Take no more, and tell those that were taken to stop."""
        with self._changed:
            self._is_closed = True
            self._stop_reason = reason
            requests = [entry.request for entry in self._entries.values()]
        for request in requests:
            with suppress(StoreError):
                request.workspace.requests.ask_to_stop(request.key, reason.detail())
            self.drop(request.tenant_id, request.request_id)

    def close(self) -> None:
        """Take no more, and wait for those that were taken."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._arriving.total() and not self._entries)

    def _start_next(self) -> None:
        while self._running.total() < max(self._size, 1) and (tenant_id := self._whose_turn()):
            entry = self._waiting[tenant_id][0]
            self._leave_the_line(entry)
            self._running[tenant_id] += 1
            self._last_turn[tenant_id] = time.monotonic()
            threading.Thread(target=self._see_through, args=[entry], name="nl2sql-queue", daemon=True).start()

    def _leave_the_line(self, entry: _Entry) -> None:
        tenant_id = entry.request.tenant_id
        self._waiting[tenant_id].remove(entry)
        if not self._waiting[tenant_id]:
            del self._waiting[tenant_id]

    def _whose_turn(self) -> str | None:
        """Of the tenants with the fewest requests running, the one whose last turn is longest ago."""
        ready = [tenant for tenant, waiting in self._waiting.items() if self._running[tenant] < self._share(waiting[0])]
        return min(ready, key=lambda tenant: (self._running[tenant], self._last_turn.get(tenant, 0)), default=None)

    def _share(self, entry: _Entry) -> int:
        """How many workers one tenant may hold. One is kept free for the others."""
        project = entry.request.project
        share = max(self._size, 1)
        if share > 1 and (len(project.tenant_ids) > 1 or project.takes_any_tenant) and not self._has_one_tenant:
            share -= 1
        return min(share, project.config.execution.max_runs_per_tenant or share)

    def _see_through(self, entry: _Entry) -> None:
        request = entry.request
        try:
            self._run(request)
        except Exception:
            log.exception("Request %s of tenant %s could not be run.", request.request_id, request.tenant_id)
        finally:
            with self._changed:
                self._running -= Counter([request.tenant_id])
                self._start_next()
            self._end(entry)

    def _run(self, request: Request) -> None:
        requests = request.workspace.requests
        if self._stop_reason:
            # It was still being admitted when the others were told.
            requests.ask_to_stop(request.key, self._stop_reason.detail())
        try:
            with self._workers() as run:
                if started_at := requests.start(request.key):
                    run(replace(request, started_at=started_at))
        except Nl2sqlError as error:
            requests.add_error(request.key, error.detail())

    def _end(self, entry: _Entry) -> None:
        request = entry.request
        try:
            entry.claim.close()
        except Exception:
            log.exception("The end of request %s of tenant %s was not recorded.", request.request_id, request.tenant_id)
        with self._changed:
            self._entries.pop((request.tenant_id, request.request_id), None)
            self._changed.notify_all()
        entry.ended.set_result(None)
