"""A datasource's timeout_seconds, as a sub-query's failure."""

from collections.abc import Iterator
from contextlib import contextmanager

from nl2sql_assets.errors import QueryError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.streaming.background import DeadlinePassed


@contextmanager
def within_timeout(datasource: Datasource) -> Iterator[None]:
    try:
        yield
    except DeadlinePassed:
        raise QueryError(
            f"The query timed out after {datasource.settings.timeout_seconds:g} s on datasource "
            f"'{datasource.name}'. Narrow it, or raise the datasource's timeout_seconds."
        ) from None
