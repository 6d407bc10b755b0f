"""One node's SQL, made to keep every digit. A query that needs no change runs as it was written."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import duckdb

from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.columns.zones import is_utc
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.sql.decimal_places import ROUNDED, keep_places, make_room, roundings
from nl2sql_assets.combine.sql.doubts import doubts_handed_on, refuse_named_doubts
from nl2sql_assets.combine.sql.editing import literal_kind
from nl2sql_assets.combine.sql.failures import FAILURES, in_duckdbs_words
from nl2sql_assets.combine.sql.marks import Marks, local_times, marks_handed_on
from nl2sql_assets.combine.sql.narrow_types import is_same_refusal, mend_refusal, read_quoted_numbers, widen_products
from nl2sql_assets.combine.sql.numerics import Numerics, is_bare_numeric
from nl2sql_assets.combine.sql.pivots import with_listed_values
from nl2sql_assets.combine.sql.planning import Planner, set_variables
from nl2sql_assets.combine.sql.quantiles import exact_quantiles, is_quantile
from nl2sql_assets.combine.sql.quotients import exact_roundings, rounds
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.duckdb_statement import DuckDbStatement
from nl2sql_assets.sql.duckdb_tree import parse, render, walk

_MOST_MENDS = 50
_NOT_FROM_ROWS = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)


class Bound(NamedTuple):
    text: str
    relation: duckdb.DuckDBPyRelation
    # Those of the query as it was written, since DuckDB names a column after its expression.
    names: list[str]


class Query:
    """`bind` comes first, and again after `learn_from` has found a reason."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        statement: DuckDbStatement,
        settings: Settings,
        inputs: Mapping[str, Marks],
    ) -> None:
        self._connection = connection
        self._statement = statement
        self._time_zone = settings.time_zone
        self._inputs = inputs
        self._variables = statement.variables(settings.parameters)
        self._planner = Planner(connection, list(inputs), self._variables)
        self._numerics = Numerics()
        nodes = list(walk(statement.parsed.tree))
        self._has_bare_numerics = any(map(is_bare_numeric, nodes))
        # Wide products are slower, so they wait for an overflow. But TRY would hide it.
        self._has_wide_products = any(node.get("type") == "OPERATOR_TRY" for node in nodes)
        self._has_quantiles = any(map(is_quantile, nodes))
        self._has_roundings = any(map(rounds, nodes))
        self._uses_fractions = True
        self._local_times: list[bool] = []
        self._doubts: dict[int, Origin] = {}
        self.texts = [node["literal"]["text"] for node in nodes if literal_kind(node) == "STRING"]

    def bind(self) -> Bound:
        """No row is read, but by a PIVOT that takes its columns from them."""
        set_variables(self._connection, self._variables)
        text = self._statement.runnable
        try:
            if self._statement.parsed.pivots_on_rows:
                text = with_listed_values(self._statement.parsed.tree, self._connection)
        except _NOT_FROM_ROWS as error:
            raise in_duckdbs_words(error) from None
        try:
            return self._exact(text)
        except FAILURES as error:
            if isinstance(error, duckdb.BinderException):
                refuse_named_doubts(self._statement.parsed.tree, self._inputs)
            raise in_duckdbs_words(error) from None

    def marks(self, names: Sequence[str]) -> dict[str, Origin]:
        """Of the result's columns, once it is bound."""
        local = {name: Origin.LOCAL_TIME for name, is_local in zip(names, self._local_times, strict=False) if is_local}
        doubts = {names[place]: mark for place, mark in self._doubts.items()}
        return marks_handed_on(self._statement, self._inputs, names) | local | doubts

    def learn_from(self, error: Exception) -> bool:
        """Whether the query can be changed so that this error does not come again."""
        message = str(error)
        if message.startswith("Out of Range Error: Overflow in multiplication of") and not self._has_wide_products:
            self._has_wide_products = True
            return True
        if self._has_roundings and self._uses_fractions and message.startswith("Out of Range Error: Overflow"):
            # A numerator has passed 38 digits, which a float can hold.
            self._uses_fractions = False
            return True
        return self._numerics.learn_from(error)

    def _exact(self, text: str) -> Bound:
        text, relation = self._mended(text)
        names = relation.columns
        self._doubts = doubts_handed_on(text, self._planner, self._inputs)
        if not is_utc(self._time_zone):
            self._local_times = local_times(text, relation.types, self._planner, self._inputs, self._time_zone)
        if spelled := read_quoted_numbers(text, self._planner, self._variables):
            text, relation = self._mended(spelled)
        if self._has_bare_numerics or self._has_wide_products:
            tree = parse(text).tree
            if self._has_bare_numerics:
                self._numerics.rewrite(tree, self._planner.plan(text))
            if self._has_wide_products:
                widen_products(tree)
            text, relation = self._mended(render(tree))
        if self._has_quantiles:
            text, relation = self._mended(exact_quantiles(text, self._planner))
        text, relation = self._unrounded(text, relation)
        # Last, as it counts on the places that each operand has in the end.
        if self._has_roundings:
            text, relation = self._with_exact_roundings(text)
        return Bound(text, relation, names)

    def _mended(self, text: str) -> tuple[str, duckdb.DuckDBPyRelation]:
        errors: list[Exception] = []
        while True:
            try:
                return text, self._connection.sql(text)
            except duckdb.BinderException as error:
                # A mend that did not help is no part of the message.
                errors.append(errors[-1] if errors and is_same_refusal(errors[-1], error) else error)
            tree, refusal = parse(text).tree, self._planner.plan(text)
            if len(errors) > _MOST_MENDS or not refusal["error"] or not mend_refusal(tree, refusal, self._variables):
                raise errors[-1]
            text = render(tree)

    def _with_exact_roundings(self, text: str) -> tuple[str, duckdb.DuckDBPyRelation]:
        if self._uses_fractions:
            try:
                return self._mended(exact_roundings(text, self._planner, with_fractions=True))
            except duckdb.BinderException:
                # As when the query groups by the quotient, and selects it rounded.
                self._uses_fractions = False
        return self._mended(exact_roundings(text, self._planner, with_fractions=False))

    def _unrounded(self, text: str, relation: duckdb.DuckDBPyRelation) -> tuple[str, duckdb.DuckDBPyRelation]:
        has_room = False
        for _ in range(_MOST_MENDS):
            rounded = roundings(text, self._planner.plan(text))
            if not rounded:
                return text, relation
            tree = parse(text).tree
            try:
                if keep_places(tree, rounded):
                    text, relation = self._mended(render(tree))
                    continue
            except duckdb.BinderException:
                # The cast keeps GROUP BY from finding its expression.
                pass
            if has_room:
                break
            text, relation = self._mended(make_room(text, relation.types, rounded, self._planner))
            has_room = True
        raise CombineError(ROUNDED)
