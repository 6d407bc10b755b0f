"""Finding expressions in SQL text, and putting text around them. The rest of the user's text is untouched."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.tokens import Token

from nl2sql_assets.sql.edits import edited

Span = tuple[int, int]


class Wrap(NamedTuple):
    span: Span
    before: str
    after: str
    # Of two with one span, the lower rank goes outside.
    rank: int = 0


class _SpanParser(DuckDB.parser_class):  # type: ignore[valid-type, misc]
    """Notes where each operand starts and ends in the text."""

    def _parse_unary(self) -> exp.Expr | None:
        return self._noted(self._curr, super()._parse_unary())

    def _parse_atom(self) -> exp.Expr | None:
        return self._noted(self._curr, super()._parse_atom())

    def _parse_disjunction(self) -> exp.Expr | None:
        return self._noted(self._curr, super()._parse_disjunction())

    def _noted(self, first: Token, node: exp.Expr | None) -> exp.Expr | None:
        if node is not None:
            node.meta["span"] = first.start, self._prev.end + 1
        return node


def parse_with_spans(sql: str) -> exp.Expr:
    dialect = DuckDB()
    tree: exp.Expr = _SpanParser(dialect=dialect).parse(dialect.tokenize(sql), sql)[0]
    return tree


def span_of(node: exp.Expr, sql: str) -> Span:
    """Raises KeyError where it is not known."""
    if "span" in node.meta:
        return tuple(node.meta["span"])
    if isinstance(node.parent, exp.Cast):
        start, end = span_of(node.parent, sql)
        return start, sql.rindex("::", start, end)
    if not isinstance(node, exp.Binary):
        raise KeyError(node.key)
    return span_of(node.this, sql)[0], span_of(node.expression, sql)[1]


def wrapped(sql: str, wraps: Iterable[Wrap]) -> str:
    """The spans must nest."""
    # At one place, wraps close before others open. The inner one closes first, and the outer one opens first.
    inserts = []
    for (start, end), before, after, rank in wraps:
        inserts += [((start, 1, -end, rank), f" {before}"), ((end, 0, -start, -rank), after)]
    return edited(sql, ((at, at, text) for (at, *_), text in sorted(inserts)))
