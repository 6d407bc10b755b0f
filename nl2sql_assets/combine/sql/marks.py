"""The marks of origin that a sql node is given and hands on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import duckdb
import pyarrow as pa

from nl2sql_assets.columns.doubts import DOUBTS
from nl2sql_assets.columns.origins import Origin, origin_of
from nl2sql_assets.columns.zones import zone_not_known
from nl2sql_assets.combine.sql.editing import bound_casts
from nl2sql_assets.combine.sql.planning import Planner
from nl2sql_assets.sql.duckdb_tree import Tree
from nl2sql_assets.sql.passed_through import passed_through
from nl2sql_assets.sql.statement import Statement

# Each column of a node, with its mark if it has one.
Marks = Mapping[str, Origin | None]
_ZONELESS = ("TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP_MS", "TIMESTAMP_S", "TIMESTAMP_SEC")
_INSTANTS = ("TIMESTAMP WITH TIME ZONE", "TIMESTAMP_TZ", "TIMESTAMPTZ_NS")


def lasting_marks(schema: pa.Schema) -> Marks:
    """The others are not needed once a column has been read by its value."""
    lasting = (Origin.BOOLEAN, Origin.TIMESTAMP_TEXT, Origin.LOCAL_TIME, *DOUBTS)
    return {field.name: origin_of(field) if origin_of(field) in lasting else None for field in schema}


def local_times(
    text: str, types: Sequence[object], planner: Planner, inputs: Mapping[str, Marks], time_zone: str
) -> list[bool]:
    """For each column of the result, whether it is a timestamp in the request's zone, and not in a source's.

    DuckDB takes any timestamp to be local. To find where it would so take a source's, those are given as instants in a
    second plan, from which that conversion is then missing. It is refused.
    """
    unknown = {
        (node, name): "TIMESTAMPTZ"
        for node, columns in planner.columns().items()
        for (name, kind), mark in zip(columns.items(), inputs[node].values(), strict=False)
        if mark == Origin.TIMESTAMP_TEXT or (str(kind) in _ZONELESS and mark != Origin.LOCAL_TIME)
    }
    conversions = _conversions(planner.plan(text))
    for (node, name), kind in unknown.items() if conversions else ():
        plan = planner.plan(text, {(node, name): kind})
        if not plan["error"] and conversions - _conversions(plan):
            raise zone_not_known(f"{node}.{name} meets an instant", time_zone)
    if not any(str(kind) in _ZONELESS for kind in types):
        return []
    with suppress(duckdb.Error):
        return [str(kind) in _ZONELESS for kind in planner.result_types(text, unknown)]
    return []


def _conversions(plan: Tree) -> Counter[int]:
    casts = bound_casts(plan)
    return Counter(
        cast.location for cast in casts if cast.source in (*_ZONELESS, "VARCHAR") and cast.target in _INSTANTS
    )


def marks_handed_on(statement: Statement, inputs: Mapping[str, Marks], outputs: Sequence[str]) -> dict[str, Origin]:
    """A column keeps its mark for as long as its values are only picked, never worked on."""
    marks = {(node.lower(), name.lower()): mark for node, columns in inputs.items() for name, mark in columns.items()}
    marks = {column: mark for column, mark in marks.items() if mark not in DOUBTS}
    if not any(marks.values()):
        return {}
    sources = passed_through(statement, {node: list(columns) for node, columns in inputs.items()})
    handed_on = {}
    for name in outputs:
        found = {marks.get(source) for source in sources.get(name.lower(), ())}
        if len(found) == 1 and (mark := found.pop()):
            handed_on[name] = mark
    return handed_on
