"""A SQL sub-query's rows, from whichever adapter its datasource has."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from nl2sql_assets.errors import SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.custom import read_custom
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.streaming.background import DeadlinePassed
from nl2sql_assets.streaming.batches import Batches, SourceReport, capped, lowest_cap


class SqlSource:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def columns(self) -> pa.Schema | None:
        return None

    def read(self, outlets: Outlets) -> Batches:
        reading = self._reading
        return read_sql(
            reading.query.sql or "",
            reading.parameters,
            reading.datasource,
            max_rows=reading.query.max_rows,
            batch_size=reading.batch_size,
            report=outlets.report,
        )


def read_sql(
    sql: str,
    parameters: Mapping[str, Any],
    datasource: Datasource,
    *,
    max_rows: int | None,
    batch_size: int,
    report: SourceReport,
) -> Batches:
    cap = lowest_cap(max_rows, datasource.settings.max_rows)
    if datasource.settings.adapter:
        batches = read_custom(datasource, sql, parameters, batch_size)
    else:
        batches = SqlAlchemyAdapter(datasource, cap, report).execute_batches(sql, parameters, batch_size)
    try:
        yield from capped(batches, cap, report)
    except DeadlinePassed:
        raise SourceError(
            f"The query timed out after {datasource.settings.timeout_seconds:g} s on datasource "
            f"'{datasource.name}'. Narrow it, or raise the datasource's timeout_seconds."
        ) from None
