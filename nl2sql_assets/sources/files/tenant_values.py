"""A file's `where`: which columns it compares with a tenant's values, and those values as a join would match them."""

import re
import sys
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import pyarrow as pa

from nl2sql_assets.columns.key_casts import ANY_NUMBER, cast_values, is_number
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.sql.binding import bind
from nl2sql_assets.combine.sql.editing import arguments_of
from nl2sql_assets.project.tables import folded
from nl2sql_assets.sources.files.job import step_of
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import Tree, parse, quoted, render, walk
from nl2sql_assets.sql.edits import edited
from nl2sql_assets.sql.statement import no_value

_EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM")


class _Use(NamedTuple):
    """A parameter that something is tested to equal."""

    name: str
    operand: Tree
    is_cast: bool


class Condition:
    def __init__(self, where: str, values: Mapping[str, object]) -> None:
        # The line break ends a comment in the operator's SQL.
        statement = duckdb_statement(f"SELECT 1 WHERE ({where}\n)")
        # One value may meet columns of several types, so each use gets a name of its own.
        names = {each: f"value_{number}" for number, each in enumerate(statement.placeholders)}
        if missing := set(statement.parameter_names) - values.keys():
            raise no_value(min(missing))
        self._values = {name: values[each.name] for each, name in names.items()}
        text = edited(statement.text, ((each.start, each.end, f":{name}") for each, name in names.items()))
        self.sql = text.removeprefix("SELECT 1 WHERE ")
        self._tree: Tree = duckdb_statement(text).parsed.tree["statements"][0]["node"]["where_clause"]

    def column_names(self) -> set[str]:
        return {node["column_names"][-1] for node in walk(self._tree) if node.get("class") == "COLUMN_REF"}

    def owner_patterns(self) -> Iterator[tuple[str, str]]:
        """Columns that must equal a tenant's value, each with a pattern that such a cell's text matches."""
        conjuncts = self._tree["children"] if self._tree["type"] == "CONJUNCTION_AND" else [self._tree]
        for node in conjuncts:
            is_equality = "COMPARE_EQUAL" in (node["type"], node.get("comparison_type"))
            uses = list(_uses(node)) if is_equality else []
            if len(uses) != 1 or uses[0].operand["class"] != "COLUMN_REF":
                continue
            values = _listed(self._values.get(uses[0].name))
            if values and all(type(value) in (str, int) for value in values):
                yield uses[0].operand["column_names"][-1], rf"^\s*({'|'.join(map(_cell_pattern, values))})\s*$"

    def values_for(self, table_name: str, schema: pa.Schema, settings: Settings) -> dict[str, object]:
        values = dict(self._values)
        uses = [use for node in walk(self._tree) for use in _uses(node) if values.get(use.name) is not None]
        if not uses:
            return values
        sql = f"{_selecting([use.operand for use in uses], schema)} FROM {quoted(table_name)}"
        operands = bind(step_of(sql, [table_name]), {table_name: schema}, settings)
        for use, operand in zip(uses, operands or (), strict=False):
            values[use.name] = _met(values[use.name], operand, use)
        return values


def _uses(node: Tree) -> Iterator[_Use]:
    for one, other in _pairs(node):
        for value, operand in ((one, other), (other, one)):
            if _arguments(value, "row") and _arguments(operand, "row"):
                for left, right in zip(_arguments(value, "row"), _arguments(operand, "row"), strict=False):
                    yield from _uses({"type": "COMPARE_EQUAL", "left": left, "right": right})
                break
            has_value = any(_arguments(each, "getvariable") for each in walk(operand))
            if (name := _parameter(value)) and not has_value:
                yield _Use(name, operand, value["class"] == "CAST")


def _pairs(node: Tree) -> list[tuple[Tree, Tree]]:
    """What the node tests for being equal."""
    if node.get("type") in _EQUALITIES:
        return [(node["left"], node["right"])]
    if node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN"):
        return [(node["children"][0], member) for member in node["children"][1:]]
    if node.get("subquery_type") == "ANY" and node["comparison_type"] in _EQUALITIES:
        return [(node["child"], selected) for selected in node["subquery"]["node"].get("select_list", [])[:1]]
    return []


def _parameter(node: Tree) -> str | None:
    """Also under a cast, which would take 07 for 7, and as the list after IN."""
    if node["class"] == "CAST":
        return _parameter(node["child"])
    if listed := _arguments(node, "unnest"):
        return _parameter(listed[0])
    variable = _arguments(node, "getvariable")
    return variable[0]["literal"]["text"].removesuffix("[]") if variable else None


def _arguments(node: Tree, function: str) -> list[Tree]:
    return arguments_of(node) if node.get("function_name") == function else []


def _selecting(operands: list[Tree], schema: pa.Schema) -> str:
    tree = parse("SELECT 1").tree
    tree["statements"][0]["node"]["select_list"] = deepcopy(operands)
    for node in walk(tree):
        # The `where` may have given the table an alias. A name that starts with a column is a field of a struct.
        if node.get("class") == "COLUMN_REF" and folded(node["column_names"][0]) not in map(folded, schema.names):
            node["column_names"] = node["column_names"][1:] or node["column_names"]
    return render(tree)


def _met(value: object, operand: pa.Field, use: _Use) -> object:
    kind = operand.type
    if not (is_number(kind) or kind in (pa.string(), pa.bool_())):
        return value
    target = operand.with_type(ANY_NUMBER) if is_number(kind) and not pa.types.is_integer(kind) else operand
    cast = cast_values([item for item in _listed(value) if item is not None], target)
    if isinstance(value, list | tuple):
        return cast
    # The largest float equals no id and, unlike NULL, differs from each.
    return cast[0] if cast else sys.float_info.max if is_number(kind) and not use.is_cast else None


def _cell_pattern(value: Any) -> str:
    """A program that took a column of ids for floats has written 7 as 7.0."""
    text = str(value)
    return rf"{text}([.,]0+)?" if re.fullmatch(r"-?[0-9]+", text) else "".join(rf"\x{{{ord(each):x}}}" for each in text)


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
