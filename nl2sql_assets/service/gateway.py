"""Tenants' calls, from HTTP and MCP alike: what `service.runs` allows, on whose threads, and in which words."""

import asyncio
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from nl2sql_assets.catalog.models import Catalog, Values
from nl2sql_assets.engine.asking import CANCEL_SECONDS, Asking, CheckReport
from nl2sql_assets.engine.plans import Plans
from nl2sql_assets.errors import SourceError, TooManyWaiting
from nl2sql_assets.runtime.status import Status
from nl2sql_assets.service.auth.access import Access
from nl2sql_assets.service.calls import CancelCall, CatalogCall, CheckCall, PageCall, RunCall, StatusCall, ValuesCall
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.notices import for_tenants
from nl2sql_assets.service.refusals import Refusal, catalog_error, for_tenant, refusal_for
from nl2sql_assets.service.running import Running
from nl2sql_assets.service.slots import PerTenant
from nl2sql_assets.storage.artifacts.models import Page

T = TypeVar("T")
_MOST_CALLS_IN_LINE = 200
# Over all tenants, as a check may take a process of its own.
_MOST_CHECKS = 16
_WAIT_SECONDS = 1


class Gateway:
    def __init__(self, project: LiveProject, *, has_one_tenant: bool = False) -> None:
        self.running = Running(project, has_one_tenant=has_one_tenant)
        self._queue = self.running.queue
        # Set at shutdown, so that those who wait are answered before their connections close.
        self.is_leaving = False
        # Each tenant's threads. Slow calls hold up neither other tenants, nor its own status and cancel.
        self._admitting, self._checking, self._reading = PerTenant(1), PerTenant(2), PerTenant(4)
        self._all_checks = CapacityLimiter(_MOST_CHECKS)
        # A changed config is a new project, whose plans are parsed anew.
        self._plans_of = lru_cache(maxsize=1)(Plans)

    async def run(self, access: Access, call: RunCall) -> Status:
        require_runs(access, call.asked)

        def submit() -> Status:
            status = self._asking(access).submit(call.asked, call.parameters, call.request_id, call.question)
            return _worded(access, status)

        status = await self._on_thread(access, self._admitting[access.tenant_id], submit)
        return await self.follow(access, status, call.wait_seconds)

    async def status(self, access: Access, call: StatusCall) -> Status:
        return await self.follow(access, await self._status_now(access, call.request_id), call.wait_seconds)

    async def cancel(self, access: Access, call: CancelCall) -> Status:
        require_runs(access)

        def cancel() -> Status:
            return _worded(access, self._asking(access).cancel(call.request_id, wait_seconds=0))

        return await self.follow(access, await self.read(access, cancel), CANCEL_SECONDS)

    async def remove(self, access: Access, request_id: str) -> None:
        require_runs(access)
        await self.read(access, partial(self._asking(access).remove, request_id))

    async def check(self, access: Access, call: CheckCall) -> CheckReport:
        require_runs(access, call.asked)
        check = partial(self._asking(access).check, call.asked, call.parameters)
        report = await self._ask_datasources(access, check)
        subject = f"A check by tenant {access.tenant_id}"
        # A saved plan's parameters are the tenant's, but its SQL is not.
        is_saved = isinstance(call.asked, str)
        report.errors = [
            for_tenant(error, subject, is_operators=is_saved and error.code == SourceError.code)
            for error in report.errors
        ]
        return report

    async def catalog(self, access: Access, call: CatalogCall) -> Catalog:
        require_runs(access)
        takes_adhoc = access.workspace.project.config.service.runs == "adhoc"
        describe = partial(self._asking(access).catalog, call.search if takes_adhoc else None)
        catalog = await self._ask_datasources(access, describe)
        for datasource in catalog.datasources.values():
            if datasource.error:
                datasource.error = catalog_error(datasource.error, f"The catalog of tenant {access.tenant_id}")
        return catalog

    async def values(self, access: Access, call: ValuesCall) -> Values:
        require_runs(access, {})
        return await self._ask_datasources(access, partial(self._asking(access).values, call.column, call.like))

    async def page(self, access: Access, call: PageCall) -> Page:
        page = partial(access.reader.page, **call.model_dump())
        return await self.read(access, page)

    async def read(self, access: Access, work: Callable[[], T]) -> T:
        """Do something quick on one of the tenant's threads."""
        return await self._on_thread(access, self._reading[access.tenant_id], work)

    async def follow(self, access: Access, status: Status, wait_seconds: float) -> Status:
        """Holds no thread while it waits."""
        give_up = time.monotonic() + wait_seconds
        while not (status.has_ended or self.is_leaving) and (left := give_up - time.monotonic()) > 0:
            ended = asyncio.wrap_future(self._queue.end_of(access.tenant_id, status.request_id))
            try:
                await asyncio.wait([ended], timeout=min(left, _WAIT_SECONDS))
                if ended.done() or left <= _WAIT_SECONDS:
                    status = await self._status_now(access, status.request_id)
            except Refusal as refusal:
                # The request outlasts an outage, and its caller must not lose its id.
                if refusal.status != 503:
                    raise
            finally:
                ended.cancel()
        return status

    async def _status_now(self, access: Access, request_id: str) -> Status:
        def status() -> Status:
            return _worded(access, self._asking(access).status(request_id))

        return await self.read(access, status)

    async def _ask_datasources(self, access: Access, work: Callable[[], T]) -> T:
        own = self._checking[access.tenant_id]
        _refuse_a_long_line(own)
        async with own:
            return await self._on_thread(access, self._all_checks, work)

    async def _on_thread(self, access: Access, threads: CapacityLimiter, work: Callable[[], T]) -> T:
        _refuse_a_long_line(threads)
        try:
            return await to_thread.run_sync(work, limiter=threads)
        except Refusal:
            raise
        except Exception as error:
            raise refusal_for(error, access.tenant_id) from None

    def _asking(self, access: Access) -> Asking:
        return Asking(access.workspace, self._plans_of(access.workspace.project), self._queue, access.caller)


def require_runs(access: Access, plan: object = None) -> None:
    runs = access.workspace.project.config.service.runs
    if runs == "none":
        raise Refusal(
            403, "not_allowed", "Runs are off here: results can only be read. The operator sets service.runs."
        )
    if runs == "saved" and isinstance(plan, dict):
        raise Refusal(403, "not_allowed", "Only saved plans can be run here. Name one of those in the catalog.")


def _refuse_a_long_line(threads: CapacityLimiter) -> None:
    if threads.statistics().tasks_waiting >= _MOST_CALLS_IN_LINE:
        raise Refusal(429, TooManyWaiting.code, "Too many calls are waiting already. Ask again shortly.")


def _worded(access: Access, status: Status) -> Status:
    """With its errors and warnings as the tenant may read them."""
    if not status.errors and not status.warnings:
        return status
    record = access.workspace.requests.get(access.tenant_id, status.request_id)
    is_operators = record is None or not record.is_tenants_own
    subject = f"Request {status.request_id} of tenant {access.tenant_id}"
    status.errors = [for_tenant(error, subject, is_operators=is_operators) for error in status.errors]
    # A statement's sub-queries are not its author's, and may call the operator's API.
    if is_operators or (record and record.split):
        status.warnings = for_tenants(status.warnings)
    return status
