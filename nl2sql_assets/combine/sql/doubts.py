"""Finding what a query does with columns whose reading is in doubt.

Such a column is given a collation that changes nothing. DuckDB's binder carries that to each place where it is used.
"""

from collections.abc import Iterator, Mapping

from nl2sql_assets.columns.doubts import DOUBTS, in_doubt, may_be_matched
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.combine.sql.marks import Marks
from nl2sql_assets.combine.sql.planning import Planner
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.duckdb_tree import Tree, walk

_TAG = "POSIX"
_EXPLICIT_READINGS = ("strptime", "try_strptime")
_ORDERING = ("COMPARE_LESS", "COMPARE_GREATER", "ASCENDING", "DESCENDING")
_BY_ORDER = ("min", "max", "least", "greatest", "median", "arg_min", "arg_max", "min_by", "max_by", "quantile_disc")


def doubts_handed_on(text: str, planner: Planner, inputs: Mapping[str, Marks]) -> dict[int, Origin]:
    """By place in the result. Raises if the query does more with such a column than its mark allows."""
    handed_on: dict[int, Origin] = {}
    if not any(mark in DOUBTS for marks in inputs.values() for mark in marks.values()):
        return handed_on
    for node, types in planner.columns().items():
        for name, mark in zip(types, inputs[node].values(), strict=False):
            if mark is None or mark not in DOUBTS:
                continue
            plan = planner.plan(text, {(node, name): f'VARCHAR COLLATE "{_TAG}"'})
            if plan["error"] and not may_be_matched(mark):
                raise CombineError(in_doubt(name, mark))
            if plan["error"]:
                continue
            if any(_is_refused(user, mark) for user in _users(plan)):
                raise CombineError(in_doubt(name, mark))
            selected = plan["plans"][0]["children"][-1].get("expressions", ())
            handed_on |= {place: mark for place, each in enumerate(selected) if _is_tagged(each)}
    return handed_on


def refuse_named_doubts(tree: Tree, inputs: Mapping[str, Marks]) -> None:
    """For a query that DuckDB refuses, as it does a sum of text."""
    marks = {name.lower(): mark for each in inputs.values() for name, mark in each.items() if not may_be_matched(mark)}
    for node in walk(tree):
        operands = walk(node) if node.get("class") in ("FUNCTION", "COMPARISON", "BETWEEN", "WINDOW") else ()
        for name in (each["column_names"][-1].lower() for each in operands if each.get("class") == "COLUMN_REF"):
            if name in marks and node.get("function_name") not in _EXPLICIT_READINGS:
                raise CombineError(in_doubt(name, marks[name]))


def _users(plan: Tree) -> Iterator[Tree]:
    """Each operator or expression that does something with a tagged column."""
    for node in walk(plan):
        if node.get("type") in ("LOGICAL_INTERSECT", "LOGICAL_EXCEPT"):
            used = [each for child in node["children"] for each in child.get("expressions", ())]
        elif node.get("type") == "LOGICAL_PROJECTION":
            continue
        else:
            used = [each for value in node.values() for each in (value if isinstance(value, list) else [value])]
        if any(_is_tagged(each) and each["expression_class"] in ("BOUND_REF", "BOUND_COLUMN_REF") for each in used):
            yield node


def _is_refused(user: Tree, mark: Origin) -> bool:
    function = user.get("qname", {}).get("path", [None])[-1]
    if not may_be_matched(mark):
        return function not in _EXPLICIT_READINGS
    kind = str(user.get("comparison") or user.get("type"))
    return kind.startswith(_ORDERING) or function in _BY_ORDER


def _is_tagged(node: object) -> bool:
    return isinstance(node, dict) and ((node.get("return_type") or {}).get("type_info") or {}).get("collation") == _TAG
