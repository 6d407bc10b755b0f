"""Sinks on MySQL and MariaDB, written with INSERTs of many rows."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pymysql
import sqlalchemy as sa
from pymysql.constants import ER
from sqlalchemy.dialects import mysql

from nl2sql_assets.databases.column_type import ColumnType, Family, Refusal, family_of
from nl2sql_assets.databases.fitting import scale_needed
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

_MAX_NAME = 64
_MAX_PRECISION, _MAX_SCALE = 65, 30
# An index holds 3072 bytes, at 4 a character, and tenant_id takes 128 characters.
_KEY_CHARACTERS = 640
_STAGED = TableName(None, "nl2sql_staged")
_LOCK_SECONDS = 3600
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_NEW = {
    "integer": "bigint",
    "float": "double",
    "text": "longtext",
    "bytes": "longblob",
    "bool": "tinyint(1)",
    "date": "date",
    "time": "time(6)",
    "timestamp": "datetime(6)",
    "timestamptz": "datetime(6)",
}
_CLOCKS: dict[str, Family] = {"date": "date", "time": "time", "datetime": "timestamptz", "timestamp": "timestamptz"}
_ERROR_NAMES = {code: name for name, code in vars(ER).items() if name.isupper()} | {
    3819: "check constraint failed",
    4025: "check constraint failed",
}


class MySqlWriter(TableWriter):
    driver_error = pymysql.Error
    dialect = mysql.dialect(paramstyle="named")

    def prepare(self, timeout: float | None) -> None:
        self._lock_seconds = math.ceil(min(timeout or _LOCK_SECONDS, _LOCK_SECONDS))
        self.run(
            "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', "
            f"sql_quote_show_create = 1, lock_wait_timeout = {self._lock_seconds}, "
            f"innodb_lock_wait_timeout = {self._lock_seconds}"
        )

    def create(self, table: TableName, columns: Mapping[str, ColumnType], options: str = "") -> None:
        # The default collations would take the keys 'a', 'A' and 'a ' for one.
        exact = "utf8mb4_nopad_bin" if "MariaDB" in self.connection.get_server_info() else "utf8mb4_0900_bin"
        super().create(table, columns, f"ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {exact}")

    def fold(self, name: str) -> str:
        return name.lower()

    def holds_name(self, name: str) -> bool:
        return super().holds_name(name) and len(name) <= _MAX_NAME and name[-1] != " " and max(name) <= "\uffff"

    def layout(self, table: TableName) -> Layout:
        try:
            columns = {row[0]: _parse(row[1]) for row in self.run(f"SHOW COLUMNS FROM {self.quote(table)}")}
        except pymysql.ProgrammingError as error:
            if error.args[0] != ER.NO_SUCH_TABLE:
                raise
            return Layout({}, [])
        keys: dict[str, set[str]] = {}
        for _, repeats, index, _, column, *_ in self.run(f"SHOW INDEX FROM {self.quote(table)}"):
            if not repeats:
                keys.setdefault(index, set()).add(column)
        return Layout(columns, list(map(frozenset, keys.values())))

    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        family = family_of(kind)
        if family == "decimal":
            precision = kind.precision if kind.precision < MAX_DIGITS else _MAX_PRECISION
            return _parse(f"decimal({precision},{min(kind.scale, _MAX_SCALE)})")
        if key_columns and family in ("text", "bytes"):
            return _parse(
                f"{'varchar' if family == 'text' else 'varbinary'}({_KEY_CHARACTERS // max(key_columns - 1, 1)})"
            )
        return _parse(_NEW[family])

    def wider(self, column: ColumnType, values: pa.Array) -> list[ColumnType]:
        if column.family == "float":
            # No decimal holds every float that may be there already.
            return []
        scale = max(min(scale_needed(values), _MAX_SCALE), column.scale if column.family == "decimal" else 0)
        decimal = _parse(f"decimal({_MAX_PRECISION},{scale})")
        return [_parse("bigint"), decimal] if column.family == "integer" and (column.size or 0) < 64 else [decimal]

    def widen(self, table: TableName, name: str, column: ColumnType) -> None:
        # MODIFY drops what it does not repeat: NOT NULL, the default, the comment.
        definition = self.run(f"SHOW CREATE TABLE {self.quote(table)}")[0][1]
        line = re.search(rf"^  {re.escape(self.quote(name))} \S+(?: unsigned)?(?: zerofill)?(.*?),?$", definition, re.M)
        rest = line[1] if line else ""
        self.run(f"ALTER TABLE {self.quote(table)} MODIFY {self.quote(name)} {column.declaration}{rest}")

    @contextmanager
    def changing(self, table: TableName) -> Iterator[None]:
        lock = f"nl2sql_{digest(table.name.lower()):x}"
        if self.run(f"SELECT GET_LOCK('{lock}', {self._lock_seconds})") != [(1,)]:
            raise Refusal("another run is still changing the table. Resume the request when it has finished.")
        try:
            yield
        finally:
            with suppress(pymysql.Error):
                self.run(f"SELECT RELEASE_LOCK('{lock}')")

    def insert(self, table: TableName, rows: pa.RecordBatch, key: Sequence[str], layout: Layout) -> None:
        names = rows.schema.names
        insert = mysql.insert(table.with_columns(names))
        if not key:
            self._insert(insert, rows)
        elif len(layout.unique_keys) == 1:
            updates = {name: insert.inserted[name] for name in updated_columns(names, key)}
            self._insert(insert.on_duplicate_key_update(updates), rows)
        else:
            # ON DUPLICATE KEY fires for any unique index, so it could overwrite another key's or tenant's row.
            self._merge(table, rows, key)

    def failure(self, error: Any) -> Failure:
        code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
        if not self.connection.open:
            return Failure("the connection was lost", lost_connection=True)
        name = f"{spoken(_ERROR_NAMES[code])}, " if code in _ERROR_NAMES else ""
        return Failure(f"{name}error {code}", deadlock=code == ER.LOCK_DEADLOCK)

    def _insert(self, insert: sa.Insert, rows: pa.RecordBatch) -> None:
        """The driver joins the rows into statements that stay under the server's packet limit."""
        statement = self.with_placeholders(insert.values(dict.fromkeys(rows.schema.names, VALUE)))
        self.cursor.executemany(statement, list(zip(*map(_bindable, rows.columns), strict=True)))

    def _merge(self, table: TableName, rows: pa.RecordBatch, key: Sequence[str]) -> None:
        names = rows.schema.names
        target, staged = table.with_columns(names), _STAGED.with_columns(names)
        same_key = [target.c[name] == staged.c[name] for name in key]
        self.run(f"DROP TEMPORARY TABLE IF EXISTS {_STAGED}")
        self.run(f"CREATE TEMPORARY TABLE {_STAGED} {self.sql(target.select())} LIMIT 0")
        self._insert(staged.insert(), rows)
        self.run(
            target.update().where(*same_key).values({name: staged.c[name] for name in updated_columns(names, key)})
        )
        self.run(target.insert().from_select(names, staged.select().where(~sa.exists().where(*same_key))))


def _bindable(values: pa.Array) -> list[object]:
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"))
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.string())
    return list(values.to_pylist())


def _parse(declaration: str) -> ColumnType:
    name = re.split(r"[( ]", declaration)[0]
    limits = re.match(r"\w+\((\d+)(?:,(\d+))?\)", declaration)
    size, scale = (int(limits[1]), limits[2]) if limits else (None, None)
    unsigned = " unsigned" in declaration
    if declaration == "tinyint(1)":
        return ColumnType(declaration, "bool")
    if name in _INTEGER_BITS or name == "bit":
        return ColumnType(declaration, "integer", _INTEGER_BITS.get(name, size), unsigned=unsigned or name == "bit")
    if scale is not None:
        return ColumnType(declaration, "decimal", size, int(scale), unsigned)
    if name in ("float", "double"):
        return ColumnType(declaration, "float", 32 if name == "float" else 64)
    if name in _CLOCKS:
        return ColumnType(declaration, _CLOCKS[name], scale=size or 0)
    if name.endswith(("blob", "binary")):
        return ColumnType(declaration, "bytes")
    return ColumnType(declaration, "text", size if name in ("char", "varchar") else None)
