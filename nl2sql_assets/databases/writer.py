"""What a sink needs from a database, and the SQL that all of them share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from nl2sql_assets.databases.column_type import ColumnType
from nl2sql_assets.databases.connections import connect
from nl2sql_assets.project.datasource import Datasource

# Marks the place of a value in a statement. No name can hold this character.
VALUE: sa.ColumnClause[str] = sa.literal_column("\0")


class TableName(NamedTuple):
    schema: str | None
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    def with_columns(self, names: Iterable[str]) -> sa.Table:
        columns = [sa.Column(name, quote=True) for name in names]
        return sa.Table(self.name, sa.MetaData(), *columns, schema=self.schema, quote=True, quote_schema=True)


class _Declared(sa.types.UserDefinedType[object]):
    """A type as its database spells it."""

    def __init__(self, declaration: str) -> None:
        self.declaration = declaration

    def get_col_spec(self, **_: object) -> str:
        return self.declaration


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


class TableWriter(ABC):
    """One connection, in autocommit mode.

    SQLAlchemy writes the statements and the driver runs them, as binding rows through SQLAlchemy is slow.
    """

    driver_error: ClassVar[type[Exception]]
    # With paramstyle="named", the only one under which SQLAlchemy reads no placeholder in a name such as %(x)s.
    dialect: ClassVar[sa.Dialect]
    begin: ClassVar[str] = "BEGIN"

    def __init__(self, datasource: Datasource) -> None:
        self._owner = connect(datasource, writable=True).execution_options(isolation_level="AUTOCOMMIT")
        self.connection = cast(Any, self._owner.connection.driver_connection)
        self.cursor = self.connection.cursor()

    def close(self) -> None:
        # Invalidating closes it without the rollback that a lost connection would fail.
        self._owner.invalidate()
        self._owner.close()

    def sql(self, statement: sa.ClauseElement | str) -> str:
        if isinstance(statement, str):
            return statement
        return str(statement.compile(dialect=self.dialect))

    def with_placeholders(self, statement: sa.ClauseElement | str) -> str:
        """The statement as the driver takes it together with values."""
        return self.sql(statement).replace("%", "%%").replace(VALUE.name, "%s")

    def run(self, statement: sa.ClauseElement | str, values: Sequence[object] = ()) -> list[Any]:
        if values:
            self.cursor.execute(self.with_placeholders(statement), values)
        else:
            self.cursor.execute(self.sql(statement))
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
            return self.dialect.identifier_preparer.format_table(name.with_columns([]))
        return self.dialect.identifier_preparer.quote_identifier(name)

    def create(self, table: TableName, columns: Mapping[str, ColumnType], options: str = "") -> None:
        created = table.with_columns([])
        for name, column in columns.items():
            created.append_column(sa.Column(name, _Declared(column.declaration), quote=True))
        self.run(self.sql(CreateTable(created)) + options)

    def add_column(self, table: TableName, name: str, column: ColumnType) -> None:
        self.run(f"ALTER TABLE {self.quote(table)} ADD COLUMN {self.quote(name)} {column.declaration}")

    def add_index(self, table: TableName, names: Sequence[str], *, unique: bool) -> None:
        name = f"nl2sql_{digest(table, *names, unique):x}"
        self.run(CreateIndex(sa.Index(name, *table.with_columns(names).columns, unique=unique)))

    def delete(self, table: TableName, matching: Mapping[str, str]) -> None:
        target = table.with_columns(matching)
        self.run(target.delete().where(*(column == VALUE for column in target.columns)), list(matching.values()))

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


def updated_columns(names: Sequence[str], key: Sequence[str]) -> list[str]:
    """What an upsert sets. It must set something, so rows that have only a key set that."""
    return [name for name in names if name not in key] or list(key)


def digest(*parts: object) -> int:
    """A 63-bit number for naming a lock or an index."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1


def spoken(code_name: str) -> str:
    return code_name.lower().replace("_", " ")
