"""Which reader serves a query."""

from pkgutil import resolve_name

from nl2sql_assets.databases.backend import backend_for
from nl2sql_assets.databases.reader import Query, Reader


def open_reader(query: Query) -> Reader:
    """A reader with a connection of its own."""
    backend = backend_for(query.url.get_backend_name())
    name = backend.fast_reader if backend.fast_reader and query.datasource.settings.fast_path else backend.reader
    reader: Reader = resolve_name(f"nl2sql_assets.databases.{name}")(query)
    return reader
