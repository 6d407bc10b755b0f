"""Sinks on MySQL and MariaDB, written with INSERTs of many rows."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import ER

from nl2sql_assets.databases.column_type import ColumnType, Family, Refusal, family_of
from nl2sql_assets.databases.fitting import scale_needed
from nl2sql_assets.databases.writer import Database, Failure, Layout, TableName, digest, spoken
from nl2sql_assets.project.type_names import MAX_DIGITS

_MAX_NAME = 64
_MAX_PRECISION, _MAX_SCALE = 65, 30
# An index holds 3072 bytes, at 4 a character, and tenant_id takes 128 characters.
_KEY_CHARACTERS = 640
_STATEMENT_CHARACTERS = 1 << 19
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


class MySql(Database):
    driver_error = pymysql.Error
    quote_mark = "`"

    def prepare(self, timeout: float | None) -> None:
        self._lock_seconds = math.ceil(min(timeout or _LOCK_SECONDS, _LOCK_SECONDS))
        self.run(
            "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', "
            "sql_quote_show_create = 1, lock_wait_timeout = %s, innodb_lock_wait_timeout = %s",
            [self._lock_seconds] * 2,
        )
        # The default collations would take the keys 'a', 'A' and 'a ' for one.
        exact = "utf8mb4_nopad_bin" if "MariaDB" in self.connection.get_server_info() else "utf8mb4_0900_bin"
        self.table_options = f" ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {exact}"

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
        if self.run("SELECT GET_LOCK(%s, %s)", [lock, self._lock_seconds]) != [(1,)]:
            raise Refusal("another run is still changing the table. Resume the request when it has finished.")
        try:
            yield
        finally:
            with suppress(pymysql.Error):
                self.run("SELECT RELEASE_LOCK(%s)", [lock])

    def insert(self, table: TableName, rows: pa.RecordBatch, key: Sequence[str], layout: Layout) -> None:
        updated = [self.quote(name) for name in [name for name in rows.schema.names if name not in key] or key]
        if not key:
            self._insert(self.quote(table), rows)
        elif len(layout.unique_keys) == 1:
            updates = ", ".join(f"{name} = VALUES({name})" for name in updated)
            self._insert(self.quote(table), rows, f" ON DUPLICATE KEY UPDATE {updates}")
        else:
            # ON DUPLICATE KEY fires for any unique index, so it could overwrite another key's or tenant's row.
            self._merge(self.quote(table), rows, key, updated)

    def failure(self, error: Any) -> Failure:
        code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
        if not self.connection.open:
            return Failure("the connection was lost", lost_connection=True)
        name = f"{spoken(_ERROR_NAMES[code])}, " if code in _ERROR_NAMES else ""
        return Failure(f"{name}error {code}", deadlock=code == ER.LOCK_DEADLOCK)

    def _insert(self, target: str, rows: pa.RecordBatch, ending: str = "") -> None:
        for values in self._value_lists(rows):
            self.run(f"INSERT INTO {target} ({self.listed(rows.schema.names)}) VALUES {values}{ending}")

    def _merge(self, target: str, rows: pa.RecordBatch, key: Sequence[str], updated: Sequence[str]) -> None:
        names = self.listed(rows.schema.names)
        same_key = " AND ".join(f"existing.{name} = staged.{name}" for name in map(self.quote, key))
        updates = ", ".join(f"existing.{name} = staged.{name}" for name in updated)
        self.run("DROP TEMPORARY TABLE IF EXISTS nl2sql_staged")
        self.run(f"CREATE TEMPORARY TABLE nl2sql_staged SELECT {names} FROM {target} LIMIT 0")
        self._insert("nl2sql_staged", rows)
        self.run(f"UPDATE nl2sql_staged AS staged STRAIGHT_JOIN {target} AS existing ON {same_key} SET {updates}")
        self.run(
            f"INSERT INTO {target} ({names}) SELECT * FROM nl2sql_staged AS staged "
            f"WHERE NOT EXISTS (SELECT 1 FROM {target} AS existing WHERE {same_key})"
        )

    def _value_lists(self, rows: pa.RecordBatch) -> Iterator[str]:
        """Rows as the driver quotes them, in pieces that stay under the server's packet limit."""
        held: list[str] = []
        size = 0
        for row in zip(*map(self._literals, rows.columns), strict=True):
            held.append(f"({','.join(row)})")
            if (size := size + len(held[-1])) > _STATEMENT_CHARACTERS:
                yield ",".join(held)
                held, size = [], 0
        if held:
            yield ",".join(held)

    def _literals(self, column: pa.Array) -> Iterable[str]:
        kind = column.type
        if pa.types.is_binary(kind):
            return ("NULL" if value is None else f"X'{value.hex()}'" for value in column.to_pylist())
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
            return column.cast(pa.string()).fill_null("NULL").to_pylist()
        if pa.types.is_temporal(kind):
            column = (column.cast(pa.timestamp("us")) if pa.types.is_timestamp(kind) else column).cast(pa.string())
        return map(self.connection.escape, column.to_pylist())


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
