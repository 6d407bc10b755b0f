"""The variables of an HTTP sub-query, as JSON text in the transient table."""

from collections.abc import Mapping

from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.tables import transient


class Variables:
    def __init__(self, database: StateDatabase, tenant_id: str, request_id: str, sub_query_id: str) -> None:
        self._database = database
        self._owner = {"tenant_id": tenant_id, "request_id": request_id, "sub_query_id": sub_query_id}

    def reset(self) -> None:
        with self._database.transaction() as connection:
            connection.execute(transient.delete().filter_by(**self._owner))

    def save(self, values: Mapping[str, str]) -> None:
        rows = [{**self._owner, "name": name, "value": value} for name, value in values.items()]
        with self._database.transaction() as connection:
            connection.execute(transient.delete().filter_by(**self._owner).where(transient.c.name.in_(values)))
            connection.execute(transient.insert(), rows)
