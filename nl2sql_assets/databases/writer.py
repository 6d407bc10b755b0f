"""What a sink needs from a database, and the SQL that all of them share."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from nl2sql_assets.databases.column_type import ColumnType, Unwritable
from nl2sql_assets.databases.connections import datasource_url, opened
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.streaming.stopping import raise_if_stopped, sleep

# Marks the place of a value in a statement. No name can hold this character.
VALUE: sa.ColumnClause[str] = sa.literal_column("\0")
_LOCK_SECONDS = 3600
_BUSY_PAUSE_SECONDS = 0.01


class TableName(NamedTuple):
    schema: str | None
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    def with_columns(self, names: Iterable[str]) -> sa.Table:
        columns: list[sa.Column[str]] = [sa.Column(name, quote=True) for name in names]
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

    columns: dict[str, ColumnType] = field(default_factory=dict)
    unique_keys: list[frozenset[str]] = field(default_factory=list)
    # The columns in which texts that differ may count as equal, each with what it is compared by.
    loose: dict[str, str] = field(default_factory=dict)
    # Whether the server wants a way to tell its rows apart, for replication, before it lets them change.
    needs_identity: bool = False
    row_security: bool = False

    def collision(self, loose: Sequence[str], clash: str = "two keys that differ are one to the table") -> Unwritable:
        comparisons = " and ".join(f"{name!r:.100} by {self.loose[name]}" for name in loose)
        return Unwritable(
            f"{clash}. It compares {comparisons}. Have it compare the whole key exactly, or correct the values."
        )


class Upsert(NamedTuple):
    table: TableName
    names: tuple[str, ...]
    key: tuple[str, ...]
    # The key's columns that the table does not compare exactly.
    loose: tuple[str, ...]

    @property
    def key_only(self) -> bool:
        return len(self.names) == len(self.key)

    @property
    def updated(self) -> list[str]:
        """An update must set something, so rows that have only a key set that."""
        return [name for name in self.names if self.key_only or name not in self.key]


class Failure(NamedTuple):
    """A driver's error by its code alone, since its message may quote a row."""

    reason: str
    lost_connection: bool = False
    # The transaction may be run again.
    deadlock: bool = False
    # The statement met a lock and did nothing, so it may be run again.
    busy: bool = False
    duplicate: bool = False


class TableWriter(ABC):
    """One connection, in autocommit mode.

    SQLAlchemy writes the statements and the driver runs them, as binding rows through SQLAlchemy is slow.
    """

    driver_error: ClassVar[type[Exception]]
    # With paramstyle="named", the only one under which SQLAlchemy reads no placeholder in a name such as %(x)s.
    dialect: ClassVar[sa.Dialect]

    def __init__(self, datasource: Datasource) -> None:
        self.datasource = datasource
        self.lock_seconds = min(datasource.settings.timeout_seconds or _LOCK_SECONDS, _LOCK_SECONDS)
        # Ends the running statement, from another thread.
        self.interrupt: Callable[[], None] = lambda: None
        self._is_open = False
        self._in_transaction = False

    def open(self) -> None:
        if not self._is_open:
            url = datasource_url(self.datasource)
            self.connection = opened(self.datasource, url, lambda: self.connect(url))
            self._is_open = True
            self.cursor = self.connection.cursor()
            self.prepare(url)

    def close(self) -> None:
        if self._is_open:
            with suppress(self.driver_error):
                self.connection.close()

    @classmethod
    def sql(cls, statement: sa.ClauseElement | str) -> str:
        if isinstance(statement, str):
            return statement
        return str(statement.compile(dialect=cls.dialect))

    def with_placeholders(self, statement: sa.ClauseElement | str) -> str:
        """The statement as the driver takes it together with values."""
        return self.sql(statement).replace("%", "%%").replace(VALUE.name, "%s")

    def run(self, statement: sa.ClauseElement | str, values: Sequence[object] = ()) -> list[Any]:
        raise_if_stopped()
        deadline = monotonic() + self.lock_seconds
        while True:
            try:
                return self._run_once(statement, values)
            except self.driver_error as error:
                if not self.failure(error).busy or monotonic() > deadline:
                    raise
            sleep(_BUSY_PAUSE_SECONDS)

    def _run_once(self, statement: sa.ClauseElement | str, values: Sequence[object]) -> list[Any]:
        if values:
            self.cursor.execute(self.with_placeholders(statement), values)
        else:
            self.cursor.execute(self.sql(statement))
        return list(self.cursor.fetchall()) if self.cursor.description else []

    def begin(self) -> None:
        self.run("BEGIN")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Inside another, it is part of that one."""
        if self._in_transaction:
            yield
            return
        self._in_transaction = True
        try:
            self.begin()
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(self.driver_error):
                self.cursor.execute("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    @classmethod
    def quote(cls, name: str | TableName) -> str:
        if isinstance(name, TableName):
            return ".".join(cls.quote(part) for part in name if part)
        return cls.dialect.identifier_preparer.quote_identifier(name)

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

    def delete(self, table: TableName, matching: Mapping[str, str], layout: Layout) -> None:
        target = table.with_columns(matching)
        conditions, values = self.rows_with(target, matching, layout)
        self.run(target.delete().where(*conditions), values)

    def rows_with(
        self, table: sa.Table, matching: Mapping[str, str], layout: Layout
    ) -> tuple[list[sa.ColumnElement[bool]], list[str]]:
        """Conditions and their values. A column's first can use an index, and its second tells 'a' from 'A'."""
        conditions, values = [], []
        for name, value in matching.items():
            conditions += [table.c[name] == VALUE, self.exactly(table.c[name], layout) == VALUE]
            values += [value, value]
        return conditions, values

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

    def identify_rows(self, table: TableName) -> None:
        """Mend a table whose layout has `needs_identity`."""
        raise NotImplementedError

    @abstractmethod
    def connect(self, url: sa.URL) -> Any:
        """The driver's own connection."""

    @abstractmethod
    def prepare(self, url: sa.URL) -> None:
        """Set a new connection up to autocommit, to be interruptible, and so that no setting changes a value."""

    @abstractmethod
    def exactly(self, column: sa.ColumnClause[str], layout: Layout) -> sa.ColumnElement[str] | sa.ColumnElement[bytes]:
        """The column in a form that equals no other text than its own."""

    @abstractmethod
    def layout(self, table: TableName) -> Layout: ...

    @abstractmethod
    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        """A new column's type. `key_columns` is the size of the index that it is part of, or 0."""

    @abstractmethod
    def changing(self, table: TableName) -> AbstractContextManager[None]:
        """Keeps other sinks from creating or altering the table."""

    @abstractmethod
    def append(self, table: TableName, rows: pa.RecordBatch, layout: Layout) -> None: ...

    @abstractmethod
    def upsert(self, upsert: Upsert, rows: pa.RecordBatch, layout: Layout) -> None:
        """Replace the rows that have these keys, and never one whose key only looks the same."""

    @abstractmethod
    def failure(self, error: Any) -> Failure: ...


def digest(*parts: object) -> int:
    """A 63-bit number for naming a lock or an index."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1


def spoken(code_name: str) -> str:
    return code_name.lower().replace("_", " ")
