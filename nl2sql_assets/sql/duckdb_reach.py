"""What a DuckDB query reads. It may read tables by their bare names, and nothing else."""

from collections.abc import Iterator

from nl2sql_assets.errors import ConfigError, PlanError
from nl2sql_assets.sql.duckdb_tree import Tree, walk

# These make rows from their arguments alone. The others read files, catalogs and settings, or run SQL of their own.
_TABLE_FUNCTIONS = frozenset({"generate_series", "json_each", "json_tree", "range", "repeat", "repeat_row", "unnest"})
_REACHING_FUNCTIONS = (
    "current_setting",
    "duckdb_",
    "format_type",
    "get_block_size",
    "getenv",
    "json_serialize_plan",
    "pg_get_",
    "sleep_ms",
    "write_log",
)


def tables_read(tree: Tree) -> list[str]:
    """The names as they are written, without the query's own CTEs. Refuses a query that reaches for more."""
    for node in walk(tree):
        _check(node)
    return list(dict.fromkeys(".".join(node["qualified_name"]["path"]) for node in table_nodes(tree)))


def _check(node: Tree) -> None:
    if node.get("type") == "TABLE_FUNCTION":
        name = node["function"].get("function_name", "").lower()
        if name not in _TABLE_FUNCTIONS:
            raise out_of_reach(f"{name}()")
    if node.get("class") == "FUNCTION" and node["function_name"].lower().startswith(_REACHING_FUNCTIONS):
        raise out_of_reach(f"{node['function_name']}()")
    if node.get("type") == "SHOW_REF" and not node.get("query"):
        raise out_of_reach("SHOW")


def out_of_reach(what: str) -> ConfigError:
    return PlanError(
        f"{what[:100]} is not allowed: this SQL cannot read files, addresses, settings or catalogs. "
        "Select from its inputs, by name."
    )


def table_nodes(tree: Tree) -> Iterator[Tree]:
    """Each place that names a table, and not a CTE."""
    # Each part of the tree, with the CTEs that it can see.
    pending: list[tuple[object, frozenset[str]]] = [(tree, frozenset())]
    while pending:
        item, ctes = pending.pop()
        if isinstance(item, list):
            pending += [(each, ctes) for each in reversed(item)]
        elif isinstance(item, dict) and item.get("type") == "BASE_TABLE":
            path = item["qualified_name"]["path"]
            if len(path) > 1 and path[0].lower() == "recurring":
                path = path[1:]
            if len(path) > 1 or path[0].lower() not in ctes:
                yield item
            pending += [(each, ctes) for each in item.values()]
        elif isinstance(item, dict):
            pending += reversed(list(_parts(item, ctes)))


def _parts(node: Tree, ctes: frozenset[str]) -> Iterator[tuple[object, frozenset[str]]]:
    for cte in node.get("cte_map", {}).get("map", []):
        yield cte["value"], ctes
        ctes |= {cte["key"].lower()}
    for key, part in node.items():
        if key == "right" and node.get("type") == "RECURSIVE_CTE_NODE":
            yield part, ctes | {node["cte_name"].lower()}
        elif key != "cte_map":
            yield part, ctes
