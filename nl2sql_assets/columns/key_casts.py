"""Keys as values of the column that a database will compare them with, so that they match what a join would match.

Left to itself, one database refuses 'x' for an integer, another takes it for 0, and most take '07' for 7.
"""

from collections.abc import Iterable
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.names import ColumnWarning, type_name
from nl2sql_assets.columns.origins import UUID_TEXT, Origin, origin_of
from nl2sql_assets.columns.spelling import as_text, json_strings, shortest_floats
from nl2sql_assets.columns.zones import as_clock_times, has_no_zone, is_instant, is_utc, zone_not_known
from nl2sql_assets.errors import QueryError

# The type of a column that takes numbers of any size and scale.
ANY_NUMBER = pa.decimal256(76, 38)
_PLAIN_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?(e[+-]\d+)?$"
_PLAIN_INTEGER = r"^(0|-?[1-9]\d*)$"


class CastKeys(NamedTuple):
    values: pa.Array
    warnings: list[ColumnWarning]


def cast_keys(keys: Keys, column: pa.Field) -> CastKeys:
    """The values to look for in the column. Keys that cannot equal any of its values are left out."""
    values, target = keys.plain(), column.type
    if len(values) == 0 or pa.types.is_null(target):
        return CastKeys(values, [])
    wanted = type_name(target)
    if origin_of(column) == Origin.UUID:
        fitted, wanted = usual_uuids(values), "uuid"
    elif target == pa.string() and values.type != pa.binary():
        return CastKeys(text_spellings(keys), [])
    elif target == pa.binary() and keys.origin == Origin.UUID:
        fitted = _uuid_bytes(usual_uuids(values))
    elif target == pa.string():
        fitted = pa.nulls(len(values), target)
    else:
        fitted = _fitted(values, target)
    if target == ANY_NUMBER:
        wanted = "a number"
    return CastKeys(fitted.drop_null(), _warnings(keys, target, wanted, fitted.null_count))


def in_zone_of(keys: Keys, column: pa.Field, stored_zone: str | None, request_zone: str | None) -> Keys:
    """Instants as the clock times that a column without a zone holds. Outside UTC, an unknown zone is an error."""
    kind = keys.values.type
    column_has_no_zone = origin_of(column) == Origin.TIMESTAMP_TEXT or has_no_zone(column.type)
    if is_instant(kind) and column_has_no_zone:
        if stored_zone:
            return Keys(keys.source, as_clock_times(keys.values, stored_zone))
        what = f"A column meets the instants of the input {keys.source}"
    elif is_instant(column.type) and (has_no_zone(kind) or keys.origin == Origin.TIMESTAMP_TEXT):
        what = f"The input {keys.source} meets a column of instants"
    else:
        return keys
    if is_utc(request_zone):
        return keys
    raise QueryError(str(zone_not_known(what, str(request_zone))))


def cast_values(values: Iterable[object], column: pa.Field) -> list[object]:
    """As `cast_keys`, for a few values of any types. A number comes back in its shortest form."""
    cast: list[object] = []
    for kind, alike in groupby(values, type):
        if kind is str and column.type == pa.string() and origin_of(column) is None:
            cast += alike
            continue
        # Arrow has no integer past 64 bits.
        array = pa.array([Decimal(value) if type(value) is int else value for value in alike])
        cast += cast_keys(Keys("", array), column).values.to_pylist()
    return [_shortest(value) if isinstance(value, Decimal) else value for value in dict.fromkeys(cast)]


def as_keys_of(values: pa.Array, target: pa.DataType) -> pa.Array:
    """NULL where a value does not fit exactly. '007' and '7' are two keys, so only the second is the number."""
    if values.type == pa.string() and is_number(target):
        spelling = _PLAIN_NUMBER if pa.types.is_floating(target) or getattr(target, "scale", 0) else _PLAIN_INTEGER
        values = pc.if_else(pc.match_substring_regex(values, spelling), values, None)
    return cast_exact(values, target)


