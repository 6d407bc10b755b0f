"""A worker process as the service sees it: started warm, watched while it runs a request, and replaced if it dies."""

import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

from nl2sql_assets.errors import LimitExceeded, Nl2sqlError, Stopped, StoreError
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.streaming.processes import Worker, WorkerFailed
from nl2sql_assets.streaming.stopping import Stop, raise_if_stopped, sleep, stoppable

log = logging.getLogger(__name__)
_INSIDE = "nl2sql_assets.service.inside_worker"
# How long a request that was told to stop, or is past its timeout, may take to end by itself.
GRACE_SECONDS = 5
_LOOK_SECONDS = 0.5
_RESTART_SECONDS = 2


class ProcessWorker:
    def __init__(self, folder: Path, shutdown: Stop) -> None:
        self._folder = folder
        self._shutdown = shutdown
        self._process: Worker | None = None
        # The Dagster runs of dead processes. The next one closes them, as only workers load Dagster.
        self._dead_runs: list[str] = []

    def get_ready(self) -> None:
        if self._process is not None and self._process.is_alive():
            return
        self.close()
        with suppress(Stopped), stoppable(self._shutdown):
            raise_if_stopped()
            self._start()

    def run(self, request: Request) -> None:
        process = self._process
        if process is None:
            raise Nl2sqlError("No worker process could be started. See the service's log.")
        try:
            process.call(f"{_INSIDE}:run", self._folder, request.key, watch=_Watch(request).look)
        except Nl2sqlError as error:
            if process.is_alive():
                raise
            self._clear_up_after(request, error)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process = None

    def _start(self) -> None:
        try:
            self._process = Worker()
            self._process.call(f"{_INSIDE}:warm_up", self._folder, self._dead_runs)
            self._dead_runs = []
        except Stopped:
            raise
        except (Nl2sqlError, OSError) as error:
            # If the process lives, it tries again with each request.
            log.error("A worker could not get ready: %s", error)
            sleep(_RESTART_SECONDS)

    def _clear_up_after(self, request: Request, cause: Nl2sqlError) -> None:
        log.error("Request %s of tenant %s lost its worker: %s", request.request_id, request.tenant_id, cause)
        self._dead_runs.append(request.run_id)
        if isinstance(cause, WorkerFailed):
            cause = Stopped("The process that ran this request died. Ask again under a new id, with less data.")
        for folder in request.scratch_folders():
            shutil.rmtree(folder, ignore_errors=True)
        # This also stops the steps that other processes run for it.
        request.workspace.requests.ask_to_stop(request.key, cause.detail())


class _Watch:
    """A request stops itself. This is for a process that is too stuck to do so: `look` raises, which kills it."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._timeout = request.limits.timeout_seconds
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
