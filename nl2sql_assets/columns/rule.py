"""The type rule: the narrowest type that holds every value exactly; failing that, text and a warning."""

import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import FINITE_NUMBER, LARGEST_EXACT_FLOAT, cast_exact, misfits
from nl2sql_assets.columns.names import type_name
from nl2sql_assets.columns.variants import JSON, NUMBER, UNFIT, Kind, has_values, parts
from nl2sql_assets.project.type_names import MAX_DIGITS

# Each call goes through the column's batches once more.
Batches = Callable[[], Iterable[pa.Array]]


class Decision(NamedTuple):
    type: pa.DataType
    warning: str | None = None
    # Whether numbers have become text, among which 9 comes after 100.
    loses_order: bool = False


def decide(batches: Batches) -> Decision:
    """The type to store a column in. Only its values count, not how they fall into batches."""
    decision = _decide(batches)
    if decision.warning and any(_is_numeric(kind) and has_values(part) for kind, part in _parts(batches)):
        return decision._replace(loses_order=True)
    return decision


def _decide(batches: Batches) -> Decision:
    present: dict[Kind, None] = {}
    declared: dict[Kind, None] = {}
    for kind, part in _parts(batches):
        (present if has_values(part) else declared)[kind] = None
    kinds = list(present) or _declared_kinds(declared)
    if all(_is(pa.types.is_list, kind) for kind in kinds):
        return _decide_lists(batches)
    if UNFIT in present:
        return _text("some values, such as NaN, infinity or a zero date, do not fit its type")
    if kinds == [JSON]:
        return Decision(pa.string())
    if len(kinds) == 1 and kinds != [NUMBER]:
        return Decision(kinds[0])
    if all(map(_is_numeric, kinds)):
        return _decide_numbers(batches, kinds)
    if (finest := _finest_clock(kinds)) and _all_fit(batches, finest):
        return Decision(finest)
    return _text(f"it mixes {' and '.join(sorted(set(map(_kind_name, kinds))))}")


def _declared_kinds(declared: Iterable[Kind]) -> list[Kind]:
    typed = [kind for kind in declared if kind not in (pa.null(), UNFIT)]
    return typed[:1] or [pa.null()]


def _decide_lists(batches: Batches) -> Decision:
    def items() -> Iterator[pa.Array]:
        return (part.flatten() for kind, part in _parts(batches) if _is(pa.types.is_list, kind))

    nested = {_is(pa.types.is_list, kind) for kind, part in _parts(items) if has_values(part)}
    inner = decide(items)
    if len(nested) > 1 or (nested == {True} and inner.type == pa.string()):
        return _text("its lists are nested to different depths")
    return Decision(pa.list_(inner.type), inner.warning)


def _decide_numbers(batches: Batches, kinds: list[Kind]) -> Decision:
    floats = any(_is(pa.types.is_floating, kind) for kind in kinds)
    decimals = any(kind == NUMBER or _is(pa.types.is_decimal, kind) for kind in kinds)
    integers = (part for kind, part in _parts(batches) if _is(pa.types.is_integer, kind))
    if floats and not decimals and all(map(fits_float, integers)):
        return Decision(pa.float64())
    digits = scale = 0
    for kind, part in _parts(batches):
        if has_values(part):
            measured = measure(kind, part)
            if measured is None:
                return _text("some numbers, such as NaN, infinity or a huge float, fit no exact type")
            digits, scale = max(digits, measured[0]), max(scale, measured[1])
    if digits + scale > MAX_DIGITS:
        return _text(f"its numbers need more than {MAX_DIGITS} digits")
    return Decision(pa.decimal128(MAX_DIGITS, scale))


def fits_float(array: pa.Array) -> bool:
    """Whether these are integers that a float holds exactly."""
    return pa.types.is_integer(array.type) and (not has_values(array) or _magnitude(array) <= LARGEST_EXACT_FLOAT)


def measure(kind: Kind, numbers: pa.Array) -> tuple[int, int] | None:
    """The most digits before and after the point. None where a value is no decimal number."""
    if kind != NUMBER:
        largest = _magnitude(numbers)
        if not pa.types.is_floating(kind):
            return len(str(int(largest)).lstrip("0")), getattr(kind, "scale", 0)
        if largest > LARGEST_EXACT_FLOAT:
            return None
        numbers = numbers.cast(pa.string())
    plain = pc.match_substring_regex(numbers, r"^-?\d+(\.\d+)?$")
    spelled = numbers.filter(pc.invert(plain)).to_pylist()
    if not all(re.fullmatch(FINITE_NUMBER, text, re.ASCII) for text in spelled):
        return None
    others = list(map(Decimal, spelled))
    trimmed = pc.ascii_ltrim(numbers.filter(plain), "-0")
    length, point = pc.binary_length(trimmed), pc.find_substring(trimmed, ".")
    whole = pc.less(point, 0)
    digits = pc.max(pc.if_else(whole, length, point)).as_py() or 0
    scale = pc.max(pc.if_else(whole, 0, pc.subtract(pc.subtract(length, point), 1))).as_py() or 0
    return (
        max([digits, *(number.adjusted() + 1 for number in others if number)]),
        max([scale, *(-int(number.as_tuple().exponent) for number in others)]),
    )


def _magnitude(numbers: pa.Array) -> float | Decimal:
    low, high = pc.min_max(numbers).as_py().values()
    # Negating a Decimal would round it to the context's 28 digits.
    return max(low.copy_abs() if isinstance(low, Decimal) else abs(low), high)


def _finest_clock(kinds: list[Kind]) -> pa.DataType | None:
    """The one of these types that the others convert to: dates to timestamps, microseconds to nanoseconds."""
    if not all(_is(pa.types.is_temporal, kind) for kind in kinds):
        return None
    families = {(pa.types.is_time(kind), getattr(kind, "tz", None)) for kind in kinds}
    units = ("day", "us", "ns")
    return max(kinds, key=lambda kind: units.index(getattr(kind, "unit", "day"))) if len(families) == 1 else None


def _all_fit(batches: Batches, target: pa.DataType) -> bool:
    return not any(misfits(array, cast_exact(array, target)).true_count for array in batches())


def _parts(batches: Batches) -> Iterator[tuple[Kind, pa.Array]]:
    for array in batches():
        yield from parts(array)


def _is(test: Callable[[pa.DataType], bool], kind: Kind) -> bool:
    return not isinstance(kind, str) and test(kind)


def _is_numeric(kind: Kind) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return kind == NUMBER or any(_is(test, kind) for test in tests)


def _kind_name(kind: Kind) -> str:
    return kind if isinstance(kind, str) else type_name(kind).split("<")[0]


def _text(reason: str) -> Decision:
    return Decision(pa.string(), f"Stored as text, with every value kept, because {reason}.")
