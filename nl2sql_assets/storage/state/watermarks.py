"""Each tenant's watermarks, and what each request has to do with them. Values are text that keeps their type."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.tables import watermark_advances as advances
from nl2sql_assets.storage.state.tables import watermarks


@dataclass(frozen=True)
class Watermark:
    tenant_id: str
    plan: str
    parameter: str
    column_name: str
    value: str
    # The request that set it.
    request_id: str
    # A hash of where the datasource pointed. These three are None for a watermark of 0.2.0.
    address: str | None = None
    # From which position rows are read again, and the hashes of those that were delivered.
    floor: float | None = None
    delivered: bytes | None = None


@dataclass(frozen=True)
class Advance:
    """A request's way from one watermark to the next. A request that was given the parameter has none."""

    tenant_id: str
    request_id: str
    plan: str
    parameter: str
    column_name: str
    # The request that had set the watermark. None if there was none.
    start: str | None
    # The watermark that follows if the request is published. Cleared once it has been moved there.
    reached: str | None = None
    address: str | None = None
    floor: float | None = None
    delivered: bytes | None = None


class Watermarks:
    def __init__(self, database: StateDatabase, tenant_id: str) -> None:
        self._database = database
        self._tenant_id = tenant_id

    def of_plan(self, plan: str) -> dict[str, Watermark]:
        """By parameter."""
        query = watermarks.select().filter_by(tenant_id=self._tenant_id, plan=plan)
        with self._database.reading() as connection:
            return {row.parameter: Watermark(*row) for row in connection.execute(query)}

    def move(self, advance: Advance) -> None:
        """Leaves the watermark alone if it is no longer the one that the advance started from."""
        key = {"tenant_id": self._tenant_id, "plan": advance.plan, "parameter": advance.parameter}
        new = {name: getattr(advance, name) for name in ("column_name", "request_id", "address", "floor", "delivered")}
        new["value"] = advance.reached
        with self._database.transaction() as connection:
            if advance.start is None:
                connection.execute(self._database.insert(watermarks).values(key | new).on_conflict_do_nothing())
            else:
                connection.execute(watermarks.update().filter_by(**key, request_id=advance.start).values(new))
            done = advances.update().filter_by(**key, request_id=advance.request_id)
            connection.execute(done.values(reached=None, delivered=None))

    def reset(self, plan: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(advances.update().filter_by(tenant_id=self._tenant_id, plan=plan).values(reached=None))
            connection.execute(watermarks.delete().filter_by(tenant_id=self._tenant_id, plan=plan))

    def erase(self) -> None:
        with self._database.transaction() as connection:
            connection.execute(watermarks.delete().filter_by(tenant_id=self._tenant_id))

    def save(self, changed: Sequence[Advance]) -> None:
        with self._database.transaction() as connection:
            for advance in changed:
                same = {"tenant_id": self._tenant_id, "request_id": advance.request_id, "parameter": advance.parameter}
                connection.execute(advances.delete().filter_by(**same))
                connection.execute(advances.insert(), asdict(advance))

    def advances_of(self, request_id: str) -> dict[str, Advance]:
        """By parameter."""
        query = advances.select().filter_by(tenant_id=self._tenant_id, request_id=request_id)
        with self._database.reading() as connection:
            return {row.parameter: Advance(*row) for row in connection.execute(query)}

    def advancing(self, plan: str) -> list[str]:
        """The requests that have reached a value of which the watermark may not know."""
        query = advances.select().with_only_columns(advances.c.request_id).distinct()
        query = query.filter_by(tenant_id=self._tenant_id, plan=plan).where(advances.c.reached.is_not(None))
        with self._database.reading() as connection:
            return list(connection.scalars(query))
