"""A SQL sub-query's rows, from whichever adapter its datasource has."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.custom import read_custom
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.sql.guarded import guarded
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.streaming.batches import Batches, SourceReport, capped, lowest_cap


class SqlSource:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._parameters = {**reading.parameters, **reading.inputs}

    def columns(self) -> pa.Schema | None:
        reading, datasource = self._reading, self._reading.datasource
        if datasource.settings.adapter:
            return None
        sql = reading.query.sql or ""
        with (
            within_timeout(datasource),
            guarded(datasource, sql, self._parameters, is_shared=reading.query.shared) as query,
        ):
            schema = SqlAlchemyAdapter(datasource, watermarks=reading.watermarks).columns(query.sql, query.parameters)
        if schema is None:
            return None
        return reading.with_types(schema)

    def read(self, outlets: Outlets) -> Batches:
        reading = self._reading
        return read_sql(
            reading.query.sql or "",
            self._parameters,
            reading.datasource,
            max_rows=reading.query.max_rows,
            batch_size=reading.batch_size,
            report=outlets.report,
            watermarks=reading.watermarks,
            is_shared=reading.query.shared,
        )


def read_sql(
    sql: str,
    parameters: Mapping[str, object],
    datasource: Datasource,
    *,
    max_rows: int | None,
    batch_size: int,
    report: SourceReport,
    watermarks: Collection[str] = (),
    is_shared: bool = False,
) -> Batches:
    cap = lowest_cap(max_rows, datasource.settings.max_rows)
    with within_timeout(datasource), guarded(datasource, sql, parameters, is_shared=is_shared) as query:
        report.tables, report.tables_of_rules = query.tables, query.tables_of_rules
        if datasource.settings.adapter:
            batches = read_custom(datasource, query.sql, query.parameters, batch_size)
        else:
            adapter = SqlAlchemyAdapter(datasource, cap, report, watermarks)
            batches = adapter.execute_batches(query.sql, query.parameters, batch_size)
        yield from capped(batches, cap, report)
