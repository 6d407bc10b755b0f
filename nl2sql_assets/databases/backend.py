"""What is particular to a kind of database, and which kind a URL names."""

from collections.abc import Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import sqlalchemy as sa

if TYPE_CHECKING:
    from nl2sql_assets.databases.reader import Query, Reader
    from nl2sql_assets.databases.writer import TableWriter
    from nl2sql_assets.project.datasource import Datasource

CONNECT_SECONDS = 10
# By name, so that only the driver in use is imported.
_BY_SCHEME = {
    "postgres": "postgres.backend:PostgresBackend",
    "postgresql": "postgres.backend:PostgresBackend",
    "mysql": "mysql.backend:MySqlBackend",
    "mariadb": "mysql.backend:MySqlBackend",
    "sqlite": "sqlite.backend:SqliteBackend",
    "duckdb": "duckdb:DuckDbBackend",
}
WRITERS = {
    "postgresql": "postgres.writer:PostgresWriter",
    "mysql": "mysql.writer:MySqlWriter",
    "sqlite": "sqlite.writer:SqliteWriter",
}


class Backend:
    """As it stands, this serves any database that SQLAlchemy has a dialect for."""

    # Whether it applies a datasource's `settings`.
    takes_settings = False

    def parser_dialect(self, scheme: str) -> str:
        return "tsql" if scheme == "mssql" else scheme

    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        """The URL with its driver chosen, and its paths starting at the project folder."""
        return url

    def file(self, url: sa.URL) -> Path | None:
        """The file that is the database, if there is one."""
        return None

    def engine_options(self, url: sa.URL, writable: bool) -> dict[str, object]:
        return {}

    def reader(self, query: "Query") -> "Reader":
        """A reader with a connection of its own. It is imported late, as it brings Arrow and the SQL parser."""
        from nl2sql_assets.databases.other import OtherReader

        return OtherReader(query)


def backend_for(scheme: str) -> Backend:
    if name := _BY_SCHEME.get(scheme.lower()):
        return resolve_name(f"nl2sql_assets.databases.{name}")()
    return Backend()


def open_writer(kind: str, datasource: "Datasource") -> "TableWriter":
    return resolve_name(f"nl2sql_assets.databases.{WRITERS[kind]}")(datasource)


def url_option(url: sa.URL, name: str) -> str | None:
    """The last value that the URL's query gives this option."""
    return url.normalized_query.get(name, (None,))[-1]


def in_project(path: str, folder: Path) -> str:
    # Fingerprints pass no folder, and get the path as it is written, so that a project can move.
    return path if folder == Path() else str(folder / Path(path).expanduser())


def with_files_in_project(url: sa.URL, options: Iterable[str], folder: Path) -> sa.URL:
    paths = {name: in_project(path, folder) for name in options if (path := url_option(url, name))}
    return url.update_query_dict(paths)
