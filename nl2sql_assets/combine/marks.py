"""The marks of origin that a sql node hands on."""

from collections.abc import Mapping, Sequence

from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.sql.passed_through import passed_through
from nl2sql_assets.sql.statement import Statement

# Each column of a node, with its mark if it has one.
Marks = Mapping[str, Origin | None]


def marks_handed_on(statement: Statement, inputs: Mapping[str, Marks], outputs: Sequence[str]) -> dict[str, Origin]:
    """A column keeps its mark for as long as its values are only picked, never worked on."""
    marks = {(node.lower(), name.lower()): mark for node, columns in inputs.items() for name, mark in columns.items()}
    if not any(marks.values()):
        return {}
    sources = passed_through(statement, {node: list(columns) for node, columns in inputs.items()})
    handed_on = {}
    for name in outputs:
        found = {marks.get(source) for source in sources.get(name.lower(), ())}
        if len(found) == 1 and (mark := found.pop()):
            handed_on[name] = mark
    return handed_on
