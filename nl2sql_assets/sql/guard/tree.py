"""A checked statement: what it reads and calls, and the parts from which it is written out again."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias, TypeVar

from nl2sql_assets.sql.guard.dialects import Dialect
from nl2sql_assets.sql.guard.tokens import fold

T = TypeVar("T")


@dataclass(eq=False)
class Cte:
    """Where a WITH clause defines a name."""

    name: str
    position: int
    # Its definition, among the statement's parts.
    span: slice = field(init=False)


@dataclass(eq=False)
class With:
    ctes: dict[str, Cte] = field(default_factory=dict)
    # Whether a CTE sees itself and those after it.
    recursive: bool = False
    span: slice = field(init=False)


@dataclass(eq=False)
class Table:
    """A name in FROM: a CTE if `cte` is set, else a table or view."""

    schema: str | None
    name: str
    cte: Cte | None = None

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


@dataclass(frozen=True, eq=False)
class Visible:
    """What a tenant may see of one table."""

    schema: str
    name: str
    # Each column's type, by its name.
    columns: dict[str, str]
    # Empty if a part of it is hidden.
    primary_key: list[str]
    is_view: bool
    where: str | None

    @cached_property
    def folded_columns(self) -> set[str]:
        return set(map(fold, self.columns))


@dataclass(eq=False)
class Source:
    """An item of a FROM clause, under the name that qualifies its columns."""

    alias: str | None
    # As in `AS alias (a, b)`.
    column_aliases: list[str] = field(default_factory=list)
    table: Table | None = None
    is_function: bool = False


@dataclass(eq=False)
class Column:
    """`name`, `table.name` or `schema.table.name`. The name None is `*`."""

    qualifiers: list[str]
    name: str | None
    # SQLite takes such a name for text if it matches no column.
    double_quoted: bool = False


@dataclass(eq=False)
class Call:
    """A function's name and its opening bracket."""

    name: str
    # False for one of the datasource's `functions`.
    is_built_in: bool


@dataclass(eq=False)
class Parameter:
    name: str


@dataclass(eq=False)
class Select:
    """One SELECT. Among the parts, it marks the end of its GROUP BY."""

    sources: list[Source] = field(default_factory=list)
    # For each selected item, the column if it is nothing more.
    selected: list[Column | None] = field(default_factory=list)
    grouped: list[Column] = field(default_factory=list)
    # USING and NATURAL merge two tables' columns into one.
    merges_columns: bool = False
    has_right_join: bool = False
    # GROUPING SETS, ROLLUP or CUBE.
    has_grouping_sets: bool = False


@dataclass(eq=False)
class Heading:
    """The place for the alias of a selected column that has none."""

    column: Column
    select: Select


# Text is a keyword or symbol of the grammar, one literal, or one name in quotes.
Part: TypeAlias = str | Cte | Table | Column | Call | Parameter | Select | Heading


@dataclass
class Checked:
    dialect: Dialect
    parts: list[Part] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    withs: list[With] = field(default_factory=list)

    def all(self, kind: type[T]) -> list[T]:
        return [part for part in self.parts if isinstance(part, kind)]

    def tables(self) -> list[Table]:
        """The tables and views that it reads, without its own CTEs."""
        return [table for table in self.all(Table) if table.cte is None]

    def sources_by_alias(self) -> dict[str | None, list[Source]]:
        found: dict[str | None, list[Source]] = {}
        for source in self.sources:
            found.setdefault(source.alias, []).append(source)
        return found
