"""Which requests are at work, and claiming the others so that none is run or resumed while its files go."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from nl2sql_assets.storage.state.requests import CLAIM_PREFIX, claim_name
from nl2sql_assets.storage.state.tables import requests
from nl2sql_assets.storage.workspace import Workspace


def running(workspace: Workspace) -> set[tuple[str, str]]:
    """Tenant and lower-case id of every request that is claimed or queued."""
    found = _queued(workspace)
    for name, is_live in workspace.leases.liveness(CLAIM_PREFIX).items():
        if is_live:
            tenant_id, _, request_id = name.removeprefix(CLAIM_PREFIX).partition("/")
            found.add((tenant_id, request_id))
    return found


@contextmanager
def claimed(workspace: Workspace, tenant_id: str, request_ids: Iterable[str], purpose: str) -> Iterator[set[str]]:
    """Take the claim that a run would on each request that is neither claimed nor queued, and yield their ids."""
    queued = _queued(workspace)
    names = {id_: claim_name(tenant_id, id_) for id_ in request_ids if (tenant_id, id_.lower()) not in queued}
    with workspace.leases.keep_free_ones(names.values(), f"{purpose}-{uuid.uuid4().hex}") as held:
        # One may have been queued since the first look.
        held -= {claim_name(*ids) for ids in _queued(workspace)}
        yield {request_id for request_id, name in names.items() if name in held}


def _queued(workspace: Workspace) -> set[tuple[str, str]]:
    query = sa.select(requests.c.tenant_id, requests.c.folded_id).where(requests.c.state == "queued")
    with workspace.state.reading() as connection:
        return {(row.tenant_id, row.folded_id) for row in connection.execute(query)}
