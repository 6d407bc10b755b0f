"""Mending a query that DuckDB refuses, or lets overflow, only because of how narrow its types are."""

import re
from collections.abc import Mapping
from decimal import Decimal

from nl2sql_assets.combine.sql.editing import (
    arguments_of,
    bound_casts,
    function_of,
    literal_kind,
    replace_with,
    shape,
    substitute,
)
from nl2sql_assets.combine.sql.planning import Planner
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sql.duckdb_tree import Tree, parse, render, walk

_NO_FUNCTION = re.compile(r"No function matches the given name and argument types '([^(]+)\((.*?)\)'\.")
_TEXT_IN_LIST = re.compile(r"Cannot compare values of type (.+) and (.+) in IN/ANY/ALL")
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?\s*", re.ASCII)


def mend_refusal(tree: Tree, refusal: Tree, variables: Mapping[str, object]) -> bool:
    """Whether it could. The tree must be of just the text that was refused."""
    here = [node for node in walk(tree) if node.get("query_location") == refusal["position"]]
    if call := _NO_FUNCTION.match(refusal["error_message"]):
        return _narrow_integers(tree, here, call[1], re.split(r", (?![^(]*\))", call[2]))
    if types := _TEXT_IN_LIST.match(refusal["error_message"]):
        return any(
            _read_text_as(node, types[1], types[2], variables) for node in here if node.get("class") == "SUBQUERY"
        )
    return False


def is_same_refusal(first: Exception, second: Exception) -> bool:
    """But for what a mend has changed."""
    return len({re.sub("BIGINT|HUGEINT", "INTEGER", str(error).partition("\n")[0]) for error in (first, second)}) == 1


def _narrow_integers(tree: Tree, here: list[Tree], name: str, types: list[str]) -> bool:
    """Every stored integer has 64 bits, but `date + days` and round(x, places) take only 32."""
    calls = [node for node in walk(tree) if function_of(node) == name]
    refused = [shape([node]) for node in here if node in calls and len(node["arguments"]) == len(types)]
    wide = [place for place, kind in enumerate(types) if kind in ("BIGINT", "HUGEINT") and (place or name == "+")]
    alike = [call for call in calls if shape([call]) in refused]
    for call in alike:
        for place in wide:
            substitute(arguments_of(call)[place], "CAST(x AS INTEGER)")
    return bool(alike and wide)


def _read_text_as(membership: Tree, left: str, right: str, variables: Mapping[str, object]) -> bool:
    """Text meets a uuid under IN as it does under `=`, and a list parameter's text is like a literal."""
    items = membership["subquery"]["node"].get("select_list", [])
    if (left, right) == ("VARCHAR", "UUID"):
        substitute(membership["child"], "CAST(x AS UUID)")
        return True
    lists = [values for node in walk(items) if isinstance(values := _text_of(node, variables), list)]
    is_parameter, texts = bool(lists), [text for values in lists for text in values if text]
    if right != "VARCHAR" or len(items) != 1 or not (left == "UUID" or is_parameter):
        return False
    if re.match("DECIMAL|BIGINT|HUGEINT", left):
        # Any cast to the column's type would round.
        places = max(
            (-min(int(Decimal(text).as_tuple().exponent), 0) for text in texts if _NUMBER.fullmatch(text)), default=0
        )
        substitute(items[0], f"CAST(x AS DECIMAL({MAX_DIGITS}, {min(places, MAX_DIGITS)}))")
        return True
    if not re.fullmatch(r"UUID|DOUBLE|DATE|TIME|TIMESTAMP( WITH TIME ZONE)?", left):
        return False
    substitute(items[0], f"CAST(x AS {left})")
    return True


def read_quoted_numbers(text: str, planner: Planner, variables: Mapping[str, object]) -> str | None:
    """DuckDB would read '0.125' as a value of the type that it meets, and round it. None if there is no such text."""
    tree = parse(text).tree
    written = {id(node["child"]) for node in walk(tree) if node.get("class") == "CAST"}
    spellings = [(node, _text_of(node, variables)) for node in walk(tree) if id(node) not in written]
    numbers = [(node, Decimal(each)) for node, each in spellings if isinstance(each, str) and _NUMBER.fullmatch(each)]
    if not numbers:
        return None
    casts = [cast for cast in bound_casts(planner.plan(text)) if cast.source == "VARCHAR" and not cast.is_nested]
    exact = {cast.location for cast in casts if cast.target_places is not None}
    # Equal expressions must stay equal for GROUP BY, though only one of them is in the plan.
    comparisons = [node for node in walk(tree) if node.get("class") == "COMPARISON"] if exact else []
    located = {
        shape([node]) for node in comparisons if any(each["query_location"] in exact for each in _operands(node))
    }
    alike = {id(each) for node in comparisons if shape([node]) in located for each in _operands(node)}
    read = [(node, number) for node, number in numbers if node["query_location"] in exact or id(node) in alike]
    for node, number in read:
        replace_with(node, f"{number:f}")
    return render(tree) if read else None


def _operands(comparison: Tree) -> list[Tree]:
    return [comparison["left"], comparison["right"]]


def _text_of(node: Tree, variables: Mapping[str, object]) -> object:
    """The value of a literal in quotes, or of a parameter."""
    if node.get("function_name") == "getvariable":
        return variables.get(arguments_of(node)[0]["literal"]["text"])
    return node["literal"]["text"] if literal_kind(node) == "STRING" else None


def widen_products(tree: Tree) -> None:
    """DuckDB keeps a product of narrow decimals to 18 digits. Times a BIGINT, a factor is no longer narrow."""
    for node in reversed(list(walk(tree))):
        if node.get("function_name") == "*" and literal_kind(arguments_of(node)[0]) != "STRING":
            substitute(arguments_of(node)[0], "x * CAST(1 AS BIGINT)")
