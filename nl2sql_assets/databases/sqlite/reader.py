"""SQLite, where any column may hold any kind of value.

Both readers go through Python's own sqlite3 module. The drivers that return Arrow coerce mixed values,
bundle another SQLite version, and have neither an authorizer nor a way to interrupt a query.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from zoneinfo import ZoneInfo

import pyarrow as pa

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.columns.variants import parts
from nl2sql_assets.databases.reader import Query, Row, RowReader, columns_of, local_time, marked_batch
from nl2sql_assets.databases.sqlite.backend import open_connection
from nl2sql_assets.databases.sqlite.declarations import declarations, declared_decimal, declared_origin, stored_type
from nl2sql_assets.databases.sqlite.keys import key_tables
from nl2sql_assets.errors import SourceError
from nl2sql_assets.sql.statement import Placeholder

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
# Behind pragma_table_info() and the like, and what full-text search asks for.
_READING_PRAGMAS = re.compile(r"data_version|page_size|(table|index)_(x?info|list)|foreign_key_list")
# A view cannot have parameters. This stands in for them, and can be found again in a column's name.
_STAND_IN = "'nl2sql parameter'"
_MACHINE_ZONE = "'localtime' is the zone of the machine that runs the query, as SQLite has no time_zone of its own."


class SqliteReader(RowReader):
    _prepared = False

    def __init__(self, query: Query) -> None:
        self.query = query
        self.driver = open_connection(query.url, writable=False)

    def columns(self) -> pa.Schema | None:
        declared = self._declarations()
        self._prepare()
        if not declared:
            return None
        return pa.schema([marked(pa.field(name, pa.null()), declared_origin(kind)) for name, kind in declared])

    def start(self) -> None:
        declared = [kind for _, kind in self._declarations()]
        self.cursor = self.driver.execute(*self._prepare())
        self.names = [column[0] for column in self.cursor.description]
        declared = declared or [""] * len(self.names)
        self.declared = list(map(stored_type, declared))
        self.decimals = list(map(declared_decimal, declared))
        origins = [Origin.DECLARED_DECIMAL if declared_decimal(each) else declared_origin(each) for each in declared]
        self.labels = list(zip(self.names, origins, strict=True))
        if "'localtime'" in self.query.statement.text.lower():
            if not _is_the_machines(self.query.datasource.time_zone):
                raise self.refused(
                    f"{_MACHINE_ZONE[:-1]}, and that is not the request's. Convert the time in a combine"
                )
            self.query.report.warnings.append(ColumnWarning("machine_zone", None, _MACHINE_ZONE))

    def rows(self) -> Iterator[Row]:
        return self.cursor

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        columns = zip(columns_of(rows, len(self.names)), self.declared, strict=True)
        arrays = [self.column(values, kind) for values, kind in columns]
        return marked_batch(list(map(_as_declared, arrays, self.decimals)), self.labels)

    def column(self, values: list[object], declared: pa.DataType | None) -> pa.Array:
        return from_python(values, declared)

    def close(self) -> None:
        self.driver.close()

    def cancel(self) -> None:
        self.driver.interrupt()

    def explain(self, error: Exception) -> SourceError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            return self.conflicted(str(error))
        if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_CANTOPEN", "SQLITE_IOERR")):
            return SourceError(f"Cannot read datasource '{self.query.datasource.name}': {error}. Check its file.")
        if not self._prepared:
            return self.refused(str(error))
        if str(error).startswith("Could not decode to UTF-8"):
            # The module's message keeps only the ASCII of a column's name.
            quoted = str(error).partition(" column '")[2].partition("' with text")[0]
            column = next((name for name in self.names if name.encode().decode("ascii", "replace") == quoted), quoted)
            return self.not_utf8(column, self.rows_taken + 1, "CAST(… AS BLOB)")
        # A value, where there is one, follows a quote or a colon.
        return self.failed_on_a_row(re.split("['\":]", str(error))[0].strip())

    @cached_property
    def _key_tables(self) -> dict[Placeholder, str]:
        return key_tables(self.query, self.driver)

    def _prepare(self) -> tuple[str, list[object]]:
        """The SQL and its values, checked but not run."""
        values = []

        def mark(value: object) -> str:
            values.append(_bindable(value))
            return " ?"

        text = self.query.statement.bind(self.query.parameters, mark, written=self._key_tables)
        # Opening the file read-only does not stop ATTACH or VACUUM INTO.
        self.driver.set_authorizer(_allow_reads)
        self.driver.execute(f"EXPLAIN {text}", values).close()
        self._prepared = True
        return text, values

    def _declarations(self) -> list[tuple[str, str]]:
        text = self.query.statement.bind(self.query.parameters, lambda _: f" {_STAND_IN}", written=self._key_tables)
        return [(name.replace(_STAND_IN, "?"), declared) for name, declared in declarations(self.driver, text)]


class SqliteBulkReader(SqliteReader):
    """Lets Arrow find each column's type."""

    def column(self, values: list[object], declared: pa.DataType | None) -> pa.Array:
        with suppress(pa.ArrowException):
            array = pa.array(values)
            # Arrow raises for every mix that it cannot hold exactly, except text among bytes.
            if array.type not in (pa.binary(), pa.null()):
                return array
        return from_python(values, declared)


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


def _allow_reads(action: int, subject: str | None, *_: str | None) -> int:
    allowed = (
        action in _READING
        or (action == sqlite3.SQLITE_PRAGMA and _READING_PRAGMAS.fullmatch(subject or ""))
        # SQLite asks this, and writes nothing, when it first sets up json_each or another virtual table.
        or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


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
