"""One node's SQL, made to keep every digit. A query that needs no change runs as it was written."""

import json
import re
from collections.abc import Mapping

import duckdb

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.duckdb_sql.editing import literal_kind
from nl2sql_assets.combine.duckdb_sql.mending import is_same_refusal, mend_refusal, widen_products
from nl2sql_assets.combine.duckdb_sql.numerics import Numerics, is_bare_numeric
from nl2sql_assets.combine.duckdb_sql.places import keep_places, roundings
from nl2sql_assets.combine.duckdb_sql.views import nulls_like
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.duckdb_statement import DuckDbStatement
from nl2sql_assets.sql.duckdb_tree import Tree, parse, quoted, render, walk

_MOST_MENDS = 50
_MOST_PLANNED_ITEMS = 1000
_DECIMAL = re.compile(r"\b(dec|decimal|numeric)\b", re.IGNORECASE)
_ROUNDED = (
    "Decimals with different places meet in this SQL, and DuckDB may round them to the fewer. "
    "CAST each to one DECIMAL(38, places), or stack them with a union node."
)
_NOT_CHECKED = (
    "If decimals with different places meet in this SQL, DuckDB may round them to the fewer, and beside a PIVOT with "
    "no IN list that cannot be checked. List its values, or give the PIVOT a node of its own."
)


class Query:
    """`bind` comes first, and again after `learn_from` has found a reason."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, statement: DuckDbStatement, parameters: Mapping[str, object]
    ) -> None:
        self.warnings: list[ColumnWarning] = []
        self.names: list[str] = []
        self._connection = connection
        self._written = statement.runnable
        self._inputs = statement.table_names()
        self._numerics = Numerics()
        parsed = statement.parsed
        self._tree = parsed.tree
        self.pivots_on_rows = parsed.pivots_on_rows
        nodes = list(walk(parsed.tree))
        self._has_bare_numerics = any(map(is_bare_numeric, nodes))
        # Wide products are slower, so they wait for an overflow. But TRY would hide it.
        self._has_wide_products = any(node.get("type") == "OPERATOR_TRY" for node in nodes)
        self.texts = [node["literal"]["text"] for node in nodes if literal_kind(node) == "STRING"]
        self._variables = statement.variables(parameters)
        # A plan spells out each value of a list.
        self._few_variables = {
            name: value[:_MOST_PLANNED_ITEMS] if isinstance(value, list) else value
            for name, value in self._variables.items()
        }

    def bind(self) -> tuple[str, duckdb.DuckDBPyRelation]:
        """The text to run, and its result. No row is read, but by a PIVOT that takes its columns from them."""
        if self.pivots_on_rows and self._has_bare_numerics:
            raise CombineError("beside a PIVOT, NUMERIC would keep three places. Write DECIMAL(38, places).")
        _set_variables(self._connection, self._variables)
        text, relation = self._mended(self._written)
        # Taken now, as DuckDB names a column after its expression.
        self.names = relation.columns
        if self.pivots_on_rows:
            self.warnings = self._rounding_beside_pivot()
            return text, relation
        if self._has_bare_numerics or self._has_wide_products:
            tree = parse(text).tree
            if self._has_bare_numerics:
                self._numerics.rewrite(tree, self._plan(text))
            if self._has_wide_products:
                widen_products(tree)
            text, relation = self._mended(render(tree))
        return self._unrounded(text, relation)

    def learn_from(self, error: Exception) -> bool:
        """Whether the query can be changed so that this error does not come again."""
        is_narrow = str(error).startswith("Out of Range Error: Overflow in multiplication of")
        if is_narrow and not self._has_wide_products and not self.pivots_on_rows:
            self._has_wide_products = True
            return True
        return self._numerics.learn_from(error)

    def _mended(self, text: str) -> tuple[str, duckdb.DuckDBPyRelation]:
        errors: list[Exception] = []
        while True:
            try:
                return text, self._connection.sql(text)
            except duckdb.BinderException as error:
                # A mend that did not help is no part of the message.
                errors.append(errors[-1] if errors and is_same_refusal(errors[-1], error) else error)
            if self.pivots_on_rows or len(errors) > _MOST_MENDS:
                raise errors[-1]
            tree, refusal = parse(text).tree, self._plan(text)
            if not refusal["error"] or not mend_refusal(tree, refusal):
                raise errors[-1]
            text = render(tree)

    def _unrounded(self, text: str, relation: duckdb.DuckDBPyRelation) -> tuple[str, duckdb.DuckDBPyRelation]:
        self.warnings = []
        for _ in range(_MOST_MENDS):
            rounded = roundings(text, self._plan(text))
            if not rounded:
                return text, relation
            tree = parse(text).tree
            if not keep_places(tree, rounded):
                break
            try:
                text, relation = self._mended(render(tree))
            except duckdb.BinderException:
                break
        self.warnings = [ColumnWarning(None, _ROUNDED)]
        return text, relation

    def _rounding_beside_pivot(self) -> list[ColumnWarning]:
        """Such a query has no tree or plan of its own, so it is not mended. The one that stands in for it is judged."""
        text = render(self._tree)
        plan = self._plan(text)
        if plan["error"]:
            # As when it names a column that the PIVOT makes.
            return [ColumnWarning(None, _NOT_CHECKED)] if self._has_decimals() else []
        return [ColumnWarning(None, _ROUNDED)] if roundings(text, plan) else []

    def _has_decimals(self) -> bool:
        types = [str(kind) for name in self._inputs for kind in self._input(name).types]
        types += [node.get("type_name") or literal_kind(node) or "" for node in walk(self._tree)]
        types += map(repr, self._few_variables.values())
        return any(_DECIMAL.search(kind) for kind in types)

    def _input(self, name: str) -> duckdb.DuckDBPyRelation:
        return self._connection.sql(f"FROM {quoted(name)}")

    def _plan(self, text: str) -> Tree:
        """What the binder makes of the text, or why it refuses it."""
        # A plan that scans a file cannot be shown, so a row of NULLs stands in for each input.
        rows = [f"{quoted(name)} AS ({nulls_like(self._input(name))})" for name in self._inputs]
        before = f"WITH {', '.join(rows)} FROM (" if rows else "FROM ("
        with self._connection.cursor() as planner:
            _set_variables(planner, self._few_variables)
            answer = planner.execute("SELECT json_serialize_plan(?)", [f"{before}{text})"]).fetchall()
        plan: Tree = json.loads(answer[0][0])
        shift = len(before.encode())
        plan["position"] = int(plan.get("position", 0)) - shift
        for node in walk(plan):
            if "query_location" in node:
                node["query_location"] -= shift
        return plan


def _set_variables(connection: duckdb.DuckDBPyConnection, variables: Mapping[str, object]) -> None:
    for name, value in variables.items():
        connection.execute(f"SET VARIABLE {quoted(name)} = ?", [value]).fetchall()
