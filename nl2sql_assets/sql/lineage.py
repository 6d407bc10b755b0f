"""Which tables and columns a statement reads. Best effort: an edge that cannot be proven is left out."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect, NormalizationStrategy
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from nl2sql_assets.sql.column_trace import Table, Tracer, table_parts
from nl2sql_assets.sql.statement import Statement


def source_tables(sql: str, dialect: str | None) -> list[Table]:
    """The name parts of each table read, folded as the database folds them, so that one table has one name."""
    # Odd SQL can trip the parser in any way, and lineage must not stop a plan that the database would run.
    with suppress(Exception):
        tables = dict.fromkeys(map(table_parts, _folded(sql, dialect).tables()))
        return [table for table in tables if dialect not in ("mysql", "oracle") or ".".join(table).lower() != "dual"]
    return []


def sub_query_lineage(sql: str, dialect: str | None, columns: Sequence[str]) -> dict[str, set[tuple[Table, str]]]:
    """Stored column -> (table, source column). Columns with no known source are left out."""
    with suppress(Exception):
        if tree := _folded(sql, dialect).tree:
            strategy = Dialect.get_or_raise(dialect).normalization_strategy
            ignores_case = dialect == "mysql" or strategy is NormalizationStrategy.CASE_INSENSITIVE
            traced = Tracer(dialect, str.lower if ignores_case else str, {}).trace(tree, columns)
            tables = set(source_tables(sql, dialect))
            edges = {name: {edge for edge in origins if edge[0] in tables} for name, origins in traced.items()}
            return {name: origins for name, origins in edges.items() if origins}
    return {}


# Definitions ask about each statement more than once. Nothing changes a tree after this.
@lru_cache(maxsize=1024)
def _folded(sql: str, dialect: str | None) -> Statement:
    statement = Statement(sql, dialect)
    if statement.tree:
        normalize_identifiers(statement.tree, dialect=dialect)
        # These need no RECURSIVE for a CTE to read itself.
        for clause in statement.tree.find_all(exp.With) if dialect in ("sqlite", "tsql", "oracle") else ():
            clause.set("recursive", True)
    return statement
