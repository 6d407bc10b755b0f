"""Trino, through its own client. Values are taken as the text that the server sends, which the client would round."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from nl2sql_assets.columns.intake import from_arrow, from_python, from_text
from nl2sql_assets.columns.keys import with_keys_as_lists
from nl2sql_assets.columns.names import TIMESTAMPTZ
from nl2sql_assets.columns.origins import origin_of
from nl2sql_assets.databases.backend import Backend
from nl2sql_assets.databases.declared import declared_field
from nl2sql_assets.databases.dialect import Dialect
from nl2sql_assets.databases.reader import Query, RowReader, marked_batch
from nl2sql_assets.databases.rows import Row, columns_of
from nl2sql_assets.errors import QueryError, SourceError

# The cluster is at fault or busy, so another attempt may succeed.
_PASSING = ("SERVER_", "NO_NODES", "REMOTE_", "TOO_MANY_", "PAGE_TRANSPORT", "QUERY_QUEUE_FULL", "CLUSTER_OUT_OF")


class TrinoBackend(Backend):
    reader = "trino:TrinoReader"
    package = "nl2sql-assets[trino]"
    probe = "SELECT 1"
    dialect = Dialect(
        orders_text=True,
        takes_queries=True,
        most_keys=10_000,
        as_number="CAST({} AS DECIMAL(19,0))",
        as_double="CAST({} AS DOUBLE)",
        has_38_digits=True,
        has_nulls_last=True,
        has_typed_literals=True,
        as_utc="at_timezone({}, 'UTC')",
        is_nan="is_nan({})",
    )
    types = (
        ("(tinyint|smallint|integer|bigint)$", "int", "int"),
        ("decimal", "null", "decimal"),
        ("real$", "float32", "float"),
        ("double$", "float", "float"),
        ("boolean$", "bool", "bool"),
        ("varbinary$", "bytes", "other"),
        ("date$", "date", "date"),
        (r"time\([0-6]\)$", "time", "other"),
        (r"timestamp\([0-6]\)$", "timestamp", "timestamp"),
        (r"timestamp\([0-6]\) with", "timestamptz", "instant"),
        (r"timestamp\(\d+\)$", "timestamp", "other"),
        (r"timestamp\(\d+\) with", "timestamptz", "other"),
        ("uuid$", "text", "uuid"),
        ("varchar|char", "text", "text"),
    )
    text_forms = {"char": "trim(TRAILING ' ' FROM CAST({} AS varchar))"}
    # A name with $ is a connector's own view of another table. Its catalog calls a materialized view a table.
    columns_sql = """
        WITH derived AS (
            SELECT table_schema, table_name FROM information_schema.tables
            WHERE table_type <> 'BASE TABLE' AND table_schema IN :schemas AND (:default_schema OR table_name IN :tables)
            UNION
            SELECT schema_name, name FROM system.metadata.materialized_views
            WHERE catalog_name = current_catalog AND schema_name IN :schemas
        )
        SELECT c.table_schema, c.table_name, coalesce(c.table_schema = current_schema, false),
            d.table_name IS NOT NULL, NULL, NULL, column_name, data_type, c.comment, true, false, d.table_name IS NULL
        FROM information_schema.columns c
        LEFT JOIN derived d ON d.table_schema = c.table_schema AND d.table_name = c.table_name
        WHERE c.table_schema IN :schemas AND (:default_schema OR c.table_name IN :tables)
            AND c.table_schema <> 'information_schema' AND strpos(c.table_name, '$') = 0
        ORDER BY ordinal_position
    """

    def default_schema(self, url: sa.URL) -> str:
        return str(url.database or "").partition("/")[2]


class TrinoReader(RowReader):
    def __init__(self, query: Query) -> None:
        import trino

        self.query = query
        _, given = query.url.get_dialect()().create_connect_args(query.url)
        arguments = {"legacy_prepared_statements": False, **given, "legacy_primitive_types": True}
        if query.server_timeout:
            limit = {"query_max_run_time": f"{query.server_timeout:.3f}s"}
            arguments["session_properties"] = limit | arguments.get("session_properties", {})
        self._driver = trino.dbapi.connect(**arguments, timezone=query.datasource.time_zone or "UTC")
        self._cursor = self._driver.cursor()

    def start(self) -> None:
        values: list[object] = []

        def mark(value: object) -> str:
            values.append(value)
            return " ?"

        self._cursor.execute(self.query.statement.bind(with_keys_as_lists(self.query.parameters), mark), values)
        described = self._cursor.description
        self._fields = [declared_field(each.name, each.type_code, TrinoBackend.types)[0] for each in described]

    def rows(self) -> Iterator[Row]:
        return iter(self._cursor)

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        arrays = list(map(_decoded, columns_of(rows, len(self._fields)), self._fields))
        return marked_batch(arrays, [(field.name, origin_of(field)) for field in self._fields])

    def close(self) -> None:
        self.interrupt()
        self._driver.close()

    def cancel(self) -> None:
        self._cursor.cancel()

    def explain(self, error: Exception) -> SourceError:
        from trino.exceptions import HttpError, TrinoConnectionError, TrinoQueryError

        if isinstance(error, HttpError) and str(error).startswith(("error 401", "error 403")):
            return SourceError(f"Datasource '{self.query.datasource.name}' refused the account. Check its url.")
        if isinstance(error, TrinoConnectionError | HttpError | OSError):
            return self.lost()
        if not isinstance(error, TrinoQueryError):
            return self.failed_on_a_row(type(error).__name__)
        if error.error_type == "EXTERNAL" or str(error.error_name).startswith(_PASSING):
            return self.conflicted(str(error.error_name))
        if error.message.startswith(("line ", "Access Denied")):
            return self.refused(error.message[:300])
        return self.failed_on_a_row(str(error.error_name))


def _decoded(values: list[Any], field: pa.Field) -> pa.Array:
    kind = field.type
    if pa.types.is_floating(kind):
        # NaN and the infinities come as text.
        return pa.array([value if value is None else float(value) for value in values], kind)
    if kind == pa.binary():
        return pa.array([value if value is None else base64.b64decode(value) for value in values], kind)
    if not (pa.types.is_decimal(kind) or pa.types.is_temporal(kind)):
        return from_python(values, kind)
    if kind == TIMESTAMPTZ:
        values = [value and _with_offset(value, field.name) for value in values]
    text = pa.array(values, pa.string())
    if pa.types.is_timestamp(kind):
        text = pc.replace_substring_regex(text, r"(\.\d{6}\d*?)0*($|[-+])", r"\1\2")
        if pc.match_substring_regex(text, r"\.\d{7}").true_count:
            return from_arrow(from_text(text, pa.timestamp("ns", kind.tz)))
    return from_text(text, kind)


def _with_offset(text: str, column: str) -> str:
    clock, _, zone = text.rpartition(" ")
    if zone == "UTC" or zone[0] in "+-":
        return clock + zone.replace("UTC", "+00:00")
    local = datetime.fromisoformat(clock[:19]).replace(tzinfo=ZoneInfo(zone))
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise QueryError(
            f"Column '{column}' has a time in an hour that its zone repeats, and Trino sends no offset. "
            "Select it AT TIME ZONE 'UTC'."
        )
    return f"{local.astimezone(UTC).replace(tzinfo=None)}{clock[19:]}+00:00"