def text_spellings(keys: Keys) -> pa.Array:
    """The usual ways in which a text column holds the keys."""
    values = keys.plain()
    text = as_text(values)
    spellings = [text]
    if keys.origin == Origin.UUID:
        spellings.append(uuid_spellings(usual_uuids(values).drop_null()))
    elif keys.origin == Origin.PADDED:
        # The column may be a copy, padding and all.
        spellings.append(as_text(keys.values))
    elif pa.types.is_decimal(values.type):
        spellings.append(without_trailing_zeros(text))
    elif pa.types.is_floating(values.type):
        spellings.append(pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0"))
    elif pa.types.is_boolean(values.type):
        spellings += [as_text(values.cast(pa.int64())), pc.utf8_slice_codeunits(text, 0, 1)]
    elif pa.types.is_timestamp(values.type):
        iso = json_strings(values)
        # Programs write the fraction with no places, with three or with six, and some leave out the seconds.
        padded = pc.replace_substring_regex(iso, r"(T[\d:]{8})\.?(\d*)", r"\1.\2000000")
        places = [pc.replace_substring_regex(padded, rf"(\.\d{{{count}}})0*(\+|$)", r"\1\2") for count in (3, 6)]
        minutes = pc.replace_substring_regex(iso, r"(T\d\d:\d\d):00(\+|$)", r"\1\2")
        iso = pa.chunked_array([iso, *places, minutes]).unique()
        for written in (iso, pc.replace_substring(iso, "T", " ")):
            spellings += [written, *(pc.replace_substring(written, "+00:00", zone) for zone in ("Z", ""))]
    return pa.chunked_array(spellings).unique()


def uuid_spellings(uuids: pa.Array) -> pa.Array:
    """With and without dashes, in either letter case."""
    lower = pa.concat_arrays([uuids, pc.replace_substring(uuids, "-", "")])
    return pa.chunked_array([lower, pc.ascii_upper(lower)]).unique()


def without_trailing_zeros(numbers: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(numbers, r"(\.\d*[1-9])0+$|\.0+$", r"\1")


def _fitted(values: pa.Array, target: pa.DataType) -> pa.Array:
    """NULL where a value does not fit exactly."""
    if target == ANY_NUMBER and is_number(values.type):
        return values
    if target == pa.float32():
        wide = cast_exact(values, pa.float64())
        narrow = wide.cast(target, safe=False)
        return pc.if_else(pc.or_(pc.equal(shortest_floats(narrow), wide), pc.is_nan(wide)), narrow, None)
    if is_instant(values.type) and not is_instant(target):
        values = values.cast(pa.timestamp(values.type.unit))
    if pa.types.is_integer(target):
        target = pa.decimal128(20, 0) if target == pa.uint64() else pa.int64()
    return as_keys_of(values, target)


def _shortest(number: Decimal) -> int | Decimal:
    if number != int(number):
        return Decimal(format(number, "f").rstrip("0"))
    return int(number) if abs(number) < 2**63 else Decimal(int(number))


def usual_uuids(values: pa.Array) -> pa.Array:
    """In their usual spelling, and NULL for any other value."""
    if values.type == pa.binary():
        values = pa.array([value.hex() for value in values.to_pylist()], pa.string())
    if values.type != pa.string():
        return pa.nulls(len(values), pa.string())
    usual = pc.ascii_lower(pc.replace_substring_regex(values, UUID_TEXT, r"\1-\2-\3-\4-\5"))
    return pc.if_else(pc.match_substring_regex(values, UUID_TEXT), usual, None)


def _uuid_bytes(uuids: pa.Array) -> pa.Array:
    return pa.array([text and bytes.fromhex(text.replace("-", "")) for text in uuids.to_pylist()], pa.binary())


def _warnings(keys: Keys, target: pa.DataType, wanted: str, left_out: int) -> list[ColumnWarning]:
    source = keys.values.type
    both_temporal = pa.types.is_temporal(source) and pa.types.is_temporal(target)
    if both_temporal and is_instant(source) != is_instant(target):
        message = f"The input {keys.source} meets a column of {wanted}. The side with no time zone was taken as UTC."
        return [ColumnWarning("taken_as_utc", None, message)]
    # 1.5 is simply not among the integers, as a join would find without a word.
    if not left_out or both_temporal or (is_number(source) and is_number(target)):
        return []
    count = "1 value" if left_out == 1 else f"{left_out} values"
    return [
        ColumnWarning(
            "keys_unmatched", None, f"{count} of the input {keys.source} cannot be {wanted}, so matched nothing."
        )
    ]


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))
