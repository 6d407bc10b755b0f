"""Which sub-query columns a result comes from. Best effort: an edge that cannot be proven is left out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from sqlglot import exp

from nl2sql_assets.project.plan import CombineNode, Compare, Join, Plan
from nl2sql_assets.sql.caching import cached_by_size
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.implied_schema import Table
from nl2sql_assets.sql.lineage import MAX_TRACED_CHARACTERS
from nl2sql_assets.sql.tracing import trace_columns

# A node's column -> the (node, column) pairs that it is made from.
Edges = dict[str, set[tuple[str, str]]]
Columns = Mapping[str, Sequence[str]]


def result_lineage(plan: Plan, columns: Columns) -> dict[str, Edges]:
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


def _direct_edges(node: CombineNode, inputs: Columns, outputs: Sequence[str]) -> Edges:
    if node.join:
        return _join_edges(node.join, inputs, outputs)
    if node.compare:
        return _compare_edges(node.compare, inputs, outputs)
    if node.union:
        return {name: {(source, name) for source in inputs if name in inputs[source]} for name in outputs}
    if node.sql is None or len(node.sql) > MAX_TRACED_CHARACTERS:
        return {}
    return _sql_edges(node.sql, tuple((name, tuple(inputs[name])) for name in inputs), tuple(outputs))


@cached_by_size
def _sql_edges(sql: str, inputs: tuple[tuple[str, Sequence[str]], ...], outputs: Sequence[str]) -> Edges:
    fold = str.lower
    known: dict[Table, Sequence[str]] = {(fold(node),): list(map(fold, names)) for node, names in inputs}
    unfolded = {((fold(node),), fold(name)): (node, name) for node, names in inputs for name in names}
    if len(unfolded) < sum(len(names) for _, names in inputs):
        # Two names differ only in case, and DuckDB renames one.
        return {}
    # Odd SQL can trip the parser in any way, and lineage must not fail a request.
    with suppress(Exception):
        query = duckdb_statement(sql).tree
        if isinstance(query, exp.Query):
            # Others share the statement's tree, and tracing changes it.
            query = query.copy()
            for name in query.find_all(exp.Identifier):
                name.set("this", fold(name.name))
            traced = zip(outputs, trace_columns(query, "duckdb", list(map(fold, outputs)), known), strict=True)
            return {name: {unfolded[edge] for edge in origins if edge in unfolded} for name, origins in traced}
    return {}


def _join_edges(join: Join, inputs: Columns, outputs: Sequence[str]) -> Edges:
    made = []
    for name in inputs[join.left]:
        sources = set() if name in join.keys and join.how == "right" else {(join.left, name)}
        if name in join.keys and join.how in ("inner", "right", "full"):
            sources.add((join.right, join.keys[name]))
        made.append(sources)
    if join.how not in ("semi", "anti"):
        made += [{(join.right, name)} for name in inputs[join.right] if name not in join.keys.values()]
    return dict(zip(outputs, made, strict=True)) if len(made) == len(outputs) else {}


def _compare_edges(compare: Compare, inputs: Columns, outputs: Sequence[str]) -> Edges:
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
