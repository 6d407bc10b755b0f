"""The type rule for text. It is decided for a whole column, never for a row.

Where one reading fits every value, it is taken. Where two fit and differ, the column is in doubt, and stays text.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.doubts import CODES, DOUBTS
from nl2sql_assets.columns.names import TIMESTAMP, ColumnWarning
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.sources.files.cells import all_match, trimmed
from nl2sql_assets.sources.files.dates import Dates, Spelling, given_spellings, iso, usual_spellings
from nl2sql_assets.sources.files.header import LIKE_DATE, LIKE_NUMBER
from nl2sql_assets.sources.files.numbers import Numbers

SHEET_ERRORS = pa.array(
    [
        *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#FIELD!"),
        *("#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#GETTING_DATA"),
    ]
)
_WORDS_FOR_NOTHING = ("n/a", "n.a.", "na", "null", "none", "nil", "nan", "(blank)")
_NO_VALUE = pa.array(
    [spell(word) for word in _WORDS_FOR_NOTHING for spell in (str.lower, str.upper, str.title)]
    + ["NaN", "NaT", "\\N", "-", "--", "–", "—", "$ -", "$-", *SHEET_ERRORS.to_pylist()]
)
_SAMPLE_VALUES = 200
_NULLS = "Cells that stand for no value, such as n/a, are read as NULL."
_ERRORS = "Cells with an error, such as #N/A, are read as NULL. Correct their formulas."


class Kind(Protocol):
    """A way to read a column."""

    @property
    def type(self) -> pa.DataType | None: ...

    def see(self, values: pa.Array) -> bool:
        """Whether they fit too. They are trimmed, and none is NULL."""

    def doubt(self, *, suggests_decimal_comma: bool) -> Origin | None: ...

    def convert(self, values: pa.Array) -> pa.Array: ...


@dataclass(frozen=True)
class _OneSpelling:
    pattern: str
    type: pa.DataType
    convert: Callable[[pa.Array], pa.Array]

    def see(self, values: pa.Array) -> bool:
        return all_match(values, self.pattern)

    def doubt(self, *, suggests_decimal_comma: bool) -> None:
        return None


def _times(values: pa.Array) -> pa.Array:
    # Arrow parses a time only as part of a timestamp.
    return pc.binary_join_element_wise("1970-01-01 ", values, "").cast(TIMESTAMP).cast(pa.time64("us"))


_TIMES = _OneSpelling(r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?", pa.time64("us"), _times)
_BOOLEANS = _OneSpelling("(?i:true|false)", pa.bool_(), lambda values: values.cast(pa.bool_()))
_DURATIONS = _OneSpelling(
    r"P(-?\d{1,6}D|(-?\d{1,6}D)?T(-?\d{1,6}H)?(-?\d{1,6}M)?(-?\d{1,6}(\.\d{1,6})?S)?)",
    pa.string(),
    lambda values: values,
)


class TextColumn:
    """Is shown all of its values, is settled, and then converts them."""

    def __init__(self, options: FileOptions, *, are_number_cells: bool = False, is_in_sheet: bool = False) -> None:
        mark = options.decimal or ("." if are_number_cells else None)
        self.numbers = Numbers(mark, are_cells=are_number_cells)
        dates: list[list[Spelling]] = [[iso], given_spellings(options.date_format), usual_spellings()]
        # The first that fits is the one that holds.
        self._kinds: list[Kind] = [*map(Dates, dates), _TIMES, _BOOLEANS, self.numbers, *[_DURATIONS] * is_in_sheet]
        self._is_in_sheet = is_in_sheet
        self._sample: list[str] = []
        self._has_other_codes = self._has_null_words = self._has_errors = False
        self._kind: Kind | None = None
        self._origin: Origin | None = None

    @property
    def has_values(self) -> bool:
        return bool(self._sample) or self._has_null_words or self._has_errors

    @property
    def is_numbers(self) -> bool:
        return bool(self._sample) and self.numbers in self._kinds[:1] and self.numbers.type is not None

    @property
    def is_typed(self) -> bool:
        """As far as it has been shown."""
        return bool(self._sample and self._kinds)

    def see(self, cells: pa.Array) -> None:
        if self._is_in_sheet:
            self._has_errors |= bool(pc.is_in(cells, SHEET_ERRORS).true_count)
        if not self._kinds:
            return
        distinct = pc.unique(trimmed(cells)).drop_null()
        values = distinct.filter(pc.invert(pc.is_in(distinct, _NO_VALUE)))
        self._has_null_words |= len(values) < len(distinct)
        if not len(values):
            return
        self._sample += values[: _SAMPLE_VALUES - len(self._sample)].to_pylist()
        # Most fail at the first value, which saves a pass over the rest.
        self._kinds = [kind for kind in self._kinds if kind.see(values[:1]) and kind.see(values)]
        if not self._kinds:
            has_digits = values.filter(pc.match_substring_regex(values, r"\d"))
            self._has_other_codes = not all_match(has_digits, r"[^\pL]*|.*\d{4}.*\d:\d\d.*")
            self._has_other_codes |= bool(pc.match_substring_regex(values, r"^(0\d+|\+[\d ]+)$").true_count)

    def settle(self, *, suggests_decimal_comma: bool = False, keeps_its_text: bool = False) -> None:
        if keeps_its_text or not self._sample:
            return
        kind = next((kind for kind in self._kinds if kind.type is not None), None)
        if kind is None:
            self._origin = Origin.NOT_IN_ORDER if self._looks_typed() else None
            return
        self._origin = kind.doubt(suggests_decimal_comma=suggests_decimal_comma)
        self._kind = None if self._origin else kind
        if kind is _DURATIONS:
            self._origin = Origin.DURATION

    def settle_as_spelled(self) -> bool:
        """For a sheet's text cells. 1.4 beside 1.10 are versions rather than numbers, and stay as they are."""
        fractions = [value.partition(".")[2] for value in self._sample if re.fullmatch(r"\d+\.\d+", value)]
        if self.is_numbers and len(set(map(len, fractions))) > 1 and any(each.endswith("0") for each in fractions):
            self._origin = Origin.NOT_IN_ORDER
        return self._origin is not None

    def field(self, name: str) -> pa.Field:
        kind = self._kind.type if self._kind else pa.string() if self.has_values else pa.null()
        return marked(pa.field(name, kind), self._origin)

    def convert(self, cells: pa.Array) -> pa.Array:
        if not self.has_values:
            return pa.nulls(len(cells))
        if self._kind is None:
            return _without(cells, SHEET_ERRORS) if self._has_errors else cells
        return self._kind.convert(self.values(cells))

    def values(self, cells: pa.Array) -> pa.Array:
        return _without(trimmed(cells), _NO_VALUE) if self._has_null_words else trimmed(cells)

    def warnings(self, name: str) -> list[ColumnWarning]:
        if self._origin in DOUBTS:
            return [ColumnWarning(CODES[self._origin], name, f"It stays text, as {DOUBTS[self._origin]}")]
        doubt = _ERRORS if self._has_errors else _NULLS if self._kind and self._has_null_words else None
        return [ColumnWarning("file_doubt", name, doubt)] if doubt else []

    def _looks_typed(self) -> bool:
        """Whether it is mostly numbers or dates, with a few words or a second spelling among them. Codes are not."""
        if 2 * sum(bool(LIKE_DATE.fullmatch(value)) for value in self._sample) >= len(self._sample):
            return True
        numbers = sum(bool(LIKE_NUMBER.fullmatch(value)) for value in self._sample)
        return 2 * numbers >= len(self._sample) and not self._has_other_codes


def _without(cells: pa.Array, unwanted: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, unwanted), None, cells)
