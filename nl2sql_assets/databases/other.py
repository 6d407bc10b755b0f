"""Any other database that SQLAlchemy has a dialect for. Columns are typed from their values."""

from collections.abc import Iterator
from uuid import UUID

import pyarrow as pa
import sqlalchemy as sa

from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.keys import with_keys_as_lists
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.databases.connections import create_engine
from nl2sql_assets.databases.reader import Query, RowReader, marked_batch
from nl2sql_assets.databases.rows import Row, columns_of
from nl2sql_assets.errors import SourceError


class OtherReader(RowReader):
    """No statement makes a transaction read-only everywhere, so this one is simply never committed."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.connection = create_engine(query.url, writable=False).connect()
        self.driver = self.connection.connection

    def start(self) -> None:
        values: dict[str, object] = {}

        def mark(value: object) -> str:
            name = f"p{len(values)}"
            values[name] = value
            return f" :{name} "

        parameters = with_keys_as_lists(self.query.parameters)
        text = self.query.statement.bind(parameters, mark, lambda part: part.replace(":", r"\:"))
        streaming = self.connection.execution_options(stream_results=True)
        self.result = streaming.execute(sa.text(text).bindparams(**values))

    def rows(self) -> Iterator[Row]:
        return iter(self.result)

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        names = list(self.result.keys())
        columns = columns_of(rows, len(names))
        origins = [Origin.UUID if UUID in map(type, values) else None for values in columns]
        return marked_batch(list(map(from_python, columns)), zip(names, origins, strict=True))

    def close(self) -> None:
        self.connection.invalidate()

    def cancel(self) -> None:
        cancel = getattr(self.driver, "cancel", None) or self.driver.interrupt
        cancel()

    def explain(self, error: Exception) -> SourceError:
        if getattr(error, "connection_invalidated", False):
            return self.lost()
        return self.failed_on_a_row(type(getattr(error, "orig", error)).__name__)
