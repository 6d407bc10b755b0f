"""Each tenant's watermarks, and what each request has to do with them. Values are text that keeps their type."""

from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True)
class Advance:
    """A request's way from one watermark to the next. A request that was given the parameter has none."""

    tenant_id: str
    request_id: str
    plan: str
    parameter: str
    column_name: str
    # None is the parameter's default.
    start: str | None
    # Set just before the manifest is written, and cleared once the watermark has been told.
    reached: str | None = None


class Watermarks:
    def __init__(self, database: StateDatabase, tenant_id: str) -> None:
        self._database = database
        self._tenant_id = tenant_id

    def of_plan(self, plan: str) -> dict[str, Watermark]:
        """By parameter."""
        query = watermarks.select().filter_by(tenant_id=self._tenant_id, plan=plan)
        with self._database.reading() as connection:
            return {row.parameter: Watermark(*row) for row in connection.execute(query)}

    def replace(self, old: Watermark | None, new: Watermark) -> bool:
        """False if somebody else has changed the watermark since `old` was read."""
        with self._database.transaction() as connection:
            if old is None:
                insert = self._database.insert(watermarks).values(asdict(new)).on_conflict_do_nothing()
                return connection.execute(insert.execution_options(preserve_rowcount=True)).rowcount == 1
            return connection.execute(watermarks.update().filter_by(**asdict(old)).values(asdict(new))).rowcount == 1

    def reset(self, plan: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(advances.update().filter_by(tenant_id=self._tenant_id, plan=plan).values(reached=None))
            connection.execute(watermarks.delete().filter_by(tenant_id=self._tenant_id, plan=plan))

    def erase(self) -> None:
        with self._database.transaction() as connection:
            connection.execute(watermarks.delete().filter_by(tenant_id=self._tenant_id))

    def begin(self, request_id: str, begun: Sequence[Advance]) -> None:
        with self._database.transaction() as connection:
            connection.execute(advances.delete().filter_by(tenant_id=self._tenant_id, request_id=request_id))
            if begun:
                connection.execute(advances.insert(), [asdict(advance) for advance in begun])

    def advances_of(self, request_id: str) -> dict[str, Advance]:
        """By parameter."""
        query = advances.select().filter_by(tenant_id=self._tenant_id, request_id=request_id)
        with self._database.reading() as connection:
            return {row.parameter: Advance(*row) for row in connection.execute(query)}

    def set_reached(self, request_id: str, values: Mapping[str, str | None]) -> None:
        of_request = advances.update().filter_by(tenant_id=self._tenant_id, request_id=request_id)
        with self._database.transaction() as connection:
            for parameter, value in values.items():
                connection.execute(of_request.filter_by(parameter=parameter).values(reached=value))

    def reached_advances(self, plan: str) -> list[Advance]:
        """Those that have reached a value of which the watermark may not know."""
        query = advances.select().filter_by(tenant_id=self._tenant_id, plan=plan).where(advances.c.reached.is_not(None))
        with self._database.reading() as connection:
            return [Advance(*row) for row in connection.execute(query)]
