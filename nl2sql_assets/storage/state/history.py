"""What the records say of a tenant's requests, for listings."""

from typing import NamedTuple

import sqlalchemy as sa

from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.requests import RecordedState, RequestRecord, State
from nl2sql_assets.storage.state.tables import requests, stored_requests


class Unpublished(NamedTuple):
    request_id: str
    plan: str
    recorded_state: RecordedState | None
    created_at: float
    written_at: float
    bytes: int
    user_id: str | None


def current_state(record: RequestRecord, is_held: bool) -> State:
    """Of a request with no manifest. The recorded state holds only while its process does, so a kill shows."""
    if is_held and record.state == "queued" and record.stop_requested_at is None:
        return "queued"
    if is_held and record.state in ("running", "between_steps", None):
        return "running"
    if record.will_be_run:
        return "queued"
    if record.state == "between_steps" and not record.errors:
        return "running"
    return record.end_state(is_published=False)


def unpublished(database: StateDatabase, tenant_id: str, plan: str | None, since: float | None) -> list[Unpublished]:
    """Those that neither their record nor the index knows to be published, newest first."""
    record, stored = requests.c, stored_requests.c
    created_at = sa.func.coalesce(record.created_at, record.started_at)
    written_at = sa.func.coalesce(stored.written_at, record.started_at)
    same_request = (stored.tenant_id == record.tenant_id) & (stored.request_id == record.request_id)
    query = (
        sa.select(
            record.request_id,
            record.plan,
            record.state,
            created_at,
            written_at,
            sa.func.coalesce(stored.bytes, 0),
            record.user_id,
        )
        .outerjoin_from(requests, stored_requests, same_request)
        .where(record.tenant_id == tenant_id, record.state.is_distinct_from("published"), stored.published_at.is_(None))
        .order_by(created_at.desc(), record.request_id.desc())
    )
    if plan is not None:
        query = query.where(record.plan == plan)
    if since is not None:
        query = query.where(created_at >= since)
    with database.reading() as connection:
        return [Unpublished(*row) for row in connection.execute(query)]


def published_plans(database: StateDatabase, tenant_id: str) -> dict[str, tuple[str, str | None]]:
    """By request id, the plan's name and the user."""
    query = sa.select(requests.c.request_id, requests.c.plan, requests.c.user_id)
    with database.reading() as connection:
        rows = connection.execute(query.filter_by(tenant_id=tenant_id, state="published"))
        return {row.request_id: (row.plan, row.user_id) for row in rows}


def asked(database: StateDatabase, tenant_id: str | None, since: float | None) -> list[tuple[str, str]]:
    """The tenant and id of each request that has a record, the oldest first."""
    created_at = sa.func.coalesce(requests.c.created_at, requests.c.started_at)
    query = sa.select(requests.c.tenant_id, requests.c.request_id).where(created_at >= (since or 0))
    if tenant_id is not None:
        query = query.where(requests.c.tenant_id == tenant_id)
    with database.reading() as connection:
        return [(row.tenant_id, row.request_id) for row in connection.execute(query.order_by(created_at))]
