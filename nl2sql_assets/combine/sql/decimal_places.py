"""Keeping every decimal place where branches meet.

DuckDB gives the branches of a CASE or a UNION one type. If one has 38 digits, as every sum has, it rounds the others to
that one's places. A recursive query is rounded to the type of its first rows. The plan shows every such rounding, and
those in `_meetings` are prevented on the spot. For any other, the query's widest numbers give up digits before the
point, which leaves DuckDB the room to keep all places.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from nl2sql_assets.combine.sql.editing import (
    BoundCast,
    arguments_of,
    bound_casts,
    function_of,
    literal_kind,
    shape,
    substitute,
)
from nl2sql_assets.combine.sql.failures import TOO_MANY_PLACES
from nl2sql_assets.combine.sql.planning import Number, Planner
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sql.duckdb_tree import Tree, parse, quoted, render, walk

# Which arguments a function chooses from.
_CHOICES = {
    **dict.fromkeys(("greatest", "least", "list_value", "ifnull"), slice(None)),
    **dict.fromkeys(("lag", "lead"), slice(0, None, 2)),
    "if": slice(1, None),
}
# A product in a recursive query needs more places at each step, so this has to end somewhere.
_MOST_RECURSIVE_PLACES = 18
_WIDENING = ("sum", "+", "-", "*")
ROUNDED = "decimals with different places meet here, and some would be rounded. CAST each to one DECIMAL(38, places)."


def roundings(text: str, plan: Tree) -> list[BoundCast]:
    """The casts in the text's plan that round a decimal, and that nobody wrote."""
    rounding = [
        cast
        for cast in bound_casts(plan)
        if cast.source_places and cast.target_places is not None and cast.target_places < cast.source_places
    ]
    if not rounding:
        return []
    casts = [node for node in walk(parse(text).tree) if node.get("class") == "CAST"]
    written = {(cast["query_location"], places) for cast in casts for places in _written_places(cast)}
    return [cast for cast in rounding if (cast.location, cast.target_places) not in written]


def keep_places(tree: Tree, rounding: list[BoundCast]) -> bool:
    """Casts the branches that meet in a rounding to the places of the one that would lose some, if any can be."""
    rounded = {cast.location: cast.source_places or 0 for cast in rounding if not cast.is_nested}
    recursions = [node for node in walk(tree) if node.get("type") == "RECURSIVE_CTE_NODE"]
    later_steps = {id(item) for node in recursions for items in _select_lists(node["right"]) for item in items}
    meetings = [(shape(branches), branches) for branches in _meetings(tree)]
    needed: dict[str, int] = {}
    for key, branches in meetings:
        places = max(rounded.get(branch["query_location"], 0) for branch in branches)
        is_recursive = any(id(branch) in later_steps for branch in branches)
        if 0 < places <= (_MOST_RECURSIVE_PLACES if is_recursive else MAX_DIGITS):
            needed[key] = places
    if not needed:
        return _check_later_steps([node for node in walk(tree) if id(node) in later_steps], rounding)
    for key, branches in reversed(meetings):
        for branch in branches:
            if key in needed and id(branch) not in later_steps:
                name = branch.get("alias") or branch.get("column_names", [""])[-1]
                substitute(branch, f"CAST(x AS DECIMAL({MAX_DIGITS}, {needed[key]}))")
                branch["alias"] = name
    return True


def _check_later_steps(items: list[Tree], rounding: list[BoundCast]) -> bool:
    """A recursive query that has all the places that it may get fails at the first value that needs more."""
    places = {cast.location: cast.target_places for cast in rounding if not cast.is_nested}
    checked = [(item, places[item["query_location"]]) for item in items if item["query_location"] in places]
    for item, most in checked:
        kept = f"CAST(x AS DECIMAL({MAX_DIGITS}, {most}))"
        substitute(item, f"CASE WHEN x <> round(x, {most}) THEN error('{TOO_MANY_PLACES}') ELSE {kept} END")
    return bool(checked)


