"""When values of two columns are the same, however their databases spell them, and which type holds them all."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.doubts import DOUBTS, in_doubt, may_be_matched
from nl2sql_assets.columns.key_casts import as_keys_of, is_number, usual_uuids
from nl2sql_assets.columns.names import TIMESTAMP, ColumnWarning, type_name
from nl2sql_assets.columns.origins import UUID_TEXT, Origin
from nl2sql_assets.columns.rule import Decision, decide
from nl2sql_assets.columns.zones import as_instants, is_instant, is_utc, zone_not_known
from nl2sql_assets.combine.inputs import Column
from nl2sql_assets.errors import CombineError

Pair = tuple[Column, Column]


class Matching:
    """For one node, whose warnings it gathers."""

    def __init__(self, time_zone: str, warnings: list[ColumnWarning]) -> None:
        self._time_zone = time_zone
        self.warnings = warnings

    def join_keys(self, left: Column, right: Column) -> Pair:
        """Both in one type. A value that cannot equal any of the other side's is NULL."""
        left, right = self._by_value(left, right), self._by_value(right, left)
        if alike := _in_common_type(left, right):
            return alike
        strict, loose = _strict_first(left, right)
        fit = partial(as_keys_of, target=strict.type)
        if count := loose.count(lambda values: pc.and_(values.is_valid(), fit(values).is_null())):
            values = "1 value" if count == 1 else f"{count} values"
            message = f"{values} of the key {loose} cannot be {type_name(strict.type)}, so matched nothing."
            self.warnings.append(ColumnWarning("keys_unmatched", left.name, message))
        elif _gains_zone(loose, strict):
            self.warnings.append(
                ColumnWarning("taken_as_utc", left.name, f"The key {loose} has no time zone, and was taken as UTC.")
            )
        fitted = loose.then(fit, strict.type)
        return (strict, fitted) if strict is left else (fitted, strict)

    def comparable(self, left: Column, right: Column) -> Pair:
        """Both in one type, equal where a join would match them, and NULL only where they were."""
        left, right = self._by_value(left, right), self._by_value(right, left)
        if alike := _in_common_type(left, right):
            return alike
        strict, loose = _strict_first(left, right)
        if _gains_zone(loose, strict):
            self.warnings.append(
                ColumnWarning("taken_as_utc", left.name, f"{loose} has no time zone, and was taken as UTC.")
            )

        def spelled(values: pa.Array) -> pa.Array:
            return pc.coalesce(
                cast_exact(as_keys_of(values, strict.type), pa.string()), cast_exact(values, pa.string())
            )

        kept, fitted = strict.cast(pa.string()), loose.then(spelled, pa.string())
        return (kept, fitted) if strict is left else (fitted, kept)

    def widened(self, columns: Sequence[Column]) -> list[Column]:
        """Each column in the one type that holds the values of all, with the mark that is true of all."""
        if doubted := next((each for each in columns if each.origin in DOUBTS), None):
            return [each.cast(pa.string()).marked(doubted.origin) for each in columns]
        if instant := next((each for each in columns if is_instant(each.type)), None):
            columns = [self._beside_instant(each, instant) for each in columns]
        types = {each.type for each in columns}
        if len(types) > 1 and not columns[0].has_rows:
            return [each.cast(pa.null()).marked(None) for each in columns]
        types -= {pa.null()}
        if types == {pa.string()}:
            return _texts([each.cast(pa.string()) for each in columns])
        if len(types) <= 1:
            origins = {each.origin for each in columns if each.type != pa.null()}
            origin = origins.pop() if len(origins) == 1 else None
            return [each.cast(next(iter(types), pa.null())).marked(origin) for each in columns]
        if all(each.type in (pa.bool_(), pa.null()) or each.origin == Origin.BOOLEAN for each in columns):
            columns = with_booleans_alike(columns)
        decision = _common_type(columns)
        if decision.warning:
            self.warnings.append(ColumnWarning("stored_as_text", columns[0].name, decision.warning))
        return [each.cast(decision.type).marked(None) for each in columns]

    def _by_value(self, column: Column, other: Column) -> Column:
        """Without what is no part of its values: padding, a uuid's spelling, and a real's false last digits."""
        if not may_be_matched(column.origin):
            raise CombineError(in_doubt(column, column.origin))
        if is_instant(other.type):
            column = self._beside_instant(column, other)
        if column.type == pa.float32() and other.type != pa.float32():
            return column.cast(pa.float64())
        if column.type == pa.binary() and other.origin == Origin.UUID:
            column = column.then(_in_hex, pa.string())
        if column.type != pa.string():
            return column
        if column.origin == Origin.PADDED:
            column = column.then(_unpadded)
        elif other.origin == Origin.PADDED and other.type == pa.string():
            # Text of just the padded width is a copy of such a column, perhaps from before columns were marked.
            column = column.then(partial(_unpadded_at, _widths(other)))
        if Origin.UUID in (column.origin, other.origin):
            column = column.then(lambda texts: pc.coalesce(usual_uuids(texts), texts))
        return column

    def _beside_instant(self, column: Column, instant: Column) -> Column:
        """Outside UTC, a day or a computed time is local, as it is to a `sql` node. A source's is not known."""
        if is_utc(self._time_zone) or is_instant(column.type):
            return column
        if pa.types.is_date(column.type) or column.origin == Origin.LOCAL_TIME:
            return column.then(
                lambda values: cast_exact(as_instants(values, self._time_zone), instant.type), instant.type
            )
        if pa.types.is_timestamp(column.type) or (column.type == pa.string() and column.count(_is_time_without_zone)):
            raise zone_not_known(f"{column} meets the instants of {instant}", self._time_zone)
        return column


