"""A PIVOT that takes its columns from the rows is given them as a list, and is then a query like any other."""

from collections.abc import Iterator
from copy import deepcopy

import duckdb

from nl2sql_assets.combine.sql.editing import arguments_of
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.duckdb_tree import UNLISTED_PIVOT, Tree, parse, parse_expression, render, walk

_MOST_COLUMNS = 10_000
# A list cannot be empty, so this stands in it, and its column is dropped.
_NO_VALUE = "nl2sql no value"


def with_listed_values(stand_in: Tree, connection: duckdb.DuckDBPyConnection) -> str:
    """`stand_in` is the tree that `parse` gives for such a query."""
    tree = deepcopy(stand_in)
    for pivot, around in list(_pivots(tree, [])):
        [unlisted] = pivot["pivots"]
        pivot["pivots"] = []
        for column in arguments_of(unlisted["pivot_expressions"][0]):
            if column["type"] == "COMPARE_IN":
                column, *values = column["children"]
            else:
                values = _values(column, pivot["source"], around, connection)
            entries = [unlisted["entries"][0] | {"star_expr": value, "alias": value["alias"]} for value in values]
            pivot["pivots"].append(unlisted | {"pivot_expressions": [column], "entries": entries})
        if any(each.get("text") == _NO_VALUE for each in walk(pivot["pivots"])):
            kept = parse(f"FROM (SELECT COLUMNS(lambda name: name NOT LIKE '%{_NO_VALUE}%') FROM t)").tree
            table = kept["statements"][0]["node"]["from_table"]
            table["subquery"]["node"]["from_table"] = dict(pivot)
            pivot.clear()
            pivot.update(table)
    return render(tree)


def _pivots(node: object, around: list[list[Tree]]) -> Iterator[tuple[Tree, list[list[Tree]]]]:
    """Each comes after those that it may read, and with the CTEs of each query around it."""
    if isinstance(node, list):
        for item in node:
            yield from _pivots(item, around)
    if not isinstance(node, dict):
        return
    ctes = node.get("cte_map", {}).get("map", [])
    for place, cte in enumerate(ctes):
        yield from _pivots(cte, [*around, ctes[:place]])
    yield from _pivots([value for key, value in node.items() if key != "cte_map"], [*around, ctes])
    expressions = [each for pivot in node.get("pivots", []) for each in pivot["pivot_expressions"]]
    if expressions and expressions[0].get("function_name") == UNLISTED_PIVOT:
        yield node, around


def _values(column: Tree, source: Tree, around: list[list[Tree]], connection: duckdb.DuckDBPyConnection) -> list[Tree]:
    """As DuckDB would find them: as text, and in that order."""
    tree = parse("SELECT DISTINCT 1 FROM t").tree
    query = tree["statements"][0]
    query["node"] |= {"select_list": [column], "from_table": source}
    for ctes in filter(None, reversed(around)):
        outer = parse("FROM (SELECT 1)").tree["statements"][0]["node"]
        outer["from_table"]["subquery"]["node"], outer["cte_map"]["map"] = query["node"], ctes
        query["node"] = outer
    sql = f"SELECT CAST(v AS VARCHAR) FROM ({render(tree)}) AS t (v) WHERE v IS NOT NULL ORDER BY 1 LIMIT ?"
    texts = [text for (text,) in connection.execute(sql, [_MOST_COLUMNS + 1]).fetchall()]
    if len(texts) > _MOST_COLUMNS:
        raise CombineError(f"a PIVOT would have over {_MOST_COLUMNS:,} columns. List those that you need, with IN (…).")
    constant = parse_expression("''")
    return [constant | {"literal": constant["literal"] | {"text": text}} for text in texts or [_NO_VALUE]]
