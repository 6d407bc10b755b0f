"""Any other database that SQLAlchemy has a dialect for. Columns are typed from their values."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.databases.reader import Put, Reader, Rows, columns_of
from nl2sql_assets.errors import SourceError


class OtherReader(Reader):
    """No statement makes a transaction read-only everywhere, so this one is simply never committed."""

    def read(self, put: Put) -> None:
        values: dict[str, Any] = {}

        def mark(value: Any) -> str:
            values[name := f"p{len(values)}"] = value
            return f" :{name} "

        text = self.query.statement.bind(self.query.parameters, mark, lambda part: part.replace(":", r"\:"))
        streaming = self.connection.execution_options(stream_results=True)
        result = streaming.execute(sa.text(text).bindparams(**values))
        names = list(result.keys())

        def batch(rows: Rows) -> pa.RecordBatch:
            return pa.RecordBatch.from_arrays(list(map(from_python, columns_of(rows, len(names)))), names)

        empty = True
        for rows in self.fetched(result.fetchmany):
            put(batch(rows))
            empty = False
        if empty:
            put(batch([]))

    def cancel(self) -> None:
        (getattr(self.driver, "cancel", None) or self.driver.interrupt)()

    def explain(self, error: Exception) -> SourceError:
        if getattr(error, "connection_invalidated", False):
            return self.lost()
        return self.failed_on_a_row(type(getattr(error, "orig", error)).__name__)