def with_booleans_alike(columns: Sequence[Column]) -> list[Column]:
    """Beside booleans, numbers that are all 0 or 1 become booleans. Beside other numbers, booleans become 0 and 1."""
    numbers = [each for each in columns if is_number(each.type)]
    if not numbers or not any(each.type == pa.bool_() for each in columns) or not columns[0].has_rows:
        return list(columns)
    if any(each.count(_is_neither_0_nor_1) for each in numbers):
        return [each.cast(pa.int64()) if each.type == pa.bool_() else each for each in columns]
    return [each.cast(pa.bool_()) if each in numbers else each for each in columns]


def _common_type(columns: Sequence[Column]) -> Decision:
    """Reads the columns' values, so ask only when their types differ."""
    return decide(lambda: chain.from_iterable(chain([pa.nulls(0, each.type)], each.arrays()) for each in columns))


def _in_common_type(left: Column, right: Column) -> Pair | None:
    if left.type == right.type:
        return left, right
    decision = _common_type([left, right])
    return None if decision.warning else (left.cast(decision.type), right.cast(decision.type))


def _strict_first(left: Column, right: Column) -> Pair:
    """Where no type holds both sides, the stricter one wins, and the other's values count where they fit it."""
    return (left, right) if _strictness(left.type) >= _strictness(right.type) else (right, left)


def _strictness(kind: pa.DataType) -> int:
    if pa.types.is_string(kind):
        return 0
    if pa.types.is_floating(kind):
        return 1
    return 3 if is_instant(kind) or pa.types.is_boolean(kind) else 2


def _gains_zone(loose: Column, strict: Column) -> bool:
    return is_instant(strict.type) and loose.type != pa.string()


def _texts(columns: Sequence[Column]) -> list[Column]:
    """A mark goes on if it is true of every value."""
    origins = {each.origin for each in columns}
    tests = {
        Origin.UUID: lambda texts: pc.invert(pc.match_substring_regex(texts, UUID_TEXT)),
        Origin.PADDED: lambda texts: pc.ends_with(texts, " "),
    }
    for origin, belies_it in tests.items():
        if origin in origins and not any(each.count(belies_it) for each in columns if each.origin != origin):
            return [each.marked(origin) for each in columns]
    kept = Origin.TIMESTAMP_TEXT if Origin.TIMESTAMP_TEXT in origins else None
    # One column cannot tell padding from spaces that count, so the padding goes.
    return [(each.then(_unpadded) if each.origin == Origin.PADDED else each).marked(kept) for each in columns]


def _widths(padded: Column) -> pa.Array:
    widths = (pc.unique(pc.utf8_length(texts.filter(pc.ends_with(texts, " ")))) for texts in padded.arrays())
    return pa.array({width for found in widths for width in found.to_pylist()}, pa.int32())


def _unpadded(texts: pa.Array) -> pa.Array:
    return pc.utf8_rtrim(texts, " ")


def _unpadded_at(widths: pa.Array, texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_length(texts), widths), _unpadded(texts), texts)


def _in_hex(values: pa.Array) -> pa.Array:
    return pa.array([None if value is None else value.hex() for value in values.to_pylist()], pa.string())


def _is_time_without_zone(texts: pa.Array) -> pa.Array:
    return cast_exact(texts, TIMESTAMP).is_valid()


def _is_neither_0_nor_1(numbers: pa.Array) -> pa.Array:
    floats = numbers.cast(pa.float64(), safe=False)
    return pc.and_(pc.not_equal(floats, 0), pc.not_equal(floats, 1))
