"""A selection as DuckDB's SQL. Columns are named by their places, and all that a user wrote is a parameter."""

import base64
import math
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_FLOOR, Context, Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa

from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.names import type_name
from nl2sql_assets.columns.spelling import json_strings
from nl2sql_assets.errors import nearest
from nl2sql_assets.storage.artifacts.selection import COMPARISONS, NULL_TESTS, BadSelection, Filter, Selection
from nl2sql_assets.storage.artifacts.spelling_sql import is_bytes, is_text, may_contain, spelled

ROW_NUMBER = "row_number_in_file"
_INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_NOT_FINITE = ("nan", "infinity", "-infinity")
_EXACT = Context(prec=100)
_EXAMPLES = {
    "int": "a whole number, such as 42",
    "decimal": "a number, such as 19.99",
    "float": "a number, such as 19.99",
    "float32": "a number, such as 19.99",
    "bool": "true or false",
    "bytes": "base64 text",
    "date": "a date, such as 2025-01-31",
    "time": "a time, such as 09:30:00",
    "timestamp": "a date and time with no zone, such as 2025-01-31T09:30:00",
    "timestamptz": "a date and time, such as 2025-01-31T09:30:00+01:00",
}


def column_sql(place: int) -> str:
    return f"c{place}"


class Conditions:
    """Refuses a selection that does not fit these columns."""

    def __init__(self, selection: Selection, schema: pa.Schema) -> None:
        self._schema = schema
        self._zone = ZoneInfo(selection.time_zone or "UTC")
        self.parameters: dict[str, object] = {}
        tests = [self._filter(each) for each in selection.filters]
        if selection.search:
            tests.append(" OR ".join(self._contains(place, selection.search) for place in range(len(schema))))
        self.where = " AND ".join(f"({test})" for test in tests) or "true"
        # With no ORDER BY, DuckDB keeps the file's order.
        self.order_by = ""
        if selection.sort is not None:
            direction = "DESC NULLS FIRST" if selection.descending else "ASC NULLS LAST"
            self.order_by = f"ORDER BY {column_sql(self._place(selection.sort))} {direction}, {ROW_NUMBER}"

    def _place(self, name: str) -> int:
        if name not in self._schema.names:
            raise BadSelection(f"This result has no column '{name[:200]}'. {nearest(name[:200], self._schema.names)}")
        return int(self._schema.names.index(name))

    def _bound(self, value: object, sql_type: str) -> str:
        name = f"p{len(self.parameters)}"
        self.parameters[name] = value
        return f"CAST(${name} AS {sql_type})"

    def _filter(self, wanted: Filter) -> str:
        place = self._place(wanted.column)
        column, kind = column_sql(place), self._schema.field(place).type
        if wanted.operator in NULL_TESTS:
            return f"{column} {NULL_TESTS[wanted.operator]}"
        if wanted.operator == "contains":
            return self._contains(place, wanted.value)
        if pa.types.is_null(kind):
            return "false"
        try:
            if pa.types.is_timestamp(kind) and _DAY.fullmatch(wanted.value):
                return self._against_a_day(column, kind, wanted)
            if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
                return self._exact_comparison(column, kind, wanted)
            return f"{column} {COMPARISONS[wanted.operator]} {self._bound(*_typed(wanted.value, kind))}"
        except (ValueError, OverflowError):
            raise _not_of_its_type(wanted.column, kind) from None

    def _contains(self, place: int, text: str) -> str:
        kind = self._schema.field(place).type
        if not may_contain(kind, text):
            return "false"
        cell, wanted = spelled(column_sql(place), kind), self._bound(text, "VARCHAR")
        if not text.isascii():
            # Some letters have two small forms, as σ and ς.  # noqa: RUF003
            cell, wanted = f"upper({cell})", f"upper({wanted})"
        return f"contains(lower({cell}), lower({wanted}))"

    def _against_a_day(self, column: str, kind: pa.DataType, wanted: Filter) -> str:
        def before(day: date) -> str:
            midnight = datetime.combine(day, time(), self._zone if kind.tz else None)
            return f"{column} < {self._bound(*_moment(midnight.isoformat(), kind))}"

        day = date.fromisoformat(wanted.value)
        if wanted.operator in ("lt", "gte"):
            return f"{'NOT ' * (wanted.operator == 'gte')}{before(day)}"
        up_to = f"{column} IS NOT NULL" if day == date.max else before(day + timedelta(days=1))
        if wanted.operator in ("lte", "gt"):
            return up_to if wanted.operator == "lte" else f"{column} IS NOT NULL AND NOT ({up_to})"
        return f"{'NOT ' * (wanted.operator == 'ne')}({up_to} AND NOT {before(day)}) AND {column} IS NOT NULL"

    def _exact_comparison(self, column: str, kind: pa.DataType, wanted: Filter) -> str:
        """A number with more digits than the column has is compared as it is, never rounded to fit."""
        if not (_NUMBER if pa.types.is_decimal(kind) else _INTEGER).fullmatch(wanted.value):
            raise ValueError
        number = Decimal(wanted.value)
        sql_type, step, least, most = _range_of(kind)
        below = min(max(number, least), most).quantize(step, ROUND_FLOOR, _EXACT)
        if below == number:
            return f"{column} {COMPARISONS[wanted.operator]} {self._bound(format(below, 'f'), sql_type)}"
        any_value = f"{column} IS NOT NULL"
        if wanted.operator in ("eq", "ne"):
            return any_value if wanted.operator == "ne" else "false"
        wants_less = wanted.operator in ("lt", "lte")
        if number < least:
            return "false" if wants_less else any_value
        return f"{column} {'<=' if wants_less else '>'} {self._bound(format(below, 'f'), sql_type)}"


