"""SQLAlchemy engines from a datasource's settings."""

import re
import sqlite3
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from nl2sql_assets.errors import ConfigError, ConnectionLost, SourceError
from nl2sql_assets.project.datasource import Datasource

# Exact reading rests on these drivers' raw text, so they serve whichever driver a URL names.
_DRIVERS = {
    "postgres": "postgresql+psycopg2",
    "postgresql": "postgresql+psycopg2",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "sqlite": "sqlite",
}
_PARSER_DIALECTS = {"postgresql": "postgres", "mssql": "tsql"}
_CONNECT_SECONDS = 10


def parse_url(text: str, folder: Path, what: str) -> sa.URL:
    """The URL with its driver chosen and a SQLite path made absolute. `what` names it in errors."""
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # With an unescaped @ in the password, its tail would show in errors as the host's name.
    if url is None or "@" in (url.host or ""):
        raise ConfigError(
            f"The URL of {what} is not valid. Write it as postgresql://user:password@host:port/database "
            "or sqlite:///file.db, with @ in a password as %40."
        )
    url = url.set(drivername=_DRIVERS.get(url.get_backend_name().lower(), url.drivername))
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        path = Path(url.database.removeprefix("file:") if "uri" in url.query else url.database)
        url = url.set(database=str(folder / path.expanduser()), query={})
    return url


def datasource_url(datasource: Datasource) -> sa.URL:
    return parse_url(datasource.settings.url or "", datasource.folder, f"datasource '{datasource.name}'")


def parser_dialect(backend: str) -> str | None:
    """sqlglot's name for a SQLAlchemy back end, or None where it has none."""
    from sqlglot.dialects.dialect import Dialect

    name = _PARSER_DIALECTS.get(backend, backend)
    return name if Dialect.get(name) else None


def create_engine(url: sa.URL, *, writable: bool, pooled: bool = False) -> sa.Engine:
    """Unless it is `pooled`, each connection is opened for one job and really closed after it."""
    options: dict[str, object] = {"poolclass": sa.NullPool}
    if pooled:
        # No thread ever waits for a connection, and one that the server has dropped is replaced.
        options = {"poolclass": sa.QueuePool, "max_overflow": -1, "pool_pre_ping": True}
    if url.drivername == "sqlite":
        options["creator"] = partial(_connect_sqlite, url.database or ":memory:", writable)
    elif url.drivername == _DRIVERS["postgresql"]:
        defaults = {
            "connect_timeout": str(_CONNECT_SECONDS),
            "application_name": "nl2sql-assets",
            "keepalives_idle": "30",
            "keepalives_interval": "10",
            "keepalives_count": "3",
        }
        url = url.set(query={**defaults, **url.query, "client_encoding": "utf8"})
        options["use_native_hstore"] = False
    elif url.drivername == _DRIVERS["mysql"]:
        url = url.set(query={"connect_timeout": str(_CONNECT_SECONDS), **url.query, "charset": "utf8mb4"})
    try:
        return sa.create_engine(url, hide_parameters=True, **options)
    except (sa.exc.NoSuchModuleError, ImportError):
        raise ConfigError(
            f"No driver for '{url.drivername}' URLs is installed. Check the spelling, or install its package."
        ) from None


def connect(datasource: Datasource, *, writable: bool = False) -> sa.Connection:
    url = datasource_url(datasource)
    in_file = url.drivername == "sqlite" and url.database not in (None, "", ":memory:")
    if in_file and not Path(str(url.database)).exists():
        if not datasource.settings.writable:
            raise SourceError(
                f"The SQLite file of datasource '{datasource.name}' does not exist: {url.database}. "
                "Correct its url; a relative path starts at the project folder."
            )
        writable = True
    try:
        return create_engine(url, writable=writable).connect()
    except (sa.exc.SQLAlchemyError, TypeError) as error:
        reason = connection_failure(error, url)
    raise ConnectionLost(
        f"Cannot connect to datasource '{datasource.name}': {reason}. "
        "Check that the server is up and that its url is right."
    )


def connection_failure(error: Exception, url: sa.URL) -> str:
    """The first line of a driver's complaint, without the URL's secrets."""
    cause = getattr(error, "orig", None) or error
    reason = str(cause.args[-1] if cause.args else type(cause).__name__).strip().partition("\n")[0]
    secrets = [
        url.password,
        *(value for key, value in url.query.items() if re.search("pass|pwd|token", key, re.I)),
    ]
    for secret in filter(None, secrets):
        reason = re.sub(rf"(?<!\w){re.escape(str(secret))}(?!\w)", "***", reason)
    return reason.rstrip(".")


def _connect_sqlite(path: str, writable: bool) -> sqlite3.Connection:
    uri = "file::memory:" if path == ":memory:" else f"{Path(path).as_uri()}?mode={'rwc' if writable else 'ro'}"
    return sqlite3.connect(uri, uri=True, check_same_thread=False, timeout=60)
