"""The index of the result store: a row for each request that has files, and a running total for each tenant."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.tables import stored_requests, stored_totals


class Entry(NamedTuple):
    request_id: str
    bytes: int
    written_at: float
    published_at: float | None


class Total(NamedTuple):
    requests: int
    bytes: int
    surveyed_at: float


Entries = Mapping[str, Entry]
"""One tenant's, by request id."""

_entries = sa.select(*(stored_requests.c[name] for name in Entry._fields))
_totals = sa.select(*(stored_totals.c[name] for name in Total._fields))


class StoreIndex:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def total(self, tenant_id: str) -> Total | None:
        with self._database.reading() as connection:
            row = connection.execute(_totals.filter_by(tenant_id=tenant_id)).first()
        return Total(*row) if row else None

    def published(self, tenant_id: str, offset: int, limit: int) -> list[Entry]:
        """Newest first."""
        columns = stored_requests.c
        query = _entries.filter_by(tenant_id=tenant_id).where(columns.published_at.is_not(None))
        query = query.order_by(columns.published_at.desc(), columns.request_id.desc())
        with self._database.reading() as connection:
            return [Entry(*row) for row in connection.execute(query.offset(offset).limit(limit))]

    def count_published(self, tenant_id: str) -> int:
        query = sa.select(sa.func.count(stored_requests.c.published_at)).filter_by(tenant_id=tenant_id)
        with self._database.reading() as connection:
            return connection.execute(query).scalar_one()

    def entries(self, tenant_id: str | None) -> dict[str, dict[str, Entry]]:
        """By tenant: this one's, or with None everyone's."""
        query = _entries.add_columns(stored_requests.c.tenant_id)
        if tenant_id is not None:
            query = query.filter_by(tenant_id=tenant_id)
        found: dict[str, dict[str, Entry]] = defaultdict(dict)
        with self._database.reading() as connection:
            for *values, tenant in connection.execute(query):
                entry = Entry(*values)
                found[tenant][entry.request_id] = entry
        return found

    def put(self, tenant_id: str, request_id: str, entry: Entry | None) -> None:
        """None is for a request that has no files."""
        with self._database.transaction() as connection:
            self._lock_total(connection, tenant_id)
            old = _read(connection, tenant_id=tenant_id, request_id=request_id)
            _replace(connection, tenant_id, old.values(), [entry] if entry else [])

    def remove(self, tenant_id: str, request_ids: Collection[str]) -> None:
        with self._database.transaction() as connection:
            self._lock_total(connection, tenant_id)
            old = _read(connection, tenant_id=tenant_id)
            _replace(connection, tenant_id, [old[id_] for id_ in request_ids if id_ in old], [])

    def record_survey(self, tenant_id: str, before: Entries, found: Entries, started_at: float) -> None:
        """`before` is the index as the survey began. An entry that has changed since is newer than the survey's."""
        differing = [id_ for id_ in {*before, *found} if before.get(id_) != found.get(id_)]
        with self._database.transaction() as connection:
            self._lock_total(connection, tenant_id)
            if differing:
                now = _read(connection, tenant_id=tenant_id)
                wrong = [id_ for id_ in differing if now.get(id_) == before.get(id_)]
                old = [now[id_] for id_ in wrong if id_ in now]
                _replace(connection, tenant_id, old, [found[id_] for id_ in wrong if id_ in found])
            connection.execute(stored_totals.update().filter_by(tenant_id=tenant_id).values(surveyed_at=started_at))

    def drop(self, tenant_id: str) -> None:
        with self._database.transaction() as connection:
            self._lock_total(connection, tenant_id)
            for table in (stored_requests, stored_totals):
                connection.execute(table.delete().filter_by(tenant_id=tenant_id))

    def _lock_total(self, connection: sa.Connection, tenant_id: str) -> None:
        """Every writer starts here, so one at a time changes a tenant's entries, and the total stays their sum."""
        empty = self._database.insert(stored_totals).values(tenant_id=tenant_id, requests=0, bytes=0, surveyed_at=0)
        connection.execute(
            empty.on_conflict_do_update(index_elements=["tenant_id"], set_={"bytes": stored_totals.c.bytes})
        )


def _read(connection: sa.Connection, **key: str) -> dict[str, Entry]:
    return {row.request_id: Entry(*row) for row in connection.execute(_entries.filter_by(**key))}


def _replace(connection: sa.Connection, tenant_id: str, old: Collection[Entry], new: Collection[Entry]) -> None:
    if old:
        delete = stored_requests.delete().filter_by(tenant_id=tenant_id, request_id=sa.bindparam("id"))
        connection.execute(delete, [{"id": entry.request_id} for entry in old])
    if new:
        connection.execute(stored_requests.insert(), [{"tenant_id": tenant_id, **entry._asdict()} for entry in new])
    more_requests = len(new) - len(old)
    more_bytes = sum(entry.bytes for entry in new) - sum(entry.bytes for entry in old)
    connection.execute(
        stored_totals.update()
        .filter_by(tenant_id=tenant_id)
        .values(requests=stored_totals.c.requests + more_requests, bytes=stored_totals.c.bytes + more_bytes)
    )
