"""The service's queue and workers, from its start to its shutdown."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from anyio import CancelScope, create_task_group, to_thread

from nl2sql_assets.engine.queue import RequestQueue, worker_count
from nl2sql_assets.errors import Nl2sqlError, Stopped
from nl2sql_assets.project.folder import Project
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.workers import RequestWorkers
from nl2sql_assets.storage.retention.claims import held
from nl2sql_assets.storage.retention.scratch import remove_abandoned
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.stopping import Stop

_SHUT_DOWN = "The service was shut down before the request ended. Ask again under a new id."
_WORKERS_FOR_ONE_CLIENT = 2
_POLL_SECONDS = 0.2
_SWEEP_SECONDS = 10
# Requests that wait for a datasource are given this many more processes for each worker, which are kept for a while.
_MOST_EXTRA = 3
_EXTRA_SECONDS = 300


class Running:
    def __init__(self, project: LiveProject, *, has_one_tenant: bool) -> None:
        """With one tenant, it is a client's own: its requests are not left for a service to run."""
        self._project = project
        self._shutdown = Stop()
        self._workers = RequestWorkers(self._shutdown)
        self.queue = RequestQueue(self._workspace, self._workers, is_shared=not has_one_tenant)
        self.queue.has_one_tenant = has_one_tenant
        self._spare, self._spare_until = 0, 0.0

    @property
    def is_ready(self) -> bool:
        """A service on which runs are off only reads, and needs no worker."""
        return not self.queue.is_closed and bool(self.queue.size or not self._size(self._workspace().project))

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Keeps as many workers as the config asks for. At the end, requests that still run are stopped."""
        try:
            async with create_task_group() as tasks:
                tasks.start_soon(_repeat, self._resize, _POLL_SECONDS)
                tasks.start_soon(_repeat, self._sweep, _SWEEP_SECONDS)
                yield
                tasks.cancel_scope.cancel()
        finally:
            with CancelScope(shield=True):
                await to_thread.run_sync(self._stop)
                await to_thread.run_sync(self._workers.keep, self._workspace().project, 0)

    async def drain(self, is_hurried: Callable[[], bool]) -> None:
        """Take no more, let the requests that run finish for a while, and queue the rest again."""
        self.queue.is_closed = True
        give_up = time.monotonic() + self._workspace().project.config.service.drain_seconds
        while self.queue.running and time.monotonic() < give_up and not is_hurried():
            await asyncio.sleep(_POLL_SECONDS / 4)
        await to_thread.run_sync(self._stop)

    def _stop(self) -> None:
        reason = Stopped(_SHUT_DOWN)
        self.queue.stop(reason)
        self._shutdown.set(reason)
        self.queue.close()

    def _workspace(self) -> Workspace:
        return self._project.current().workspace

    def _sweep(self) -> None:
        workspace = self._workspace()
        with suppress(Nl2sqlError):
            remove_abandoned(workspace.scratch, partial(held, workspace))

    def _resize(self) -> None:
        project, queue = self._workspace().project, self.queue
        if queue.is_closed:
            return
        size = self._size(project)
        queue.extra = min(self._workers.waiting, _MOST_EXTRA * size)
        # A worker takes seconds to start, so the next one does as soon as all are busy.
        spare = min(queue.running + 1 - size, _MOST_EXTRA * size) if queue.is_for_several(project) else 0
        if spare >= self._spare or time.monotonic() > self._spare_until:
            self._spare, self._spare_until = max(spare, 0), time.monotonic() + _EXTRA_SECONDS
        self._workers.keep(project, size and size + self._spare)
        # Until a worker is ready, another service is quicker.
        if queue.size or not size or self._workers.wait_until_ready():
            queue.size = size

    def _size(self, project: Project) -> int:
        size = 0 if project.config.service.runs == "none" else worker_count(project)
        return min(size, _WORKERS_FOR_ONE_CLIENT) if self.queue.has_one_tenant else size


async def _repeat(work: Callable[[], None], seconds: float) -> None:
    while True:
        await to_thread.run_sync(work, abandon_on_cancel=True)
        await asyncio.sleep(seconds)
