"""Mending a query that DuckDB refuses, or lets overflow, only because of how narrow or wide its types are."""

import re

from nl2sql_assets.combine.duckdb_sql.editing import arguments_of, literal_kind, shape, substitute
from nl2sql_assets.sql.duckdb_tree import Tree, walk

_NO_FUNCTION = re.compile(r"No function matches the given name and argument types '([^(]+)\((.*?)\)'\.")
_TEXT_IN_LIST = re.compile(r"Cannot compare values of type (.+) and (.+) in IN/ANY/ALL")


def mend_refusal(tree: Tree, refusal: Tree) -> bool:
    """Whether it could. The tree must be of just the text that was refused."""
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
