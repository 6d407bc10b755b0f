"""A folder's files as a statement sees them."""

from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa

from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ
from nl2sql_assets.columns.origins import origin_of
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.sql.views import distinct_in_any_case
from nl2sql_assets.planner.tables import Column, Kind, Table, roughly
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.files.session import session_for
from nl2sql_assets.sources.files.tables import Tables

_KINDS: dict[pa.DataType, Kind] = {
    **{pa.int64(): "int", pa.float64(): "float", pa.string(): "text", pa.bool_(): "bool"},
    **{pa.date32(): "date", TIMESTAMP: "timestamp", TIMESTAMPTZ: "instant"},
}
_ROW_BYTES = 50


def tables_named(
    datasource: Datasource, names: Collection[str] | None, settings: Settings, scratch: Path
) -> Iterator[tuple[list[str], Table]]:
    """With no `names`, all that the tenant may see, without their columns."""
    with session_for(datasource, settings, scratch, "statement") as session:
        tables = Tables(session)
        for name in tables.names() if names is None else filter(tables.has, names):
            if names is None:
                yield [name], Table(datasource.name, (name,), "files", ())
                continue
            place = tables.find(name)
            fields = tables.describe(place).schema
            if place.file.suffix == ".parquet":
                # As a sub-query stores them.
                fields = session.columns("FROM t", {"t": fields}) or fields
            columns = tuple(map(_column, distinct_in_any_case(fields.names), fields))
            rows = roughly(place.file.size / _ROW_BYTES)
            yield [name], Table(datasource.name, (place.name,), "files", columns, rows=rows)


def _column(name: str, field: pa.Field) -> Column:
    kind = "decimal" if pa.types.is_decimal(field.type) else _KINDS.get(field.type, "other")
    return Column(field.with_name(name), name, "other" if origin_of(field) else kind)
