"""SQLite, where any column may hold any kind of value. The drivers that return Arrow would coerce such a mix."""

import re
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain
from zoneinfo import ZoneInfo

import pyarrow as pa

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.columns.variants import parts
from nl2sql_assets.databases.reader import Put, Query, Reader, local_time, marked_batch
from nl2sql_assets.databases.sqlite.connection import Connection
from nl2sql_assets.databases.sqlite.declarations import declared_decimal, declared_origin, stored_type
from nl2sql_assets.databases.sqlite.keys import key_tables
from nl2sql_assets.databases.sqlite.worker import Failure, NotUtf8
from nl2sql_assets.errors import SourceError

_OF_THE_FILE = ("NotADBError", "CorruptError", "CantOpenError", "IOError", "ReadOnlyError")
_MACHINE_ZONE = "'localtime' is the zone of the machine that runs the query, as SQLite has no time_zone of its own."


class SqliteReader(Reader):
    _as_arrow = False
    _is_running = False

    def __init__(self, query: Query) -> None:
        self.query = query
        self._connection = Connection(query.url, query.datasource)

    def columns(self) -> pa.Schema:
        self._prepare()
        return pa.schema([marked(pa.field(name, pa.null()), declared_origin(kind)) for name, kind in self._declared])

    def read(self, put: Put) -> None:
        sql, values = self._prepare()
        self._check_zone()
        self._is_running = True
        self._connection.call("start", sql, values, len(self._declared), self.query.cap)
        is_empty = True
        with closing(self._connection.repeat("fetch", self.query.batch_size, self._as_arrow)) as fetched:
            for columns in chain.from_iterable(fetched):
                is_empty = False
                put(self._batch(columns))
        if is_empty:
            put(self._batch([[] for _ in self._declared]))

    def close(self) -> None:
        self._connection.close()

    def cancel(self) -> None:
        self._connection.cancel()

    def explain(self, error: Exception) -> SourceError:
        if isinstance(error, NotUtf8):
            column, row = error.args
            return self.not_utf8(self._declared[column][0], row + 1, "CAST(… AS BLOB)")
        kind, message = error.args if isinstance(error, Failure) else ("", type(error).__name__)
        if kind == "BusyError":
            return self.conflicted(message)
        if kind in _OF_THE_FILE:
            return SourceError(f"Cannot read datasource '{self.query.datasource.name}': {message}. Check its file.")
        if not self._is_running:
            return self.refused(message)
        # A value, where there is one, follows a quote or a colon.
        return self.failed_on_a_row(re.split("['\":]", message)[0].strip())

    def _prepare(self) -> tuple[str, list[object]]:
        """The SQL and its values, checked but not run."""
        values = []

        def mark(value: object) -> str:
            values.append(_bindable(value))
            return " ?"

        sql = self.query.statement.bind(self.query.parameters, mark, written=key_tables(self.query, self._connection))
        self._declared: list[tuple[str, str]] = self._connection.call("describe", sql, values)
        return sql, values

    def _check_zone(self) -> None:
        if "'localtime'" not in self.query.statement.text.lower():
            return
        if not _is_the_machines(self.query.datasource.time_zone):
            raise self.refused(f"{_MACHINE_ZONE[:-1]}, and that is not the request's. Convert the time in a combine")
        self.query.report.warnings.append(ColumnWarning("machine_zone", None, _MACHINE_ZONE))

    def _batch(self, columns: list[pa.Array | list[object]]) -> pa.RecordBatch:
        arrays, labels = [], []
        for values, (name, declared) in zip(columns, self._declared, strict=True):
            decimal = declared_decimal(declared)
            array = from_python(values, stored_type(declared)) if isinstance(values, list) else values
            arrays.append(_as_declared(array, decimal))
            labels.append((name, Origin.DECLARED_DECIMAL if decimal else declared_origin(declared)))
        return marked_batch(arrays, labels)


class SqliteBulkReader(SqliteReader):
    """Lets Arrow find each column's type."""

    _as_arrow = True


def _is_the_machines(zone: str | None) -> bool:
    moments = [datetime(datetime.now(UTC).year, month, 1, tzinfo=UTC) for month in range(1, 13)]
    return zone is None or all(
        each.astimezone().utcoffset() == each.astimezone(ZoneInfo(zone)).utcoffset() for each in moments
    )


def _as_declared(values: pa.Array, decimal: pa.DataType | None) -> pa.Array:
    """As that decimal, if all the values fit it."""
    if decimal is None or not all(kind in (pa.int64(), pa.float64()) for kind, _ in parts(values)):
        return values
    cast = cast_exact(values, decimal)
    return values if misfits(values, cast).true_count else cast


def _bindable(value: object) -> object:
    """The value as SQLite's own functions write one of its type."""
    if isinstance(value, Keys):
        return json_text(value.as_list())
    if isinstance(value, datetime):
        return local_time(value, UTC).isoformat(" ")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        if value == value.to_integral_value() and abs(value) < 2**63:
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else format(value, "f")
    return json_text(value) if isinstance(value, dict | list | tuple) else value
