"""How values are written as text and as JSON."""

import base64
import json
import math
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from json.encoder import encode_basestring
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_CONSTANTS = {True: "true", False: "false", None: "null"}
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class NumberText(str):
    """A number exactly as a JSON document wrote it. Pass the class as `parse_float`."""

    __slots__ = ()


def as_text(array: pa.Array) -> pa.Array:
    """Plain values as text, spelled as PostgreSQL spells them, so that nothing is lost."""
    kind = array.type
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        text = pc.replace_substring_regex(_clock_text(array), r"(\.\d*[1-9])0+$|\.0+$", r"\1")
        return _suffixed(text, "+00") if getattr(kind, "tz", None) else text
    if pa.types.is_decimal(kind):
        # Arrow writes small values as 1E-8.
        return _each(array, lambda value: format(value, "f")) if kind.scale > 6 else array.cast(pa.string())
    if pa.types.is_floating(kind):
        # A whole float is spelled as the integer is, so an integer can wait in a float column and lose nothing.
        return _each(shortest_floats(array), lambda value: _NOT_FINITE.get(repr(value), repr(value).removesuffix(".0")))
    if pa.types.is_binary(kind):
        return _each(array, lambda value: "\\x" + value.hex())
    if pa.types.is_list(kind):
        return pa.array([None if row is None else json_text(row) for row in json_values(array)], pa.string())
    return array.cast(pa.string())


def json_values(array: pa.Array) -> list[Any]:
    """Stored values as the Python values of a page's JSON."""
    kind = array.type
    if pa.types.is_list(kind):
        items = iter(json_values(array.flatten()))
        return [None if size is None else list(islice(items, size)) for size in array.value_lengths().to_pylist()]
    if pa.types.is_floating(kind):
        values = shortest_floats(array).to_pylist()
        return [_NOT_FINITE.get(repr(value), value) for value in values]
    return list(json_strings(array).to_pylist())


def json_strings(array: pa.Array) -> pa.Array:
    """Decimals, dates, times and bytes as the strings that stand for them in JSON; other types unchanged."""
    kind = array.type
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        text = pc.replace_substring_regex(pc.replace_substring(_clock_text(array), " ", "T"), r"\.0+$", "")
        return _suffixed(text, "+00:00") if getattr(kind, "tz", None) else text
    if pa.types.is_binary(kind):
        return _each(array, lambda value: base64.b64encode(value).decode())
    return as_text(array) if pa.types.is_decimal(kind) or pa.types.is_date(kind) else array


def json_text(value: Any) -> str:
    """Compact JSON in which every number keeps all its digits."""
    kind = type(value)
    if kind is str:
        text = encode_basestring(value)
        # Half a surrogate pair is valid in JSON, as an escape, but not in UTF-8.
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()
    if kind is int or kind is NumberText:
        return str(value)
    if kind is bool or value is None:
        return _CONSTANTS[value]
    if isinstance(value, dict):
        return "{" + ",".join([f"{json_text(str(key))}:{json_text(item)}" for key, item in value.items()]) + "}"
    if kind is pa.MonthDayNano:
        return json_text(iso_interval(*value))
    if isinstance(value, list | tuple):
        return "[" + ",".join([json_text(item) for item in value]) + "]"
    if isinstance(value, Decimal) and value.is_finite():
        return format(value, "f")
    if isinstance(value, float) and not math.isfinite(value):
        value = _NOT_FINITE[repr(value)]
    return json.dumps(value, ensure_ascii=False, default=_json_default)


def iso_duration(nanoseconds: int) -> str:
    sign = -1 if nanoseconds < 0 else 1
    days, rest = divmod(abs(nanoseconds), 86_400 * 10**9)
    return iso_interval(0, sign * days, sign * rest)


def iso_interval(months: int, days: int, nanoseconds: int) -> str:
    """As PostgreSQL spells it: each of the three parts has its own sign, and none is carried into another."""
    years, odd_months = divmod(abs(months), 12)
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    second = f"{seconds % 60}.{fraction:09}".rstrip("0").rstrip(".")
    calendar = _amounts(months, Y=years, M=odd_months) + _amounts(days, D=abs(days))
    clock = _amounts(nanoseconds, H=seconds // 3600, M=seconds // 60 % 60, S=second)
    if clock:
        return f"P{calendar}T{clock}"
    return f"P{calendar}" if calendar else "PT0S"


def _amounts(total: int, **by_unit: int | str) -> str:
    sign = "-" if total < 0 else ""
    return "".join(f"{sign}{amount}{unit}" for unit, amount in by_unit.items() if str(amount) != "0")


def shortest_floats(array: pa.Array) -> pa.Array:
    """As float64, such that a float32 prints as 0.1 and not as 0.10000000149011612."""
    return array.cast(pa.string()).cast(pa.float64()) if array.type == pa.float32() else array


def _json_default(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return iso_duration(value // timedelta(microseconds=1) * 1000)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _clock_text(array: pa.Array) -> pa.Array:
    naive = array.cast(pa.timestamp(array.type.unit)) if pa.types.is_timestamp(array.type) else array
    return naive.cast(pa.string())


def _suffixed(text: pa.Array, suffix: str) -> pa.Array:
    return pc.binary_join_element_wise(text, suffix, "")


def _each(array: pa.Array, spell: Any) -> pa.Array:
    return pa.array([None if value is None else spell(value) for value in array.to_pylist()], pa.string())
