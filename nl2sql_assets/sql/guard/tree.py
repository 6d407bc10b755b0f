"""A checked statement: what it reads and calls, and the parts from which it is written out again."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias, TypeVar

from nl2sql_assets.sql.guard.dialects import Dialect, Kind
from nl2sql_assets.sql.guard.tokens import fold

T = TypeVar("T")
# A key is an item of GROUP BY or ORDER BY.
Clause = Literal["selected", "on", "where", "having", "key", "limit", "other"]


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


@dataclass(frozen=True)
class ColumnType:
    # As the catalog spells it.
    name: str
    # None for a type that we know nothing about.
    kind: Kind | None
    collation: str | None
    # Whether = tells apart all texts that differ, as it does not under a collation that ignores case.
    is_exact: bool
    # False if reading it runs an expression, which could fail.
    is_stored: bool


@dataclass(frozen=True, eq=False)
class Visible:
    """What a tenant may see of one table."""

    schema: str
    name: str
    columns: dict[str, ColumnType]
    # Empty if a part of it is hidden.
    primary_key: list[str] = field(default_factory=list)
    is_view: bool = False
    where: "Where | None" = None
    # Whether the database would meet rows that the tenant may not see on its way to the others.
    hides_rows: bool = False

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
    # Where it stands, which decides what it can mean.
    select: "Select | None" = None
    clause: Clause = "other"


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
    # The names that AS gives to selected items.
    aliases: list[str] = field(default_factory=list)
    grouped: list[Column] = field(default_factory=list)
    # USING and NATURAL merge two tables' columns into one.
    merges_columns: bool = False
    using: list[str] = field(default_factory=list)
    has_left_join: bool = False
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


@dataclass(eq=False)
class Operand:
    """What stands between two operators: a value, a column, a call, a CASE, or something in brackets."""

    parts: list[Part] = field(default_factory=list)
    # The expressions or the SELECTs that stand directly inside it.
    arguments: "list[Expression]" = field(default_factory=list)
    selects: list[Select] = field(default_factory=list)


# Text is an operator.
Term: TypeAlias = str | Operand


@dataclass(eq=False)
class Expression:
    """Operands and operators, in the order in which they were written."""

    terms: list[Term]
    # Of its first part, among the statement's.
    start: int
    select: Select | None
    clause: Clause
    # Whether it stands inside an operand, and is not a clause's own.
    is_argument: bool


@dataclass(frozen=True, eq=False)
class Where:
    """A table's `where`, ready to be written out."""

    parts: list[Part]
    # The tables in it that have a `where` of their own, with their hidden columns.
    tables: dict[Table, Visible]


@dataclass
class Checked:
    dialect: Dialect
    parts: list[Part] = field(default_factory=list)
    # Each comes after those inside it.
    expressions: list[Expression] = field(default_factory=list)
    selects: list[Select] = field(default_factory=list)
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
