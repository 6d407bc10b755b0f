"""The service's worker processes: kept warm, watched while they run a request, and replaced if they die."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from nl2sql_assets.engine.queue import Run, Workers
from nl2sql_assets.errors import LimitExceeded, Nl2sqlError, Stopped, StoreError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.state.requests import RequestRecord, RunKey
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.processes import Call, Pool, Worker, WorkerFailed
from nl2sql_assets.streaming.stopping import Stop, stoppable

log = logging.getLogger(__name__)

_INSIDE = "nl2sql_assets.service.inside_worker"
# How long a request that was told to stop, or is past its timeout, may take to end by itself.
GRACE_SECONDS = 5
_LOOK_SECONDS = 0.5
_MOST_IDLE_BYTES = 10**9
# A request that uses less of a core than this is waiting for a datasource.
_WAITING_SHARE = 0.12


class RequestWorkers(Workers):
    def __init__(self, shutdown: Stop) -> None:
        self._shutdown = shutdown
        self._pool = Pool(0, _MOST_IDLE_BYTES)
        self._watches: set[_Watch] = set()

    @property
    def waiting(self) -> int:
        """How many have a request that does nothing on this machine just now."""
        return sum(watch.is_waiting for watch in self._watches.copy())

    def keep(self, project: Project, count: int) -> None:
        self._pool.preparations = [_config_of(project), (f"{_INSIDE}:warm_up",)]
        self._pool.keep(count)

    def wait_until_ready(self) -> bool:
        with suppress(Stopped), self.worker():
            return True
        return False

    @contextmanager
    def worker(self) -> Iterator[Run]:
        """Waits until one is ready, so that no request's time goes on starting it."""
        with self._pool.worker() as process:
            try:
                with stoppable(self._shutdown):
                    process.wait_until_prepared()
            except WorkerFailed as failure:
                log.error("A worker could not start: %s", failure)
                raise Stopped("No worker could start.") from None
            yield partial(self._run, process)

    def close_run(self, key: RunKey) -> None:
        # Only workers load Dagster.
        self._pool.warm_up((f"{_INSIDE}:close_run", key.run_id), even_if_busy=True)

    def _run(self, process: Worker, workspace: Workspace, record: RequestRecord) -> None:
        process.prepare(_config_of(workspace.project))
        watch = _Watch(process, workspace, record)
        self._watches.add(watch)
        try:
            process.call(f"{_INSIDE}:run", record, watch=watch.look)
        except Nl2sqlError as error:
            if process.is_alive():
                raise
            log.error("Request %s of tenant %s lost its worker: %s", record.request_id, record.tenant_id, error)
            died = Stopped("The process that ran this request died. Ask again under a new id, with less data.")
            self.close_run(record.key)
            workspace.requests.ask_to_stop(record.key, (died if isinstance(error, WorkerFailed) else error).detail())
        finally:
            self._watches.discard(watch)


def _config_of(project: Project) -> Call:
    """Workers read no config of their own, as the one on disk may not load."""
    return f"{_INSIDE}:configure", project.files


class _Watch:
    """A request stops itself. This is for a process that cannot: `look` raises, which kills it."""

    def __init__(self, process: Worker, workspace: Workspace, record: RequestRecord) -> None:
        self.is_waiting = False
        self._process, self._workspace, self._record = process, workspace, record
        limits = Caller.decoded(str(record.caller)).limits
        too_much = (
            f"Reading its sources needs more than limits.memory_mb ({limits.memory_mb} MB). Select smaller values."
        )
        self._check_memory = process.memory_watch(limits.memory_mb, LimitExceeded(too_much))
        self._timeout = limits.timeout_seconds
        self._looked_at = time.monotonic()
        self._cpu_seconds = float("-inf")
        self._told_to_stop_at: float | None = None

    def look(self) -> None:
        self._check_memory()
        now = time.monotonic()
        if now - self._looked_at < _LOOK_SECONDS:
            return
        before, self._cpu_seconds = self._cpu_seconds, self._process.cpu_seconds()
        self.is_waiting = self._cpu_seconds - before < _WAITING_SHARE * (now - self._looked_at)
        self._looked_at = now
        if self._timeout is not None and time.time() - self._record.started_at > self._timeout + GRACE_SECONDS:
            raise LimitExceeded(f"The request took longer than limits.timeout_seconds ({self._timeout:g}).")
        if self._told_to_stop_at is None:
            self._told_to_stop_at = now if self._is_told_to_stop() else None
        elif now - self._told_to_stop_at > GRACE_SECONDS:
            raise Stopped(f"The request did not stop within {GRACE_SECONDS} seconds, so its process was killed.")

    def _is_told_to_stop(self) -> bool:
        try:
            record = self._workspace.requests.of_run(self._record.key)
        except StoreError:
            return False
        return record is None or record.stop_requested_at is not None
