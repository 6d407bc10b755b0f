"""Dates and times as people write them. One spelling holds for a whole column."""

import calendar
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.sources.files.cells import all_match

# Gives ISO 8601 text, or raises ValueError.
Spelling = Callable[[pa.Array], pa.Array]

_DAY = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
_OFFSET = r"(?:Z|[+-]\d\d(?::?\d\d)?)"
_MONTHS = [name.lower() for name in (*calendar.month_abbr[1:], *calendar.month_name[1:])]
_D, _M, _Y, _NAME = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4})", r"(?P<month>[A-Za-z]{3,9})\.?"
_TIME = (
    r"(?:(?:T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(?P<half>(?i:[ap]m))?"
    rf" ?(?P<offset>{_OFFSET}|UTC|GMT)?)?"
)
_ORDERS = (
    f"{_Y}[-/.]{_M}[-/.]{_D}",
    f"{_D}[-/.]{_M}[-/.]{_Y}",
    f"{_M}[-/.]{_D}[-/.]{_Y}",
    rf"{_D}\.?[- ]{_NAME}[- ]{_Y}",
    f"{_NAME} {_D},? {_Y}",
)


class Dates:
    """Reads a column in each of the spellings, for as long as all its values allow."""

    def __init__(self, spellings: Sequence[Spelling]) -> None:
        self._spellings = list(spellings)
        self._differing: set[tuple[Spelling, Spelling]] = set()
        self._kinds: set[str] = set()
        self._has_nanoseconds = False

    @property
    def type(self) -> pa.DataType | None:
        """None if only some have an offset."""
        if self._kinds == {"day"}:
            return pa.date32()
        unit = "ns" if self._has_nanoseconds else "us"
        if "instant" in self._kinds:
            return pa.timestamp(unit, "UTC") if len(self._kinds) == 1 else None
        return pa.timestamp(unit)

    def see(self, values: pa.Array) -> bool:
        if _are_iso(values):
            # These may stand among any others, as where some of a sheet's dates are typed in as text.
            with suppress(ValueError):
                self._see_iso(values)
                return bool(self._spellings)
            return False
        readings = {}
        for spelling in self._spellings:
            with suppress(ValueError):
                texts = spelling(values)
                self._see_iso(texts)
                readings[spelling] = texts
        self._spellings = list(readings)
        self._differing |= {
            (one, other) for one, other in combinations(readings, 2) if readings[one] != readings[other]
        }
        return bool(readings)

    def doubt(self, *, suggests_decimal_comma: bool) -> Origin | None:
        return Origin.DATES_IN_DOUBT if self._differing & set(combinations(self._spellings, 2)) else None

    def convert(self, values: pa.Array) -> pa.Array:
        texts = self._spellings[0](values) if self._spellings[0] is not iso else values
        if self._kinds != {"day"} and not self._has_nanoseconds:
            texts = pc.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1")
        return texts.cast(self.type)

    def _see_iso(self, texts: pa.Array) -> None:
        """Raises for what has the pattern and still is no such value, as 2024-02-30 is no date."""
        if pc.max(pc.binary_length(texts)).as_py() == len("2000-01-01"):
            texts.cast(pa.date32())
            self._kinds.add("day")
            return
        has_nanoseconds = self._has_nanoseconds or bool(pc.match_substring_regex(texts, r"\.\d{6}0*[1-9]").true_count)
        unit = "ns" if has_nanoseconds else "us"
        if not has_nanoseconds:
            texts = pc.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1")
        is_instant = pc.match_substring_regex(texts, f"{_CLOCK}{_OFFSET}$")
        texts.filter(is_instant).cast(pa.timestamp(unit, "UTC"))
        texts.filter(pc.invert(is_instant)).cast(pa.timestamp(unit))
        self._has_nanoseconds = has_nanoseconds
        self._kinds |= {
            kind for kind, count in (("instant", is_instant.true_count), ("clock", is_instant.false_count)) if count
        }


def iso(values: pa.Array) -> pa.Array:
    if not _are_iso(values):
        raise ValueError
    return values


def usual_spellings() -> list[Spelling]:
    """A year has four digits, as two would leave the century open."""
    return [partial(_rearranged, f"^{order}{_TIME}$") for order in _ORDERS]


def given_spellings(formats: Sequence[str]) -> list[Spelling]:
    return [partial(_by_strptime, pattern) for pattern in formats]


def _are_iso(values: pa.Array) -> bool:
    return all_match(values, f"{_DAY}(?:{_CLOCK}{_OFFSET}?)?")


def _rearranged(pattern: str, values: pa.Array) -> pa.Array:
    parts = pc.extract_regex(values, pattern)
    day, month, year, hour, rest, half, offset = (
        pc.struct_field(parts, name) for name in ("day", "month", "year", "hour", "rest", "half", "offset")
    )
    if not all_match(month, r"\d+"):
        number = pc.index_in(pc.ascii_lower(month), pa.array(_MONTHS))
        month = pa.array([str(place % 12 + 1) for place in range(len(_MONTHS))]).take(number)
    hour = _of_24(hour, pc.ascii_lower(half))
    offset = pc.replace_substring_regex(offset, "UTC|GMT", "Z")
    clock = pc.if_else(pc.equal(rest, ""), "", pc.binary_join_element_wise(" ", _two_digits(hour), rest, offset, ""))
    days = pc.binary_join_element_wise(year, _two_digits(month), _two_digits(day), "-")
    return iso(pc.coalesce(pc.binary_join_element_wise(days, clock, ""), values))


def _of_24(hours: pa.Array, halves: pa.Array) -> pa.Array:
    if all_match(halves, ""):
        return hours
    twelve = [f"{hour:02}{half}" for half in ("am", "pm") for hour in (12, *range(1, 12))]
    found = pc.index_in(pc.binary_join_element_wise(_two_digits(hours), halves, ""), pa.array(twelve))
    return pc.if_else(pc.equal(halves, ""), hours, found.cast(pa.string()))


def _two_digits(numbers: pa.Array) -> pa.Array:
    return pc.ascii_lpad(numbers, 2, "0")


def _by_strptime(pattern: str, values: pa.Array) -> pa.Array:
    """By Python's, as Arrow's takes 31 February for a day in March."""
    has_clock = re.search("%[HIcX]", pattern)

    def spelled(text: str) -> str:
        try:
            moment = datetime.strptime(text, pattern)
        except ValueError:
            if not re.fullmatch(f"{_DAY}(?:{_CLOCK}{_OFFSET}?)?", text):
                raise
            return text
        return moment.isoformat(" ") if has_clock else moment.date().isoformat()

    encoded = values.dictionary_encode()
    return iso(from_python(list(map(spelled, encoded.dictionary.to_pylist())), pa.string()).take(encoded.indices))
