"""Which tables and columns a statement reads. Best effort: an edge that cannot be proven is left out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import Scope, traverse_scope

from nl2sql_assets.sql.caching import cached_by_size
from nl2sql_assets.sql.implied_schema import Table, sources_of, table_parts
from nl2sql_assets.sql.statement import Statement
from nl2sql_assets.sql.tracing import SourceColumns, trace_columns

# A person waits while a request's columns are traced, so those of longer SQL are not.
MAX_TRACED_CHARACTERS = 10_000


def source_tables(sql: str, dialect: str | None) -> list[Table]:
    """The name parts of each table read, folded as the database folds them, so that one table has one name."""
    return list(_source_tables(sql, dialect))


def sub_query_lineage(sql: str, dialect: str | None, columns: Sequence[str]) -> dict[str, SourceColumns]:
    """Stored column -> (table, source column). Columns with no known source are left out."""
    if len(sql) > MAX_TRACED_CHARACTERS:
        return {}
    traced = zip(columns, _traced(sql, dialect, tuple(columns)), strict=False)
    return {name: origins for name, origins in traced if origins}


def named_columns(sql: str, dialect: str | None) -> list[tuple[Table, str]]:
    """The columns that the statement's text shows its tables to have."""
    named: list[tuple[Table, str]] = []
    with suppress(Exception):
        query = _folded(sql, dialect).tree
        for scope in traverse_scope(query) if query else []:
            named += _columns_of_tables(scope)
    return named


def _columns_of_tables(scope: Scope) -> Iterator[tuple[Table, str]]:
    sources = sources_of(scope)
    aliases = {alias.alias for alias in scope.find_all(exp.Alias)}
    for column in scope.find_all(exp.Column):
        source = sources.get(column.table)
        # A bare name may also be an outer query's, or one that the select list gives.
        is_own = scope.is_root or scope.is_cte or scope.is_set_operation
        if not column.table and len(sources) == 1 and is_own and column.name not in aliases:
            [source] = sources.values()
        if isinstance(source, exp.Table) and source.name and not column.is_star:
            yield table_parts(source), column.name


@cached_by_size
def _source_tables(sql: str, dialect: str | None) -> tuple[Table, ...]:
    # Odd SQL can trip the parser in any way, and lineage must not stop a plan that the database would run.
    with suppress(Exception):
        tables = dict.fromkeys(map(table_parts, _folded(sql, dialect).tables()))
        if dialect in ("mysql", "oracle"):
            return tuple(table for table in tables if ".".join(table).lower() != "dual")
        return tuple(tables)
    return ()


@cached_by_size
def _traced(sql: str, dialect: str | None, columns: tuple[str, ...]) -> list[SourceColumns]:
    with suppress(Exception):
        query = _folded(sql, dialect).tree
        if dialect in ("mysql", "sqlite", "duckdb", "tsql"):
            columns = tuple(name.lower() for name in columns)
        if isinstance(query, exp.Query):
            return trace_columns(query, dialect, columns, {})
    return []


def _folded(sql: str, dialect: str | None) -> Statement:
    statement = Statement(sql, dialect)
    if statement.tree is None:
        return statement
    normalize_identifiers(statement.tree, dialect=dialect)
    if dialect == "mysql":
        # It minds the case of tables' names only.
        for name in statement.tree.find_all(exp.Identifier):
            is_selected = isinstance(name.parent, exp.Column | exp.Alias) and name.arg_key != "table"
            if is_selected or name.arg_key in ("using", "columns"):
                name.set("this", name.name.lower())
    if dialect in ("sqlite", "tsql", "oracle"):
        # These need no RECURSIVE for a CTE to read itself.
        for clause in statement.tree.find_all(exp.With):
            clause.set("recursive", True)
    return statement
