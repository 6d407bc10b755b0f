"""Casts that never change a value: what does not fit the target exactly becomes NULL.

A float counts as its shortest decimal spelling, so the float 19.99 fits decimal(12,2).
"""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.spelling import as_text, json_text, json_values, shortest_floats
from nl2sql_assets.columns.variants import has_values, is_settled, parts, spelling, with_items
from nl2sql_assets.project.type_names import MAX_DIGITS

LARGEST_EXACT_FLOAT = 2**53
_FLOAT_DIGITS = 15
FINITE_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?"
_NUMBER = re.compile(rf"{FINITE_NUMBER}|[+-]?(nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_SUB_MICROSECOND = re.compile(r"[.,]\d{6}0*[1-9]")


def cast_exact(array: pa.Array, target: pa.DataType) -> pa.Array:
    if array.type == target:
        return array
    if target == pa.string() and (spelled := spelling(array)) is not None:
        return spelled
    cast = [_cast_part(part, target) for _, part in parts(array) if has_values(part)]
    if not cast:
        return pa.nulls(len(array), target)
    return pc.coalesce(*cast) if len(cast) > 1 else cast[0]


def misfits(array: pa.Array, cast: pa.Array) -> pa.Array:
    """Which rows had a value that `cast_exact` could not keep."""
    had_value = pa.repeat(False, len(array))
    for _, part in parts(array):
        had_value = pc.or_(had_value, part.is_valid())
    return pc.and_(had_value, cast.is_null())


def _cast_part(array: pa.Array, target: pa.DataType) -> pa.Array:
    source = array.type
    if source == target:
        return array
    if target == pa.string():
        return as_text(array) if is_settled(source) else _open_lists_as_text(array)
    if pa.types.is_list(source) and pa.types.is_list(target):
        items = array.flatten()
        cast = cast_exact(items, target.value_type)
        lists = with_items(array, cast)
        spoiled = pc.list_parent_indices(lists).filter(misfits(items, cast))
        rows = pa.array(range(len(lists)), spoiled.type)
        return lists.take(pc.if_else(pc.is_in(rows, spoiled), None, rows))
    if pa.types.is_list(source) or pa.types.is_list(target):
        return pa.nulls(len(array), target)
    with suppress(pa.ArrowInvalid):
        if (cast := _cast_in_bulk(array, target)) is not None:
            return cast
    if pa.types.is_temporal(source):
        array = as_text(array) if pa.types.is_temporal(target) else pa.nulls(len(array))
    values = shortest_floats(array).to_pylist()
    return pa.array([None if value is None else _cast_value(value, target) for value in values], target)


def _cast_in_bulk(array: pa.Array, target: pa.DataType) -> pa.Array | None:
    """The casts for which Arrow raises rather than lose anything."""
    source, types = array.type, pa.types
    if types.is_decimal(target):
        if types.is_float64(source) and (short := _short_decimals(array, target)) is not None:
            return short
        if types.is_integer(source):
            array = array.cast(pa.decimal128(MAX_DIGITS, 0))
        elif types.is_floating(source):
            if pc.max(pc.abs(array)).as_py() > LARGEST_EXACT_FLOAT:
                return None
            array = array.cast(pa.string())
        if types.is_string(array.type):
            # Arrow's parser wraps around on long numbers.
            plain = rf"^-?\d{{1,{max(MAX_DIGITS - target.scale, 1)}}}(\.\d{{1,{max(target.scale, 1)}}})?$"
            usable = target.scale < MAX_DIGITS and _all_match(array, plain)
            return array.cast(target) if usable else None
        if types.is_decimal(array.type):
            return array.cast(pa.decimal256(2 * MAX_DIGITS, target.scale)).cast(target)
    if types.is_int64(target) and types.is_string(source):
        return array.cast(target) if _all_match(array, r"^-?\d+$") else None
    if types.is_float64(target) and (types.is_integer(source) or types.is_floating(source)):
        return shortest_floats(array).cast(target)
    if types.is_int64(target) and (types.is_boolean(source) or types.is_decimal(source)):
        return array.cast(target)
    if types.is_timestamp(target) and (types.is_date(source) or types.is_timestamp(source)):
        loses_zone = getattr(source, "tz", None) and not target.tz
        return None if loses_zone else array.cast(target)
    if types.is_time(source) and types.is_time(target):
        return array.cast(target)
    if types.is_string(source) and (types.is_date(target) or types.is_timestamp(target)):
        return None if pc.any(pc.starts_with(array, "0000")).as_py() else array.cast(target)
    return None


def _short_decimals(floats: pa.Array, target: pa.DataType) -> pa.Array | None:
    """Without spelling them, where all have at most 15 digits: no two such decimals are the same float."""
    if target.scale > _FLOAT_DIGITS:
        return None
    unit = 10.0**target.scale
    scaled = pc.floor(pc.add(pc.multiply(floats, unit), 0.5))
    is_short = pc.max(pc.abs(scaled)).as_py() < 10 ** min(target.precision, _FLOAT_DIGITS)
    if is_short and pc.all(pc.equal(pc.divide(scaled, unit), floats)).as_py():
        return scaled.cast(pa.int64()).cast(pa.decimal128(MAX_DIGITS, 0)).view(target)
    return None


def _cast_value(value: Any, target: pa.DataType) -> Any:
    if isinstance(value, bytes) or pa.types.is_binary(target) or pa.types.is_null(target):
        return None
    if pa.types.is_boolean(target):
        return _BOOLEANS.get(value.lower()) if isinstance(value, str) else {0: False, 1: True}.get(value)
    if pa.types.is_temporal(target):
        with suppress(ValueError, OverflowError):
            return _moment(value, target) if isinstance(value, str) else None
        return None
    if isinstance(value, str) and not _NUMBER.fullmatch(value):
        return None
    # Beyond 2^53 a float's shortest spelling is no longer the whole number that it holds.
    spelled = isinstance(value, float) and abs(value) <= LARGEST_EXACT_FLOAT
    return _number(Decimal(repr(value) if spelled else value), target)


def _number(number: Decimal, target: pa.DataType) -> Any:
    if pa.types.is_floating(target):
        nearest = float(number)
        if not number.is_finite():
            return nearest
        held = pa.scalar(nearest, target).as_py() == nearest and math.isfinite(nearest)
        return nearest if held and number in (Decimal(repr(nearest)), Decimal(nearest)) else None
    if not number.is_finite() or (number and abs(number.adjusted()) > MAX_DIGITS):
        return None
    scale = getattr(target, "scale", 0)
    numerator, denominator = number.as_integer_ratio()
    scaled, remainder = divmod(numerator * 10**scale, denominator)
    if pa.types.is_integer(target):
        return scaled if not remainder and -(2**63) <= scaled < 2**63 else None
    return Decimal(f"{scaled}E-{scale}") if not remainder and abs(scaled) < 10**target.precision else None


def _moment(text: str, target: pa.DataType) -> date | time | None:
    if _SUB_MICROSECOND.search(text):
        return None
    if pa.types.is_time(target):
        clock = time.fromisoformat(text)
        return None if clock.tzinfo else clock
    moment = datetime.fromisoformat(text)
    if getattr(target, "tz", None):
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    if moment.tzinfo:
        return None
    if pa.types.is_date(target):
        return moment.date() if moment.time() == time() else None
    return moment


def _open_lists_as_text(lists: pa.Array) -> pa.Array:
    rows = json_values(with_items(lists, cast_exact(lists.flatten(), pa.string())))
    return pa.array([None if row is None else json_text(row) for row in rows], pa.string())


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern)).as_py())
