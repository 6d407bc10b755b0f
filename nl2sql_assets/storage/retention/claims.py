"""Which requests are at work, and claiming the others so that none is run or resumed while its files go."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from nl2sql_assets.storage.state.leases import liveness
from nl2sql_assets.storage.state.requests import CLAIM_PREFIX, claim_name
from nl2sql_assets.storage.state.tables import leases
from nl2sql_assets.storage.workspace import Workspace

Running = set[tuple[str, str]]
"""Tenant and lower-case id of every request that is claimed, or waits for a service."""


def running(workspace: Workspace) -> Running:
    return held(workspace) | _waiting(workspace)


def held(workspace: Workspace) -> Running:
    """Only those that a process has."""
    with workspace.state.reading() as connection:
        return _claims(connection)


@contextmanager
def claimed(workspace: Workspace, tenant_id: str, request_ids: Iterable[str], purpose: str) -> Iterator[set[str]]:
    """Take the claim that a run would on each request that nobody has claimed, and yield their ids."""
    names = {request_id: claim_name(tenant_id, request_id) for request_id in request_ids}
    with workspace.leases.keep_free_ones(names.values(), f"{purpose}-{uuid.uuid4().hex}") as ours:
        waiting = {request_id for tenant, request_id in _waiting(workspace) if tenant == tenant_id}
        yield {request_id for request_id, name in names.items() if name in ours and request_id.lower() not in waiting}


@contextmanager
def standstill(workspace: Workspace) -> Iterator[Running]:
    """For a disk too full to record claims: no request can start during the block. Yields those that have."""
    with workspace.state.locked() as connection:
        # There may have been no room to create the tables.
        if connection is None or not sa.inspect(connection).has_table(leases.name):
            yield set()
        else:
            yield _claims(connection)


def _waiting(workspace: Workspace) -> Running:
    found = [each.key for each in workspace.requests.open_requests() if each.is_shared and not each.is_told_to_stop]
    return {(key.tenant_id, key.request_id.lower()) for key in found}


def _claims(connection: sa.Connection) -> Running:
    found = set()
    for name, is_live in liveness(connection, CLAIM_PREFIX).items():
        if is_live:
            tenant_id, _, request_id = name.removeprefix(CLAIM_PREFIX).partition("/")
            found.add((tenant_id, request_id))
    return found
