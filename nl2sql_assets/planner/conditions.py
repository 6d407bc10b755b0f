"""A statement's conditions in a source's SQL. Each is true of at least the rows that DuckDB would keep."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal, localcontext
from math import prod
from typing import NamedTuple

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.combine.sql.editing import arguments_of
from nl2sql_assets.databases.dialect import DATE_PARAMETER, Dialect
from nl2sql_assets.planner.constants import Constants
from nl2sql_assets.planner.numbers import alike, column_number
from nl2sql_assets.planner.tables import EXACT_NUMBERS, MOMENTS, Column
from nl2sql_assets.sql.duckdb_tree import Tree

OPERATORS = {
    **{"COMPARE_EQUAL": "=", "COMPARE_NOTEQUAL": "<>", "COMPARE_LESSTHAN": "<", "COMPARE_GREATERTHAN": ">"},
    **{"COMPARE_LESSTHANOREQUALTO": "<=", "COMPARE_GREATERTHANOREQUALTO": ">="},
}
_NEGATED = {"=": "<>", "<>": "=", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}
# A guess at the share of rows that pass.
_SHARES = {"=": 0.05, "<>": 0.95, "LIKE": 0.1, "NOT LIKE": 0.95}
_RANGE_SHARE = 0.33
_MOST_MEMBERS = 1000
_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,18})?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# More than a float of 32 bits can be off by.
_SLACK = Decimal("0.000001")
_DAY = timedelta(days=1)


class Condition(NamedTuple):
    sql: str
    # Whether it is true of no other rows.
    is_exact: bool
    share: float
    # For an API: the column that must equal a value, and that value's text.
    equality: tuple[str, str] | None = None


class Operand(NamedTuple):
    sql: str
    column: Column


def all_of(parts: Iterable[Condition | None]) -> Condition | None:
    parts = list(parts)
    known = [part for part in parts if part]
    if not known:
        return None
    is_exact = len(known) == len(parts) and all(part.is_exact for part in known)
    return Condition(" AND ".join(part.sql for part in known), is_exact, prod(part.share for part in known))


def any_of(parts: Iterable[Condition | None]) -> Condition | None:
    parts = list(parts)
    known = [part for part in parts if part]
    if len(known) < len(parts) or not known:
        return None
    sql = f"({' OR '.join(part.sql for part in known)})"
    return Condition(sql, all(part.is_exact for part in known), min(sum(part.share for part in known), 1))


class Translator:
    def __init__(self, dialect: Dialect, constants: Constants, operand_of: Callable[[Tree], Operand | None]) -> None:
        """`operand_of` gives the expressions that the source has."""
        self._dialect = dialect
        self._constants = constants
        self._operand_of = operand_of

    def condition(self, node: Tree, *, negated: bool = False) -> Condition | None:
        """None if nothing can be said. NOT moves inwards, as the opposite of too many rows would be too few."""
        kind, children = node["type"], node.get("children", [])
        if kind in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
            combined = all_of if (kind == "CONJUNCTION_AND") != negated else any_of
            return combined(self.condition(child, negated=negated) for child in children)
        if kind == "OPERATOR_NOT":
            return self.condition(children[0], negated=not negated)
        if kind in OPERATORS and node["class"] == "COMPARISON" and "right" in node:
            return self._comparison(node["left"], OPERATORS[kind], node["right"], negated)
        if kind == "COMPARE_BETWEEN":
            bounds = ((">=", node["lower"]), ("<=", node["upper"]))
            return (any_of if negated else all_of)(self._comparison(node["input"], *each, negated) for each in bounds)
        if kind in ("COMPARE_IN", "COMPARE_NOT_IN") and (operand := self._operand_of(children[0])):
            members = [self._constant(each, operand.column) for each in children[1 : _MOST_MEMBERS + 2]]
            return self._membership(operand, members, negated != (kind == "COMPARE_NOT_IN"))
        if node.get("subquery_type") == "ANY" and node["comparison_type"] == "COMPARE_EQUAL":
            operand = self._operand_of(node["child"])
            listed = (
                operand and operand.column.kind not in MOMENTS and self._constants.members(node["subquery"]["node"])
            )
            return self._membership(operand, listed, negated) if operand and listed else None
        if kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL") and (operand := self._operand_of(children[0])):
            return _null_test(operand, is_null=negated != (kind == "OPERATOR_IS_NULL"))
        if node.get("function_name") in ("~~", "!~~"):
            return self._like(*arguments_of(node), negated=negated != (node["function_name"] == "!~~"))
        if (operand := self._operand_of(node)) and operand.column.kind == "bool":
            return self._against(operand, "=", not negated)
        return None

    def _comparison(self, left: Tree, operator: str, right: Tree, negated: bool) -> Condition | None:
        operator = _NEGATED[operator] if negated else operator
        one, other = self._operand_of(left), self._operand_of(right)
        if one and other:
            return self._between_columns(one, operator, other)
        for side, operand, value, facing in (
            (left, one, right, operator),
            (right, other, left, _MIRRORED.get(operator, operator)),
        ):
            if operand:
                return self._against(operand, facing, self._constant(value, operand.column))
            if period := self._by_period(side, facing, value):
                return period
        return None

    def _constant(self, node: Tree, column: Column) -> object:
        value = self._constants.value(node)
        if isinstance(value, str) and column.kind in MOMENTS:
            # DuckDB reads a literal as a value of the column's type. What it does with other text is left to it.
            is_plain = re.fullmatch(r"\d{4}-\d\d-\d\d" + ("" if column.kind == "date" else "([ T].*)?"), value)
            is_zoned = column.kind == "timestamp" and re.search(r":\d\d.*[-+A-Za-z]", value)
            kind = {"date": "DATE", "timestamp": "TIMESTAMP", "instant": "TIMESTAMPTZ"}[column.kind]
            return self._constants.value(node, kind) if is_plain and not is_zoned else None
        return (
            self._constants.value(node, "TIMESTAMPTZ")
            if isinstance(value, date) and column.kind == "instant"
            else value
        )

    def _against(self, operand: Operand, operator: str, value: object) -> Condition | None:
        condition, column = self._compared(operand, operator, value), operand.column
        if condition and condition.is_exact and operator == "=" and column.is_parameter:
            [spelled] = as_text(cast_exact(from_python([value]), column.field.type)).to_pylist()
            return condition if spelled is None else condition._replace(equality=(column.written, spelled))
        return condition

    def _compared(self, operand: Operand, operator: str, value: object) -> Condition | None:
        kind, share = operand.column.kind, _SHARES.get(operator, _RANGE_SHARE)
        if kind == "text" and (literal := text_literal(value, operand.column)):
            return self._on_text(operand, operator, literal, share)
        if kind in (*EXACT_NUMBERS, "float") and (number := _number(value)) is not None:
            if kind == "float" or operand.column.is_loose or isinstance(value, float):
                return self._on_float(operand, operator, number, share)
            return self._on_number(operand, operator, number, share)
        if kind in MOMENTS and isinstance(value, date) and 1001 < value.year < 9998:
            return self._on_moment(operand, operator, value, share)
        if kind == "bool" and isinstance(value, bool) and operator in ("=", "<>"):
            return Condition(f"{operand.sql} {operator} {value}", True, 0.5)
        if kind == "uuid" and isinstance(value, str) and _UUID.fullmatch(value) and operator in ("=", "<>"):
            return Condition(f"{operand.sql} {operator} {self._literal('UUID', value)}", True, share)
        return None

    def _literal(self, type_name: str, value: object) -> str:
        if self._dialect.filters == "wider":
            # No spelling of a date works everywhere, so the driver is given it.
            return f":{DATE_PARAMETER}{value:%Y%m%d}"
        return f"{type_name} '{value}'" if self._dialect.has_typed_literals else f"'{value}'"

    def _on_float(self, operand: Operand, operator: str, number: Decimal, share: float) -> Condition | None:
        near, is_nan = _near(operand.sql, operator, number, share), self._dialect.is_nan
        if near and is_nan and operand.column.kind == "float" and operator in (">", ">="):
            return near._replace(sql=f"({near.sql} OR {is_nan.format(operand.sql)})")
        return near

    def _on_number(self, operand: Operand, operator: str, number: Decimal, share: float) -> Condition | None:
        places = getattr(operand.column.field.type, "scale", 0)
        if self._dialect.has_38_digits and -int(number.as_tuple().exponent) > places:
            # To meet more places, the source would have to round the column, or could overflow.
            rounded = number.quantize(Decimal(10) ** -places, ROUND_CEILING if operator in ("<", ">=") else ROUND_FLOOR)
            if rounded != number and operator in ("=", "<>"):
                return None
            number = rounded
        return Condition(f"{operand.sql} {operator} {number:f}", True, share)

    def _on_text(self, operand: Operand, operator: str, right: str, share: float) -> Condition | None:
        text = operand.column.as_text.format(operand.sql)
        plain, by_bytes = f"{text} {operator} {right}", f"{self._dialect.as_bytes.format(text)} {operator} {right}"
        if self._dialect.filters == "wider" and (operator not in ("=", "IN") or "''" in right):
            # Some databases have no empty text, and some write a quote in another way.
            return None
        if operator in ("=", "IN"):
            # The plain one lets the source use its index.
            return Condition(plain if operand.column.is_exact else f"{plain} AND {by_bytes}", True, share)
        if operator in ("<>", "NOT IN"):
            return Condition(plain if operand.column.is_exact else by_bytes, True, share)
        # SQLite may hold UTF-16, whose bytes are in another order.
        return None if self._dialect.like == "any case" else Condition(by_bytes, True, share)

    def _on_moment(self, operand: Operand, operator: str, value: date, share: float) -> Condition | None:
        column = operand.column
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        is_alike = bool(moment.tzinfo) == (column.kind == "instant")
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
        fits = moment.time() == time() if column.kind == "date" else not moment.microsecond
        if is_alike and fits and not column.is_loose:
            spelled = moment.date() if column.kind == "date" else moment
            written = self._dialect.instant_type if moment.tzinfo else column.kind.upper()
            return Condition(f"{operand.sql} {operator} {self._literal(written, spelled)}", True, share)
        margin = _DAY if moment.tzinfo or column.kind == "instant" else timedelta()
        days = moment.date() - margin, moment.date() + margin + _DAY
        first, last = (self._literal("DATE", day) for day in days)
        wider = _within(operand.sql, operator, f">= {first}", f"< {last}", share)
        if wider and self._dialect.is_no_date:
            return wider._replace(sql=f"({wider.sql} OR {self._dialect.is_no_date.format(operand.sql)})")
        return wider

    def _by_period(self, node: Tree, operator: str, other: Tree) -> Condition | None:
        """`year(d) = 2024` and `t::DATE = …`, as a range of the column itself."""
        arguments, function = arguments_of(node), node.get("function_name")
        is_year = function == "year" or (
            function == "date_part" and str(self._constants.value(arguments[0])).lower() == "year"
        )
        is_day = node["class"] == "CAST" and (node.get("type_expr") or {}).get("type_name", "").lower() == "date"
        operand = self._operand_of(arguments[-1] if is_year else node["child"]) if is_year or is_day else None
        if operand is None or operand.column.kind not in MOMENTS or operator == "<>":
            return None
        value = (
            self._constants.value(other) if is_year else self._constant(other, Column(operand.column.field, "", "date"))
        )
        if is_year and type(value) is int and 1001 < value < 9997:
            start, end = date(value, 1, 1), date(value + 1, 1, 1)
        elif is_day and type(value) is date and value.year < 9998:
            start, end = value, value + _DAY
        else:
            return None
        bounds = {"=": [(">=", start), ("<", end)], "<": [("<", start)], "<=": [("<", end)], ">": [(">=", end)]}
        if operand.column.kind != "instant":
            return all_of(self._against(operand, *bound) for bound in bounds.get(operator, [(">=", start)]))
        # A day more covers any zone.
        wider = all_of(
            self._against(operand, facing, datetime.combine(day + (_DAY if facing == "<" else -_DAY), time(), UTC))
            for facing, day in bounds.get(operator, [(">=", start)])
        )
        return wider and wider._replace(is_exact=False)

    def _membership(self, operand: Operand, members: Sequence[object], negated: bool) -> Condition | None:
        if len(members) > _MOST_MEMBERS:
            return None
        operator, column = "NOT IN" if negated else "IN", operand.column
        share = _SHARES["<>"] if negated else min(len(members) * _SHARES["="], 0.5)
        if len(members) == 1 and not negated and column.is_parameter:
            return self._against(operand, "=", members[0])
        texts = [text_literal(member, column) for member in members]
        if column.kind == "text" and all(texts):
            return self._on_text(operand, operator, f"({', '.join(map(str, texts))})", share)
        if (
            column.kind in EXACT_NUMBERS
            and not column.is_loose
            and all(type(each) is int and _number(each) is not None for each in members)
        ):
            return Condition(f"{operand.sql} {operator} ({', '.join(map(str, members))})", True, share)
        # DuckDB gives all members one type, which may be a float.
        if len(set(map(type, members))) > 1 or len(members) > 100:
            return None
        return (all_of if negated else any_of)(
            self._against(operand, "<>" if negated else "=", each) for each in members
        )

    def _like(self, subject: Tree, pattern_node: Tree, *, negated: bool) -> Condition | None:
        operand, like = self._operand_of(subject), self._dialect.like
        pattern = (
            operand
            and operand.column.kind == "text"
            and text_literal(self._constants.value(pattern_node), operand.column)
        )
        if not operand or not pattern or (like == "any case" and negated) or self._dialect.filters == "wider":
            return None
        if "_" in pattern and (like == "bytes" or not operand.column.is_unicode):
            return None
        text, operator = operand.column.as_text.format(operand.sql), "NOT LIKE" if negated else "LIKE"
        text = self._dialect.as_bytes.format(text) if like == "bytes" else text
        return Condition(f"{text} {operator} {pattern}", like != "any case", _SHARES[operator])

    def _between_columns(self, one: Operand, operator: str, other: Operand) -> Condition | None:
        first, second = one.column, other.column
        share = 1 if operator == "=" else 0.5
        if self._dialect.filters != "exact":
            return None
        are_numbers = first.kind in EXACT_NUMBERS and second.kind in EXACT_NUMBERS
        if are_numbers and self._dialect.has_38_digits:
            sizes = [number for each in (one, other) if (number := column_number(each.sql, each.column))]
            are_numbers = not any(each.may_overflow for each in alike(sizes, self._dialect))
        are_alike = first.kind == second.kind and first.kind in (*MOMENTS, "uuid", "bool")
        if (are_numbers or are_alike) and not (first.is_loose or second.is_loose):
            return Condition(f"{one.sql} {operator} {other.sql}", True, share)
        if (
            first.kind != "text"
            or second.kind != "text"
            or first.collation != second.collation
            or operator not in ("=", "<>")
        ):
            return None
        left, right = first.as_text.format(one.sql), second.as_text.format(other.sql)
        plain = f"{left} {operator} {right}"
        by_bytes = f"{self._dialect.as_bytes.format(left)} {operator} {self._dialect.as_bytes.format(right)}"
        if first.is_exact and second.is_exact:
            return Condition(plain, True, share)
        return Condition(f"{plain} AND {by_bytes}" if operator == "=" else by_bytes, True, share)


def _null_test(operand: Operand, *, is_null: bool) -> Condition | None:
    # The test of a composite value goes by its fields.
    if operand.column.kind == "other":
        return None
    # MySQL takes its zero date for NULL here, and a read of it must be refused.
    is_exact = operand.column.kind not in MOMENTS or not is_null
    return Condition(f"{operand.sql} IS {'' if is_null else 'NOT '}NULL", is_exact, 0.1 if is_null else 0.95)


def text_literal(value: object, column: Column | None = None) -> str | None:
    """As a literal. A backslash means other things to each database, and under each of its settings."""
    if (
        not isinstance(value, str)
        or "\\" in value
        or not value.isprintable()
        or not (column is None or column.is_unicode or value.isascii())
    ):
        return None
    return "'" + value.replace("'", "''") + "'"


def _number(value: object) -> Decimal | None:
    if isinstance(value, bool):
        return Decimal(value)
    with suppress(ArithmeticError):
        text = format(Decimal(str(value)), "f") if isinstance(value, int | float | Decimal) else value
        # SQLite reads a larger or longer number as a float.
        if isinstance(text, str) and _NUMBER.fullmatch(text) and abs(number := Decimal(text)) < 2**63:
            return number if "." not in text or len(number.as_tuple().digits) <= 15 else None
    return None


def _near(sql: str, operator: str, number: Decimal, share: float) -> Condition | None:
    """Sources round differently where a float meets a decimal."""
    with localcontext(prec=12):
        slack = max(abs(number) * _SLACK, _SLACK**2)
        return _within(sql, operator, f">= {number - slack:f}", f"<= {number + slack:f}", share)


def _within(sql: str, operator: str, lower: str, upper: str, share: float) -> Condition | None:
    bounds = {"=": [lower, upper], "<": [upper], "<=": [upper], ">": [lower], ">=": [lower]}.get(operator)
    return Condition(" AND ".join(f"{sql} {bound}" for bound in bounds), False, share) if bounds else None
