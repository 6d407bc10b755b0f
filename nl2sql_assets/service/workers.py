"""The service's worker processes: kept warm, watched while they run a request, and replaced if they die."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from nl2sql_assets.errors import LimitExceeded, Nl2sqlError, Stopped, StoreError
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.streaming.processes import Pool, Worker, WorkerFailed
from nl2sql_assets.streaming.stopping import Stop, stoppable

log = logging.getLogger(__name__)

_INSIDE = "nl2sql_assets.service.inside_worker"
# How long a request that was told to stop, or is past its timeout, may take to end by itself.
GRACE_SECONDS = 5
_LOOK_SECONDS = 0.5
_MOST_IDLE_BYTES = 10**9


class RequestWorkers:
    def __init__(self, folder: Path, shutdown: Stop) -> None:
        self._folder = folder
        self._shutdown = shutdown
        self.pool = Pool(0, _MOST_IDLE_BYTES, [(f"{_INSIDE}:warm_up", folder)])

    @contextmanager
    def worker(self) -> Iterator[Callable[[Request], None]]:
        """Waits until one is ready, so that no request's time goes on starting it."""
        with self.pool.worker() as process:
            with stoppable(self._shutdown):
                process.wait_until_prepared()
            yield partial(self._run, process)

    def _run(self, process: Worker, request: Request) -> None:
        try:
            process.call(f"{_INSIDE}:run", self._folder, request.key, watch=_Watch(request).look)
        except Nl2sqlError as error:
            if process.is_alive():
                raise
            self._clear_up_after(request, error)

    def _clear_up_after(self, request: Request, cause: Nl2sqlError) -> None:
        log.error("Request %s of tenant %s lost its worker: %s", request.request_id, request.tenant_id, cause)
        if isinstance(cause, WorkerFailed):
            cause = Stopped("The process that ran this request died. Ask again under a new id, with less data.")
        for folder in request.scratch_folders():
            shutil.rmtree(folder, ignore_errors=True)
        # This also stops the steps that other processes run for it.
        request.workspace.requests.ask_to_stop(request.key, cause.detail())
        # Only workers load Dagster.
        self.pool.warm_up((f"{_INSIDE}:close_run", self._folder, request.run_id), even_if_busy=True)


class _Watch:
    """A request stops itself. This is for a process that is too stuck to do so: `look` raises, which kills it."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._timeout = request.caller.limits.timeout_seconds
        self._looked_at = time.monotonic()
        self._told_to_stop_at: float | None = None

    def look(self) -> None:
        now = time.monotonic()
        if now - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = now
        if self._timeout is not None and time.time() - self._request.started_at > self._timeout + GRACE_SECONDS:
            raise LimitExceeded(f"The request took longer than limits.timeout_seconds ({self._timeout:g}).")
        if self._told_to_stop_at is None:
            self._told_to_stop_at = now if self._is_told_to_stop() else None
        elif now - self._told_to_stop_at > GRACE_SECONDS:
            raise Stopped(f"The request did not stop within {GRACE_SECONDS} seconds, so its process was killed.")

    def _is_told_to_stop(self) -> bool:
        try:
            record = self._request.workspace.requests.of_run(self._request.key)
        except StoreError:
            return False
        return record is None or record.stop_requested_at is not None