def make_room(text: str, types: Sequence[DuckDBPyType], rounding: list[BoundCast], planner: Planner) -> str:
    """A value that needs the digits that are given up is then an error. `types` are those of the text's result."""
    digits = MAX_DIGITS - max(cast.source_places or 0 for cast in rounding)

    def narrowed(kind: Number | None) -> str | None:
        if kind and kind.name == "HUGEINT":
            return "BIGINT"
        is_wide = kind and kind.name == "DECIMAL" and kind.digits - (kind.places or 0) > digits
        return f"DECIMAL({digits + (kind.places or 0)}, {kind.places})" if kind and is_wide else None

    type_of, tree = planner.types(text, _if_widening), parse(text).tree
    targets = [(node, narrowed(type_of(node))) for each in walk(tree) for node in _if_widening(each)]
    for node, target in reversed(targets):
        if target:
            substitute(node, f"CAST(x AS {target})")
    inputs = []
    for name, columns in planner.columns().items():
        targets_by_name = {quoted(column): narrowed(_number(kind)) for column, kind in columns.items()}
        selected = (
            f"CAST({each} AS {target}) AS {each}" if target else each for each, target in targets_by_name.items()
        )
        inputs.append(f"{quoted(name)} AS NOT MATERIALIZED (SELECT {', '.join(selected)} FROM {quoted(name)})")
    narrow = f"WITH {', '.join(inputs)} FROM ({render(tree)})" if inputs else render(tree)
    # A column that has gained no places gets its type back.
    pairs = enumerate(zip(types, planner.result_types(narrow, {}), strict=True), 1)
    kept = [(place, old if _number(old).places == _number(new).places else new) for place, (old, new) in pairs]
    selected = (f"CAST(#{place} AS {kind})" if kind.id == "decimal" else f"#{place}" for place, kind in kept)
    return f"SELECT {', '.join(selected)} FROM ({narrow})"


def _if_widening(node: Tree) -> list[Tree]:
    return [node] if node.get("class") == "CAST" or function_of(node) in _WIDENING else []


def _number(kind: DuckDBPyType) -> Number:
    sizes: dict[str, Any] = dict(kind.children) if kind.id == "decimal" else {}
    return Number(kind.id.upper(), sizes.get("scale"), sizes.get("precision", 0))


def _meetings(tree: Tree) -> Iterator[list[Tree]]:
    """Each set of expressions that DuckDB gives one type."""
    for node in walk(tree):
        kind, function = node.get("type"), node.get("function_name", "").lower()
        if kind == "CASE_EXPR":
            yield [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
        elif kind == "OPERATOR_COALESCE":
            yield node["children"]
        elif function in _CHOICES and (branches := arguments_of(node)[_CHOICES[function]]):
            yield branches
        elif kind == "EXPRESSION_LIST":
            yield from map(list, zip(*node["values"], strict=False))
        elif kind in ("SET_OPERATION_NODE", "RECURSIVE_CTE_NODE") and _goes_by_place(node):
            yield from map(list, zip(*_select_lists(node), strict=False))


def _goes_by_place(operation: Tree) -> bool:
    has_star = any(item["class"] == "STAR" for items in _select_lists(operation) for item in items)
    return not has_star and not any(node.get("setop_type") == "UNION_BY_NAME" for node in walk(operation))


def _select_lists(query: Tree) -> Iterator[list[Tree]]:
    if "select_list" in query:
        yield query["select_list"]
    for side in query.get("children") or [query[key] for key in ("left", "right") if key in query]:
        yield from _select_lists(side)


def _written_places(cast: Tree) -> Iterator[int]:
    """Those of the cast's type, and of each type inside it."""
    yield 0
    for kind in walk(cast.get("type_expr")):
        sizes = kind.get("children") or []
        if len(sizes) == 2 and literal_kind(sizes[1]) == "INTEGER":
            yield int(sizes[1]["literal"]["text"])
