"""Slots for work of which only so much may run at once. A call waits for one without holding a thread."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import RunVar


class PerTenant:
    """A limit for each tenant, which is forgotten while none of its calls holds it or waits for it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._in_use: WeakValueDictionary[str, anyio.CapacityLimiter] = WeakValueDictionary()

    def __getitem__(self, tenant_id: str) -> anyio.CapacityLimiter:
        return self._in_use.setdefault(tenant_id, anyio.CapacityLimiter(self._size))


class Slots:
    def __init__(self, in_all: int, per_tenant: int) -> None:
        self._all = anyio.Semaphore(in_all)
        self._by_tenant = PerTenant(per_tenant)

    @asynccontextmanager
    async def taken(self, tenant_id: str) -> AsyncIterator[None]:
        # The tenant's own first, so that its backlog never stands in front of another tenant.
        async with self._by_tenant[tenant_id], self._all:
            yield

    def are_wanted(self, tenant_id: str) -> bool:
        return any(slots.statistics().tasks_waiting for slots in (self._by_tenant[tenant_id], self._all))


# One set for each event loop, and so for each server.
_by_purpose: RunVar[dict[str, Slots]] = RunVar("slots")


def slots_for(purpose: str, in_all: int, per_tenant: int) -> Slots:
    known = _by_purpose.get({})
    _by_purpose.set(known)
    if purpose not in known:
        known[purpose] = Slots(in_all, per_tenant)
    return known[purpose]
