"""Sinks on SQLite, where a column's declaration only says what values are converted to."""

import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.databases.column_type import ColumnType, Family, family_of
from nl2sql_assets.databases.writer import VALUE, Failure, Layout, TableName, TableWriter, spoken, updated_columns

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


class SqliteWriter(TableWriter):
    driver_error = sqlite3.Error
    begin = "BEGIN IMMEDIATE"
    dialect = sqlite.dialect(paramstyle="named")

    def with_placeholders(self, statement: sa.ClauseElement | str) -> str:
        return self.sql(statement).replace(VALUE.name, "?")

    def prepare(self, timeout: float | None) -> None:
        if timeout is not None:
            self.run(f"PRAGMA busy_timeout = {min(round(timeout * 1000), 2**31 - 1)}")

    def fold(self, name: str) -> str:
        # Only ASCII letters have a case here.
        return name.encode().lower().decode()

    def layout(self, table: TableName) -> Layout:
        described = self.run("SELECT name, type, pk FROM pragma_table_info(?, ?)", [table.name, table.schema])
        indexes = self.run('SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', [table.name])
        keys = [
            frozenset(name for (name,) in self.run("SELECT name FROM pragma_index_info(?)", row)) for row in indexes
        ]
        primary = frozenset(name for name, _, position in described if position)
        return Layout(
            {name: _parse(declaration) for name, declaration, _ in described}, list({*keys, primary} - {frozenset()})
        )

    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        return _parse(_NEW.get(family_of(kind), family_of(kind).upper()))

    def changing(self, table: TableName) -> AbstractContextManager[None]:
        return self.transaction()

    def insert(self, table: TableName, rows: pa.RecordBatch, key: Sequence[str], layout: Layout) -> None:
        names = rows.schema.names
        target = table.with_columns(names)
        slots = {name: sa.literal_column(f"?{position}") for position, name in enumerate(names, 1)}
        insert = sqlite.insert(target)
        statements: list[sa.ClauseElement]
        if not key:
            statements = [insert.values(slots)]
        elif len(layout.unique_keys) == 1:
            updates = {name: slots[name] for name in updated_columns(names, key)}
            statements = [insert.values(slots).on_conflict_do_update(target.c[*key], set_=updates)]
        else:
            # ON CONFLICT cannot name an index that includes the table's own INTEGER PRIMARY KEY.
            same_key = [target.c[name] == slots[name] for name in key]
            if_new = sa.select(*slots.values()).where(~sa.exists().where(*same_key))
            statements = [target.update().where(*same_key).values(slots), insert.from_select(names, if_new)]
        values = list(zip(*(_bindable(rows[name], layout.columns[name]) for name in names), strict=True))
        for statement in statements:
            self.cursor.executemany(self.sql(statement), values)

    def failure(self, error: Any) -> Failure:
        code_name = getattr(error, "sqlite_errorname", "")
        # These name only tables, columns and constraints. A trigger's message may say anything.
        if code_name.startswith(("SQLITE_ERROR", "SQLITE_CONSTRAINT")) and not code_name.endswith("TRIGGER"):
            return Failure(str(error)[:300])
        return Failure(spoken(code_name.removeprefix("SQLITE_")) or type(error).__name__)


def _bindable(values: pa.Array, column: ColumnType) -> list[Any]:
    if column.family == "int_or_float" and values.type == pa.string():
        return [text and _number(text) for text in values.to_pylist()]
    return list((as_text(values) if pa.types.is_temporal(values.type) else values).to_pylist())


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() and -(2**63) <= int(text) < 2**63 else float(text)


def _parse(declaration: str) -> ColumnType:
    family = next((family for word, family in _FAMILIES.items() if word in declaration.upper()), None)
    return ColumnType(declaration, family or ("loose" if declaration else "any"), infinity=True)
