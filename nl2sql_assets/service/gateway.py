"""Tenants' calls, from HTTP and MCP alike: what `service.runs` allows, on whose threads, and in which words."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import TypeVar

from anyio import CancelScope, CapacityLimiter, create_task_group, to_thread

from nl2sql_assets.engine.asking import CANCEL_SECONDS, POLL_SECONDS, SLOW_POLL_SECONDS, Asking, CheckReport
from nl2sql_assets.engine.plans import Plans
from nl2sql_assets.engine.queue import RequestQueue, worker_count
from nl2sql_assets.errors import SourceError, Stopped, TooManyWaiting
from nl2sql_assets.runtime.catalog import Catalog
from nl2sql_assets.runtime.status import Status
from nl2sql_assets.service.auth.access import Caller
from nl2sql_assets.service.calls import CancelCall, CheckCall, PageCall, RunCall, StatusCall
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.notices import for_tenants
from nl2sql_assets.service.refusals import Refusal, catalog_error, for_tenant, refusal_for
from nl2sql_assets.service.workers import ProcessWorker
from nl2sql_assets.storage.artifacts.models import Page
from nl2sql_assets.streaming.stopping import Stop

T = TypeVar("T")
_SHUT_DOWN = "The service was shut down before the request ended. Ask again under a new id."
_MOST_CALLS_IN_LINE = 200
# Over all tenants, as a check may take a process of its own.
_MOST_CHECKS = 16
_WORKERS_FOR_ONE_CLIENT = 2
_CONFIG_POLL_SECONDS = 1


class _Threads:
    """One tenant's threads. Slow calls hold up neither other tenants, nor its own status and cancel."""

    def __init__(self) -> None:
        self.admitting = CapacityLimiter(1)
        self.checking = CapacityLimiter(2)
        self.reading = CapacityLimiter(4)


