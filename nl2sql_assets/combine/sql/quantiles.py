"""`median` and `quantile_cont` of decimals that lose no places. DuckDB would cut them to those of their values."""

from decimal import Decimal

from nl2sql_assets.combine.sql.editing import (
    arguments_of,
    function_of,
    literal_kind,
    renamed,
    replace_with,
    sql_of,
    substitute,
)
from nl2sql_assets.combine.sql.planning import Planner
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sql.duckdb_tree import Tree, parse, render, walk

# For a share that is not written out, as 0.9 is.
_MORE_PLACES = 9


def is_quantile(node: Tree) -> bool:
    return function_of(node) in ("median", "quantile_cont") and bool(node["arguments"])


def exact_quantiles(text: str, planner: Planner) -> str:
    type_of = planner.types(text, lambda node: [_parts(node)[0]] if is_quantile(node) else [])
    tree = parse(text).tree
    typed = [(node, type_of(_parts(node)[0])) for node in walk(tree) if is_quantile(node)]
    nodes = [node for node, kind in typed if kind and kind.name == "DECIMAL"]
    for node in reversed(nodes):
        _make_exact(node)
    return render(tree) if nodes else text


def _parts(node: Tree) -> tuple[Tree, Tree | None, bool]:
    """Its values, its share or list of shares, and whether it counts from the top. A median has no share."""
    arguments, orders = arguments_of(node), (node.get("order_bys") or {}).get("orders")
    if orders and function_of(node) == "quantile_cont" and len(arguments) == 1:
        return orders[0]["expression"], arguments[0], orders[0]["type"] == "DESCENDING"
    return arguments[0], arguments[1] if len(arguments) > 1 else None, False


def _make_exact(node: Tree) -> None:
    values, wanted, is_descending = _parts(node)
    is_list = wanted is not None and function_of(wanted) == "list_value"
    written = [Decimal("0.5")] if wanted is None else list(map(_share, arguments_of(wanted) if is_list else [wanted]))
    shares = [1 - share if is_descending else share for share in written if share is not None]
    is_known = len(shares) == len(written) > 0
    more = max(-int(share.as_tuple().exponent) for share in shares) if is_known else _MORE_PLACES
    weight = f"DECIMAL({MAX_DIGITS}, {more})"
    if not is_known or node["class"] == "WINDOW":
        # DuckDB interpolates with a float, which is right to 15 digits. A window cannot keep a list for each row.
        substitute(values, f"x * CAST(1 AS {weight})")
        return
    listed: Tree = renamed(node, "list") | {"arguments": [{"name": "", "expression": values}]}
    listed["order_bys"]["orders"] = []
    each = ", ".join(_interpolated(share, weight) for share in shares)
    result = f"CASE WHEN list_count(sorted) > 0 THEN {f'[{each}]' if is_list else each} END"
    replace_with(
        node, f"list_transform([list_sort({sql_of(listed)}, 'ASC', 'NULLS LAST')], lambda sorted: {result})[1]"
    )


def _share(node: Tree) -> Decimal | None:
    text = node["literal"]["text"] if literal_kind(node) in ("NUMERIC", "INTEGER") else ""
    return Decimal(text) if text.replace(".", "", 1).isdigit() and Decimal(text) <= 1 else None


def _interpolated(share: Decimal, weight: str) -> str:
    position = f"({share:f} * (list_count(sorted) - 1))"
    low, high = (f"sorted[CAST({way}({position}) AS BIGINT) + 1]" for way in ("floor", "ceil"))
    beyond = f"({position} - floor({position}))"
    return f"{low} * CAST(1 - {beyond} AS {weight}) + {high} * CAST({beyond} AS {weight})"
