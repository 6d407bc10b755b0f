"""The type rule for text: a column gets a type only if every value in it is spelt as one. Else it stays text."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ
from nl2sql_assets.columns.variants import NUMBER, SPELLING, variant
from nl2sql_assets.project.file_options import FileOptions

# A leading zero or plus belongs to a code or a phone number, and would be lost.
_WHOLE = r"(0|[1-9]\d*)"
_DAY = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d-\d\d"
_SECONDS = r":\d\d(\.\d{1,6})?"
_MOMENT = rf"{_DAY}[T ]\d\d:\d\d({_SECONDS})?"
_SAMPLE_VALUES = 200

# These only word the warning for a column that stays text.
_LIKE_DATE = re.compile(
    r"(\d{1,2}([./-])(\d{1,2}|[^\W\d]{3,9})\2(\d{4}|\d\d)|\d{4}([./-])\d{1,2}\5\d{1,2}"
    r"|\d{1,2}\.? [^\W\d]{3,9}\.? \d{4}|[^\W\d]{3,9}\.? \d{1,2},? \d{4})([T, ].*)?"
)
_LIKE_NUMBER = re.compile(r"[-−(]?[$€£¥]? ?-?\d+([,.'’\s]\d{3})*([.,]\d+)?\s?[%$€£]?[-)]?|\+\d+[.,]\d+")
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_NO_DATES = (
    "It stays text, as not all of its dates are valid and in ISO 8601 or the datasource's options.date_format. "
    "Set that, such as %d.%m.%Y, or use try_strptime."
)
_NO_NUMBERS = (
    "It stays text, as its numbers have marks or signs that can be read in more than one way. "
    "Set the datasource's options.decimal to ',' or '.', or save them as plain numbers."
)
_MIXED = "It stays text, as it mixes numbers with other text. Empty those cells, or use TRY_CAST."
_MAYBE_THOUSANDS = (
    "Its points are read as decimal marks, but may group thousands. Set the datasource's options.decimal to say which."
)


class Spelling(NamedTuple):
    pattern: str
    # Raises ValueError for what has the pattern and still is no such value, as 2024-02-30 is no date.
    parse: Callable[[pa.Array], pa.Array]

    def matches(self, values: pa.Array) -> pa.Array:
        return pc.match_substring_regex(values, f"^({self.pattern})$")

    def fits(self, values: pa.Array) -> bool:
        if self.matches(values).false_count:
            return False
        try:
            self.parse(values)
        except ValueError:
            return False
        return True


def spellings(options: FileOptions, *, whole_numbers: bool = True) -> list[Spelling]:
    """The first that fits all of a column's values is the one that holds."""
    own_dates = [Spelling(r".*\d.*", partial(_formatted_dates, options.date_format))] if options.date_format else []
    return [
        Spelling(_DAY, lambda values: values.cast(pa.date32())),
        Spelling(f"{_DAY}|{_MOMENT}", lambda values: values.cast(TIMESTAMP)),
        Spelling(rf"{_MOMENT}(Z|[+-]\d\d(:?\d\d)?)", lambda values: values.cast(TIMESTAMPTZ)),
        *own_dates,
        Spelling(rf"\d\d:\d\d{_SECONDS}", _times),
        Spelling("(?i:true|false)", lambda values: values.cast(pa.bool_())),
        Spelling(f"-?{_WHOLE}", _whole_numbers if whole_numbers else _unchanged),
        *_numbers(options.decimal),
    ]