class Gateway:
    def __init__(self, project: LiveProject, *, has_one_tenant: bool = False) -> None:
        self._project = project
        self._has_one_tenant = has_one_tenant
        self._shutdown = Stop()
        new_worker = partial(ProcessWorker, project.folder, self._shutdown)
        self._queue = RequestQueue(new_worker, 0, has_one_tenant=has_one_tenant)
        self._threads: defaultdict[str, _Threads] = defaultdict(_Threads)
        self._all_checks = CapacityLimiter(_MOST_CHECKS)
        # A changed config is a new project, whose plans are parsed anew.
        self._plans_of = lru_cache(maxsize=1)(Plans)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keeps as many workers as the config asks for. At the end, requests that have not ended are stopped."""
        try:
            async with create_task_group() as tasks:
                tasks.start_soon(self._follow_config)
                yield
                tasks.cancel_scope.cancel()
        finally:
            with CancelScope(shield=True):
                await to_thread.run_sync(self.stop)
                await to_thread.run_sync(self._queue.close)

    def stop(self) -> None:
        reason = Stopped(_SHUT_DOWN)
        self._queue.stop_all(reason)
        self._shutdown.set(reason)

    async def run(self, caller: Caller, call: RunCall) -> Status:
        require_runs(caller, call.plan)

        def submit() -> Status:
            status = self._asking(caller).submit(call.plan, caller.tenant_id, call.parameters, call.request_id)
            return _worded(caller, status)

        status = await self._on_thread(caller, self._threads[caller.tenant_id].admitting, submit)
        return await self._follow(caller, status, call.wait_seconds)

    async def status(self, caller: Caller, call: StatusCall) -> Status:
        return await self._follow(caller, await self._status_now(caller, call.request_id), call.wait_seconds)

    async def cancel(self, caller: Caller, call: CancelCall) -> Status:
        require_runs(caller)

        def cancel() -> Status:
            return _worded(caller, self._asking(caller).cancel(caller.tenant_id, call.request_id, wait_seconds=0))

        return await self._follow(caller, await self.read(caller, cancel), CANCEL_SECONDS)

    async def check(self, caller: Caller, call: CheckCall) -> CheckReport:
        require_runs(caller, call.plan)
        check = partial(self._asking(caller).check, call.plan, caller.tenant_id, call.parameters)
        report = await self._ask_datasources(caller, check)
        subject = f"A check by tenant {caller.tenant_id}"
        # A saved plan's parameters are the tenant's, but its SQL is not.
        is_saved = isinstance(call.plan, str)
        report.errors = [
            for_tenant(error, subject, is_operators=is_saved and error.code == SourceError.code)
            for error in report.errors
        ]
        return report

    async def catalog(self, caller: Caller) -> Catalog:
        require_runs(caller)
        takes_adhoc = caller.workspace.project.config.service.runs == "adhoc"
        describe = partial(self._asking(caller).catalog, caller.tenant_id, with_datasources=takes_adhoc)
        catalog = await self._ask_datasources(caller, describe)
        for datasource in catalog.datasources.values():
            if datasource.error:
                datasource.error = catalog_error(datasource.error, f"The catalog of tenant {caller.tenant_id}")
        return catalog

    async def page(self, caller: Caller, call: PageCall) -> Page:
        page = partial(caller.reader.page, **call.model_dump())
        return await self.read(caller, page)

    async def read(self, caller: Caller, work: Callable[[], T]) -> T:
        """Do something quick on one of the tenant's threads."""
        return await self._on_thread(caller, self._threads[caller.tenant_id].reading, work)

    async def _follow(self, caller: Caller, status: Status, wait_seconds: float) -> Status:
        """Holds no thread while it waits."""
        give_up = time.monotonic() + wait_seconds
        while not status.has_ended and (left := give_up - time.monotonic()) > 0:
            if ended := self._queue.end_of(caller.tenant_id, status.request_id):
                waiter = asyncio.wrap_future(ended)
                try:
                    await asyncio.wait([waiter], timeout=min(left, SLOW_POLL_SECONDS))
                finally:
                    waiter.cancel()
            else:
                await asyncio.sleep(min(left, POLL_SECONDS))
            status = await self._status_now(caller, status.request_id)
        return status

    async def _status_now(self, caller: Caller, request_id: str) -> Status:
        def status() -> Status:
            return _worded(caller, self._asking(caller).status(caller.tenant_id, request_id))

        return await self.read(caller, status)

    async def _ask_datasources(self, caller: Caller, work: Callable[[], T]) -> T:
        own = self._threads[caller.tenant_id].checking
        _refuse_a_long_line(own)
        async with own:
            return await self._on_thread(caller, self._all_checks, work)

    async def _on_thread(self, caller: Caller, threads: CapacityLimiter, work: Callable[[], T]) -> T:
        _refuse_a_long_line(threads)
        try:
            return await to_thread.run_sync(work, limiter=threads)
        except Refusal:
            raise
        except Exception as error:
            raise refusal_for(error, caller.tenant_id) from None

    def _asking(self, caller: Caller) -> Asking:
        return Asking(caller.workspace, self._plans_of(caller.workspace.project), self._queue)

    async def _follow_config(self) -> None:
        while True:
            self._queue.resize(await to_thread.run_sync(self._workers_wanted))
            await asyncio.sleep(_CONFIG_POLL_SECONDS)

    def _workers_wanted(self) -> int:
        project = self._project.current().workspace.project
        if project.config.service.runs == "none":
            return 0
        if self._has_one_tenant:
            return min(worker_count(project), _WORKERS_FOR_ONE_CLIENT)
        return worker_count(project)


def require_runs(caller: Caller, plan: object = None) -> None:
    runs = caller.workspace.project.config.service.runs
    if runs == "none":
        raise Refusal(
            403, "not_allowed", "Runs are off here: results can only be read. The operator sets service.runs."
        )
    if runs == "saved" and isinstance(plan, dict):
        raise Refusal(403, "not_allowed", "Only saved plans can be run here. Name one of those in the catalog.")


def _refuse_a_long_line(threads: CapacityLimiter) -> None:
    if threads.statistics().tasks_waiting >= _MOST_CALLS_IN_LINE:
        raise Refusal(429, TooManyWaiting.code, "Too many calls are waiting already. Ask again shortly.")


def _worded(caller: Caller, status: Status) -> Status:
    """With its errors and warnings as the tenant may read them."""
    if not status.errors and not status.warnings:
        return status
    record = caller.workspace.requests.get(caller.tenant_id, status.request_id)
    is_operators = record is None or not record.is_tenants_own
    subject = f"Request {status.request_id} of tenant {caller.tenant_id}"
    status.errors = [for_tenant(error, subject, is_operators=is_operators) for error in status.errors]
    if is_operators:
        status.warnings = for_tenants(status.warnings)
    return status
