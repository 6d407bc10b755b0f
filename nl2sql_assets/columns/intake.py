"""From what a source has (Arrow arrays, Python values, a database's text) to columns for the type rule."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ
from nl2sql_assets.columns.spelling import NumberText, iso_duration, json_text
from nl2sql_assets.columns.variants import JSON, NUMBER, UNFIT, is_variant, variant, with_items
from nl2sql_assets.project.type_names import MAX_DIGITS

_PLAIN = {
    NoneType: pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
}
_STORED = {*_PLAIN.values(), pa.float32(), pa.time64("us"), TIMESTAMP, TIMESTAMPTZ}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def as_batches(rows: pa.RecordBatch | pa.Table) -> list[pa.RecordBatch]:
    """At least one batch, so that an empty table still declares its types."""
    return [rows] if isinstance(rows, pa.RecordBatch) else rows.to_batches() or [empty_batch(rows.schema)]


def from_arrow(array: pa.Array) -> pa.Array:
    """The same values in one of the types that we store, or in a variant."""
    kind, types = array.type, pa.types
    if kind in _STORED or is_variant(kind):
        return array
    if types.is_decimal(kind):
        if kind.precision <= MAX_DIGITS and 0 <= kind.scale <= kind.precision:
            return array.cast(pa.decimal128(kind.precision, kind.scale))
        return variant({NUMBER: array.cast(pa.string())})
    if types.is_integer(kind):
        return _first_exact_cast(array, pa.int64(), pa.decimal128(MAX_DIGITS, 0))
    if types.is_dictionary(kind):
        return from_arrow(from_arrow(array.dictionary).take(array.indices))
    if types.is_large_string(kind) or types.is_string_view(kind):
        return array.cast(pa.string())
    if types.is_large_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return array.cast(pa.binary())
    if types.is_timestamp(kind):
        zone = kind.tz and "UTC"
        return _first_exact_cast(array, pa.timestamp("us", zone), pa.timestamp("ns", zone))
    if types.is_time(kind):
        return _first_exact_cast(array, pa.time64("us"), pa.time64("ns"))
    if types.is_date64(kind):
        return _first_exact_cast(array, pa.date32(), TIMESTAMP)
    if types.is_float16(kind):
        return array.cast(pa.float32())
    if types.is_duration(kind):
        ticks = array.cast(pa.int64()).to_pylist()
        scale = _NANOSECONDS[kind.unit]
        return pa.array([None if tick is None else iso_duration(tick * scale) for tick in ticks], pa.string())
    if hasattr(array, "value_lengths") and not types.is_map(kind):
        return with_items(array, from_arrow(array.flatten()))
    return from_python(array.to_pylist())


def from_python(values: Sequence[Any], declared: pa.DataType | None = None) -> pa.Array:
    """Python values, none coerced into another's type. `declared` types a column with no values."""
    classes = set(map(type, values)) - {NoneType}
    if not classes:
        return pa.nulls(len(values), declared or pa.null())
    if len(classes) == 1 and (plain := _PLAIN.get(next(iter(classes)))):
        with suppress(OverflowError, UnicodeEncodeError):
            return pa.array(values, plain)
    if classes == {NumberText}:
        return variant({NUMBER: pa.array(values, pa.string())})
    if classes == {int, NumberText}:
        return variant({NUMBER: pa.array([None if value is None else str(value) for value in values], pa.string())})
    if classes <= {dict, list}:
        return variant({JSON: pa.array([None if value is None else json_text(value) for value in values], pa.string())})
    if classes == {int, float}:
        # Arrow refuses an integer that a float cannot hold.
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values, pa.float64())
    by_kind: dict[Any, list[Any]] = {}
    for row, value in enumerate(values):
        if value is not None:
            kind, held = _classify(value)
            if kind not in by_kind:
                by_kind[kind] = [None] * len(values)
            by_kind[kind][row] = held
    built = {
        str(kind): pa.array(held, pa.string() if isinstance(kind, str) else kind)
        for kind, held in sorted(by_kind.items(), key=lambda item: str(item[0]))
    }
    plain_only = len(by_kind) == 1 and not isinstance(next(iter(by_kind)), str)
    return next(iter(built.values())) if plain_only else variant(built)


def from_text(text: pa.Array, declared: pa.DataType) -> pa.Array:
    """A database's text for values of the declared type. What that type cannot hold stays text."""
    with suppress(pa.ArrowInvalid):
        return _parse(text, declared)
    distinct = pc.unique(text.drop_null())
    unfit = pc.is_in(text, pa.array(_unparsable(distinct, declared), pa.string()))
    nothing = pa.scalar(None, pa.string())
    return variant(
        {"value": _parse(pc.if_else(unfit, nothing, text), declared), UNFIT: pc.if_else(unfit, text, nothing)}
    )


def _parse(text: pa.Array, declared: pa.DataType) -> pa.Array:
    if pa.types.is_time(declared):
        # Arrow parses a time only as part of a timestamp.
        return pc.binary_join_element_wise("1970-01-01 ", text, "").cast(TIMESTAMP).cast(declared)
    # Arrow takes year 0, which no calendar that reads our files has.
    if pa.types.is_temporal(declared) and pc.any(pc.starts_with(text, "0000")).as_py():
        raise pa.ArrowInvalid
    return text.cast(declared)


def _unparsable(text: pa.Array, declared: pa.DataType) -> list[str]:
    with suppress(pa.ArrowInvalid):
        _parse(text, declared)
        return []
    if len(text) == 1:
        return list(text.to_pylist())
    half = len(text) // 2
    return _unparsable(text[:half], declared) + _unparsable(text[half:], declared)


def _first_exact_cast(array: pa.Array, preferred: pa.DataType, wider: pa.DataType) -> pa.Array:
    try:
        return array.cast(preferred)
    except pa.ArrowInvalid:
        return array.cast(wider)


def _classify(value: Any) -> tuple[pa.DataType | str, Any]:
    if isinstance(value, NumberText | Decimal) or (type(value) is int and not -(2**63) <= value < 2**63):
        return NUMBER, str(value)
    if isinstance(value, str):
        valid = value.encode(errors="backslashreplace").decode()
        return (pa.string() if valid == value else UNFIT), valid
    if type(value) in _PLAIN:
        return _PLAIN[type(value)], value
    if isinstance(value, dict | list | tuple):
        return JSON, json_text(value)
    if isinstance(value, datetime):
        return (TIMESTAMP, value) if value.utcoffset() is None else (TIMESTAMPTZ, value.astimezone(UTC))
    if isinstance(value, time) and value.tzinfo is None:
        return pa.time64("us"), value
    if isinstance(value, timedelta):
        return pa.string(), iso_duration(value // timedelta(microseconds=1) * 1000)
    if isinstance(value, bytearray | memoryview):
        return pa.binary(), bytes(value)
    return pa.string(), str(value)
