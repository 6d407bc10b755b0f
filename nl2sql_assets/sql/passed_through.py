"""Which columns of a query's result are its tables' own values, unchanged."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import cast

from sqlglot import exp
from sqlglot.lineage import Node, lineage
from sqlglot.optimizer.scope import Scope, build_scope
from sqlglot.schema import MappingSchema

from nl2sql_assets.sql.statement import Statement

_IsOwn = Callable[[Scope, str], bool]
# Each gives one of its arguments.
_CHOOSERS = (exp.AnyValue, exp.Coalesce, exp.First, exp.Last, exp.Max, exp.Min, exp.Paren)


def passed_through(statement: Statement, tables: Mapping[str, Sequence[str]]) -> dict[str, set[tuple[str, str]]]:
    """Result column -> each (table, column) that it can be a value of. All names are in lower case."""
    # Odd SQL can trip the parser in any way, and then nothing is known.
    with suppress(Exception):
        schema = MappingSchema(
            {name: dict.fromkeys(columns, "text") for name, columns in tables.items()}, dialect="duckdb"
        )
        nodes = lineage(None, statement.tree or "", schema, dialect="duckdb", trim_selects=False)
        return {name.lower(): _sources(node) for name, node in nodes.items() if _only_chooses(node)}
    return {}


def is_tables_own(statement: Statement, name: str) -> bool:
    """Whether the result's column of this name is a table's, with no need to know which columns the tables have."""

    # A query can name one CTE many times, and each of those another.
    @cache
    def is_own(scope: Scope, name: str) -> bool:
        return _is_own(scope, name, is_own)

    with suppress(Exception):
        scope = build_scope(statement.tree) if statement.tree else None
        return scope is not None and is_own(scope, name.lower())
    return False


def _is_own(scope: Scope, name: str, is_own: _IsOwn) -> bool:
    query = scope.expression
    if not isinstance(query, exp.Query) or scope.outer_columns:
        return False
    names = [each.lower() for each in query.named_selects]
    if isinstance(query, exp.SetOperation):
        first, other = scope.set_operation_scopes
        by_place = name in names and not query.is_star
        other_name = cast(exp.Query, other.expression).named_selects[names.index(name)].lower() if by_place else name
        return is_own(first, name) and is_own(other, other_name)
    selected = [each.unalias() for each in query.selects if each.alias_or_name.lower() == name]
    if not selected and not query.is_star:
        return False
    if not all(isinstance(part, (exp.Column, exp.Identifier, *_CHOOSERS)) for each in selected for part in each.walk()):
        return False
    columns = [column for each in selected for column in each.find_all(exp.Column)] or [exp.column(name)]
    return all(_is_own_column(scope, column, is_own) for column in columns)


def _is_own_column(scope: Scope, column: exp.Column, is_own: _IsOwn) -> bool:
    name = column.name.lower()
    sources = [source for alias, (_, source) in scope.selected_sources.items() if column.table in ("", alias)]
    queries = [source for source in sources if isinstance(source, Scope)]
    having = [
        each
        for each in queries
        if not isinstance(each.expression, exp.Query)
        or each.outer_columns
        or each.expression.is_star
        or name in map(str.lower, each.expression.named_selects)
    ]
    return bool(having or len(sources) > len(queries)) and all(is_own(each, name) for each in having)


def _only_chooses(node: Node) -> bool:
    steps = [step.expression.unalias() for step in node.walk() if not isinstance(step.expression, exp.Table)]
    return all(isinstance(part, (exp.Column, exp.Identifier, *_CHOOSERS)) for step in steps for part in step.walk())


def _sources(node: Node) -> set[tuple[str, str]]:
    leaves = [leaf for leaf in node.walk() if isinstance(leaf.source, exp.Table)]
    return {(leaf.source.name.lower(), exp.to_column(leaf.name).name.lower()) for leaf in leaves}
