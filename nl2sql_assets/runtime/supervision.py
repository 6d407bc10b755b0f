"""Watching over a request while this process works on it: its progress, its limits, and calls to stop.

Every process that runs one of its steps has a supervisor. They share the reason to stop through the state database.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from nl2sql_assets.errors import Cancelled, ErrorDetail, LimitExceeded, Nl2sqlError, Stopped, StoreError
from nl2sql_assets.runtime.progress import Progress
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.state.requests import NodeProgress, NodeState
from nl2sql_assets.streaming.stopping import Stop, stoppable

INTERRUPTED = "The request was interrupted. Resume it, or ask again under a new id."
_WATCH_SECONDS = 0.2
_REASONS = {reason.code: reason for reason in (Cancelled, LimitExceeded)}


class Supervisor:
    """Enter it for as long as steps of the request may run here."""

    def __init__(self, request: Request, progress: Progress | None = None) -> None:
        self.request = request
        self.progress = progress or Progress()
        self.stop = Stop()
        self._limits = request.caller.limits
        self._requests = request.workspace.requests
        self._noted: dict[str, NodeProgress] = {}
        self._saved: dict[str, NodeProgress] = {}
        self._halting = threading.Lock()
        self._saving = threading.Lock()
        self._left = threading.Event()

    def __enter__(self) -> Self:
        self._check_time()
        self.check_for_stop()
        threading.Thread(target=self._watch, name="nl2sql-supervisor", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()
        with self._halting, suppress(StoreError):
            self.save_progress()

    def halt(self, reason: Nl2sqlError) -> None:
        """Stop the request, in every process. The first reason is the one that counts."""
        # The work stops at once, however slow the state database is. Whoever reports that waits here for the reason.
        with self._halting:
            if self.stop.reason is not None:
                return
            self.stop.set(_as_stop(reason.detail()))
            with suppress(StoreError):
                self._requests.ask_to_stop(self.request.key, reason.detail())

    def fail(self, error: Nl2sqlError) -> None:
        """Record why a step failed."""
        # Somebody waits for an untrusted request, and its other sub-queries can no longer change the answer.
        if isinstance(error, Stopped) or self.request.caller.untrusted:
            self.halt(error)
            return
        with suppress(StoreError):
            self._requests.add_error(self.request.key, error.detail())

    def fail_unless_explained(self, error: Nl2sqlError) -> None:
        with self._halting:
            record = self._requests.of_run(self.request.key)
        if record is not None and not record.errors:
            self._requests.add_error(self.request.key, error.detail())

    def note(self, node_id: str, state: NodeState, rows: int | None = None) -> None:
        """Called for each batch, so it never waits for the state database."""
        self._noted[node_id] = NodeProgress(state, rows)

    def save_progress(self) -> None:
        with self._saving:
            changed = dict(self._noted.copy().items() - self._saved.items())
            if changed:
                self._requests.save_progress(self.request.key, changed)
                self._saved |= changed

    def check_limits(self) -> None:
        """Raises if the request has to stop. A quick one would otherwise slip through between two looks."""
        self._check_time()
        self._check_scratch()
        self.check_for_stop()
        self.stop.wait(0)

    @contextmanager
    def tenant_slot(self, tell: Callable[[str], object]) -> Iterator[None]:
        """Waits until the tenant has fewer runs than it may."""
        request = self.request
        limit = request.project.config.execution.max_runs_per_tenant
        waiting = f"Waiting: tenant {request.tenant_id} may have {limit} run(s) at a time."
        slot = request.workspace.leases.slot(
            f"tenant/{request.tenant_id}", limit, request.run_id, lambda: tell(waiting)
        )
        with ExitStack() as held:
            with stoppable(self.stop):
                held.enter_context(slot)
            yield

    def _watch(self) -> None:
        while not self._left.wait(_WATCH_SECONDS):
            # First and on its own, as the clock runs also while the state database is down.
            self._check_time()
            with suppress(StoreError):
                self._check_scratch()
                self.check_for_stop()
                self.save_progress()

    def _check_time(self) -> None:
        limit = self._limits.timeout_seconds
        if limit is not None and time.time() - self.request.started_at > limit:
            self.halt(
                LimitExceeded(
                    f"The request took longer than limits.timeout_seconds ({limit:g}). "
                    "Filter and aggregate in the sub-queries, and check that each join has its keys."
                )
            )

    def _check_scratch(self) -> None:
        limit = self._limits.scratch_mb
        if limit is not None and self._bytes_written() > limit * 10**6:
            self.halt(
                LimitExceeded(
                    f"The request wrote more than limits.scratch_mb ({limit}). "
                    "Select fewer rows and columns, and check that each join has its keys."
                )
            )

    def _bytes_written(self) -> int:
        """Its finished artifacts, and its scratch files on this machine."""
        request = self.request
        # In this order, so that a file that moves to the store meanwhile is not counted twice.
        finished = self._requests.artifacts_of(request.tenant_id, request.request_id).values()
        written = sum(record.reference["artifact"]["bytes"] for record in finished)
        return written + sum(map(_size, request.scratch_folders()))

    def check_for_stop(self) -> None:
        record = self._requests.of_run(self.request.key)
        if record is not None and record.stop_requested_at is not None:
            self.stop.set(_as_stop(record.errors[0]))
        elif record is None and self.request.caller.untrusted:
            self.stop.set(Stopped("Another service has taken the request over."))


def _as_stop(reason: ErrorDetail) -> Stopped:
    return _REASONS.get(reason.code, Stopped)(reason.message)


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            # The step removes its files while we look.
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_size
    return total
