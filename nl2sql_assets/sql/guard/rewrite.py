"""Writes a checked statement out, with a CTE of its visible rows and columns in place of each table.

Those CTEs come first and at the top, so a table's `where` has no query of the plan around it. The plan's own CTEs
get new names, so none can stand in for a table that a `where` reads.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from nl2sql_assets.errors import PlanError
from nl2sql_assets.sql.guard.fences import Fence
from nl2sql_assets.sql.guard.grouping import dependent_columns
from nl2sql_assets.sql.guard.routines import Routines
from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import (
    Call,
    Checked,
    Column,
    Cte,
    Heading,
    Parameter,
    Part,
    Select,
    Source,
    Table,
    Visible,
    Where,
)
from nl2sql_assets.sql.statement import shared_statement

_CTE_PREFIX = re.compile(r"nl2sql_\d+_")
_SQLITE_ROW_IDS = ("rowid", "oid", "_rowid_")
# Stands before each parameter while the statement is put together. The SQL of a plan cannot hold it.
_MARK = "\0"


@dataclass(frozen=True)
class Rewritten:
    sql: str
    # Reads no row, and fails only if a table's entry in `tables` is at fault. None if no table is read.
    probe: str | None


def rewrite(
    checked: Checked,
    visible: Mapping[Table, Visible] | None,
    fences: Mapping[Table, Fence],
    routines: Routines,
    *,
    is_mariadb: bool,
) -> Rewritten:
    """`visible` holds each table that the statement reads. With None, tables are read as they are."""
    return _Writer(checked, visible, fences, routines).statement(is_mariadb)


def without_cte_prefixes(message: str) -> str:
    return _CTE_PREFIX.sub("", message)


class _Writer:
    def __init__(
        self,
        checked: Checked,
        visible: Mapping[Table, Visible] | None,
        fences: Mapping[Table, Fence],
        routines: Routines,
    ) -> None:
        self._checked = checked
        self._dialect = checked.dialect
        self._visible = visible
        self._fences = fences
        self._routines = routines
        self._sources = checked.sources_by_alias()
        self._column_names = {column.name for column in checked.all(Column)}
        self._cte_names: dict[Cte | Visible, str] = {}

    def statement(self, is_mariadb: bool) -> Rewritten:
        tables = list(dict.fromkeys((self._visible or {}).values()))
        self._refuse_row_ids(tables)
        for qualifiers in {tuple(column.qualifiers) for column in self._checked.all(Column)}:
            if len(qualifiers) == 2:
                self._check_schema(*qualifiers)
        tables = _after_those_they_read(tables)
        definitions = ", ".join(map(self._definition, tables))
        words = [self._written(part) for part in self._checked.parts]
        if is_mariadb:
            _gather_ctes(self._checked, words)
        probe = None
        if tables:
            _put_first(definitions, words)
            selects = " UNION ALL ".join(f"SELECT 1 FROM {self._cte_name(table)}" for table in tables)
            probe = f"WITH {definitions} {selects} LIMIT 0".replace(_MARK, "")
        return Rewritten(self._without_marks(" ".join(words)), probe)

    def _without_marks(self, marked: str) -> str:
        """Values are bound by another reading of this text. If the two differed, one could land inside a string."""
        pieces = marked.split(_MARK)
        sql = "".join(pieces)
        bound_at = [found.start for found in shared_statement(sql, self._dialect.name).placeholders]
        if bound_at != list(accumulate(map(len, pieces[:-1]))):
            raise PlanError("the parameters of this SQL cannot be told from its text. Write it more plainly.")
        return sql

    def _definition(self, table: Visible) -> str:
        # Merged into the query, a CTE uses the table's indexes. MySQL merges without being told.
        merged = "" if self._dialect.name == "mysql" else "NOT MATERIALIZED "
        return f"{self._cte_name(table)} AS {merged}({self._visible_rows(table)})"

    def _visible_rows(self, table: Visible) -> str:
        quoted = self._dialect.quoted
        select = f"SELECT {', '.join(map(quoted, table.columns))} FROM {quoted(table.schema)}.{quoted(table.name)}"
        return select if table.where is None else f"{select} WHERE ({self._where(table.where)})"

    def _where(self, where: Where) -> str:
        words = []
        for part in where.parts:
            match part:
                case Table() if part in where.tables and self._dialect.name == "mysql" and "WITH" in where.parts:
                    # From inside another WITH, MariaDB does not find our CTEs.
                    words.append(f"({self._visible_rows(where.tables[part])})")
                case Table(cte=None):
                    words.append(self._cte_name(where.tables[part]) if part in where.tables else self._as_named(part))
                case Column():
                    # Never in double quotes, where SQLite would take a misspelt name for text.
                    words.append(self._column(Column(part.qualifiers, part.name)))
                case Call():
                    words.append(f"{part.name}(")
                case Select() | Heading():
                    pass
                case _:
                    words.append(self._written(part))
        return " ".join(words)

    def _written(self, part: Part) -> str:
        match part:
            case str():
                return part
            case Table():
                return self._table(part)
            case Cte():
                return self._cte_name(part)
            case Column():
                return self._column(part)
            case Parameter():
                return f"{_MARK}:{part.name}"
            case Call():
                is_overloaded = part.is_built_in and part.name in self._routines.created
                return f"pg_catalog.{part.name}(" if is_overloaded else f"{part.name}("
            case Select():
                return "".join(f", {self._column(column)}" for column in self._dependent_columns(part))
            case Heading():
                return self._heading(part)

    def _heading(self, heading: Heading) -> str:
        """MySQL spells a table's column as the query does, but a view's or a CTE's as it was declared."""
        name, qualifiers = heading.column.name, heading.column.qualifiers
        for source in heading.select.sources:
            table = self._visible_of(source)
            if name is None or table is None or table.is_view or qualifiers[-1:] not in ([], [source.alias]):
                continue
            if fold(name) in table.folded_columns:
                return f"AS {self._dialect.quoted(name)}"
        return ""

    def _cte_name(self, cte: Cte | Visible) -> str:
        hint = re.sub(r"\W", "_", cte.name[:40], flags=re.ASCII)
        return self._cte_names.setdefault(cte, self._dialect.quoted(f"nl2sql_{len(self._cte_names)}_{hint}"))

    def _table(self, table: Table) -> str:
        if table.cte is not None:
            return self._cte_name(table.cte)
        if self._visible is None:
            return self._as_named(table)
        if table in self._fences:
            return self._fenced(self._visible[table], self._fences[table])
        return self._cte_name(self._visible[table])

    def _as_named(self, table: Table) -> str:
        return ".".join(self._dialect.quoted(name) for name in (table.schema, table.name) if name)

    def _fenced(self, table: Visible, fence: Fence) -> str:
        columns = []
        for name in fence.columns:
            quoted = self._dialect.quoted(name)
            if name in fence.without_statistics:
                quoted = f"CASE WHEN pg_catalog.now() IS NULL THEN {quoted} ELSE {quoted} END AS {quoted}"
            columns.append(quoted)
        select = f"SELECT {', '.join(columns)} FROM {self._cte_name(table)} AS {self._dialect.quoted(fence.alias)}"
        if fence.conditions:
            select += " WHERE " + " AND ".join(" ".join(map(self._written, parts)) for parts in fence.conditions)
        return f"({select} {self._dialect.fence})"

    def _column(self, column: Column) -> str:
        if column.double_quoted and not column.qualifiers and column.name:
            return '"' + column.name.replace('"', '""') + '"'
        name = "*" if column.name is None else self._dialect.quoted(column.name)
        return ".".join([*map(self._dialect.quoted, column.qualifiers[-1:]), name])

    def _check_schema(self, schema: str, alias: str) -> None:
        """A CTE is in no schema, so schema.table.column becomes table.column, where that can mean nothing else."""
        tables = [self._visible_of(source) for source in self._sources.get(alias, [])]
        if not tables or any(table is None or (table.schema, table.name) != (schema, alias) for table in tables):
            raise PlanError(f"the columns of {schema}.{alias} cannot be named so here. Give the table an alias.")

    def _visible_of(self, source: Source) -> Visible | None:
        if self._visible is None or source.table is None:
            return None
        return self._visible.get(source.table)

    def _dependent_columns(self, select: Select) -> list[Column]:
        if self._dialect.name != "postgres":
            return []
        columns = []
        for source in select.sources:
            if table := self._visible_of(source):
                columns += dependent_columns(select, source, table, self._column_names)
        return columns

    def _refuse_row_ids(self, tables: list[Visible]) -> None:
        """Some builds of SQLite give NULL for the rowid of a CTE, and no error."""
        if self._dialect.name != "sqlite":
            return
        real = {name for table in tables for name in table.folded_columns}
        aliases = {fold(part) for part in self._checked.all(str)}
        for name in {fold(name) for name in self._column_names if name} - real:
            if name in _SQLITE_ROW_IDS and self._dialect.quoted(name) not in aliases:
                raise PlanError(f"no such column: {name}. Use the table's own key.")


