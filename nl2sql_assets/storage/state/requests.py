"""What is remembered of each request, so that it can be resumed and its artifacts borrowed."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

import sqlalchemy as sa

from nl2sql_assets.storage.state.database import StateDatabase, artifacts, requests, transient

CLAIM_PREFIX = "request/"


def claim_name(tenant_id: str, request_id: str) -> str:
    """The lease that a request's run holds. Ids that differ only in case share one."""
    return f"{CLAIM_PREFIX}{tenant_id}/{request_id.lower()}"


@dataclass(frozen=True)
class RequestRecord:
    tenant_id: str
    request_id: str
    plan: str
    adhoc_plan: str | None
    fingerprint: str
    parameters: str
    run_ids: list[str]
    started_at: float


@dataclass(frozen=True)
class ArtifactRecord:
    tenant_id: str
    request_id: str
    sub_query_id: str
    plan: str | None
    fingerprint: str
    extracted_at: float
    reference: dict[str, Any]


class Requests:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def get(self, tenant_id: str, request_id: str) -> RequestRecord | None:
        """The request with this id, in any case."""
        found = self._select(
            RequestRecord,
            requests.select().where(requests.c.tenant_id == tenant_id, requests.c.folded_id == request_id.lower()),
        )
        return found[0] if found else None

    def save(self, record: RequestRecord) -> None:
        with self._database.transaction() as connection:
            connection.execute(requests.delete().where(_of(requests, record.tenant_id, record.request_id)))
            connection.execute(requests.insert().values(**asdict(record), folded_id=record.request_id.lower()))

    def started(self, tenant_id: str | None = None) -> dict[tuple[str, str], float]:
        """When each remembered request last started, by tenant and request."""
        query = sa.select(requests.c.tenant_id, requests.c.request_id, requests.c.started_at)
        with self._database.transaction() as connection:
            rows = connection.execute(query.where(requests.c.tenant_id == tenant_id) if tenant_id else query)
            return {(row.tenant_id, row.request_id): row.started_at for row in rows}

    def forget(self, owners: Iterable[tuple[str, str]]) -> None:
        """Drop everything about these (tenant, request) pairs, variables included."""
        pairs = [{"tenant": tenant_id, "request": request_id} for tenant_id, request_id in owners]
        with self._database.transaction() as connection:
            for table in (transient, artifacts, requests) if pairs else ():
                connection.execute(
                    table.delete().where(_of(table, sa.bindparam("tenant"), sa.bindparam("request"))), pairs
                )

    def save_artifact(self, record: ArtifactRecord) -> None:
        same = _of(artifacts, record.tenant_id, record.request_id) & (artifacts.c.sub_query_id == record.sub_query_id)
        with self._database.transaction() as connection:
            connection.execute(artifacts.delete().where(same))
            connection.execute(artifacts.insert().values(**asdict(record), recorded_at=time.time()))

    def artifacts_of(self, tenant_id: str, request_id: str) -> dict[str, ArtifactRecord]:
        found = self._select(ArtifactRecord, artifacts.select().where(_of(artifacts, tenant_id, request_id)))
        return {record.sub_query_id: record for record in found}

    def artifact(self, tenant_id: str, request_id: str, sub_query_id: str) -> ArtifactRecord | None:
        query = artifacts.select().filter_by(tenant_id=tenant_id, request_id=request_id, sub_query_id=sub_query_id)
        return next(iter(self._select(ArtifactRecord, query)), None)

    def latest_artifact(self, tenant_id: str, plan: str, sub_query_id: str) -> ArtifactRecord | None:
        query = artifacts.select().filter_by(tenant_id=tenant_id, plan=plan, sub_query_id=sub_query_id)
        newest = query.order_by(artifacts.c.extracted_at.desc(), artifacts.c.recorded_at.desc()).limit(1)
        return next(iter(self._select(ArtifactRecord, newest)), None)

    def equal_artifacts(self, tenant_id: str, fingerprint: str, since: float) -> list[ArtifactRecord]:
        """The newest few that were extracted after `since`."""
        query = artifacts.select().filter_by(tenant_id=tenant_id, fingerprint=fingerprint)
        recent = query.where(artifacts.c.extracted_at > since)
        return self._select(
            ArtifactRecord,
            recent.order_by(artifacts.c.extracted_at.desc(), artifacts.c.recorded_at.desc()).limit(5),
        )

    def _select(self, cls: Any, query: sa.Select[Any]) -> list[Any]:
        with self._database.transaction() as connection:
            rows = connection.execute(query).mappings().all()
        return [cls(**{field.name: row[field.name] for field in fields(cls)}) for row in rows]


def _of(table: sa.Table, tenant_id: Any, request_id: Any) -> sa.ColumnElement[bool]:
    return (table.c.tenant_id == tenant_id) & (table.c.request_id == request_id)
