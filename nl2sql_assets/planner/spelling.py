"""Respelling a statement, so that its parts can then change and its answer cannot."""

from collections import Counter

from nl2sql_assets.combine.sql.editing import sql_of
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name, parse_expression, quoted, walk

_SCHEMAS = ("main", "system", "pg_catalog")


def keep_column_names(tree: Tree) -> None:
    """DuckDB names a column after its expression, which is about to change."""
    for node in walk(tree):
        for item in node["select_list"] if node.get("type") == "SELECT_NODE" else ():
            parts = list(walk(item))
            may_change = any(each.get("class") in ("FUNCTION", "SUBQUERY") for each in parts) or _is_a_clock(item)
            is_one_column = not any(
                each.get("class") == "STAR" or each.get("function_name") == "unnest" for each in parts
            )
            if may_change and is_one_column and not item["alias"]:
                item["alias"] = sql_of(item)[1:-1]


def _is_a_clock(item: Tree) -> bool:
    return [name.lower() for name in item.get("column_names", ())] in (["current_date"], ["current_timestamp"])


def unchain_calls(tree: Tree) -> None:
    """`name.upper()` becomes `upper(name)`, as the parser takes the column for a schema."""
    for node in list(walk(tree)):
        path = node["qualified_name"]["path"] if node.get("class") in ("FUNCTION", "WINDOW") else []
        if len(path) > 1 and folded_name(path[0]) not in _SCHEMAS:
            column = parse_expression(".".join(map(quoted, path[:-1])))
            arguments = [{"name": "", "expression": column}, *node.get("arguments", ())]
            node.update(catalog="", schema="", qualified_name={"path": path[-1:]}, arguments=arguments)


def give_aliases(tree: Tree, tables: list[Tree]) -> None:
    """A table keeps its name as its alias, and `app.customers.name` becomes `customers.name`."""
    bare = [(node, tuple(map(folded_name, node["qualified_name"]["path"]))) for node in tables if not node["alias"]]
    clashes = Counter(path[-1] for path in {path for _, path in bare})
    columns = [
        (node, tuple(map(folded_name, node["column_names"])))
        for node in walk(tree)
        if len(node.get("column_names", ())) > 2
    ]
    for table, path in bare:
        uses = [(node, name) for node, name in columns if 1 < len(path) < len(name) and name[: len(path)] == path]
        table["alias"] = "_".join(path) if uses and clashes[path[-1]] > 1 else table["table_name"]
        for node, name in uses:
            node["column_names"] = [table["alias"], *node["column_names"][len(path) - len(name) :]]