def _range_of(kind: pa.DataType) -> tuple[str, Decimal, Decimal, Decimal]:
    """DuckDB's name for the type, the step between its values, and the least and the most of them."""
    if pa.types.is_decimal(kind):
        most = Decimal(10**kind.precision - 1).scaleb(-kind.scale, _EXACT)
        return f"DECIMAL({kind.precision},{kind.scale})", Decimal(1).scaleb(-kind.scale), most.copy_negate(), most
    if kind == pa.uint64():
        return "UBIGINT", Decimal(1), Decimal(0), Decimal(2**64 - 1)
    return "BIGINT", Decimal(1), Decimal(-(2**63)), Decimal(2**63 - 1)


def _typed(text: str, kind: pa.DataType) -> tuple[object, str]:
    """The value to bind, and its type in DuckDB. A ValueError if the text is no such value."""
    if is_text(kind):
        return text, "VARCHAR"
    if is_bytes(kind):
        return base64.b64decode(text, validate=True), "BLOB"
    if pa.types.is_boolean(kind) and text.lower() in ("true", "false"):
        return text, "BOOLEAN"
    if pa.types.is_floating(kind):
        is_number = _NUMBER.fullmatch(text) and math.isfinite(pa.scalar(float(text), kind).as_py())
        if is_number or text.lower() in _NOT_FINITE:
            return text, "FLOAT" if kind == pa.float32() else "DOUBLE"
    if pa.types.is_date(kind):
        return _iso(pa.array([text]).cast(pa.date32())), "DATE"
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return _moment(text, kind)
    raise ValueError


def _moment(text: str, kind: pa.DataType) -> tuple[str, str]:
    unit, suffix = ("ns", "_NS") if kind.unit == "ns" else ("us", "")
    if pa.types.is_time(kind):
        # Arrow parses a time only as part of a timestamp.
        return _iso(pa.array([f"1970-01-01 {text}"]).cast(pa.timestamp(unit)).cast(pa.time64(unit))), "TIME" + suffix
    if not kind.tz:
        return _iso(pa.array([text]).cast(pa.timestamp(unit))), "TIMESTAMP" + suffix
    try:
        instant = pa.array([text]).cast(pa.timestamp(unit, "UTC"))
    except pa.ArrowInvalid:
        instant = pa.array([text]).cast(pa.timestamp(unit)).cast(pa.timestamp(unit, "UTC"))
    return _iso(instant), "TIMESTAMPTZ" + suffix


def _iso(one_value: pa.Array) -> str:
    return str(json_strings(one_value)[0].as_py())


def _not_of_its_type(column: str, kind: pa.DataType) -> BadSelection:
    name = type_name(from_arrow(pa.nulls(0, kind)).type)
    if example := _EXAMPLES.get(re.split(r"[(\[]", name)[0]):
        return BadSelection(f"The filter on '{column}' needs {example}, as the column's type is {name}.")
    return BadSelection(f"Column '{column}' is a {name}, which cannot be compared. Use contains, null or notnull.")
