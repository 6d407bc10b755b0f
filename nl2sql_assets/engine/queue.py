"""Taking admitted requests from the state database, where they wait. Tenants take turns.

A service takes any request that is shared, also one whose process has died. An `Engine` and an MCP session take only
their own, and hold each one's claim from its admission, so that it counts as failed if their process goes.
"""

import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401 (their exit hooks must be registered before ours, to run after it)
import logging
import os
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace

from cachetools import LRUCache

from nl2sql_assets.engine.runner import Runner
from nl2sql_assets.errors import Nl2sqlError, StateFailed, Stopped, StoreError, TooManyWaiting
from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime.admission import Ask, admit
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.retention.index import note_request
from nl2sql_assets.storage.state.requests import OpenRequest, RequestRecord, RunKey, claim_name
from nl2sql_assets.storage.workspace import Workspace

log = logging.getLogger(__name__)

# What happens in this process is noticed at once, and what happens in another after this long.
_LOOK_SECONDS = 0.2
_ORPHAN_LOOK_SECONDS = 1
# A killed service's workers outlive it by a moment.
_ORPHAN_SECONDS = 0.5

# Returns when the request has ended. If it raises, that is why the request failed.
Run = Callable[[Workspace, RequestRecord], None]


class Workers(ABC):
    @abstractmethod
    def worker(self) -> AbstractContextManager[Run]:
        """Waits until one is ready."""

    @abstractmethod
    def close_run(self, key: RunKey) -> None:
        """Tell Dagster that the run's process has died."""


