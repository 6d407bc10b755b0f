"""Opening SQLite files. Sinks and the state database use Python's own sqlite3."""

import sqlite3
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from nl2sql_assets.databases.backend import Backend
from nl2sql_assets.databases.dialect import Dialect

_IN_MEMORY = (None, "", ":memory:")


class SqliteBackend(Backend):
    reader = "sqlite.reader:SqliteReader"
    fast_reader = "sqlite.reader:SqliteBulkReader"
    probe = "SELECT 1 FROM sqlite_master LIMIT 1"
    dialect = Dialect(
        quotes="``",
        as_bytes="{} COLLATE BINARY",
        like="any case",
        is_no_date="{} NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'",
    )
    # It holds what it is given, so these go by the declaration alone.
    types = (
        ("BOOL", "bool", "other"),
        ("TIMESTAMPTZ|TIMESTAMP.* WITH TIME", "timestamptz", "instant"),
        ("DATETIME|TIMESTAMP", "timestamp", "timestamp"),
        ("DATE$", "date", "date"),
        (".*INT", "int", "int"),
        (".*(CHAR|CLOB|TEXT)", "text", "text"),
        (".*(REAL|FLOA|DOUB)", "float", "float"),
    )

    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        url = url.set(drivername="sqlite")
        if url.database in _IN_MEMORY:
            return url
        path = str(url.database).removeprefix("file:" if "uri" in url.query else "")
        return url.set(database=str(folder / Path(path).expanduser()), query={})

    def file(self, url: sa.URL) -> Path | None:
        return None if url.database in _IN_MEMORY else Path(str(url.database))

    def engine_options(self, url: sa.URL, writable: bool) -> dict[str, object]:
        return {"creator": partial(open_connection, url, writable)}


def file_uri(url: sa.URL, *, writable: bool) -> str:
    if url.database in _IN_MEMORY:
        return "file::memory:"
    return f"{Path(str(url.database)).as_uri()}?mode={'rwc' if writable else 'ro'}"


def open_connection(url: sa.URL, writable: bool) -> sqlite3.Connection:
    return sqlite3.connect(file_uri(url, writable=writable), uri=True, check_same_thread=False, timeout=60)
