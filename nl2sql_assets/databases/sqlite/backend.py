"""Opening SQLite files, always with Python's own sqlite3."""

import sqlite3
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from nl2sql_assets.databases.backend import Backend

if TYPE_CHECKING:
    from nl2sql_assets.databases.reader import Query, Reader

_IN_MEMORY = (None, "", ":memory:")


class SqliteBackend(Backend):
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

    def reader(self, query: "Query") -> "Reader":
        from nl2sql_assets.databases.sqlite.reader import SqliteBulkReader, SqliteReader

        return SqliteBulkReader(query) if query.datasource.settings.fast_path else SqliteReader(query)


def open_connection(url: sa.URL, writable: bool) -> sqlite3.Connection:
    uri = "file::memory:"
    if url.database not in _IN_MEMORY:
        uri = f"{Path(str(url.database)).as_uri()}?mode={'rwc' if writable else 'ro'}"
    return sqlite3.connect(uri, uri=True, check_same_thread=False, timeout=60)
