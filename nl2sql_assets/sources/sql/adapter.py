"""The SQLAlchemy adapter: one read-only statement, streamed as Arrow batches."""

import threading
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import closing, suppress
from typing import TypeVar

import pyarrow as pa

from nl2sql_assets.columns.names import unique_names
from nl2sql_assets.databases.backend import backend_for
from nl2sql_assets.databases.connections import datasource_url, opened, parser_dialect
from nl2sql_assets.databases.reader import Query, Reader
from nl2sql_assets.databases.readers import open_reader
from nl2sql_assets.errors import ConfigError, Nl2sqlError, QueryError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sql.statement import shared_statement
from nl2sql_assets.streaming.background import DeadlinePassed, produced
from nl2sql_assets.streaming.batches import Batches, SourceReport

T = TypeVar("T")
# How long a caller who leaves waits for the server to confirm that the query has ended. Cancelling goes on after it.
_PATIENCE_SECONDS = 1


class SqlAlchemyAdapter:
    def __init__(
        self,
        datasource: Datasource,
        cap: int | None = None,
        report: SourceReport | None = None,
        watermarks: Collection[str] = (),
        *,
        is_of_catalog: bool = False,
    ) -> None:
        """With a cap it reads at most one row more, for the caller to cut off."""
        self._datasource = datasource
        self._cap = cap
        self._report = report or SourceReport()
        self._watermarks = watermarks
        self._is_of_catalog = is_of_catalog

    def execute_batches(self, sql: str, parameters: Mapping[str, object], batch_size: int) -> Batches:
        query = self._query(sql, parameters, batch_size)
        batches: Batches = _on_own_thread(query, lambda reader, put: reader.read(put))
        with closing(batches):
            for batch in batches:
                for start in range(0, len(batch) or 1, batch_size):
                    yield batch[start : start + batch_size]

    def columns(self, sql: str, parameters: Mapping[str, object]) -> pa.Schema | None:
        """The result's columns as they would be stored, without running the query.

        A column has the null type where only its values can tell. None where the database cannot say.
        """
        query = self._query(sql, parameters, batch_size=1)

        def describe(reader: Reader, put: Callable[[pa.Schema | None], None]) -> None:
            put(reader.columns())

        try:
            [schema] = _on_own_thread(query, describe)
        except DeadlinePassed:
            raise QueryError(
                f"Datasource '{self._datasource.name}' did not describe the query within its timeout_seconds. "
                "Check the server, and whether a table is locked."
            ) from None
        if schema is None:
            return None
        names, _ = unique_names(schema.names)
        return pa.schema([field.with_name(name) for field, name in zip(schema, names, strict=True)])

    def _query(self, sql: str, parameters: Mapping[str, object], batch_size: int) -> Query:
        url = datasource_url(self._datasource)
        scheme = url.get_backend_name()
        if self._datasource.settings.settings and not backend_for(scheme).takes_settings:
            raise ConfigError(
                f"Datasource '{self._datasource.name}' has settings, which only PostgreSQL takes. Remove them."
            )
        statement = shared_statement(sql, parser_dialect(scheme))
        return Query(
            self._datasource,
            url,
            statement,
            parameters,
            batch_size,
            self._cap,
            self._report,
            self._watermarks,
            self._is_of_catalog,
        )


def _on_own_thread(query: Query, work: Callable[[Reader, Callable[[T], None]], None]) -> Generator[T, None, None]:
    """Connect and work on a thread, so that a stop or the timeout reaches the caller at any point."""
    reader: Reader | None = None
    caller_left = threading.Event()

    def connect_and_work(put: Callable[[T], None]) -> None:
        nonlocal reader
        reader = opened(query.datasource, query.url, lambda: open_reader(query))
        try:
            if not caller_left.is_set():
                work(reader, put)
        finally:
            with suppress(Exception):
                reader.close()

    def interrupt() -> None:
        caller_left.set()
        if reader is not None:
            reader.interrupt()

    timeout = query.datasource.settings.timeout_seconds
    try:
        yield from produced(connect_and_work, timeout=timeout, interrupt=interrupt, patience=_PATIENCE_SECONDS)
        return
    except Exception as error:
        if reader is None or isinstance(error, Nl2sqlError | DeadlinePassed):
            raise
        failure = reader.explain(error)
    # Raised out here, so that the driver's error, which may quote a cell, is not its context.
    raise failure
