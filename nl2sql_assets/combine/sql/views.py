"""A node's rows, as DuckDB's SQL sees them."""

from collections.abc import Sequence
from pathlib import Path

import duckdb
import pyarrow as pa

from nl2sql_assets.columns.names import unique_names
from nl2sql_assets.columns.origins import Origin, origin_of
from nl2sql_assets.sql.duckdb_tree import quoted

# How a marked column is read, so that it compares by its value.
_BY_VALUE: dict[Origin | None, str] = {
    Origin.PADDED: "rtrim({0}, ' ')",
    Origin.UUID: "CAST({0} AS UUID)",
    # DuckDB reads `1 day 2 hour`, and no ISO 8601.
    Origin.DURATION: "CAST(replace(replace(replace(replace(replace({0}[2:], 'T', ''), "
    "'D', ' day '), 'H', ' hour '), 'M', ' minute '), 'S', ' second') AS INTERVAL)",
}


def create_view(connection: duckdb.DuckDBPyConnection, name: str, schema: pa.Schema, rows: str) -> None:
    """`rows` is what to select them from."""
    if not schema.names:
        # An API that gave no records. DuckDB has no table without a column.
        connection.execute(f"CREATE TEMP VIEW {quoted(name)} AS SELECT NULL AS no_columns WHERE false").fetchall()
        return
    columns = []
    for place, (field, alias) in enumerate(zip(schema, distinct_in_any_case(schema.names), strict=True), 1):
        value = _BY_VALUE.get(origin_of(field), "{}").format(f"#{place}")
        columns.append(f"{value} AS {quoted(alias)}")
    connection.execute(f"CREATE TEMP VIEW {quoted(name)} AS SELECT {', '.join(columns)} FROM {rows}").fetchall()


def parquet_scan(path: Path | None) -> str:
    literal = str(path).replace("'", "''")
    return f"read_parquet('{literal}', hive_partitioning = false)"


def nulls_like(relation: duckdb.DuckDBPyRelation) -> str:
    """A query with the same columns that does no work."""
    columns = zip(relation.types, relation.columns, strict=True)
    return "SELECT " + ", ".join(f"CAST(NULL AS {kind}) AS {quoted(name)}" for kind, name in columns)


def distinct_in_any_case(names: Sequence[str]) -> list[str]:
    folded, _ = unique_names([name.lower() or "column" for name in names])
    return [name + free.removeprefix(name.lower()) for name, free in zip(names, folded, strict=True)]
