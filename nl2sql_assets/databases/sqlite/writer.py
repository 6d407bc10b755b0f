"""Sinks on SQLite, where a column's declaration only says what values are converted to."""

import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.databases.column_type import ColumnType, Family, family_of
from nl2sql_assets.databases.sqlite.backend import open_connection
from nl2sql_assets.databases.writer import VALUE, Failure, Layout, TableName, TableWriter, Upsert, spoken

_NEW = {"decimal": "NUMERIC", "float": "REAL", "bytes": "BLOB", "bool": "BOOLEAN"}
# The first of these words that a declaration contains decides, in SQLite's own order.
_FAMILIES: dict[str, Family] = {
    "INT": "int_or_float",
    "CHAR": "text",
    "CLOB": "text",
    "TEXT": "text",
    "BLOB": "bytes",
    "REAL": "float",
    "FLOA": "float",
    "DOUB": "float",
    "NUM": "int_or_float",
    "DEC": "int_or_float",
    "BOOL": "bool",
}
_BUSY_MILLISECONDS = 100
_UNIQUE_COLUMNS = f"""
SELECT indexes.name, columns.name, upper(columns.coll)
FROM pragma_index_list({VALUE}) AS indexes, pragma_index_xinfo(indexes.name) AS columns
WHERE indexes."unique" AND NOT indexes.partial AND columns.key
"""


class SqliteWriter(TableWriter):
    driver_error = sqlite3.Error
    dialect = sqlite.dialect(paramstyle="named")

    def with_placeholders(self, statement: sa.ClauseElement | str) -> str:
        return self.sql(statement).replace(VALUE.name, "?")

    def connect(self, url: sa.URL) -> sqlite3.Connection:
        return open_connection(url, writable=True)

    def prepare(self, url: sa.URL) -> None:
        self.connection.isolation_level = None
        self.interrupt = self._interrupt
        # SQLite's own wait for a lock cannot be interrupted, so it is short, and `run` repeats it.
        self.run(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")

    def begin(self) -> None:
        # Any weaker lock would be raised in the middle of a batch, and wait there for readers.
        self.run("BEGIN EXCLUSIVE")

    def fold(self, name: str) -> str:
        # Only ASCII letters have a case here.
        return name.encode().lower().decode()

    def layout(self, table: TableName) -> Layout:
        described = self.run("SELECT name, type, pk FROM pragma_table_info(?, ?)", [table.name, table.schema])
        layout = Layout({name: _column_type(declaration) for name, declaration, _ in described})
        keys: dict[str, set[str]] = {}
        for index, name, collation in self.run(_UNIQUE_COLUMNS, [table.name]):
            keys.setdefault(index, set()).add(name)
            if collation != "BINARY":
                layout.loose[name] = f"the collation {collation}"
        layout.unique_keys.extend(map(frozenset, keys.values()))
        # An INTEGER PRIMARY KEY has no index.
        primary = frozenset(name for name, _, position in described if position)
        if primary and primary not in layout.unique_keys:
            layout.unique_keys.append(primary)
        return layout

    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        return _column_type(_NEW.get(family_of(kind), family_of(kind).upper()))

    def changing(self, table: TableName) -> AbstractContextManager[None]:
        return self.transaction()

    def exactly(self, column: sa.ColumnClause[str], layout: Layout) -> sa.ColumnElement[str]:
        # Always, as no pragma tells the collation of a column that has no index.
        return column.collate("BINARY")

    def append(self, table: TableName, rows: pa.RecordBatch, layout: Layout) -> None:
        self.cursor.executemany(_insert_statement(table, tuple(rows.schema.names)), _bindable_rows(rows, layout))

    def upsert(self, upsert: Upsert, rows: pa.RecordBatch, layout: Layout) -> None:
        values = _bindable_rows(rows, layout)
        if len(layout.unique_keys) > 1:
            # ON CONFLICT cannot name an index that includes the table's own INTEGER PRIMARY KEY.
            for statement in _merge_statements(upsert):
                self.cursor.executemany(statement, values)
            return
        self.cursor.executemany(_upsert_statement(upsert), values)
        if upsert.loose and self.cursor.rowcount < len(rows):
            raise layout.collision(upsert.loose)

    def failure(self, error: sqlite3.Error) -> Failure:
        code_name = getattr(error, "sqlite_errorname", "")
        # These name only tables, columns and constraints. A trigger's message may say anything.
        if code_name.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT")) and not code_name.endswith("TRIGGER"):
            return Failure(str(error)[:300], duplicate=code_name.endswith(("UNIQUE", "PRIMARYKEY")))
        reason = spoken(code_name.removeprefix("SQLITE_")) or type(error).__name__
        return Failure(reason, busy=code_name.startswith("SQLITE_BUSY"))

    def _interrupt(self) -> None:
        with suppress(sqlite3.ProgrammingError):
            self.connection.interrupt()


def _slots(names: Sequence[str]) -> dict[str, sa.ColumnClause[str]]:
    return {name: sa.literal_column(f"?{position}") for position, name in enumerate(names, 1)}


@lru_cache(maxsize=64)
def _insert_statement(table: TableName, names: tuple[str, ...]) -> str:
    return SqliteWriter.sql(table.with_columns(names).insert().values(_slots(names)))


@lru_cache(maxsize=64)
def _upsert_statement(upsert: Upsert) -> str:
    target, slots = upsert.table.with_columns(upsert.names), _slots(upsert.names)
    same_key = [target.c[name].collate("BINARY") == slots[name] for name in upsert.loose]
    updates = {name: slots[name] for name in upsert.updated}
    insert = sqlite.insert(target).values(slots)
    return SqliteWriter.sql(
        insert.on_conflict_do_update(target.c[*upsert.key], set_=updates, where=sa.and_(sa.true(), *same_key))
    )


@lru_cache(maxsize=64)
def _merge_statements(upsert: Upsert) -> tuple[str, str]:
    target, slots = upsert.table.with_columns(upsert.names), _slots(upsert.names)
    same_key = [target.c[name] == slots[name] for name in upsert.key]
    # A key that only looks the same is then inserted, which its index refuses.
    same_key += [target.c[name].collate("BINARY") == slots[name] for name in upsert.key]
    update = target.update().where(*same_key).values(slots)
    insert = target.insert().from_select(upsert.names, sa.select(*slots.values()).where(~sa.exists().where(*same_key)))
    # Or an index with ON CONFLICT REPLACE would delete another key's or tenant's row.
    return SqliteWriter.sql(update.prefix_with("OR ABORT")), SqliteWriter.sql(insert.prefix_with("OR ABORT"))


def _bindable_rows(rows: pa.RecordBatch, layout: Layout) -> list[tuple[object, ...]]:
    columns = [_bindable(rows[name], layout.columns[name]) for name in rows.schema.names]
    return list(zip(*columns, strict=True))


def _bindable(values: pa.Array, column: ColumnType) -> list[object]:
    if column.family == "int_or_float" and values.type == pa.string():
        return [text and _number(text) for text in values.to_pylist()]
    if pa.types.is_temporal(values.type):
        values = as_text(values)
    return list(values.to_pylist())


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() and -(2**63) <= int(text) < 2**63 else float(text)


def _column_type(declaration: str) -> ColumnType:
    for word, family in _FAMILIES.items():
        if word in declaration.upper():
            return ColumnType(declaration, family, infinity=True)
    return ColumnType(declaration, "loose" if declaration else "any", infinity=True)