class Threads(Workers):
    """Runs requests in this process."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def worker(self) -> AbstractContextManager[Run]:
        return nullcontext(lambda _, record: self._runner.execute_queued(record))

    def close_run(self, key: RunKey) -> None:
        self._runner.launcher.history.close(key.run_id)


def worker_count(project: Project) -> int:
    return project.config.service.workers or os.cpu_count() or 1


class RequestQueue:
    """Each request that it has taken has a thread."""

    def __init__(self, workspace: Callable[[], Workspace], workers: Workers, *, is_shared: bool = False) -> None:
        # How many requests may run, and how many more, as some of those only wait for a datasource.
        self.size = self.extra = 0
        self.has_one_tenant = False
        self.is_closed = False
        # Called once for each request, by whoever ends it.
        self.on_end: Callable[[Workspace, RequestRecord], None] | None = None
        # Of all that share the state database, at the last look.
        self.waiting = 0
        self._workspace, self._workers, self._is_shared = workspace, workers, is_shared
        self._own: dict[RunKey, ExitStack] = {}
        self._arriving: Counter[str] = Counter()
        self._running: set[RunKey] = set()
        self._ending: set[RunKey] = set()
        self._last_turn: LRUCache[str, float] = LRUCache(1000)
        self._awaited: dict[tuple[str, str], Future[None]] = {}
        self._stop_reason: Stopped | None = None
        self._state_failed_at = self._looked_for_orphans_at = float("-inf")
        self._is_done = False
        self._changed = threading.Condition()
        # A program that ends without closing us still sees its requests through. `atexit` would come too late:
        # by then Python has shut down the thread pools that stores use.
        threading._register_atexit(self.close)  # type: ignore[attr-defined]
        threading.Thread(target=self._keep_looking, name="nl2sql-queue", daemon=True).start()

    @property
    def running(self) -> int:
        return len(self._running)

    def submit(self, ask: Ask) -> Request:
        workspace = self._workspace()
        self._reserve_a_place(workspace, ask.tenant_id)
        try:
            with ExitStack() as claim:
                request = claim.enter_context(admit(workspace, replace(ask, queued=True, is_shared=self._is_shared)))
                if not self._is_shared:
                    self._own[request.key] = claim.pop_all()
            return request
        finally:
            with self._changed:
                self._arriving -= Counter([ask.tenant_id])
            self.look()

    def end_of(self, tenant_id: str, request_id: str) -> Future[None]:
        """Done once no queue has the request, so at the next look for one that none ever had. It never blocks."""
        ended: Future[None] = Future()
        # So that a caller who stops waiting cannot cancel it for the others.
        ended.set_running_or_notify_cancel()
        return self._awaited.setdefault((tenant_id, request_id), ended)

    def look(self) -> None:
        """Take what can be taken, and wake those whose request has ended."""
        with self._changed:
            awaited = set(self._awaited.copy())
            try:
                workspace = self._workspace()
                found = [each for each in workspace.requests.open_requests() if each.is_shared or each.key in self._own]
                awaited -= {each.key[:2] for each in found}
                self.waiting = sum(each.is_queued for each in found)
                self._take_from(workspace, found)
            except Nl2sqlError as error:
                if time.monotonic() - self._state_failed_at > 10 * _LOOK_SECONDS:
                    log.error("%s Requests wait until it is back.", error)
                self._state_failed_at = time.monotonic()
            for ids in awaited:
                self._awaited.pop(ids).set_result(None)
            self._changed.notify_all()

    def stop(self, reason: Stopped) -> None:
        """Take no more, and tell those that run to stop. A shared request is then queued again."""
        with self._changed:
            self.is_closed, self._stop_reason = True, reason
            keys = {*self._running, *self._own}
        for key in keys:
            with suppress(StoreError):
                self._workspace().requests.ask_to_stop(key, reason.detail())

    def close(self) -> None:
        """Take no more, and wait for those that were taken."""
        with self._changed:
            self.is_closed = True
            self._changed.wait_for(lambda: not (self._arriving or self._own or self._running or self._ending))
            self._is_done = True

    def _reserve_a_place(self, workspace: Workspace, tenant_id: str) -> None:
        """So that a full queue refuses a request before any work is done."""
        found = workspace.requests.open_requests()
        with self._changed:
            if self.is_closed:
                raise Stopped("No more requests are taken, as this is shutting down. Ask again shortly.")
            ahead = self._arriving[tenant_id] + sum(
                each.key.tenant_id == tenant_id and self._is_waiting(each) and not each.is_told_to_stop
                for each in found
            )
            if ahead >= workspace.project.config.service.max_waiting_per_tenant:
                raise TooManyWaiting(f"{ahead} requests of this tenant are waiting already. Ask again shortly.")
            self._arriving[tenant_id] += 1

    def _keep_looking(self) -> None:
        while not self._is_done:
            time.sleep(_LOOK_SECONDS)
            if self._own or self._awaited or self._running or (self._is_shared and self.size):
                self.look()

    def _is_for_us(self, request: OpenRequest) -> bool:
        is_ours = request.is_shared if self._is_shared else request.key in self._own
        return is_ours and request.key not in self._running and request.key not in self._ending

    def _is_waiting(self, request: OpenRequest) -> bool:
        return request.is_queued and self._is_for_us(request)

    def _take_from(self, workspace: Workspace, found: list[OpenRequest]) -> None:
        for key in self._own.keys() - {each.key for each in found} - self._running - self._ending:
            # Unless it was admitted just now, its record is gone.
            if workspace.requests.of_run(key) is None:
                self._own.pop(key).close()
        if self._is_shared and (self.is_closed or not self.size):
            return
        looks_for_orphans = time.monotonic() - self._looked_for_orphans_at > _ORPHAN_LOOK_SECONDS
        if looks_for_orphans:
            self._looked_for_orphans_at = time.monotonic()
        for each in filter(self._is_for_us, found):
            if each.is_told_to_stop if each.is_queued else looks_for_orphans:
                self._take(workspace, each, self._ending)
        waiting = list(filter(self._is_waiting, found))
        elsewhere = Counter(each.key.tenant_id for each in found if not each.is_queued and self._is_for_us(each))
        while self.running < self.size + self.extra and (
            turn := self._whose_turn(workspace.project, waiting, elsewhere)
        ):
            waiting.remove(turn)
            if self._take(workspace, turn, self._running):
                self._last_turn[turn.key.tenant_id] = time.monotonic()

    def _whose_turn(self, project: Project, waiting: list[OpenRequest], elsewhere: Counter[str]) -> OpenRequest | None:
        """Of the tenants with the fewest requests running, the one whose last turn here is longest ago."""
        here = Counter(key.tenant_id for key in self._running)
        running = here + elsewhere
        # One worker is kept free for the others.
        share = max(self.size - 1, 1) if self.is_for_several(project) else self.size
        most = project.config.execution.max_runs_per_tenant or float("inf")
        ready = [each for each in waiting if here[each.key.tenant_id] < share and running[each.key.tenant_id] < most]
        return min(
            ready,
            key=lambda each: (running[each.key.tenant_id], self._last_turn.get(each.key.tenant_id, 0)),
            default=None,
        )

    def is_for_several(self, project: Project) -> bool:
        return (len(project.tenant_ids) > 1 or project.takes_any_tenant) and not self.has_one_tenant

    def _take(self, workspace: Workspace, request: OpenRequest, taken: set[RunKey]) -> bool:
        key, leases = request.key, workspace.leases
        claim, name = self._own.get(key), claim_name(key.tenant_id, key.request_id)
        if claim is None:
            if (not request.is_queued and leases.holder(name)) or not leases.acquire(name, key.run_id):
                return False
            claim = ExitStack()
            claim.enter_context(leases.keep(name, key.run_id))
        taken.add(key)
        threading.Thread(target=self._see_through, args=[workspace, request, claim], daemon=True).start()
        return True

    def _see_through(self, workspace: Workspace, request: OpenRequest, claim: ExitStack) -> None:
        key, began, ended = request.key, time.monotonic(), None
        try:
            with claim:
                if not request.is_queued:
                    time.sleep(_ORPHAN_SECONDS)
                    self._workers.close_run(key)
                elif not request.is_told_to_stop:
                    self._run(workspace, key)
                ended = self._end(workspace, key, began if request.is_queued else None)
            if ended and self.on_end:
                self.on_end(workspace, ended)
        except Exception:
            log.exception("The end of request %s of tenant %s was not recorded.", key.request_id, key.tenant_id)
        finally:
            with self._changed:
                self._own.pop(key, None)
                self._running.discard(key)
                self._ending.discard(key)
            self.look()

    def _run(self, workspace: Workspace, key: RunKey) -> None:
        try:
            with self._workers.worker() as run:
                if self._stop_reason:
                    # It was still being admitted when the others were told.
                    raise self._stop_reason
                if record := workspace.requests.start(key):
                    run(workspace, record)
        except Exception as error:
            if not isinstance(error, Nl2sqlError):
                log.exception("Request %s of tenant %s could not be run.", key.request_id, key.tenant_id)
                error = Nl2sqlError(f"Unexpected {type(error).__name__}. The log has more.")
            with suppress(StoreError):
                workspace.requests.add_error(key, error.detail())

    def _end(self, workspace: Workspace, key: RunKey, began: float | None) -> RequestRecord | None:
        """A service waits for the state database to come back. An outage may have failed the run in any way."""
        while True:
            is_published = False
            with suppress(StoreError):
                is_published = workspace.is_published(key.tenant_id, key.request_id)
            note_request(workspace, key.tenant_id, key.request_id)
            was_hindered = began is not None and (self._state_failed_at > began or self._stop_reason is not None)
            try:
                return workspace.requests.end_attempt(key, is_published=is_published, was_hindered=was_hindered)
            except StateFailed:
                if self._stop_reason or not self._is_shared:
                    return None
            time.sleep(_LOOK_SECONDS)
