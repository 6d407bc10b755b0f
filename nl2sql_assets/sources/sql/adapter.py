"""The SQLAlchemy adapter: one read-only statement, streamed as Arrow batches."""

from collections.abc import Mapping
from contextlib import closing, suppress

import pyarrow as pa

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.rule import decide
from nl2sql_assets.databases.backend import backend_for
from nl2sql_assets.databases.connections import datasource_url, opened, parser_dialect
from nl2sql_assets.databases.reader import Put, Query
from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sql.statement import Statement
from nl2sql_assets.streaming.background import DeadlinePassed, produced
from nl2sql_assets.streaming.batches import Batches, SourceReport


class SqlAlchemyAdapter:
    def __init__(self, datasource: Datasource, cap: int | None = None, report: SourceReport | None = None) -> None:
        """With a cap it reads at most one row more, for the caller to cut off."""
        self._datasource = datasource
        self._cap = cap
        self._report = report or SourceReport()

    def execute(self, sql: str, parameters: Mapping[str, object]) -> pa.Table:
        """The whole result in memory, with the type rule applied."""
        batches = list(self.execute_batches(sql, parameters, 10_000))
        columns = []
        for arrays in zip(*(batch.columns for batch in batches), strict=True):
            decided = decide(arrays.__iter__).type
            columns.append(pa.chunked_array([cast_exact(array, decided) for array in arrays], decided))
        return pa.Table.from_arrays(columns, batches[0].schema.names)

    def execute_batches(self, sql: str, parameters: Mapping[str, object], batch_size: int) -> Batches:
        url = datasource_url(self._datasource)
        statement = Statement(sql, parser_dialect(url.get_backend_name()))
        query = Query(self._datasource, url, statement, parameters, batch_size, self._cap, self._report)
        reader = opened(self._datasource, url, lambda: backend_for(url.get_backend_name()).reader(query))

        def read(put: Put) -> None:
            try:
                reader.read(put)
            finally:
                with suppress(Exception):
                    reader.close()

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
