"""Arithmetic on exact numbers, written so that a source rounds nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from nl2sql_assets.databases.dialect import Dialect
from nl2sql_assets.planner.tables import EXACT_NUMBERS, Column
from nl2sql_assets.project.type_names import MAX_DIGITS

# MySQL keeps 30 places, and a sum needs room before the point.
MOST_PLACES = 18
INTEGER_DIGITS = 19
# An operand that must be narrowed keeps at least this many digits before the point.
_LEAST_WHOLE = 16


class Number(NamedTuple):
    sql: str
    # Digits before the point, and after it. An integer has None.
    whole: int
    places: int | None
    # Whether some value of its columns would make it fail.
    may_overflow: bool = False

    @property
    def digits(self) -> int:
        return self.whole + (self.places or 0)


def column_number(sql: str, column: Column) -> Number | None:
    kind = column.field.type
    if column.kind not in EXACT_NUMBERS or str(kind) == "null":
        return None
    return (
        Number(sql, INTEGER_DIGITS, None)
        if column.kind == "int"
        else Number(sql, kind.precision - kind.scale, kind.scale)
    )


def literal_number(text: str) -> Number | None:
    whole, point, places = text.lstrip("-").partition(".")
    if not (whole + places).isdigit() or len(text) > 15:
        return None
    return Number(
        f"({text})" if "-" in text else text,
        max(len(whole), 1) if point else 10 + len(whole) // 10 * 9,
        len(places) if point else None,
    )


def combined(left: Number, operator: str, right: Number, dialect: Dialect) -> Number | None:
    """For +, - and *."""
    given = [each.places for each in (left, right) if each.places is not None]
    places = None if not given else sum(given) if operator == "*" else max(given)
    if (places or 0) > MOST_PLACES:
        return None
    narrow, wide = sorted((left, right), key=lambda each: each.whole)
    added = narrow.whole if operator == "*" else 1
    whole = wide.whole
    if dialect.has_38_digits:
        if whole + added + (places or 0) >= dialect.wide_digits:
            whole = max(whole, dialect.wide_digits - (wide.places or 0))
        whole = min(whole, MAX_DIGITS - (places or 0) - added)
        if whole < min(wide.whole, _LEAST_WHOLE) or (operator != "*" and whole < narrow.whole):
            return None
        # Integers would be worked out in 32 or 64 bits.
        if whole != wide.whole or wide.places is None or dialect.wide_digits:
            sized = _as_decimal(wide, whole, wide.places or 0)
            left, right = (sized, right) if wide is left else (left, sized)
    may_overflow = left.may_overflow or right.may_overflow
    return Number(f"({left.sql} {operator} {right.sql})", whole + added, places, may_overflow)


def alike(numbers: Sequence[Number], dialect: Dialect) -> list[Number]:
    """With one size, for numbers that meet, as the branches of a CASE do."""
    places = max((each.places for each in numbers if each.places is not None), default=None)
    whole = max(each.whole for each in numbers)
    if dialect.has_38_digits and whole + (places or 0) > MAX_DIGITS:
        return [_as_decimal(each, MAX_DIGITS - (places or 0), places or 0) for each in numbers]
    return [each._replace(whole=whole, places=places) for each in numbers]


def total(number: Number, dialect: Dialect) -> Number:
    # Trino's sum of integers ends at 64 bits.
    is_narrow = dialect.has_38_digits and number.places is None
    summed = _as_decimal(number, number.whole, 0) if is_narrow else number
    return Number(f"sum({summed.sql})", MAX_DIGITS - (number.places or 0), number.places)


def _as_decimal(number: Number, whole: int, places: int) -> Number:
    sql = f"CAST({number.sql} AS DECIMAL({whole + places},{places}))"
    return Number(sql, whole, places, number.may_overflow or whole < number.whole)
