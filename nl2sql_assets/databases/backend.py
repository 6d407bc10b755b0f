"""What is particular to a kind of database, and which kind a URL names."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name

import sqlalchemy as sa

from nl2sql_assets.databases.dialect import Dialect, Types

CONNECT_SECONDS = 10
# By name, so that only the driver in use is imported.
_BY_SCHEME = {
    "postgres": "postgres.backend:PostgresBackend",
    "postgresql": "postgres.backend:PostgresBackend",
    "mysql": "mysql.backend:MySqlBackend",
    "mariadb": "mysql.backend:MySqlBackend",
    "sqlite": "sqlite.backend:SqliteBackend",
    "duckdb": "duckdb:DuckDbBackend",
    "trino": "trino:TrinoBackend",
}


class Backend:
    """As it stands, this serves any database that SQLAlchemy has a dialect for."""

    # Whether it applies a datasource's `settings`.
    takes_settings = False
    # By name, as readers bring Arrow and the SQL parser, which connecting alone does not need.
    reader = "other:OtherReader"
    fast_reader: str | None = None
    needs_a_driver = True
    package = "its package"
    # Connecting alone notices neither a zone that the server lacks, nor a file that is no database.
    probe: str | None = None
    # What a statement may leave to it.
    dialect = Dialect(filters="wider", computes=False, has_38_digits=True)
    # As it stands, for the names that sources/warehouses/catalog.py gives to SQLAlchemy's types.
    types: Types = (
        ("int", "int", "int"),
        ("decimal", "null", "decimal"),
        ("date", "date", "date"),
        ("varchar", "text", "text"),
        *((name, name, "other") for name in ("float", "bool", "bytes", "timestamptz", "timestamp", "text", "null")),
    )
    # By the start of a type's name, how such a column is made plain text.
    text_forms: Mapping[str, str] = {}
    # Lists its columns, as sources/warehouses/catalog.py reads them. With none, SQLAlchemy is asked.
    columns_sql: str | None = None

    def parser_dialect(self, scheme: str) -> str:
        return "tsql" if scheme == "mssql" else scheme

    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        """The URL with its driver chosen, and its paths starting at the project folder."""
        return url

    def file(self, url: sa.URL) -> Path | None:
        """The file that is the database, if there is one."""
        return None

    def default_schema(self, url: sa.URL) -> str:
        """Where the URL names it."""
        return ""

    def engine_options(self, url: sa.URL, writable: bool) -> dict[str, object]:
        return {}


@lru_cache(maxsize=64)
def backend_for(scheme: str) -> Backend:
    if name := _BY_SCHEME.get(scheme.lower()):
        return resolve_name(f"nl2sql_assets.databases.{name}")()
    return Backend()


def url_option(url: sa.URL, name: str) -> str | None:
    """The last value that the URL's query gives this option."""
    return url.normalized_query.get(name, (None,))[-1]


def in_project(path: str, folder: Path) -> str:
    # Fingerprints pass no folder, and get the path as it is written, so that a project can move.
    return path if folder == Path() else str(folder / Path(path).expanduser())


def with_files_in_project(url: sa.URL, options: Iterable[str], folder: Path) -> sa.URL:
    paths = {name: in_project(path, folder) for name in options if (path := url_option(url, name))}
    return url.update_query_dict(paths)
