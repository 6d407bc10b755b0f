"""Sinks on SQLite, where a column's declaration only says what values are converted to."""

import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.databases.column_type import ColumnType, Family, family_of
from nl2sql_assets.databases.writer import Database, Failure, Layout, TableName, spoken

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


class Sqlite(Database):
    driver_error = sqlite3.Error
    begin = "BEGIN IMMEDIATE"
    placeholder = "?"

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

    def add_index(self, table: TableName, names: Sequence[str], *, unique: bool) -> None:
        # The only schema is main, and CREATE INDEX takes none before the table.
        super().add_index(TableName(None, table.name), names, unique=unique)

    def insert(self, table: TableName, rows: pa.RecordBatch, key: Sequence[str], layout: Layout) -> None:
        names, target = rows.schema.names, self.quote(table)
        values = list(zip(*(_bindable(rows[name], layout.columns[name]) for name in names), strict=True))
        slots = {name: f"?{position}" for position, name in enumerate(names, 1)}
        insert = f"INSERT INTO {target} AS existing ({self.listed(names)}) SELECT {', '.join(slots.values())}"
        if not key:
            self.cursor.executemany(insert, values)
        elif len(layout.unique_keys) == 1:
            self.cursor.executemany(f"{insert} WHERE true {self.on_conflict(names, key)}", values)
        else:
            # ON CONFLICT cannot name an index that includes the table's own INTEGER PRIMARY KEY.
            equal = {name: f"{self.quote(name)} = {slot}" for name, slot in slots.items()}
            same_key = " AND ".join(equal[name] for name in key)
            self.cursor.executemany(f"UPDATE {target} SET {', '.join(equal.values())} WHERE {same_key}", values)
            self.cursor.executemany(f"{insert} WHERE NOT EXISTS (SELECT 1 FROM {target} WHERE {same_key})", values)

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
