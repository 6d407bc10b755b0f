"""Which tables hold appended rows of a request that is not known to be published."""

from dataclasses import asdict, dataclass

from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.tables import appended_rows


@dataclass(frozen=True)
class Appended:
    # These three are the rows' stamps.
    tenant_id: str
    request_id: str
    node_id: str
    datasource: str
    # Empty for the connection's own schema.
    schema_name: str
    table_name: str
    plan: str
    # The rows stay if this request is published. None if no attempt counts on them any more.
    owner_id: str | None

    @property
    def key(self) -> dict[str, str]:
        return {column.name: getattr(self, column.name) for column in appended_rows.primary_key}


class AppendedRows:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def find(self, **matching: str) -> list[Appended]:
        with self._database.reading() as connection:
            return [Appended(*row) for row in connection.execute(appended_rows.select().filter_by(**matching))]

    def note(self, rows: Appended) -> None:
        with self._database.transaction() as connection:
            connection.execute(appended_rows.delete().filter_by(**rows.key))
            connection.execute(appended_rows.insert(), asdict(rows))

    def hand_to(self, new_owner_id: str | None, **matching: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(appended_rows.update().filter_by(**matching).values(owner_id=new_owner_id))

    def forget(self, **matching: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(appended_rows.delete().filter_by(**matching))
