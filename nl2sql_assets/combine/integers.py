"""Integer arithmetic in `sql:` that is exact or an error.

polars wraps around on overflow. So each integer +, -, *, abs and sum is worked out in decimals, which
raise instead, and cast back. The parser only finds these places; the rest of the user's text is untouched.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import SqlglotError
from sqlglot.tokens import Token, TokenType

from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.statement import POLARS

Span = tuple[int, int]
_DIALECT = Dialect.get_or_raise(POLARS)
_UNCHECKABLE = (
    "its arithmetic cannot be checked for integer overflow. Spell an expression alike in SELECT and GROUP BY, "
    "or move the arithmetic to a sql node of its own."
)
_REFUSED_TYPE = re.compile(r"\* not allowed on (.+) and date")
_INTEGER_TYPE = re.compile(r"[iu]\d+|dyn int")
_OPERATORS = (exp.Add, exp.Sub, exp.Mul)


class _SpanParser(_DIALECT.parser_class):  # type: ignore[name-defined]
    """Notes where each operand starts and ends in the text."""

    def _parse_unary(self) -> Any:
        return self._noted(self._curr, super()._parse_unary())

    def _parse_atom(self) -> Any:
        return self._noted(self._curr, super()._parse_atom())

    def _parse_disjunction(self) -> Any:
        return self._noted(self._curr, super()._parse_disjunction())

    def _noted(self, first: Token, node: exp.Expr | None) -> exp.Expr | None:
        if node is not None:
            node.meta["span"] = first.start, self._prev.end + 1
        return node


@dataclass(frozen=True)
class _Site:
    span: Span
    operands: tuple[Span, ...]
    # Equal expressions in one SELECT must be rewritten alike, or GROUP BY no longer recognises them.
    group: tuple[int, str]


def with_exact_integers(sql: str, rehearse: Callable[[str], object]) -> str:
    """`rehearse` runs a statement on empty inputs, which is how we ask polars for an expression's type."""
    tokens = _DIALECT.tokenize(sql)
    try:
        tree = _SpanParser(dialect=_DIALECT).parse(tokens, sql)[0]
        sites = list(_sites(tree))
    except (SqlglotError, KeyError, RecursionError):
        if not _has_arithmetic(tokens):
            return sql
        raise CombineError(_UNCHECKABLE) from None
    groups: dict[tuple[int, str], list[_Site]] = {}
    for site in sites:
        groups.setdefault(site.group, []).append(site)
    wraps = []
    for group in groups.values():
        if _is_integer(sql, group, rehearse):
            for site in group:
                wraps.append((site.span, 1, "CAST(", " AS BIGINT)"))
                wraps += [(operand, 0, "CAST(CAST(", " AS HUGEINT) AS DECIMAL(38,0))") for operand in site.operands]
    return _wrapped(sql, wraps)


def _is_integer(sql: str, group: list[_Site], rehearse: Callable[[str], object]) -> bool:
    # polars has no typeof(). But it refuses this operation on every type, evaluated or not, and names the type.
    try:
        rehearse(_wrapped(sql, [(site.span, 0, "((", ") * DATE '2000-01-01')") for site in group]))
    except pl.exceptions.PolarsError as error:
        if named := _REFUSED_TYPE.match(str(error)):
            return bool(_INTEGER_TYPE.fullmatch(named[1]))
    raise CombineError(_UNCHECKABLE)


def _sites(tree: exp.Expr) -> Iterator[_Site]:
    for node in tree.walk():
        whole, operands = node, []
        if isinstance(node, _OPERATORS):
            operands = [node.this, node.expression]
        elif isinstance(node, exp.Abs) or (isinstance(node, exp.Neg) and not isinstance(node.this, exp.Literal)):
            operands = [node.this]
        elif isinstance(node, exp.Sum):
            operands = node.this.expressions if isinstance(node.this, exp.Distinct) else [node.this]
            while isinstance(whole.parent, exp.Filter | exp.Window) and whole.arg_key == "this":
                whole = whole.parent
        if operands and not any(isinstance(operand, exp.Interval) for operand in operands):
            scope = node.find_ancestor(exp.Select)
            yield _Site(_span(whole), tuple(map(_span, operands)), (id(scope), _spelling(whole, scope)))


def _spelling(node: exp.Expr, scope: exp.Select | None) -> str:
    plain = node.copy()
    # Over one table, t.a and a are the same column.
    for column in plain.find_all(exp.Column) if scope and not scope.args.get("joins") else ():
        column.set("table", None)
        column.this.set("quoted", False)
    return plain.sql()


def _span(node: exp.Expr) -> Span:
    if "span" in node.meta:
        return tuple(node.meta["span"])
    if not isinstance(node, exp.Binary):
        raise KeyError(node.key)
    return _span(node.this)[0], _span(node.expression)[1]


def _wrapped(sql: str, wraps: list[tuple[Span, int, str, str]]) -> str:
    """Put text around spans that nest. Of two with one span, the lower rank goes outside."""
    inserts = []
    for (start, end), rank, before, after in wraps:
        inserts += [((start, 1, -end, rank), f" {before}"), ((end, 0, -start, -rank), after)]
    pieces, position = [], 0
    for (at, *_), text in sorted(inserts):
        pieces += [sql[position:at], text]
        position = at
    return "".join([*pieces, sql[position:]])


def _has_arithmetic(tokens: list[Token]) -> bool:
    text = " ".join(token.text for token in tokens if token.token_type != TokenType.STRING)
    return bool(re.search(r"[+-]|\b(sum|abs) \(|(?<!select)(?<![,.(]) \*", text, re.IGNORECASE))
