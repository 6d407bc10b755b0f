"""Mending a query by what DuckDB's binder makes of it.

Each function changes the tree in place, and says whether it did. The tree must be of just the text that was bound.
"""

import re
from collections.abc import Iterator

from nl2sql_assets.combine.duckdb_sql.editing import arguments_of, literal_kind, shape, substitute
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sql.duckdb_tree import Tree, walk

_NO_FUNCTION = re.compile(r"No function matches the given name and argument types '([^(]+)\((.*?)\)'\.")
_TEXT_IN_LIST = re.compile(r"Cannot compare values of type (.+) and (.+) in IN/ANY/ALL")
_CHOOSING_FUNCTIONS = ("greatest", "least", "list_value", "ifnull", "if")


def mend_refusal(tree: Tree, refusal: Tree) -> bool:
    """Where DuckDB refuses only because of how we hold a column or parameter."""
    here = [node for node in walk(tree) if node.get("query_location") == refusal["position"]]
    if call := _NO_FUNCTION.match(refusal["error_message"]):
        return _narrow_integers(tree, here, call[1], re.split(r", (?![^(]*\))", call[2]))
    if types := _TEXT_IN_LIST.match(refusal["error_message"]):
        return any(_read_text_as(node, types[1], types[2]) for node in here if node.get("class") == "SUBQUERY")
    return False


def is_same_refusal(first: Exception, second: Exception) -> bool:
    """But for what a mend has changed."""
    return len({re.sub("BIGINT|HUGEINT", "INTEGER", str(error).partition("\n")[0]) for error in (first, second)}) == 1


def _narrow_integers(tree: Tree, here: list[Tree], name: str, types: list[str]) -> bool:
    """Every stored integer has 64 bits, but `date + days` and round(x, places) take only 32."""
    calls = [node for node in walk(tree) if node.get("function_name", "").lower() == name]
    refused = [shape([node]) for node in here if node in calls and len(node["arguments"]) == len(types)]
    wide = [place for place, kind in enumerate(types) if kind in ("BIGINT", "HUGEINT") and (place or name == "+")]
    alike = [call for call in calls if shape([call]) in refused]
    for call in alike:
        for place in wide:
            substitute(arguments_of(call)[place], "CAST(x AS INTEGER)")
    return bool(alike and wide)


def _read_text_as(membership: Tree, left: str, right: str) -> bool:
    """Text meets a uuid under IN as it does under `=`, and a list parameter's text is like a literal."""
    items = membership["subquery"]["node"].get("select_list", [])
    if (left, right) == ("VARCHAR", "UUID"):
        substitute(membership["child"], "CAST(x AS UUID)")
        return True
    is_parameter = any(node.get("function_name") == "getvariable" for node in walk(items))
    if right != "VARCHAR" or len(items) != 1 or not (left == "UUID" or is_parameter):
        return False
    if not re.fullmatch(r"UUID|BIGINT|DOUBLE|DATE|TIME|TIMESTAMP( WITH TIME ZONE)?", left):
        return False
    substitute(items[0], f"CAST(x AS {left})")
    return True


def widen_products(tree: Tree) -> None:
    """DuckDB keeps a product of narrow decimals to 18 digits. Times a BIGINT, a factor is no longer narrow."""
    for node in reversed(list(walk(tree))):
        if node.get("function_name") == "*" and literal_kind(arguments_of(node)[0]) != "STRING":
            substitute(arguments_of(node)[0], "x * CAST(1 AS BIGINT)")


def roundings(tree: Tree, plan: Tree) -> dict[int, int]:
    """Where decimals of 38 digits meet, DuckDB keeps the fewer places. Each place in the text, with its own places."""
    written = {(node["query_location"], _written_places(node)) for node in walk(tree) if node.get("class") == "CAST"}
    found = {}
    for cast in walk(plan):
        if cast.get("type") == "OPERATOR_CAST" and "arguments" in cast:
            source, target = _decimal(cast["arguments"][0]), _decimal(cast["return_type"])
            is_rounded = source and target and target["width"] == MAX_DIGITS and target["scale"] < source["scale"]
            if is_rounded and (cast["query_location"], target["scale"]) not in written:
                found[cast["query_location"]] = source["scale"]
    return found


def keep_places(tree: Tree, rounded: dict[int, int]) -> bool:
    """Casts all branches that meet in a rounding to the places of the one that would lose some."""
    meetings = [(shape(branches), branches) for branches in meeting_branches(tree)]
    needed: dict[str, int] = {}
    for key, branches in meetings:
        places = max(rounded.get(branch["query_location"], 0) for branch in branches)
        if places and not any(branch["class"] == "STAR" for branch in branches):
            needed[key] = places
    for key, branches in reversed(meetings):
        if key not in needed:
            continue
        for branch in branches:
            name = branch.get("alias") or branch.get("column_names", [""])[-1]
            substitute(branch, f"CAST(x AS DECIMAL({MAX_DIGITS}, {needed[key]}))")
            branch["alias"] = name
    return bool(needed)


def meeting_branches(tree: Tree) -> Iterator[list[Tree]]:
    """Each set of expressions that DuckDB gives one type."""
    for node in walk(tree):
        if node.get("class") == "CASE":
            yield [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
        elif node.get("type") == "OPERATOR_COALESCE":
            yield node["children"]
        elif node.get("function_name", "").lower() in _CHOOSING_FUNCTIONS and node.get("arguments"):
            yield arguments_of(node)[node["function_name"].lower() == "if" :]
        elif node.get("type") in ("SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"):
            yield from _set_columns(node)


def _set_columns(operation: Tree) -> list[list[Tree]]:
    """The columns of a UNION or the like. Where their places are not certain, all items count as one, with a star."""
    lists = list(_select_lists(operation))
    items = [item for each in lists for item in each]
    by_name = any(node.get("setop_type") == "UNION_BY_NAME" for node in walk(operation))
    if by_name or any(item["class"] == "STAR" for item in items):
        return [[*items, {"class": "STAR", "query_location": -1}]]
    return [list(column) for column in zip(*lists, strict=False)]


def _select_lists(query: Tree) -> Iterator[list[Tree]]:
    if "select_list" in query:
        yield query["select_list"]
    for side in query.get("children") or [query[key] for key in ("left", "right") if key in query]:
        yield from _select_lists(side)


def _decimal(kind: Tree) -> dict[str, int]:
    return {"scale": 0} | kind["type_info"] if kind["id"] == "DECIMAL" else {}


def _written_places(cast: Tree) -> int | None:
    sizes = cast.get("type_expr", {}).get("children") or []
    if len(sizes) == 2 and literal_kind(sizes[1]) == "INTEGER":
        return int(sizes[1]["literal"]["text"])
    return 0 if len(sizes) == 1 else None
