"""What a sink needs from a database, and the SQL that all of them share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import pyarrow as pa

from nl2sql_assets.databases.column_type import ColumnType
from nl2sql_assets.databases.connections import connect
from nl2sql_assets.project.datasource import Datasource


class TableName(NamedTuple):
    schema: str | None
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))


@dataclass(frozen=True)
class Layout:
    """A table as it stands. It has no columns if it does not exist."""

    columns: dict[str, ColumnType]
    unique_keys: list[frozenset[str]]


class Failure(NamedTuple):
    """A driver's error by its code alone, since its message may quote a row."""

    reason: str
    lost_connection: bool = False
    deadlock: bool = False


class Database(ABC):
    """One connection, in autocommit mode. Statements are sent as they are, with no placeholders read in names."""

    driver_error: ClassVar[type[Exception]]
    begin: ClassVar[str] = "BEGIN"
    quote_mark: ClassVar[str] = '"'
    placeholder: ClassVar[str] = "%s"
    table_options = ""

    def __init__(self, datasource: Datasource) -> None:
        self._owner = connect(datasource, writable=True).execution_options(isolation_level="AUTOCOMMIT")
        self.connection = cast(Any, self._owner.connection.driver_connection)
        self.cursor = self.connection.cursor()

    def close(self) -> None:
        # Invalidating closes it without the rollback that a lost connection would fail.
        self._owner.invalidate()
        self._owner.close()

    def run(self, statement: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        self.cursor.execute(statement, *([] if parameters is None else [parameters]))
        return list(self.cursor.fetchall()) if self.cursor.description else []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run(self.begin)
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(self.driver_error):
                self.run("ROLLBACK")
            raise

    def quote(self, name: str | TableName) -> str:
        if isinstance(name, TableName):
            return ".".join(self.quote(part) for part in name if part)
        return self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark

    def listed(self, names: Sequence[str]) -> str:
        return ", ".join(map(self.quote, names))

    def create(self, table: TableName, columns: Mapping[str, ColumnType]) -> None:
        declarations = ", ".join(f"{self.quote(name)} {column.declaration}" for name, column in columns.items())
        self.run(f"CREATE TABLE {self.quote(table)} ({declarations}){self.table_options}")

    def add_column(self, table: TableName, name: str, column: ColumnType) -> None:
        self.run(f"ALTER TABLE {self.quote(table)} ADD COLUMN {self.quote(name)} {column.declaration}")

    def add_index(self, table: TableName, names: Sequence[str], *, unique: bool) -> None:
        index = f"nl2sql_{digest(table, *names, unique):x}"
        self.run(f"CREATE {'UNIQUE ' * unique}INDEX {index} ON {self.quote(table)} ({self.listed(names)})")

    def delete(self, table: TableName, matching: Mapping[str, str]) -> None:
        target = self.quote(table).replace("%", "%%") if self.placeholder == "%s" else self.quote(table)
        condition = " AND ".join(f"{self.quote(name)} = {self.placeholder}" for name in matching)
        self.run(f"DELETE FROM {target} WHERE {condition}", list(matching.values()))

    def on_conflict(self, names: Sequence[str], key: Sequence[str]) -> str:
        updates = ", ".join(f"{self.quote(name)} = excluded.{self.quote(name)}" for name in names if name not in key)
        return f"ON CONFLICT ({self.listed(key)}) DO {f'UPDATE SET {updates}' if updates else 'NOTHING'}"

    def fold(self, name: str) -> str:
        """Column names that fold to the same text are one name."""
        return name

    def holds_name(self, name: str) -> bool:
        return name != "" and "\0" not in name

    def wider(self, column: ColumnType, values: pa.Array) -> list[ColumnType]:
        """Number types to try for these values, narrowest first, that hold all that the column does."""
        return []

    def widen(self, table: TableName, name: str, column: ColumnType) -> None:
        """Change a column to one of the types that `wider` offered."""
        raise NotImplementedError

    @abstractmethod
    def prepare(self, timeout: float | None) -> None:
        """Set up the session, so that no server setting changes a value."""

    @abstractmethod
    def layout(self, table: TableName) -> Layout: ...

    @abstractmethod
    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        """A new column's type. `key_columns` is the size of the index that it is part of, or 0."""

    @abstractmethod
    def changing(self, table: TableName) -> AbstractContextManager[None]:
        """Keeps other sinks from creating or altering the table."""

    @abstractmethod
    def insert(self, table: TableName, rows: pa.RecordBatch, key: Sequence[str], layout: Layout) -> None:
        """In bulk. With a key, replace the rows that have it."""

    @abstractmethod
    def failure(self, error: Any) -> Failure: ...


def digest(*parts: object) -> int:
    """A 63-bit number for naming a lock or an index."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1


def spoken(code_name: str) -> str:
    return code_name.lower().replace("_", " ")
