"""Claiming many requests at once, so that none of them is run or resumed while its files go."""

import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from nl2sql_assets.errors import StoreError
from nl2sql_assets.storage.state.database import leases
from nl2sql_assets.storage.state.leases import LAPSE_SECONDS
from nl2sql_assets.storage.state.requests import CLAIM_PREFIX, claim_name
from nl2sql_assets.storage.workspace import Workspace


def running(workspace: Workspace) -> set[tuple[str, str]]:
    """Tenant and lower-case request id of every live claim."""
    live = (name for name, is_live in workspace.leases.liveness(CLAIM_PREFIX).items() if is_live)
    parts = (name.removeprefix(CLAIM_PREFIX).partition("/") for name in live)
    return {(tenant_id, request_id) for tenant_id, _, request_id in parts}


@contextmanager
def claimed(workspace: Workspace, tenant_id: str, request_ids: Iterable[str], purpose: str) -> Iterator[set[str]]:
    """Hold those of the requests that nobody else does, and yield their ids.

    These are the leases that runs take, but taken in one transaction: a commit each would cost more than the purge.
    """
    holder = f"{purpose}-{uuid.uuid4().hex}"
    names = {request_id: claim_name(tenant_id, request_id) for request_id in request_ids}
    mine = leases.c.holder == holder
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LAPSE_SECONDS / 6):
            with suppress(StoreError), workspace.state.transaction() as connection:
                connection.execute(leases.update().where(mine).values(renewed_at=time.time()))

    workspace.leases.drop_lapsed()
    # An ordinary lease, whose row says which process this is.
    workspace.leases.acquire(holder, holder)
    try:
        with workspace.state.transaction() as connection:
            process = connection.execute(leases.select().where(mine)).mappings().one()
            dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
            # In order, so that two purges cannot deadlock.
            if rows := [{**process, "name": name} for name in sorted(set(names.values()))]:
                connection.execute(dialect.insert(leases).on_conflict_do_nothing(), rows)
            held = set(connection.scalars(sa.select(leases.c.name).where(mine)))
        threading.Thread(target=renew, name="nl2sql-claims", daemon=True).start()
        yield {request_id for request_id, name in names.items() if name in held}
    finally:
        done.set()
        with suppress(StoreError), workspace.state.transaction() as connection:
            connection.execute(leases.delete().where(mine))
