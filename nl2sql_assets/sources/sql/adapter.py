"""The SQLAlchemy adapter: one read-only statement, streamed as Arrow batches."""

from collections.abc import Mapping
from contextlib import closing, suppress
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.rule import decide
from nl2sql_assets.databases.connections import connect, datasource_url, parser_dialect
from nl2sql_assets.databases.reader import Put, Query, Reader
from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sql.statement import Statement
from nl2sql_assets.streaming.background import DeadlinePassed, produced
from nl2sql_assets.streaming.batches import Batches, SourceReport

# The generic reader and the fast one, by name so that only the driver in use is imported.
_READERS = {
    "postgresql": ("postgres.reader:PostgresReader", "postgres.copy:PostgresCopyReader"),
    "mysql": ("mysql.reader:MySqlReader", "mysql.packets:MySqlPacketReader"),
    "sqlite": ("sqlite.reader:SqliteReader", "sqlite.reader:SqliteBulkReader"),
}
_OTHER_READERS = ("other:OtherReader", "other:OtherReader")


class SqlAlchemyAdapter:
    def __init__(self, datasource: Datasource, cap: int | None = None, report: SourceReport | None = None) -> None:
        """With a cap it reads at most one row more, for the caller to cut off."""
        self._datasource = datasource
        self._cap = cap
        self._report = report or SourceReport()

    def execute(self, sql: str, parameters: Mapping[str, Any]) -> pa.Table:
        """The whole result in memory, with the type rule applied."""
        batches = list(self.execute_batches(sql, parameters, 10_000))
        columns = []
        for arrays in zip(*(batch.columns for batch in batches), strict=True):
            decided = decide(arrays.__iter__).type
            columns.append(pa.chunked_array([cast_exact(array, decided) for array in arrays], decided))
        return pa.Table.from_arrays(columns, batches[0].schema.names)

    def execute_batches(self, sql: str, parameters: Mapping[str, Any], batch_size: int) -> Batches:
        backend = datasource_url(self._datasource).get_backend_name()
        statement = Statement(sql, parser_dialect(backend))
        query = Query(self._datasource, statement, parameters, batch_size, self._cap, self._report)
        name = _READERS.get(backend, _OTHER_READERS)[self._datasource.settings.fast_path]
        reader: Reader = resolve_name(f"nl2sql_assets.databases.{name}")(connect(self._datasource), query)

        def read(put: Put) -> None:
            try:
                reader.read(put)
            finally:
                # Closes the socket without first draining an abandoned result.
                with suppress(Exception):
                    reader.connection.invalidate()

        timeout = self._datasource.settings.timeout_seconds
        with closing(produced(read, timeout=timeout, interrupt=reader.interrupt)) as batches:
            try:
                for batch in batches:
                    yield from (batch[start : start + batch_size] for start in range(0, len(batch) or 1, batch_size))
                return
            except (Nl2sqlError, DeadlinePassed):
                raise
            except Exception as error:
                failure = reader.explain(error)
        raise failure
