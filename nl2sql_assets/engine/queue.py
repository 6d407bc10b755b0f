"""Admitted requests that wait for a worker. Tenants take turns."""

import concurrent.futures.thread  # noqa: F401 (its exit hook must be registered before ours, to run after it)
import logging
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from nl2sql_assets.errors import Nl2sqlError, Stopped, TooManyWaiting
from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime.request import Request

log = logging.getLogger(__name__)
# Runs one request to its end. If it raises, that is why the request failed.
Worker = Callable[[Request], None]


def worker_count(project: Project) -> int:
    return project.config.service.workers or os.cpu_count() or 1


@dataclass(frozen=True, eq=False)
class _Entry:
    request: Request
    # Holds the request's id. If this process dies, the claim lapses and the request counts as failed.
    claim: ExitStack
    ended: Future[None] = field(default_factory=Future)


class RequestQueue:
    def __init__(self, workers: Sequence[Worker]) -> None:
        # By tenant, in the order of their turns.
        self._waiting: dict[str, deque[_Entry]] = {}
        self._arriving: Counter[str] = Counter()
        self._running: Counter[str] = Counter()
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._is_closed = False
        self._changed = threading.Condition()
        self._workers = workers
        self._threads: list[threading.Thread] = []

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
                self._arriving[tenant_id] -= 1
                self._changed.notify_all()

    def add(self, request: Request, claim: ExitStack) -> None:
        entry = _Entry(request, claim)
        # So that a caller who stops waiting cannot cancel it for the others.
        entry.ended.set_running_or_notify_cancel()
        with self._changed:
            if not self._threads:
                self._start()
            self._entries[request.tenant_id, request.request_id] = entry
            self._waiting.setdefault(request.tenant_id, deque()).append(entry)
            self._changed.notify_all()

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
            self._waiting[tenant_id].remove(entry)
            if not self._waiting[tenant_id]:
                del self._waiting[tenant_id]
        self._end(entry)

    def stop_all(self, reason: Stopped) -> None:
        for entry in list(self._entries.values()):
            entry.request.workspace.requests.ask_to_stop(entry.request.key, reason.detail())

    def close(self) -> None:
        """Take no more, and wait for those that were taken."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _start(self) -> None:
        for worker in self._workers:
            self._threads.append(threading.Thread(target=self._serve, args=[worker], name="nl2sql-queue", daemon=True))
            self._threads[-1].start()
        # A program that ends without closing us still sees its requests through. `atexit` would come too late:
        # by then Python has shut down the thread pools that stores use.
        threading._register_atexit(self.close)  # type: ignore[attr-defined]

    def _serve(self, worker: Worker) -> None:
        while entry := self._take():
            request = entry.request
            try:
                self._run(worker, request)
            except Exception as error:
                log.error("Request %s of tenant %s could not be run: %s", request.request_id, request.tenant_id, error)
            finally:
                self._end(entry)
                with self._changed:
                    self._running[request.tenant_id] -= 1
                    self._changed.notify_all()

    def _run(self, worker: Worker, request: Request) -> None:
        requests = request.workspace.requests
        started_at = requests.start(request.key)
        if started_at is None:
            return
        try:
            worker(replace(request, started_at=started_at))
        except Nl2sqlError as error:
            requests.add_error(request.key, error.detail())

    def _take(self) -> _Entry | None:
        with self._changed:
            while (tenant_id := self._whose_turn()) is None:
                if self._is_closed and not self._waiting and not self._arriving.total():
                    return None
                self._changed.wait()
            waiting = self._waiting.pop(tenant_id)
            entry = waiting.popleft()
            if waiting:
                self._waiting[tenant_id] = waiting
            self._running[tenant_id] += 1
            return entry

    def _whose_turn(self) -> str | None:
        """Of the tenants with the fewest requests running, the one that has waited longest."""
        ready = [tenant for tenant, waiting in self._waiting.items() if self._running[tenant] < self._share(waiting[0])]
        return min(ready, key=self._running.__getitem__, default=None)

    def _share(self, entry: _Entry) -> int:
        """How many workers one tenant may hold. One is kept free for the others."""
        config = entry.request.project.config
        share = len(self._workers)
        if share > 1 and len(config.tenants) > 1:
            share -= 1
        return min(share, config.execution.max_runs_per_tenant or share)

    def _end(self, entry: _Entry) -> None:
        key = entry.request.tenant_id, entry.request.request_id
        try:
            entry.claim.close()
        finally:
            with self._changed:
                self._entries.pop(key, None)
            entry.ended.set_result(None)
