"""Sinks on MySQL and MariaDB, written with INSERTs of many rows."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
import sqlalchemy as sa
from pymysql.constants import ER
from sqlalchemy.dialects import mysql

from nl2sql_assets.databases.column_type import ColumnType, Unwritable, family_of
from nl2sql_assets.databases.fitting import scale_needed
from nl2sql_assets.databases.mysql.backend import exact_collation, open_connection
from nl2sql_assets.databases.mysql.declarations import column_type, is_exact
from nl2sql_assets.databases.mysql.killing import SessionKiller
from nl2sql_assets.databases.writer import VALUE, Failure, Layout, TableName, TableWriter, Upsert, digest, spoken
from nl2sql_assets.project.type_names import MAX_DIGITS

_MAX_NAME = 64
_MAX_PRECISION, _MAX_SCALE = 65, 30
# An index holds 3072 bytes, at 4 a character, and tenant_id takes 128 characters.
_KEY_CHARACTERS = 640
# Under the smallest packet limit that servers have by default.
_STATEMENT_CHARACTERS = 1 << 19
_STAGED = TableName(None, "nl2sql_staged")
# For servers that demand a primary key. SELECT * does not show it.
_ROW_ID = "nl2sql_row_id"
_ROW_ID_TYPE = "bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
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
_OVERFLOW = 1690
# MySQL's SHOW does not wait for another session's ALTER.
_BEING_ALTERED = 1684
_ERROR_NAMES = {code: name for name, code in vars(ER).items() if name.isupper()} | {
    3819: "check constraint failed",
    4025: "check constraint failed",
}
# These messages quote a value first, and end in a name.
_COLUMN_AT_END = r"[`'](?P<column>[^`']+)[`'] at row \d+$"
_NAME_IN_ERROR = {
    ER.DUP_ENTRY: r"for key '(?P<index>[^']+)'$",
    ER.TRUNCATED_WRONG_VALUE_FOR_FIELD: _COLUMN_AT_END,
    ER.DATA_TOO_LONG: _COLUMN_AT_END,
    ER.WARN_DATA_OUT_OF_RANGE: _COLUMN_AT_END,
}


class MySqlWriter(TableWriter):
    driver_error = pymysql.Error
    dialect = mysql.dialect(paramstyle="named")

    def connect(self, url: sa.URL) -> pymysql.Connection:
        return open_connection(url)

    def prepare(self, url: sa.URL) -> None:
        self.connection.autocommit(True)
        self._killer = SessionKiller(url, self.connection)
        self.interrupt = self._interrupt
        seconds = math.ceil(self.lock_seconds)
        self.run(
            "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', "
            f"sql_quote_show_create = 1, lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}"
        )
        self._exact_text = f"CHARACTER SET utf8mb4 COLLATE {exact_collation(self.connection)}"

    def fold(self, name: str) -> str:
        return name.lower()

    def holds_name(self, name: str) -> bool:
        return super().holds_name(name) and len(name) <= _MAX_NAME and name[-1] != " " and max(name) <= "\uffff"

    def layout(self, table: TableName) -> Layout:
        try:
            described = self.run(f"SHOW FULL COLUMNS FROM {self.quote(table)}")
        except pymysql.ProgrammingError as error:
            if error.args[0] != ER.NO_SUCH_TABLE:
                raise
            return Layout()
        indexes = self.run(f"SHOW INDEX FROM {self.quote(table)}")
        index_names = {index for _, _, index, *_ in indexes}
        is_ours = any(index.startswith("nl2sql_") for index in index_names)
        layout = Layout(needs_identity=is_ours and "PRIMARY" not in index_names and self._demands_primary_key())
        for name, declaration, collation, *_ in described:
            if name != _ROW_ID:
                layout.columns[name] = column_type(declaration, collation)
            if not is_exact(collation):
                layout.loose[name] = f"the collation {collation}"
        keys: dict[str, set[str]] = {}
        for _, repeats, index, _, name, _, _, prefix, *_ in indexes:
            if repeats or name == _ROW_ID:
                continue
            keys.setdefault(index, set()).add(name)
            if prefix:
                also = f" and {layout.loose[name]}" if name in layout.loose else ""
                layout.loose[name] = f"a prefix of length {prefix} (in the index '{index}'){also}"
        layout.unique_keys.extend(map(frozenset, keys.values()))
        return layout

    def create(self, table: TableName, columns: Mapping[str, ColumnType], options: str = "") -> None:
        if self._demands_primary_key():
            columns = {**columns, _ROW_ID: ColumnType(_ROW_ID_TYPE, "integer")}
        super().create(table, columns, f"ENGINE = InnoDB {self._exact_text}")

    def identify_rows(self, table: TableName) -> None:
        self.add_column(table, _ROW_ID, ColumnType(_ROW_ID_TYPE, "integer"))

    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        family = family_of(kind)
        key_size = _KEY_CHARACTERS // max(key_columns - 1, 1)
        if family == "decimal":
            precision = kind.precision if kind.precision < MAX_DIGITS else _MAX_PRECISION
            return column_type(f"decimal({precision},{min(kind.scale, _MAX_SCALE)})")
        if key_columns and family == "text":
            return column_type(f"varchar({key_size}) {self._exact_text}")
        if key_columns and family == "bytes":
            return column_type(f"varbinary({key_size})")
        return column_type(_NEW[family])

    def wider(self, column: ColumnType, values: pa.Array) -> list[ColumnType]:
        if column.family == "float":
            # No decimal holds every float that may be there already.
            return []
        scale = min(scale_needed(values), _MAX_SCALE)
        if column.family == "decimal":
            scale = max(scale, column.scale)
        decimal = column_type(f"decimal({_MAX_PRECISION},{scale})")
        if column.family == "integer" and (column.size or 0) < 64:
            return [column_type("bigint"), decimal]
        return [decimal]

    def widen(self, table: TableName, name: str, column: ColumnType) -> None:
        # MODIFY drops what it does not repeat: NOT NULL, the default, the comment.
        definition = self.run(f"SHOW CREATE TABLE {self.quote(table)}")[0][1]
        line = re.search(rf"^  {re.escape(self.quote(name))} \S+(?: unsigned)?(?: zerofill)?(.*?),?$", definition, re.M)
        rest = line[1] if line else ""
        self.run(f"ALTER TABLE {self.quote(table)} MODIFY {self.quote(name)} {column.declaration}{rest}")

    @contextmanager
    def changing(self, table: TableName) -> Iterator[None]:
        lock = f"nl2sql_{digest(table.name.lower()):x}"
        if self.run(f"SELECT GET_LOCK('{lock}', {math.ceil(self.lock_seconds)})") != [(1,)]:
            raise Unwritable("another run is still changing the table. Resume the request when it has finished.")
        try:
            yield
        finally:
            with suppress(pymysql.Error):
                self.cursor.execute(f"DO RELEASE_LOCK('{lock}')")

    def exactly(self, column: sa.ColumnClause[str], layout: Layout) -> sa.ColumnElement[str] | sa.ColumnElement[bytes]:
        if column.name not in layout.loose:
            return column
        return _as_bytes(sa.cast(column, mysql.CHAR(charset="utf8mb4")))

    def append(self, table: TableName, rows: pa.RecordBatch, layout: Layout) -> None:
        self._insert(_insert_statement(table, tuple(rows.schema.names), None), rows)

    def upsert(self, upsert: Upsert, rows: pa.RecordBatch, layout: Layout) -> None:
        if len(layout.unique_keys) > 1:
            # ON DUPLICATE KEY fires for any unique index, so it could overwrite another key's or tenant's row.
            self._merge(upsert, rows, layout)
            return
        try:
            self._insert(_insert_statement(upsert.table, upsert.names, upsert), rows)
        except pymysql.Error as error:
            if upsert.loose and error.args[0] == _OVERFLOW:
                raise layout.collision(upsert.loose) from None
            raise

    def failure(self, error: pymysql.Error) -> Failure:
        if not self.connection.open:
            return Failure("the connection was lost", lost_connection=True)
        code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
        reason = f"error {code}"
        if code in _ERROR_NAMES:
            reason = f"{spoken(_ERROR_NAMES[code])}, {reason}"
        if code in _NAME_IN_ERROR and (named := re.search(_NAME_IN_ERROR[code], error.args[1])):
            reason += f", {named.lastgroup} '{named[1]}'"
        return Failure(
            reason, deadlock=code == ER.LOCK_DEADLOCK, busy=code == _BEING_ALTERED, duplicate=code == ER.DUP_ENTRY
        )

    def _demands_primary_key(self) -> bool:
        names = "'sql_require_primary_key', 'innodb_force_primary_key'"
        return any(value == "ON" for _, value in self.run(f"SHOW VARIABLES WHERE Variable_name IN ({names})"))

    def _interrupt(self) -> None:
        # The connection may have closed in the meantime.
        with suppress(OSError):
            self._killer.kill()

    def _insert(self, statement: str, rows: pa.RecordBatch) -> None:
        """Many rows to a statement. The driver's executemany does the same, but is slower."""
        start, _, end = statement.partition(", ".join([VALUE.name] * rows.num_columns))
        held: list[str] = []
        size = 0
        for row in pc.binary_join_element_wise(*map(self._literals, rows.columns), ",").to_pylist():
            if held and size + len(row) > _STATEMENT_CHARACTERS:
                self.run(start + "),(".join(held) + end)
                held, size = [], 0
            held.append(row)
            size += len(row)
        self.run(start + "),(".join(held) + end)

    def _literals(self, values: pa.Array) -> pa.Array:
        kind = values.type
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
            return values.cast(pa.string()).fill_null("NULL")
        if pa.types.is_timestamp(kind):
            values = values.cast(pa.timestamp("us"))
        if pa.types.is_temporal(kind):
            values = values.cast(pa.string())
        # The driver quotes each distinct value once.
        distinct = values.dictionary_encode()
        quoted = pa.array(map(self.connection.escape, distinct.dictionary.to_pylist()), pa.string())
        return quoted.take(distinct.indices).fill_null("NULL")

    def _merge(self, upsert: Upsert, rows: pa.RecordBatch, layout: Layout) -> None:
        target, staged = upsert.table.with_columns(upsert.names), _STAGED.with_columns(upsert.names)
        same_key = [target.c[name] == staged.c[name] for name in upsert.key]
        # A key that only looks the same is then inserted, which its index refuses.
        same_key += [_as_bytes(target.c[name]) == _as_bytes(staged.c[name]) for name in upsert.loose]
        row_id = f"{_ROW_ID} bigint AUTO_INCREMENT PRIMARY KEY"
        self.run(f"DROP TEMPORARY TABLE IF EXISTS {_STAGED}")
        self.run(f"CREATE TEMPORARY TABLE {_STAGED} ({row_id}) {self.sql(target.select())} LIMIT 0")
        self.append(_STAGED, rows, layout)
        self.run(target.update().where(*same_key).values({name: staged.c[name] for name in upsert.updated}))
        self.run(target.insert().from_select(upsert.names, staged.select().where(~sa.exists().where(*same_key))))


@lru_cache(maxsize=64)
def _insert_statement(table: TableName, names: tuple[str, ...], upsert: Upsert | None) -> str:
    target = table.with_columns(names)
    insert = mysql.insert(target).values(dict.fromkeys(names, VALUE))
    if not upsert:
        return MySqlWriter.sql(insert)
    updates: dict[str, sa.ColumnElement[str]] = {name: insert.inserted[name] for name in upsert.updated}
    for name in upsert.loose:
        # A statement cannot raise an error of its own, so a key that only looks the same is made to overflow.
        differs = _as_bytes(target.c[name]) != _as_bytes(insert.inserted[name])
        overflow = sa.func.exp(sa.case((differs, sa.literal_column("1000")), else_=sa.literal_column("0")))
        updates[name] = sa.case((overflow > sa.literal_column("0"), target.c[name]))
    return MySqlWriter.sql(insert.on_duplicate_key_update(updates))


def _as_bytes(column: sa.ColumnElement[str]) -> sa.ColumnElement[bytes]:
    return sa.cast(column, sa.LargeBinary)
