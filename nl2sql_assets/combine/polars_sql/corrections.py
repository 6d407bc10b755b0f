"""Where polars' SQL would silently give a wrong value, the SQL is corrected or refused.

polars wraps around on overflow, so integer arithmetic is worked out in decimals, which raise instead, and cast back.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import polars as pl
from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import SqlglotError
from sqlglot.tokens import TokenType

from nl2sql_assets.combine.polars_sql.spans import Wrap, parse_with_spans, span_of, wrapped
from nl2sql_assets.errors import CombineError

USE_DUCKDB = "Or write `dialect: duckdb` in the plan."
_UNCHECKABLE = "polars' arithmetic in it cannot be checked for overflow. Write `dialect: duckdb` in the plan."
_REFUSED_TYPE = re.compile(r"\* not allowed on (.+) and date")
_INTEGER = re.compile(r"[iu]\d+|dyn int")
_NUMBER = re.compile(r"[iuf]\d+|dyn (int|float)|decimal.*")
_PART_OF_A_DAY = re.compile(r"hour|minute|second|\d\s*(h|hr|m|min|s|sec|ms|us)s?\b|\d:\d", re.IGNORECASE)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.In)

# Runs a statement on empty inputs.
Rehearse = Callable[[str], object]


def corrected(sql: str, rehearse: Rehearse, *, has_durations: bool) -> str:
    try:
        tree = parse_with_spans(sql)
    except (SqlglotError, RecursionError):
        if _has_arithmetic(sql):
            raise CombineError(_UNCHECKABLE) from None
        return sql
    try:
        exact = _Corrector(sql, tree, rehearse).corrected(has_durations)
        if exact != sql:
            rehearse(exact)
    except (KeyError, ValueError, RecursionError, pl.exceptions.PolarsError):
        raise CombineError(_UNCHECKABLE) from None
    return exact


def refuse_escaped_patterns(sql: str, values: Mapping[str, object]) -> None:
    tokens = [token for token in DuckDB().tokenize(sql) if token.token_type != TokenType.PARAMETER]
    if any(token.text.upper() == "ESCAPE" for token in tokens):
        return
    for operator, pattern in pairwise(tokens):
        text = pattern.text if pattern.token_type == TokenType.STRING else str(values.get(pattern.text))
        if operator.token_type in (TokenType.LIKE, TokenType.ILIKE) and re.search(r"\\[_%\\]", text):
            raise _refused("takes a backslash in a LIKE pattern as itself", "Use strpos or starts_with.")


class _Corrector:
    def __init__(self, sql: str, tree: exp.Expr, rehearse: Rehearse) -> None:
        self._sql = sql
        self._rehearse = rehearse
        self._nodes = list(tree.walk())
        self._types: dict[tuple[int, str], str] = {}

    def corrected(self, has_durations: bool) -> str:
        subtractions = (node for node in self._nodes if isinstance(node, exp.Sub))
        if has_durations or any(self._type(node).startswith("duration") for node in subtractions):
            for node in self._nodes:
                self._refuse_duration_as_number(node)
        return wrapped(self._sql, [wrap for node in self._nodes for wrap in self._wraps(node)])

    def _wraps(self, node: exp.Expr) -> Iterator[Wrap]:
        if isinstance(node, exp.Add | exp.Sub) and (interval := _interval_in(node)):
            yield from self._day_as_moment(node.this if interval is node.expression else node.expression, interval)
        elif operands := _operands(node):
            whole = _with_its_window(node)
            if _INTEGER.fullmatch(self._type(whole)):
                yield self._wrap(whole, "CAST(", " AS BIGINT)", rank=1)
                # A sum of 64-bit integers cannot leave 128 bits, and polars has no sliding sum of decimals.
                wide = "HUGEINT" if isinstance(node, exp.Sum) else "DECIMAL(38,0)"
                yield from (self._wrap(each, "CAST(CAST(", f" AS HUGEINT) AS {wide})") for each in operands)
        elif isinstance(node, exp.Cast):
            yield from self._rounding(node)
        elif isinstance(node, exp.Pow) and _INTEGER.fullmatch(self._type(node)):
            # The float's cast fails where the integer has wrapped around.
            base, exponent = self._text(node.this), self._text(node.expression)
            yield self._wrap(node, "(", f" + 0 * CAST(power(CAST({base} AS DOUBLE), {exponent}) AS BIGINT))", rank=1)
            yield self._wrap(node.this, "CAST(", " AS BIGINT)")
        elif _is_array_sum(node) and _INTEGER.fullmatch(self._type(node)):
            yield self._wrap(node, "CAST(", " AS BIGINT)", rank=1)
            yield self._wrap((node.expressions or [node.this])[0], "CAST(", " AS HUGEINT[])")

    def _day_as_moment(self, day: exp.Expr, interval: exp.Expr) -> Iterator[Wrap]:
        if _PART_OF_A_DAY.search(interval.sql()) and self._type(day) == "date":
            yield self._wrap(day, "CAST(", " AS TIMESTAMP)")

    def _rounding(self, cast: exp.Cast) -> Iterator[Wrap]:
        """polars cuts digits off, or rounds a half to even."""
        is_integer = cast.to.is_type(*exp.DataType.INTEGER_TYPES)
        if not is_integer and not (cast.to.is_type("decimal") and cast.to.expressions):
            return
        places = cast.to.expressions[1].name if not is_integer and len(cast.to.expressions) > 1 else "0"
        kind = self._type(cast.this)
        if kind.startswith("decimal") or (is_integer and kind in ("f32", "f64", "dyn float")):
            yield self._wrap(cast.this, "round(", f", {places})")
        elif not is_integer and kind in ("f32", "f64", "dyn float", "str"):
            wide = "TRY_CAST" if isinstance(cast, exp.TryCast) else "CAST"
            yield self._wrap(cast.this, f"round({wide}(", f" AS DECIMAL(38,{min(int(places) + 10, 38)})), {places})")

    def _refuse_duration_as_number(self, node: exp.Expr) -> None:
        if isinstance(node, exp.Cast):
            operands, meets_number = [node.this], node.to.is_type(*exp.DataType.NUMERIC_TYPES)
        elif isinstance(node, _COMPARISONS):
            operands = [each for each in node.iter_expressions() if not isinstance(each, exp.Query | exp.Interval)]
            meets_number = any(_NUMBER.fullmatch(self._type(each)) for each in operands)
        else:
            return
        if meets_number and any(self._type(each).startswith("duration") for each in operands):
            raise _refused("counts the time between two dates in microseconds", "Compare it with an INTERVAL.")

    def _type(self, node: exp.Expr) -> str:
        """polars has no typeof(). But it refuses this product for every type, evaluated or not, and names the type."""
        if isinstance(node, exp.Literal):
            return "str" if node.is_string else "i64" if node.is_int else "decimal"
        key = _identity(node)
        if key not in self._types:
            # Equal expressions in one SELECT must change alike, or GROUP BY no longer recognises them.
            alike = [each for each in self._nodes if type(each) is type(node) and _identity(each) == key]
            self._types[key] = self._refused_type(alike)
        return self._types[key]

    def _refused_type(self, nodes: list[exp.Expr]) -> str:
        try:
            self._rehearse(wrapped(self._sql, [self._wrap(each, "((", ") * DATE '2000-01-01')") for each in nodes]))
        except pl.exceptions.PolarsError as error:
            if named := _REFUSED_TYPE.match(str(error)):
                return named[1]
        if _operands(nodes[0]) or isinstance(nodes[0], exp.Window | exp.Filter):
            raise CombineError(_UNCHECKABLE)
        return "unknown"

    def _wrap(self, node: exp.Expr, before: str, after: str, rank: int = 0) -> Wrap:
        return Wrap(span_of(node, self._sql), before, after, rank)

    def _text(self, node: exp.Expr) -> str:
        return self._sql[slice(*span_of(node, self._sql))]


def _operands(node: exp.Expr) -> list[exp.Expr]:
    """Those of arithmetic that can overflow."""
    if isinstance(node, exp.Add | exp.Sub | exp.Mul):
        return [] if _interval_in(node) else [node.this, node.expression]
    if isinstance(node, exp.Abs) or (isinstance(node, exp.Neg) and not isinstance(node.this, exp.Literal)):
        return [node.this]
    if isinstance(node, exp.Sum):
        return node.this.expressions if isinstance(node.this, exp.Distinct) else [node.this]
    return []


def _interval_in(operation: exp.Expr) -> exp.Expr | None:
    return next((each for each in (operation.expression, operation.this) if isinstance(each, exp.Interval)), None)


def _is_array_sum(node: exp.Expr) -> bool:
    return isinstance(node, exp.ArraySum) or (isinstance(node, exp.Anonymous) and node.name.lower() == "array_sum")


def _with_its_window(node: exp.Expr) -> exp.Expr:
    while isinstance(node.parent, exp.Filter | exp.Window) and node.arg_key == "this":
        node = node.parent
    return node


def _identity(node: exp.Expr) -> tuple[int, str]:
    """The same for equal expressions in one SELECT."""
    if "identity" not in node.meta:
        scope, plain = node.find_ancestor(exp.Select), node.copy()
        # Over one table, t.a and a are the same column.
        for column in plain.find_all(exp.Column) if scope and not scope.args.get("joins") else ():
            column.set("table", None)
            column.this.set("quoted", False)
        node.meta["identity"] = id(scope), plain.sql()
    return tuple(node.meta["identity"])


def _has_arithmetic(sql: str) -> bool:
    text = " ".join(token.text for token in DuckDB().tokenize(sql) if token.token_type != TokenType.STRING)
    return bool(re.search(r"[+-]|\b(sum|abs|array_sum|pow|power) \(|(?<!select)(?<![,.(]) \*", text, re.IGNORECASE))


def _refused(fault: str, remedy: str) -> CombineError:
    return CombineError(f"polars {fault}. {remedy} {USE_DUCKDB}")
