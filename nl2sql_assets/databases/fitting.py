"""Values as a column will hold them. Databases round and trim in silence, so the fit is decided here."""

from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.names import parse_type
from nl2sql_assets.columns.variants import has_values
from nl2sql_assets.databases.arrays import array_literals
from nl2sql_assets.databases.column_type import NUMBERS, ColumnType, family_of, stored_type

# With no leading zero or plus sign: the text 00123 is a code, and a number would lose its zeros.
_NUMBER = r"^(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d{1,4})?|NaN|-?Infinity)$"
_LOOKS_LIKE_A_NUMBER = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"
_WHOLE = pa.decimal128(38, 0)
# Any decimal of this many digits is the shortest spelling of some float.
_FLOAT_DIGITS = 15


class Fit(NamedTuple):
    values: pa.Array
    # The first row that the column cannot hold exactly.
    misfit: int | None
    # The rule that this row breaks, where the column's declaration does not say it all.
    rule: str | None = None


def fit(values: pa.Array, column: ColumnType) -> Fit:
    held = held_values(values, column)
    row = pc.index(misfits(values, held), True).as_py() if held.null_count else -1
    if row < 0:
        return Fit(held, None)
    unchecked = held_values(values.slice(row, 1), replace(column, checks=()))
    for check in column.checks:
        if has_values(unchecked) and not check.passes(unchecked)[0].as_py():
            return Fit(held, row, check.rule)
    return Fit(held, row)


def held_values(values: pa.Array, column: ColumnType) -> pa.Array:
    """The values in the form that the column takes, and NULL for those that it cannot hold."""
    if not has_values(values):
        return pa.nulls(len(values), pa.string())
    if item := column.item:
        return array_literals(values, lambda items: held_values(items, item))
    held = _numbers(values, column) if column.family in NUMBERS else _others(values, column)
    for check in column.checks:
        held = _where(check.passes(held), held)
    return held


def number_texts(values: pa.Array) -> pa.Array:
    """Each number in plain notation, and NULL for what is no number."""
    text = cast_exact(values, pa.string())
    text = _where(pc.match_substring_regex(text, _NUMBER), text)
    if pc.any(pc.match_substring(text, "e", ignore_case=True)).as_py():
        return pa.array([number and format(Decimal(number), "f") for number in text.to_pylist()], pa.string())
    return text


def scale_needed(values: pa.Array) -> int:
    fractions = pc.replace_substring_regex(number_texts(values), r"^[^.]*\.?", "")
    return int(pc.max(pc.binary_length(fractions)).as_py() or 0)


def _untyped(values: pa.Array, column: ColumnType) -> pa.Array:
    family = family_of(stored_type(values))
    if family in NUMBERS:
        return values if family == "integer" else _floats(values, column)
    held = _others(values, replace(column, family=family))
    if family == "text" and column.family == "loose":
        return _where(pc.invert(pc.match_substring_regex(held, _LOOKS_LIKE_A_NUMBER)), held)
    return held


def _others(values: pa.Array, column: ColumnType) -> pa.Array:
    if column.family in ("any", "loose"):
        return _untyped(values, column)
    held = cast_exact(values, parse_type(column.family))
    if column.family == "text" and column.size is not None:
        return _where(pc.less_equal(pc.utf8_length(held), column.size), held)
    if column.family in ("time", "timestamp", "timestamptz") and column.scale < 6:
        return _where(pc.equal(pc.floor_temporal(held, 10 ** (6 - column.scale), "microsecond"), held), held)
    return held


def _numbers(values: pa.Array, column: ColumnType) -> pa.Array:
    if column.family == "integer":
        return _integers(values, column)
    if column.family == "decimal":
        return _decimals(values, column)
    if column.family == "float":
        return _floats(values, column)
    if pa.types.is_integer(values.type):
        return values
    if pa.types.is_floating(values.type):
        return _floats(values, column)
    # One column of integers and floats side by side, which only text can carry in one array.
    whole = _integers(values, column).cast(pa.string())
    return pc.coalesce(whole, _floats(values, column).cast(pa.string()))


def _integers(values: pa.Array, column: ColumnType) -> pa.Array:
    span = 2 ** (column.size or 64)
    low = 0 if column.unsigned else -span // 2
    high = low + span - 1
    if values.type == pa.int64():
        least, most = pc.min_max(values).as_py().values()
        if low <= least and most <= high:
            return values
    text = pc.replace_substring_regex(number_texts(values), r"\.0+$", "")
    whole = _where(pc.match_substring_regex(text, r"^-?\d{1,20}$"), text).cast(_WHOLE)
    lowest, highest = (pa.scalar(Decimal(bound), _WHOLE) for bound in (low, high))
    return _where(pc.and_(pc.greater_equal(whole, lowest), pc.less_equal(whole, highest)), whole)


def _decimals(values: pa.Array, column: ColumnType) -> pa.Array:
    text = number_texts(values)
    if column.size is None:
        return text
    digits = max(column.size - column.scale, 0)
    sign = "" if column.unsigned else "-?"
    pattern = rf"^({sign}(0|\d{{0,{digits}}})(\.\d{{0,{column.scale}}}0*)?{'|NaN' if column.nan else ''})$"
    return _where(pc.match_substring_regex(text, pattern), text)


def _floats(values: pa.Array, column: ColumnType) -> pa.Array:
    if values.type == pa.float64():
        held = values
    else:
        text = number_texts(values)
        short = (pc.max(pc.binary_length(text)).as_py() or 0) <= _FLOAT_DIGITS
        held = text.cast(pa.float64()) if short else cast_exact(text, pa.float64())
    if column.size == 32:
        narrowed = held.cast(pa.float32(), safe=False).cast(pa.string()).cast(pa.float64())
        held = _where(pc.or_(pc.equal(narrowed, held), pc.is_nan(held)), held)
    if not column.nan:
        held = _where(pc.invert(pc.is_nan(held)), held)
    return held if column.infinity else _where(pc.invert(pc.is_inf(held)), held)


def _where(kept: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(kept, values, pa.scalar(None, values.type))
