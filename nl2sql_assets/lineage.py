"""Which tables and columns a result comes from. Best effort: an edge that cannot be proven is left out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect, NormalizationStrategy
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from nl2sql_assets.column_trace import Table, Tracer, table_parts
from nl2sql_assets.project.plan import CombineNode, Compare, Join, Plan
from nl2sql_assets.project.statement import POLARS, Statement

# A node's column -> the (node, column) pairs that it is made from.
Edges = dict[str, set[tuple[str, str]]]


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


def result_lineage(plan: Plan, columns: Mapping[str, Sequence[str]]) -> dict[str, Edges]:
    """Terminal node -> column -> (sub-query, its column), given the output columns of every node."""
    traced: dict[str, Edges] = {
        node_id: {name: {(node_id, name)} for name in columns.get(node_id, ())} for node_id in plan.sub_queries
    }
    for node_id in plan.combine_order():
        inputs = {name: columns[name] for name in plan.inputs(node_id) if name in columns}
        outputs = columns.get(node_id, ())
        complete = inputs.keys() == set(plan.inputs(node_id))
        direct = _direct_edges(plan.combine[node_id], inputs, outputs) if complete else {}
        through = {
            name: {origin for node, column in direct.get(name, ()) for origin in traced[node].get(column, ())}
            for name in outputs
        }
        traced[node_id] = {name: origins for name, origins in through.items() if origins}
    return {node_id: traced[node_id] for node_id in plan.terminals()}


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


def _direct_edges(node: CombineNode, inputs: Mapping[str, Sequence[str]], outputs: Sequence[str]) -> Edges:
    if node.join:
        return _join_edges(node.join, inputs, outputs)
    if node.compare:
        return _compare_edges(node.compare, inputs, outputs)
    if node.union:
        return {name: {(source, name) for source in inputs if name in inputs[source]} for name in outputs}
    with suppress(Exception):
        if tree := Statement(node.sql or "", POLARS).tree:
            schemas: dict[Table, Sequence[str]] = {(name,): names for name, names in inputs.items()}
            traced = Tracer(POLARS, str, schemas).trace(tree, outputs)
            return {
                name: {(table[0], column) for table, column in origins if table in schemas}
                for name, origins in traced.items()
            }
    return {}


def _join_edges(join: Join, inputs: Mapping[str, Sequence[str]], outputs: Sequence[str]) -> Edges:
    made = []
    for name in inputs[join.left]:
        sources = set() if name in join.keys and join.how == "right" else {(join.left, name)}
        if name in join.keys and join.how in ("inner", "right", "full"):
            sources.add((join.right, join.keys[name]))
        made.append(sources)
    if join.how not in ("semi", "anti"):
        made += [{(join.right, name)} for name in inputs[join.right] if name not in join.keys.values()]
    return dict(zip(outputs, made, strict=True)) if len(made) == len(outputs) else {}


def _compare_edges(compare: Compare, inputs: Mapping[str, Sequence[str]], outputs: Sequence[str]) -> Edges:
    left = [name for name in inputs[compare.left] if name not in compare.keys]
    right = [name for name in inputs[compare.right] if name not in compare.keys.values()]
    keys = [{(compare.left, name), (compare.right, other)} for name, other in compare.keys.items()]
    values = [
        {(side, name)} if name in names else set()
        for name in dict.fromkeys([*left, *right])
        for side, names in ((compare.left, left), (compare.right, right))
    ]
    made = [*keys, set().union(*keys, *values), *values]
    return dict(zip(outputs, made, strict=True)) if len(made) == len(outputs) else {}
