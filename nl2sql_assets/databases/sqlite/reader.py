"""SQLite, where any column may hold any kind of value.

Both readers go through Python's own sqlite3 module. The drivers that return Arrow coerce mixed values,
bundle another SQLite version, and have neither an authorizer nor a way to interrupt a query.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa

from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.reader import Query, Reader, Row, columns_of
from nl2sql_assets.databases.sqlite.backend import open_connection
from nl2sql_assets.errors import SourceError

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
# Behind pragma_table_info() and the like, and what full-text search asks for.
_READING_PRAGMAS = re.compile(r"data_version|page_size|(table|index)_(x?info|list)|foreign_key_list")
# What a column's values would be stored as, by the first word that its declaration holds.
_DECLARATIONS = (
    ("INT|BOOL", pa.int64()),
    ("CHAR|CLOB|TEXT|DATE|TIME|JSON|UUID|STRING", pa.string()),
    ("BLOB", pa.binary()),
    (".", pa.float64()),
)


class SqliteReader(Reader):
    _prepared = False

    def __init__(self, query: Query) -> None:
        self.query = query
        self.driver = open_connection(query.url, writable=False)

    def start(self) -> None:
        values = []

        def mark(value: object) -> str:
            values.append(_bindable(value))
            return " ?"

        text = self.query.statement.bind(self.query.parameters, mark)
        declared = self._declared_types()
        # Opening the file read-only does not stop ATTACH or VACUUM INTO.
        self.driver.set_authorizer(_allow_reads)
        self.driver.execute(f"EXPLAIN {text}", values).close()
        self._prepared = True
        self.cursor = self.driver.execute(text, values)
        self.names = [column[0] for column in self.cursor.description]
        self.declared = declared if len(declared) == len(self.names) else [None] * len(self.names)

    def rows(self) -> Iterator[Row]:
        return self.cursor

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        columns = zip(columns_of(rows, len(self.names)), self.declared, strict=True)
        return pa.RecordBatch.from_arrays([self.column(values, kind) for values, kind in columns], self.names)

    def column(self, values: list[object], declared: pa.DataType | None) -> pa.Array:
        return from_python(values, declared)

    def close(self) -> None:
        self.driver.close()

    def cancel(self) -> None:
        self.driver.interrupt()

    def explain(self, error: Exception) -> SourceError:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_BUSY")):
            return SourceError(f"Cannot read datasource '{self.query.datasource.name}': {error}. Check its file.")
        if not self._prepared:
            return self.refused(str(error))
        # A value, where there is one, follows a quote or a colon.
        return self.failed_on_a_row(re.split("['\":]", str(error))[0].strip())

    def _declared_types(self) -> list[pa.DataType | None]:
        """The module hides a result's declared types, but a view's can be looked up without running it."""
        try:
            self.driver.execute(f"CREATE TEMP VIEW nl2sql_declared AS {self.query.statement.without_parameters()}")
            columns = self.driver.execute("PRAGMA temp.table_info(nl2sql_declared)").fetchall()
            self.driver.execute("DROP VIEW temp.nl2sql_declared")
        except sqlite3.Error:
            return []
        return [
            next((kind for words, kind in _DECLARATIONS if re.search(words, column[2], re.IGNORECASE)), None)
            for column in columns
        ]


class SqliteBulkReader(SqliteReader):
    """Lets Arrow find each column's type."""

    def column(self, values: list[object], declared: pa.DataType | None) -> pa.Array:
        with suppress(pa.ArrowException):
            array = pa.array(values)
            # Arrow raises for every mix that it cannot hold exactly, except text among bytes.
            if array.type not in (pa.binary(), pa.null()):
                return array
        return from_python(values, declared)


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
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        if value == value.to_integral_value() and abs(value) < 2**63:
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else format(value, "f")
    return json_text(value) if isinstance(value, dict | list | tuple) else value
