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

import pyarrow as pa

from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.reader import Query, Reader, Row, columns_of, local_time, marked_batch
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
_ORIGINS = {"BOOL": Origin.BOOLEAN, "BOOLEAN": Origin.BOOLEAN, "UUID": Origin.UUID, "GUID": Origin.UUID}
# A view cannot have parameters. This stands in for them, and can be found again in a column's name.
_STAND_IN = "'nl2sql parameter'"
_MACHINE_ZONE = "'localtime' is the zone of the machine that runs the query, as SQLite has no time_zone of its own."


class SqliteReader(Reader):
    _prepared = False

    def __init__(self, query: Query) -> None:
        self.query = query
        self.driver = open_connection(query.url, writable=False)

    def columns(self) -> pa.Schema | None:
        declarations = self._declarations()
        self._prepare()
        if not declarations:
            return None
        return pa.schema([marked(pa.field(name, pa.null()), _origin(declared)) for name, declared in declarations])

    def start(self) -> None:
        declarations = [declared for _, declared in self._declarations()]
        self.cursor = self.driver.execute(*self._prepare())
        self.names = [column[0] for column in self.cursor.description]
        declarations = declarations or [""] * len(self.names)
        self.declared = list(map(_stored_type, declarations))
        self.labels = list(zip(self.names, map(_origin, declarations), strict=True))
        if "'localtime'" in self.query.statement.text.lower():
            self.query.report.warnings.append(ColumnWarning(None, _MACHINE_ZONE))

    def rows(self) -> Iterator[Row]:
        return self.cursor

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        columns = zip(columns_of(rows, len(self.names)), self.declared, strict=True)
        return marked_batch([self.column(values, kind) for values, kind in columns], self.labels)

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

    def _prepare(self) -> tuple[str, list[object]]:
        """The SQL and its values, checked but not run."""
        values = []

        def mark(value: object) -> str:
            values.append(_bindable(value))
            return " ?"

        text = self.query.statement.bind(self.query.parameters, mark)
        # Opening the file read-only does not stop ATTACH or VACUUM INTO.
        self.driver.set_authorizer(_allow_reads)
        self.driver.execute(f"EXPLAIN {text}", values).close()
        self._prepared = True
        return text, values

    def _declarations(self) -> list[tuple[str, str]]:
        """Each column's name and declared type. The module hides them, but a view's can be looked up unrun."""
        text = self.query.statement.bind(self.query.parameters, lambda value: f" {_STAND_IN}")
        try:
            self.driver.execute(f"CREATE TEMP VIEW nl2sql_declared AS {text}")
            columns = self.driver.execute("PRAGMA temp.table_info(nl2sql_declared)").fetchall()
            self.driver.execute("DROP VIEW temp.nl2sql_declared")
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_INTERRUPT):
                raise
            return []
        declarations = []
        seen = set()
        for _, name, declaration, *_ in columns:
            # A view numbers its repeated names, as id:1.
            unnumbered = re.sub(r":\d+$", "", name)
            if unnumbered.lower() in seen:
                name = unnumbered
            seen.add(name.lower())
            declarations.append((name.replace(_STAND_IN, "?"), declaration))
        return declarations


class SqliteBulkReader(SqliteReader):
    """Lets Arrow find each column's type."""

    def column(self, values: list[object], declared: pa.DataType | None) -> pa.Array:
        with suppress(pa.ArrowException):
            array = pa.array(values)
            # Arrow raises for every mix that it cannot hold exactly, except text among bytes.
            if array.type not in (pa.binary(), pa.null()):
                return array
        return from_python(values, declared)


def _stored_type(declaration: str) -> pa.DataType | None:
    return next((kind for words, kind in _DECLARATIONS if re.search(words, declaration, re.IGNORECASE)), None)


def _origin(declaration: str) -> Origin | None:
    # SQLite pads no CHAR(n), so trailing spaces there are the value's own.
    return _ORIGINS.get(declaration.upper())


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
        return local_time(value, UTC).isoformat(" ")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        if value == value.to_integral_value() and abs(value) < 2**63:
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else format(value, "f")
    return json_text(value) if isinstance(value, dict | list | tuple) else value