def _after_those_they_read(tables: list[Visible]) -> list[Visible]:
    """With the tables that their `where` reads, as a CTE sees only those before it."""
    ordered: dict[Visible, None] = {}

    def add(table: Visible) -> None:
        if table not in ordered:
            for other in table.where.tables.values() if table.where else ():
                add(other)
            ordered[table] = None

    for table in tables:
        add(table)
    return list(ordered)


def _gather_ctes(checked: Checked, words: list[str]) -> None:
    """Move all CTEs into one WITH at the top. From an inner one, MariaDB does not always find ours."""
    definitions = {}
    # Inner clauses come first, and are blanked before the CTE around them is taken.
    for clause in checked.withs:
        for cte in clause.ctes.values():
            definitions[cte.span.stop] = " ".join(words[cte.span])
        words[clause.span] = [""] * len(words[clause.span])
    if not definitions:
        return
    keywords = ["WITH"]
    if any(clause.recursive for clause in checked.withs):
        keywords.append("RECURSIVE")
    words[:0] = [*keywords, ", ".join(definitions[end] for end in sorted(definitions))]


def _put_first(definitions: str, words: list[str]) -> None:
    if words[0] != "WITH":
        words.insert(0, f"WITH {definitions}")
    else:
        words.insert(2 if words[1] == "RECURSIVE" else 1, f"{definitions},")
