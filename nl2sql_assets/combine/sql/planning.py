"""What DuckDB's binder makes of a query: its plan, and the types of its expressions. No row is read."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import duckdb
from duckdb.sqltypes import DuckDBPyType

from nl2sql_assets.combine.sql.editing import literal_kind, places_of, shape, sql_of, substitute
from nl2sql_assets.sql.duckdb_tree import Tree, parse, quoted, render, walk

# A plan spells out each value of a list.
_MOST_PLANNED_ITEMS = 1000
_TAG = "nl2sql type "
# By input and column, a type in place of its own.
Retyped = Mapping[tuple[str, str], str]


class Number(NamedTuple):
    """The type of an expression, as far as arithmetic cares. A float has no places."""

    name: str
    places: int | None
    digits: int


class Planner:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, inputs: list[str], variables: Mapping[str, object]
    ) -> None:
        self._connection = connection
        self._inputs = inputs
        self._variables = {
            name: value[:_MOST_PLANNED_ITEMS] if isinstance(value, list) else value for name, value in variables.items()
        }
        self._columns: dict[str, dict[str, DuckDBPyType]] = {}
        self._last: tuple[str, Tree] = "", {}

    def columns(self) -> dict[str, dict[str, DuckDBPyType]]:
        """Of each input."""
        if not self._columns:
            relations = {name: self._connection.sql(f"FROM {quoted(name)}") for name in self._inputs}
            self._columns = {name: dict(zip(each.columns, each.types, strict=True)) for name, each in relations.items()}
        return self._columns

    def plan(self, text: str, retyped: Retyped | None = None) -> Tree:
        """The bound plan, or why the binder refuses the text. Its locations are those in the text."""
        if text == self._last[0] and not retyped:
            return self._last[1]
        before = self._stand_ins(retyped or {})
        with self._connection.cursor() as planner:
            set_variables(planner, self._variables)
            answer = planner.execute("SELECT json_serialize_plan(?)", [f"{before}{text})"]).fetchall()
        # DuckDB writes a float that is no number as NAN.
        plan: Tree = json.loads(answer[0][0].replace('"value":NAN', '"value":NaN'))
        shift = len(before.encode())
        plan["position"] = int(plan.get("position", 0)) - shift
        for node in walk(plan):
            if "query_location" in node:
                node["query_location"] -= shift
        if not retyped:
            self._last = text, plan
        return plan

    def result_types(self, text: str, retyped: Retyped) -> list[DuckDBPyType]:
        with self._connection.cursor() as planner:
            set_variables(planner, self._variables)
            return planner.sql(f"{self._stand_ins(retyped)}{text})").types

    def types(self, text: str, pick: Callable[[Tree], Sequence[Tree]]) -> Callable[[Tree], Number | None]:
        """Looks up the type of the expressions that `pick` gives for each node. Ask before changing what is inside one.

        The plan does not say where an aggregate or a column stood, so each is put in a CASE that names it. Expressions
        that GROUP BY could take for each other get one name, and count as having a type only if all have that kind.
        """
        tree = parse(text).tree
        picked = {id(each): each for node in walk(tree) for each in pick(node) if _has_own_type(each)}
        tags: dict[str, str] = {}
        tagged = [(node, tags.setdefault(shape([node]), f"{_TAG}{len(tags)}")) for node in picked.values()]
        for node, tag in reversed(tagged):
            substitute(node, f"CASE WHEN '{tag}' IS NOT NULL THEN x END")
        found = _tagged_types(self.plan(render(tree))) if tagged else {}
        for node, tag in tagged:
            if tag not in found:
                # The binder works out a constant divisor, and its CASE goes with it.
                found = _tagged_types(self.plan(f"SELECT {sql_of(node)}")) | found

        def type_of(node: Tree) -> Number | None:
            numbers = found.get(tags.get(shape([node]), ""), set())
            if len({each.name if each.places is None else "exact" for each in numbers}) != 1:
                return None
            return max(numbers, key=lambda each: (each.places or 0, each.digits))

        return type_of

    def _stand_ins(self, retyped: Retyped) -> str:
        """A plan that scans a file cannot be shown, so a row of NULLs stands in for each input."""
        rows = []
        for name, columns in self.columns().items():
            nulls = (
                f"{_null(retyped.get((name, each), str(kind)))} AS {quoted(each)}" for each, kind in columns.items()
            )
            rows.append(f"{quoted(name)} AS (SELECT {', '.join(nulls)})")
        return f"WITH {', '.join(rows)} FROM (" if rows else "FROM ("


def set_variables(connection: duckdb.DuckDBPyConnection, variables: Mapping[str, object]) -> None:
    for name, value in variables.items():
        connection.execute(f"SET VARIABLE {quoted(name)} = ?", [value]).fetchall()


def _null(kind: str) -> str:
    plain, keyword, collation = kind.rpartition(" COLLATE ") if kind.startswith("VARCHAR COLLATE ") else (kind, "", "")
    return f"CAST(NULL AS {plain}){keyword}{collation}"


def _has_own_type(node: Tree) -> bool:
    """Text and NULL take theirs from what they meet, and a star is many columns."""
    return literal_kind(node) not in ("STRING", "NULL_LITERAL") and node.get("class") != "STAR"


def _tagged_types(plan: Tree) -> dict[str, set[Number]]:
    found: dict[str, set[Number]] = {}
    for node in walk(plan):
        match node.get("case_checks"):
            case [{"when_expr": {"children": [{"value": {"value": str(tag)}}]}}]:
                found.setdefault(tag, set()).add(_number(node["return_type"]))
    return found


def _number(kind: Tree) -> Number:
    return Number(kind["id"], places_of(kind), (kind.get("type_info") or {}).get("width", 0))
