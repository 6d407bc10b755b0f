"""DuckDB files, opened read-only by the DuckDB that this package has anyway."""

import re
from pathlib import Path
from typing import Any

import duckdb
import sqlalchemy as sa

from nl2sql_assets.columns.from_duckdb import result_batches
from nl2sql_assets.columns.keys import with_keys_as_lists
from nl2sql_assets.databases.backend import Backend, in_project
from nl2sql_assets.databases.dialect import Dialect
from nl2sql_assets.databases.reader import Put, Query, Reader
from nl2sql_assets.errors import SourceError

# :memory:, or an address such as md:name or s3://bucket/key.
_NO_FILE = re.compile(r"$|:|\w{2,}:")
_ABOUT_THE_SQL = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


class DuckDbBackend(Backend):
    reader = "duckdb:DuckDbReader"
    needs_a_driver = False
    probe = "SELECT 1"
    dialect = Dialect(
        as_bytes='({} COLLATE "binary")',
        orders_text=True,
        like="bytes",
        takes_queries=True,
        most_keys=10_000,
        as_number="CAST({} AS DECIMAL(19,0))",
        as_double="CAST({} AS DOUBLE)",
        has_38_digits=True,
        wide_digits=19,
        has_nulls_last=True,
        has_typed_literals=True,
        instant_type="TIMESTAMPTZ",
    )
    types = (
        (r".*\]$", "null", "other"),
        ("(u?tinyint|u?smallint|u?integer|bigint)$", "int", "int"),
        ("(ubigint|u?hugeint|timestamp_ns)$", "null", "other"),
        ("decimal", "null", "decimal"),
        ("float$", "float32", "float"),
        ("double$", "float", "float"),
        ("boolean$", "bool", "bool"),
        ("blob$", "bytes", "other"),
        ("date$", "date", "date"),
        ("time$", "time", "other"),
        ("timestamp$", "timestamp", "timestamp"),
        ("timestamp_m?s$", "timestamp", "other"),
        ("timestamp with", "timestamptz", "instant"),
        ("uuid$", "text", "uuid"),
        ("varchar|enum", "text", "text"),
    )
    text_forms = {"enum": "CAST({} AS VARCHAR)"}
    columns_sql = """
        SELECT schema_name, table_name, schema_name = current_schema(), t.table_name IS NULL, t.comment,
            t.estimated_size, column_name, data_type, c.comment, coalesce(t.sql NOT ILIKE '%collate%', false),
            coalesce(list_contains(k.constraint_column_names, column_name), false),
            t.table_name IS NOT NULL AND t.sql NOT ILIKE '%generated always%'
        FROM duckdb_columns() c
        LEFT JOIN duckdb_tables() t USING (database_name, schema_name, table_name)
        LEFT JOIN (FROM duckdb_constraints() WHERE constraint_type = 'PRIMARY KEY') k
            USING (database_name, schema_name, table_name)
        WHERE database_name = current_database() AND NOT c.internal
            AND (lower(table_name) IN :tables OR (:default_schema AND schema_name = current_schema()))
        ORDER BY column_index
    """

    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        return url.set(database=in_project(str(url.database), folder)) if self.file(url) else url

    def file(self, url: sa.URL) -> Path | None:
        return None if _NO_FILE.match(url.database or "") else Path(str(url.database))


class DuckDbReader(Reader):
    def __init__(self, query: Query) -> None:
        self.query = query
        options: dict[str, Any] = {name.lower(): values[-1] for name, values in query.url.normalized_query.items()}
        # Its own default is the machine's zone.
        zone = options.pop("timezone", "UTC")
        is_file = DuckDbBackend().file(query.url) is not None
        options |= {"access_mode": "read_only"} if is_file else {}
        self._driver = duckdb.connect(query.url.database or ":memory:", config=options)
        self._driver.execute("SET SESSION TimeZone = ?", [query.datasource.time_zone or zone]).fetchall()

    def read(self, put: Put) -> None:
        values: list[object] = []

        def mark(value: object) -> str:
            values.append(value)
            return " ?"

        text = self.query.statement.bind(with_keys_as_lists(self.query.parameters), mark)
        relation = self._driver.sql(text, params=values)
        for batch in result_batches(relation, relation.columns, {}, self.query.batch_size):
            put(batch)

    def close(self) -> None:
        self._driver.close()

    def cancel(self) -> None:
        self._driver.interrupt()

    def explain(self, error: Exception) -> SourceError:
        if isinstance(error, _ABOUT_THE_SQL):
            return self.refused(str(error).partition("\n")[0])
        return self.failed_on_a_row(str(error).partition(":")[0][:40])
