"""The grammar of calls that have words among their arguments, such as EXTRACT(YEAR FROM day).

Each rule reads what stands between the brackets.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from nl2sql_assets.sql.guard.dialects import TIME_UNITS

if TYPE_CHECKING:
    from nl2sql_assets.sql.guard.expressions import ExpressionParser


def _extract(parser: "ExpressionParser") -> None:
    if not parser.is_postgres:
        parser.expect(*TIME_UNITS)
    elif parser.peek().kind == "string":
        parser.value()
    else:
        parser.name()
    parser.expect("FROM")
    parser.expression()


def _position(parser: "ExpressionParser") -> None:
    parser.expression(until_in=True)
    parser.expect("IN")
    parser.expression()


def _substring(parser: "ExpressionParser") -> None:
    parser.expression()
    while parser.accept(",", "FROM", "FOR", "PLACING"):
        parser.expression()


def _trim(parser: "ExpressionParser") -> None:
    parser.accept("BOTH", "LEADING", "TRAILING")
    parser.accept("FROM")
    _substring(parser)


def _unit_first(parser: "ExpressionParser") -> None:
    parser.expect(*TIME_UNITS)
    parser.expect(",")
    parser.listed(parser.expression)


def _convert(parser: "ExpressionParser") -> None:
    parser.expression()
    if parser.expect(",", "USING") == ",":
        parser.type_name()
    else:
        parser.character_set()


def _char(parser: "ExpressionParser") -> None:
    parser.listed(parser.expression)
    if parser.accept("USING"):
        parser.character_set()


def _group_concat(parser: "ExpressionParser") -> None:
    parser.accept("DISTINCT")
    parser.listed(parser.expression)
    parser.order_by()
    if parser.accept("SEPARATOR"):
        parser.value()
    if parser.accept("LIMIT"):
        parser.value()


def _json_value(parser: "ExpressionParser") -> None:
    parser.listed(parser.expression)
    if parser.accept("RETURNING"):
        parser.type_name()
    _json_fallbacks(parser)


def _json_table(parser: "ExpressionParser") -> None:
    parser.expression()
    parser.expect(",")
    _json_columns(parser)


def _json_columns(parser: "ExpressionParser") -> None:
    """A path, and the columns that are read at it."""
    parser.value()
    parser.expect("COLUMNS (")
    with parser.nested():
        parser.listed(lambda: _json_column(parser))
    parser.expect(")")


def _json_column(parser: "ExpressionParser") -> None:
    if parser.accept("NESTED PATH"):
        _json_columns(parser)
        return
    parser.name()
    if not parser.accept("FOR ORDINALITY"):
        parser.type_name()
        parser.expect("PATH", "EXISTS PATH")
        parser.value()
        _json_fallbacks(parser)


def _json_fallbacks(parser: "ExpressionParser") -> None:
    while fallback := parser.accept("NULL", "ERROR", "DEFAULT"):
        if fallback == "DEFAULT":
            parser.value()
        parser.expect("ON EMPTY", "ON ERROR")


Rule = Callable[["ExpressionParser"], None]
_STANDARD: dict[str, Rule] = {"extract": _extract, "position": _position, "substring": _substring, "trim": _trim}
# By dialect, then by function.
SPECIAL_CALLS: dict[str, dict[str, Rule]] = {
    "postgres": {**_STANDARD, "overlay": _substring},
    "mysql": {
        **_STANDARD,
        "char": _char,
        "convert": _convert,
        "group_concat": _group_concat,
        "json_table": _json_table,
        "json_value": _json_value,
        "mid": _substring,
        "substr": _substring,
        "timestampadd": _unit_first,
        "timestampdiff": _unit_first,
    },
    "sqlite": {},
}
