"""Writes a checked statement out, with a CTE of its visible rows and columns in place of each table.

Those CTEs come first and at the top, so a table's `where` has no query of the plan around it. The plan's own CTEs
get new names, so none can stand in for a table that a `where` reads.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from sqlglot.tokens import TokenType

from nl2sql_assets.errors import ConfigError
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
)
from nl2sql_assets.sql.statement import shared_statement

# Put before each parameter of a `where`, to keep it apart from the plan's parameter of that name.
FIXED_PREFIX = "nl2sql_fixed_"
_CTE_PREFIX = re.compile(r"nl2sql_\d+_")
_SQLITE_ROW_IDS = ("rowid", "oid", "_rowid_")
# Stands before each parameter while the statement is put together. The SQL of a plan cannot hold it.
_MARK = "\0"


@dataclass(frozen=True)
class Rewritten:
    sql: str
    # Reads no row, and fails only if a table's entry in `tables` is at fault. None if no table is read.
    probe: str | None
    # The parameters that the tables' `where` use, without FIXED_PREFIX.
    fixed_parameters: list[str]


def rewrite(
    checked: Checked, visible: Mapping[Table, Visible] | None, routines: Routines, *, is_mariadb: bool
) -> Rewritten:
    """`visible` holds each table that the statement reads. With None, tables are read as they are."""
    return _Writer(checked, visible, routines).statement(is_mariadb)


def without_cte_prefixes(message: str) -> str:
    return _CTE_PREFIX.sub("", message)


class _Writer:
    def __init__(self, checked: Checked, visible: Mapping[Table, Visible] | None, routines: Routines) -> None:
        self._checked = checked
        self._dialect = checked.dialect
        self._visible = visible
        self._routines = routines
        self._sources = checked.sources_by_alias()
        self._column_names = {column.name for column in checked.all(Column)}
        self._cte_names: dict[Cte | Visible, str] = {}
        self._fixed_parameters: list[str] = []

    def statement(self, is_mariadb: bool) -> Rewritten:
        tables = list(dict.fromkeys((self._visible or {}).values()))
        self._refuse_row_ids(tables)
        for qualifiers in {tuple(column.qualifiers) for column in self._checked.all(Column)}:
            if len(qualifiers) == 2:
                self._check_schema(*qualifiers)
        definitions = ", ".join(map(self._definition, tables))
        words = [self._written(part) for part in self._checked.parts]
        if is_mariadb:
            _gather_ctes(self._checked, words)
        probe = None
        if tables:
            _put_first(definitions, words)
            selects = " UNION ALL ".join(f"SELECT 1 FROM {self._cte_name(table)}" for table in tables)
            probe = f"WITH {definitions} {selects} LIMIT 0".replace(_MARK, "")
        return Rewritten(self._without_marks(" ".join(words)), probe, self._fixed_parameters)

    def _without_marks(self, marked: str) -> str:
        """Values are bound by another reading of this text. If the two differed, one could land inside a string."""
        pieces = marked.split(_MARK)
        sql = "".join(pieces)
        bound_at = [found.start for found in shared_statement(sql, self._dialect.name).placeholders]
        if bound_at != list(accumulate(map(len, pieces[:-1]))):
            raise ConfigError("the parameters of this SQL cannot be told from its text. Write it more plainly.")
        return sql

    def _definition(self, table: Visible) -> str:
        quoted = self._dialect.quoted
        select = f"SELECT {', '.join(map(quoted, table.columns))} FROM {quoted(table.schema)}.{quoted(table.name)}"
        if table.where is not None:
            select += self._where_clause(table)
        # Merged into the query, a CTE uses the table's indexes. MySQL merges without being told.
        merged = "" if self._dialect.name == "mysql" else "NOT MATERIALIZED "
        return f"{self._cte_name(table)} AS {merged}({select})"

    def _where_clause(self, table: Visible) -> str:
        try:
            # The line break ends a comment.
            condition = shared_statement(f"SELECT 1 WHERE ({table.where}\n)", self._dialect.name)
        except ConfigError:
            raise ConfigError(
                f"the `where` of '{table.name}' in the datasource's tables is not one condition. "
                "The operator must correct it."
            ) from None
        self._fixed_parameters += [found.name for found in condition.placeholders]
        edits = [(found.start, found.end, f"{_MARK}:{FIXED_PREFIX}{found.name}") for found in condition.placeholders]
        if self._dialect.name == "sqlite":
            names = [token for token in condition.tokens if token.token_type == TokenType.IDENTIFIER]
            edits += [(token.start, token.end + 1, self._dialect.quoted(token.text)) for token in names]
        text = condition.text
        for start, end, replacement in sorted(edits, reverse=True):
            text = text[:start] + replacement + text[end:]
        return text.removeprefix("SELECT 1")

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
        if self._visible is not None:
            return self._cte_name(self._visible[table])
        return ".".join(self._dialect.quoted(name) for name in (table.schema, table.name) if name)

    def _column(self, column: Column) -> str:
        if column.double_quoted and not column.qualifiers and column.name:
            return '"' + column.name.replace('"', '""') + '"'
        name = "*" if column.name is None else self._dialect.quoted(column.name)
        return ".".join([*map(self._dialect.quoted, column.qualifiers[-1:]), name])

    def _check_schema(self, schema: str, alias: str) -> None:
        """A CTE is in no schema, so schema.table.column becomes table.column, where that can mean nothing else."""
        tables = [self._visible_of(source) for source in self._sources.get(alias, [])]
        if not tables or any(table is None or (table.schema, table.name) != (schema, alias) for table in tables):
            raise ConfigError(f"the columns of {schema}.{alias} cannot be named so here. Give the table an alias.")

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
                raise ConfigError(f"no such column: {name}. Use the table's own key.")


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
