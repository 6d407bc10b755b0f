"""Which tables and columns a statement reads. Best effort: an edge that cannot be proven is left out."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from nl2sql_assets.sql.column_origins import Origins, column_origins
from nl2sql_assets.sql.implied_schema import Table, table_parts
from nl2sql_assets.sql.statement import Statement

# A person waits while a request's columns are traced, so those of longer SQL are not.
MAX_TRACED_CHARACTERS = 10_000


def source_tables(sql: str, dialect: str | None) -> list[Table]:
    """The name parts of each table read, folded as the database folds them, so that one table has one name."""
    return list(_source_tables(sql, dialect))


def sub_query_lineage(sql: str, dialect: str | None, columns: Sequence[str]) -> dict[str, Origins]:
    """Stored column -> (table, source column). Columns with no known source are left out."""
    if len(sql) > MAX_TRACED_CHARACTERS:
        return {}
    traced = zip(columns, _traced(sql, dialect, tuple(columns)), strict=False)
    return {name: origins for name, origins in traced if origins}


@lru_cache(maxsize=1024)
def _source_tables(sql: str, dialect: str | None) -> tuple[Table, ...]:
    # Odd SQL can trip the parser in any way, and lineage must not stop a plan that the database would run.
    with suppress(Exception):
        tables = dict.fromkeys(map(table_parts, _folded(sql, dialect).tables()))
        if dialect in ("mysql", "oracle"):
            return tuple(table for table in tables if ".".join(table).lower() != "dual")
        return tuple(tables)
    return ()


@lru_cache(maxsize=256)
def _traced(sql: str, dialect: str | None, columns: tuple[str, ...]) -> list[Origins]:
    with suppress(Exception):
        query = _folded(sql, dialect).tree
        if dialect in ("mysql", "sqlite", "duckdb", "tsql"):
            columns = tuple(name.lower() for name in columns)
        if isinstance(query, exp.Query):
            return column_origins(query, dialect, columns, {})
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
