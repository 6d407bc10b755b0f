"""Sinks on SQLite, where a column's declaration only says what values are converted to."""

import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.sinks.column_type import ColumnType, Family, family_of
from nl2sql_assets.sinks.database import Database, Failure, Layout, TableName, spoken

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
        return Layout({name: _parse(declaration) for name, declaration, _ in described}, [*keys, primary])

    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        return _parse(_NEW.get(family_of(kind), family_of(kind).upper()))

    def changing(self, table: TableName) -> AbstractContextManager[None]:
        return self.transaction()

    def add_index(self, table: TableName, names: Sequence[str], *, unique: bool) -> None:
        # The only schema is main, and CREATE INDEX takes none before the table.
        super().add_index(TableName(None, table.name), names, unique=unique)

    def insert(self, table: TableName, rows: pa.RecordBatch, key: Sequence[str], layout: Layout) -> None:
        names = rows.schema.names
        self.cursor.executemany(
            f"INSERT INTO {self.quote(table)} AS existing ({self.listed(names)}) VALUES ({', '.join('?' * len(names))}) "
            + (self.on_conflict(names, key) if key else ""),
            zip(*(_bindable(rows[name], layout.columns[name]) for name in names), strict=True),
        )

    def failure(self, error: Any) -> Failure:
        return Failure(spoken(getattr(error, "sqlite_errorname", type(error).__name__).removeprefix("SQLITE_")))


def _bindable(values: pa.Array, column: ColumnType) -> list[Any]:
    if column.family == "int_or_float" and values.type == pa.string():
        return [text and _number(text) for text in values.to_pylist()]
    return list((as_text(values) if pa.types.is_temporal(values.type) else values).to_pylist())


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() and -(2**63) <= int(text) < 2**63 else float(text)


def _parse(declaration: str) -> ColumnType:
    family = next((family for word, family in _FAMILIES.items() if word in declaration.upper()), None)
    return ColumnType(declaration, family or ("loose" if declaration else "any"), infinity=True)
