"""Reading and changing the tree of a query, and reading its bound plan."""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from nl2sql_assets.sql.duckdb_tree import Tree, parse, parse_expression, render, walk

DECIMAL_NAMES = ("dec", "decimal", "numeric")
_PLACE = ("query_location", "query_location_length")


class BoundCast(NamedTuple):
    """A cast in a plan, written or not. Integers have no places, and what is not exact has None."""

    location: int
    source: str
    target: str
    source_places: int | None
    target_places: int | None
    # Of the values inside a list, struct or map.
    is_nested: bool


def bound_casts(plan: Tree) -> Iterator[BoundCast]:
    for node in walk(plan):
        if node.get("type") != "OPERATOR_CAST" or "arguments" not in node:
            continue
        whole = node["arguments"][0]
        for source, target in zip(_types_in(whole), _types_in(node["return_type"]), strict=False):
            places = places_of(source), places_of(target)
            yield BoundCast(node["query_location"], source["id"], target["id"], *places, source is not whole)


def _types_in(kind: Tree) -> Iterator[Tree]:
    """The type itself, and then those of its parts."""
    return (part for part in walk(kind) if "id" in part)


def places_of(kind: Tree) -> int | None:
    if kind["id"] == "DECIMAL":
        return int(kind["type_info"].get("scale", 0))
    return 0 if kind["id"].endswith(("INT", "INTEGER")) else None


def substitute(node: Tree, template: str, operand: Tree | None = None) -> None:
    """Makes the node the template's expression, in which `x` stands for the operand, or else for the node."""
    inner = dict(operand or node) | {"alias": ""}
    alias = node.get("alias", "")
    replacement = parse_expression(template)
    slots = [part for part in walk(replacement) if part.get("column_names") == ["x"]]
    for slot in slots:
        slot.clear()
        slot.update(inner if slot is slots[0] else deepcopy(inner))
    node.clear()
    node.update(replacement, alias=alias)


def replace_with(node: Tree, sql: str) -> None:
    alias = node.get("alias", "")
    node.clear()
    node.update(parse_expression(sql), alias=alias)


def sql_of(expression: Tree) -> str:
    tree = parse("SELECT 1").tree
    tree["statements"][0]["node"]["select_list"] = [expression | {"alias": ""}]
    return f"({render(tree).removeprefix('SELECT ')})"


def written_size(cast: Tree) -> tuple[int, int] | None:
    """The digits and places of a cast to DECIMAL(digits, places)."""
    kind = cast.get("type_expr") or {}
    sizes = [each["literal"]["text"] for each in kind.get("children") or [] if literal_kind(each) == "INTEGER"]
    if kind.get("type_name", "").lower() not in DECIMAL_NAMES or not sizes:
        return None
    return int(sizes[0]), int(sizes[1]) if len(sizes) > 1 else 0


def function_of(node: Tree) -> str:
    """Empty for what is no call."""
    return str(node.get("function_name", "")).lower()


def renamed(call: Tree, function: str) -> Tree:
    """A copy that calls another function, with the same FILTER, DISTINCT and window."""
    return deepcopy(call) | {"function_name": function, "qualified_name": {"path": [function]}}


def arguments_of(function: Tree) -> list[Tree]:
    return [argument["expression"] for argument in function.get("arguments", [])]


def literal_kind(node: Tree) -> str | None:
    return node.get("literal", {}).get("kind")


def shape(nodes: Sequence[Tree]) -> str:
    """The same for expressions that GROUP BY could take for each other, which must therefore change alike."""
    copies = deepcopy(list(nodes))
    for part in walk(copies):
        for key in (*_PLACE, "alias"):
            part.pop(key, None)
        if "column_names" in part:
            part["column_names"] = part["column_names"][-1].lower()
    return json.dumps(copies)