class TextColumn:
    """Is shown all of its values, and then converts them."""

    def __init__(self, candidates: Sequence[Spelling], may_group_thousands: bool = False) -> None:
        self._candidates = list(candidates)
        self._may_group_thousands = may_group_thousands
        self._sample: list[str] = []

    @property
    def has_values(self) -> bool:
        return bool(self._sample)

    @property
    def is_text(self) -> bool:
        return not self.has_values or not self._candidates or self._candidates[0].parse is _unchanged

    def see(self, cells: pa.Array) -> None:
        if not self._candidates:
            return
        values = pc.unique(_trimmed(cells)).drop_null()
        if not len(values):
            return
        is_first = not self._sample
        self._sample += values[: _SAMPLE_VALUES - len(self._sample)].to_pylist()
        # Most fail at the first value, which saves a pass over the rest.
        fitting = [each for each in self._candidates if each.fits(values[:1]) and each.fits(values)]
        if not fitting and not is_first:
            # The warning is worded by the sample, so it must hold some of the values that spoilt the type.
            misfits = values.filter(pc.invert(self._candidates[-1].matches(values)))
            self._sample += misfits[: _SAMPLE_VALUES // 10].to_pylist()
        self._candidates = fitting

    def convert(self, cells: pa.Array) -> pa.Array:
        if not self.has_values:
            return pa.nulls(len(cells))
        if self.is_text:
            return cells
        return self._candidates[0].parse(_trimmed(cells))

    def doubt(self) -> str | None:
        """A warning for a column that was probably meant otherwise than it is read."""
        if self._candidates:
            with_points = [value for value in self._sample if "." in value]
            is_unclear = with_points and all(map(_LIKE_THOUSANDS.fullmatch, with_points))
            return _MAYBE_THOUSANDS if is_unclear and self._may_group_thousands else None
        if 2 * sum(bool(_LIKE_DATE.fullmatch(value)) for value in self._sample) >= len(self._sample):
            return _NO_DATES
        numbers = [value for value in self._sample if _LIKE_NUMBER.fullmatch(value)]
        if 2 * len(numbers) < len(self._sample) or any(re.match(r"0\d", value) for value in numbers):
            return None
        if len(numbers) < len(self._sample) or all(re.fullmatch(r"-?\d+(\.\d+)?", value) for value in numbers):
            return _MIXED
        return _NO_NUMBERS


def _trimmed(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _unchanged(values: pa.Array) -> pa.Array:
    return values


def _numbers(decimal_mark: str | None) -> list[Spelling]:
    """Thousands may be grouped only once the decimal mark is known: 1,234 means two things."""
    mark = decimal_mark or "."
    groups = " '’\u00a0\u202f" + ("," if mark == "." else ".")
    whole = rf"({_WHOLE}|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)" if decimal_mark else _WHOLE
    # An exponent needs a fraction or a sign, as 1E5 is more often a code.
    number = rf"-?({whole}|{whole}?[{mark}]\d+([eE]\d{{1,3}})?|{whole}([{mark}]\d+)?[eE][+-]\d{{1,3}})"

    def ungrouped(values: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(values, f"[{groups}]", "") if decimal_mark else values

    def decimals(values: pa.Array) -> pa.Array:
        return variant({NUMBER: pc.replace_substring(ungrouped(values), mark, "."), SPELLING: values})

    grouped_wholes = [Spelling(f"-?{whole}", lambda values: _whole_numbers(ungrouped(values)))] if decimal_mark else []
    return [*grouped_wholes, Spelling(number, decimals)]


def _whole_numbers(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return variant({NUMBER: values})


def _times(values: pa.Array) -> pa.Array:
    # Arrow parses a time only as part of a timestamp.
    return pc.binary_join_element_wise("1970-01-01 ", values, "").cast(TIMESTAMP).cast(pa.time64("us"))


def _formatted_dates(formats: list[str], values: pa.Array) -> pa.Array:
    """By Python's strptime, as Arrow's takes 31 February for a day in March."""
    encoded = values.dictionary_encode()
    return from_python([_moment(text, formats) for text in encoded.dictionary.to_pylist()]).take(encoded.indices)


def _moment(text: str, formats: list[str]) -> object:
    # ISO dates come last, for a sheet in which some dates are typed in as text and the others are real.
    for pattern in [*formats, "%Y-%m-%d"]:
        with suppress(ValueError):
            moment = datetime.strptime(text, pattern)
            return moment if re.search("%[HIcX]", pattern) else moment.date()
    raise ValueError
