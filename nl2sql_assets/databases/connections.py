"""URLs, engines and connections from a datasource's settings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from nl2sql_assets.databases.backend import backend_for
from nl2sql_assets.errors import ConfigError, ConnectionLost, Nl2sqlError, SourceError
from nl2sql_assets.project.datasource import Datasource

T = TypeVar("T")


def parse_url(text: str, folder: Path, what: str) -> sa.URL:
    """The URL with its driver chosen and its paths made absolute. `what` names it in errors."""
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
    return backend_for(url.get_backend_name()).resolve(url, folder)


def datasource_url(datasource: Datasource) -> sa.URL:
    return parse_url(datasource.settings.url or "", datasource.folder, f"datasource '{datasource.name}'")


def parser_dialect(scheme: str) -> str | None:
    """sqlglot's name for a SQLAlchemy back end, or None where it has none."""
    from sqlglot.dialects.dialect import Dialect

    name = backend_for(scheme).parser_dialect(scheme)
    return name if Dialect.get(name) else None


def create_engine(url: sa.URL, *, writable: bool, pooled: bool = False) -> sa.Engine:
    """Unless it is `pooled`, each connection is opened for one job and really closed after it."""
    options: dict[str, object] = {"poolclass": sa.NullPool}
    if pooled:
        # No thread ever waits for a connection, and one that the server has dropped is replaced.
        options = {"poolclass": sa.QueuePool, "max_overflow": -1, "pool_pre_ping": True}
    backend = backend_for(url.get_backend_name())
    options |= backend.engine_options(url, writable)
    try:
        return sa.create_engine(url, hide_parameters=True, **options)
    except (sa.exc.NoSuchModuleError, ImportError):
        raise ConfigError(
            f"No driver for '{url.drivername}' URLs is installed. Check the spelling, or install {backend.package}."
        ) from None


def check_driver(url: sa.URL) -> None:
    if backend_for(url.get_backend_name()).needs_a_driver:
        create_engine(url, writable=False)


def connect(datasource: Datasource) -> sa.Connection:
    url = datasource_url(datasource)
    return opened(datasource, url, lambda: create_engine(url, writable=False).connect())


def opened(datasource: Datasource, url: sa.URL, open_connection: Callable[[], T]) -> T:
    """What `open_connection` returns, or its failure in our words."""
    try:
        file = backend_for(url.get_backend_name()).file(url)
        if file and not file.exists():
            if not datasource.settings.writable:
                raise SourceError(
                    f"The file of datasource '{datasource.name}' does not exist: {file}. "
                    "Correct its url; a relative path starts at the project folder."
                )
            create_engine(url, writable=True).connect().close()
        return open_connection()
    except Nl2sqlError:
        raise
    except Exception as error:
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
