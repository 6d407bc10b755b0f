"""Sinks on PostgreSQL, written with COPY."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg2
import psycopg2.errorcodes
import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.databases.column_type import ColumnType, Family, family_of
from nl2sql_assets.databases.writer import (
    VALUE,
    Failure,
    Layout,
    TableName,
    TableWriter,
    digest,
    spoken,
    updated_columns,
)
from nl2sql_assets.project.type_names import MAX_DIGITS

_MAX_NAME_BYTES = 63
_NEW = {"integer": "bigint", "decimal": "numeric", "float": "double precision", "bytes": "bytea", "bool": "boolean"}
_KNOWN: dict[str, tuple[Family, int | None]] = {
    "smallint": ("integer", 16),
    "integer": ("integer", 32),
    "bigint": ("integer", 64),
    "real": ("float", 32),
    "double precision": ("float", 64),
    "bytea": ("bytes", None),
    "boolean": ("bool", None),
    "date": ("date", None),
    "time": ("time", None),
    "time without time zone": ("time", None),
    "timestamp": ("timestamp", None),
    "timestamp without time zone": ("timestamp", None),
    "timestamptz": ("timestamptz", None),
    "timestamp with time zone": ("timestamptz", None),
}
_COLUMNS = f"""
SELECT attname, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END
FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = to_regclass({VALUE}) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_UNIQUE_KEYS = f"""
SELECT array_agg(attname::text) FROM pg_index
JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
WHERE indrelid = to_regclass({VALUE}) AND indisunique AND indisvalid AND indimmediate
AND indpred IS NULL AND indexprs IS NULL GROUP BY indexrelid
"""


class PostgresWriter(TableWriter):
    driver_error = psycopg2.Error
    dialect = postgresql.dialect(paramstyle="named")
    # At a stricter level, a layout read after waiting for the lock would be the one from before.
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    _staged: TableName | None = None

    def prepare(self, timeout: float | None) -> None:
        self.run("SET extra_float_digits = 3")
        if timeout is not None:
            self.run(f"SET statement_timeout = {VALUE}", [min(max(round(timeout * 1000), 1), 2**31 - 1)])

    def holds_name(self, name: str) -> bool:
        # A longer name would be cut, and might then be another's.
        return super().holds_name(name) and len(name.encode(errors="replace")) <= _MAX_NAME_BYTES

    def layout(self, table: TableName) -> Layout:
        name = [self.quote(table)]
        columns = {column: _parse(declaration) for column, declaration in self.run(_COLUMNS, name)}
        return Layout(columns, [frozenset(key) for (key,) in self.run(_UNIQUE_KEYS, name)])

    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        if pa.types.is_decimal(kind) and kind.precision < MAX_DIGITS:
            return _parse(f"numeric({kind.precision},{kind.scale})")
        return _parse(_NEW.get(family_of(kind), family_of(kind)))

    def wider(self, column: ColumnType, values: pa.Array) -> list[ColumnType]:
        return [_parse("bigint"), _parse("numeric")] if column.family == "integer" else [_parse("numeric")]

    def widen(self, table: TableName, name: str, column: ColumnType) -> None:
        # By way of text, because the cast from a float keeps only 15 digits.
        quoted, declaration = self.quote(name), column.declaration
        self.run(
            f"ALTER TABLE {self.quote(table)} ALTER {quoted} TYPE {declaration} USING {quoted}::text::{declaration}"
        )

    @contextmanager
    def changing(self, table: TableName) -> Iterator[None]:
        with self.transaction():
            self.run(f"SELECT pg_advisory_xact_lock({digest(table.name)})")
            yield

    def insert(self, table: TableName, rows: pa.RecordBatch, key: Sequence[str], layout: Layout) -> None:
        if not key:
            self._copy(table, rows)
            return
        names = rows.schema.names
        target = table.with_columns(names)
        staged = self._staging_table(self.sql(target.select().where(sa.false())))
        self._copy(staged, rows)
        source = staged.with_columns(names)
        # In key order, so that two runs lock the rows that they share in the same order.
        insert = postgresql.insert(target).from_select(names, source.select().order_by(*source.c[*key]))
        updates = {name: insert.excluded[name] for name in updated_columns(names, key)}
        self.run(insert.on_conflict_do_update(index_elements=target.c[*key], set_=updates))

    def failure(self, error: Any) -> Failure:
        code = error.pgcode
        if code is None or self.connection.closed:
            return Failure("the connection was lost", lost_connection=True)
        reason = f"error {code}"
        with suppress(KeyError):
            reason = f"{spoken(psycopg2.errorcodes.lookup(code))}, {reason}"
        for what, name in (("column", error.diag.column_name), ("constraint", error.diag.constraint_name)):
            reason += f", {what} '{name}'" if name else ""
        return Failure(reason, deadlock=code == psycopg2.errorcodes.DEADLOCK_DETECTED)

    def _staging_table(self, no_rows: str) -> TableName:
        """An empty temporary table with the query's types as they are now: another run may have widened one."""
        self.run(no_rows)
        staged = TableName("pg_temp", f"nl2sql_{digest(no_rows, *map(tuple, self.cursor.description)):x}")
        if self._staged and self._staged != staged:
            self.run(f"DROP TABLE IF EXISTS {self.quote(self._staged)}")
        self._staged = staged
        self.run(f"CREATE TEMP TABLE IF NOT EXISTS {self.quote(staged)} ON COMMIT DELETE ROWS AS {no_rows}")
        return staged

    def _copy(self, table: TableName, rows: pa.RecordBatch) -> None:
        columns = [as_text(column) if column.type == pa.binary() else column for column in rows.columns]
        content = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(columns, rows.schema.names), content, options)
        names = ", ".join(map(self.quote, rows.schema.names))
        statement = f"COPY {self.quote(table)} ({names}) FROM STDIN (FORMAT csv)"
        self.cursor.copy_expert(statement, pa.BufferReader(content.getvalue()), 1 << 18)


def _parse(declaration: str) -> ColumnType:
    name = re.sub(r"\(.*\)", "", declaration)
    numbers = [int(number) for number in re.findall(r"(?<=[(,])-?\d+", declaration)]
    if name == "money":
        return ColumnType(declaration, "decimal", 19, 2)
    if name == "numeric":
        size, scale = numbers or (None, 0)
        # A scale below zero rounds to tens or more, which no value is trusted to survive.
        return ColumnType(declaration, "decimal", *((0, 0) if scale < 0 else (size, scale)), nan=True)
    if name in _KNOWN:
        return ColumnType(declaration, *_KNOWN[name], numbers[0] if numbers else 6, infinity=True, nan=True)
    # The server reads any other type, such as uuid or jsonb, from text.
    limited = name in ("character", "character varying") and numbers
    return ColumnType(declaration, "text", numbers[0] if limited else None)
