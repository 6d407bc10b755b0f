"""Rows that speak of the table and are no part of it: totals, and notes at its end.

A row that may be one is set aside while the columns are typed. It is data unless it is then proven to be one.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal, localcontext
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.sources.files.header import LIKE_DATE, LIKE_NUMBER
from nl2sql_assets.sources.files.text_types import TextColumn

_TOTAL = r"(?:grand |sub-? ?)?totals?|sum|summe|gesamt(?:summe|ergebnis)?|ergebnis|totaal|totale|somme|suma|合計|合计"
# Each of those words has one of these stems, and each stem one of these bytes.
_STEMS = [stem.encode() for stem in ("tota", "sum", "gesamt", "ergebnis", "somme", "合")]
_LETTERS = [b"t", b"s", "合".encode()[:1]]
_LABEL = rf"(?i)^\s*(?:(?:.{{1,80}} )?(?:{_TOTAL})|(?:sub)?total(?: for|:)? .{{1,80}}?)\s*:?\s*$"
_TOTAL_OF = re.compile(r"(?i)(?:sub)?total(?: for|:)? (.+?):?")
_BARE_LABEL = re.compile(rf"(?i)(?:.+ )?(?:{_TOTAL})\s*:?")
_NOTE = re.compile(
    r"(?i)(source|notes?|generated|exported|printed|created|prepared|downloaded|copyright|confidential)\b.+"
    r"|(page \d|end of |[©*#]).*|\(?\d+ (rows?|records?)\b.*"
)
_MOST_NOTES = 10
# With more than this, such labels are what the table is about.
_MOST_TOTALS = 100_000
# How many earlier totals a total may have started after, beside the table's top.
_MOST_STARTS = 200
_SUM_DIGITS = 60


class Aside(NamedTuple):
    cells: list[str | None]
    may_be_total: bool

    @property
    def filled(self) -> dict[int, str]:
        return {place: cell.strip() for place, cell in enumerate(self.cells) if cell and cell.strip()}

    @property
    def is_called_total(self) -> bool:
        return any(re.fullmatch(rf"(?i)(?:{_TOTAL}):?", cell) for cell in self.filled.values())


class _Sum(NamedTuple):
    total: Decimal
    rows: int


# By column.
_Sums = dict[int, _Sum]


class SummaryRows:
    def __init__(self, columns: Sequence[TextColumn]) -> None:
        self._columns = columns
        # By row number.
        self.asides: dict[int, Aside] = {}
        self._rows = 0
        self._row_before: list[str | None] = []

    def set_aside(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch's other rows."""
        start, self._rows = self._rows, self._rows + batch.num_rows
        found = {place: Aside(_row(batch, place), False) for place in self._sparse_end(batch)}
        for place in _labelled(batch) if len(self.asides) < _MOST_TOTALS else ():
            cells, before = _row(batch, place), _row(batch, place - 1) if place else self._row_before
            if any(_is_label(cell.strip(), before) for cell in cells if cell):
                found[place] = Aside(cells, True)
        if batch.num_rows:
            self._row_before = _row(batch, batch.num_rows - 1)
        self.asides |= {start + place: aside for place, aside in sorted(found.items())}
        return without_rows(batch, 0, list(found))

    def totals(self, batches: Iterable[pa.RecordBatch]) -> list[int]:
        """The numbers of the rows whose numbers are the sums of rows above them, or of all the others."""
        numbers = {place: column for place, column in enumerate(self._columns) if column.is_numbers}
        if (
            not numbers
            or len(self.asides) >= _MOST_TOTALS
            or not any(each.may_be_total for each in self.asides.values())
        ):
            return []
        proven, starts = [], [dict.fromkeys(numbers, _Sum(Decimal(), 0))]
        running, on_top = starts[0], None
        with localcontext(prec=_SUM_DIGITS):
            for sums, number in self._stretches(batches, numbers):
                running = _added(running, sums)
                if number is None:
                    continue
                own = _numbers_of(self.asides[number], numbers)
                near = range(len(starts) - 1, max(len(starts) - _MOST_STARTS, 0), -1)
                tried = [*near, 0] if self.asides[number].may_be_total else []
                start = next((at for at in tried if _are_sums(own, _added(running, starts[at], -1))), None)
                if start is not None:
                    proven.append(number)
                    starts[start + 1 :] = [running]
                elif tried and number == 0 and _BARE_LABEL.fullmatch(next(iter(self.asides[0].filled.values()))):
                    on_top = own
                else:
                    running = _added(running, {place: _Sum(value, 1) for place, value in own.items()})
            return [0] * bool(on_top and self._rows > 2 and _are_sums(on_top, running)) + proven

    def notes(self, totals: Sequence[int]) -> list[int]:
        """The numbers of the last rows that are remarks."""
        first = self._rows
        while first - 1 in self.asides and first - 1 not in totals[-1:] and self._is_sparse(self.asides[first - 1]):
            first -= 1
        follows_a_total = first - 1 in totals[-1:]
        for number in range(max(first, 1), self._rows):
            if self._is_note(self.asides[number], follows_a_total):
                return [each for each in range(number, self._rows) if self._is_note(self.asides[each], True)]
        return []

    def _sparse_end(self, batch: pa.RecordBatch) -> Iterator[int]:
        for place in reversed(range(max(batch.num_rows - _MOST_NOTES, 0), batch.num_rows)):
            if not self._is_sparse(Aside(_row(batch, place), False)):
                return
            yield place

    def _is_sparse(self, row: Aside) -> bool:
        return len(row.filled) <= min(2, len(self._columns) - 1)

    def _is_note(self, row: Aside, follows_the_end: bool) -> bool:
        (place, text), *others = row.filled.items()
        if LIKE_NUMBER.fullmatch(text) or LIKE_DATE.fullmatch(text):
            return False
        has_words = " " in text or text.endswith(":")
        if self._columns[place].is_typed and has_words:
            return True
        if others:
            return bool(_NOTE.fullmatch(text)) or (follows_the_end and text.endswith(":"))
        return bool(_NOTE.fullmatch(text) and has_words) or (follows_the_end and has_words) or len(text.split()) > 5

    def _stretches(
        self, batches: Iterable[pa.RecordBatch], numbers: Mapping[int, TextColumn]
    ) -> Iterator[tuple[_Sums, int | None]]:
        """The sums of the rows up to each aside, with its number, and up to each batch's end."""
        start, pending = 0, list(reversed(self.asides))
        for batch in batches:
            ends = []
            while pending and pending[-1] < start + batch.num_rows:
                ends.append(pending.pop())
            others = without_rows(batch, start, ends)
            values = {at: column.numbers.convert(column.values(others[at])) for at, column in numbers.items()}
            begin = 0
            for passed, number in enumerate([*ends, None]):
                end = others.num_rows if number is None else number - start - passed
                yield {at: _sum(each[begin:end]) for at, each in values.items()}, number
                begin = end
            start += batch.num_rows


def without_rows(batch: pa.RecordBatch, start: int, numbers: Sequence[int]) -> pa.RecordBatch:
    """`start` is the number of the batch's first row."""
    if not numbers:
        return batch
    return batch.filter(pc.invert(pc.is_in(pa.arange(start, start + batch.num_rows), pa.array(numbers, pa.int64()))))


def _row(batch: pa.RecordBatch, place: int) -> list[str | None]:
    return [column[place].as_py() for column in batch.columns]


def _labelled(batch: pa.RecordBatch) -> list[int]:
    columns = list(filter(_has_a_word_for_total, batch.columns)) if batch.num_columns > 1 else []
    matches = [pc.match_substring_regex(column, _LABEL).fill_null(False) for column in columns]
    return list(pc.indices_nonzero(reduce(pc.or_, matches)).to_pylist()) if matches else []


def _has_a_word_for_total(cells: pa.Array) -> bool:
    """A look at all of the column's bytes at once is ten times as fast as the pattern."""
    text = bytes(cells.buffers()[2] or b"").lower()
    return any(letter in text for letter in _LETTERS) and any(stem in text for stem in _STEMS)


def _is_label(cell: str, row_before: Sequence[str | None]) -> bool:
    """`Total north` is one below a row of north. `Total Recall` is a name."""
    of = _TOTAL_OF.fullmatch(cell)
    return bool(_BARE_LABEL.fullmatch(cell) or (of and of[1] in row_before))


def _numbers_of(row: Aside, columns: Mapping[int, TextColumn]) -> dict[int, Decimal]:
    read = {place: columns[place].numbers.value_of(text) for place, text in row.filled.items() if place in columns}
    return {place: value for place, value in read.items() if value is not None}


def _sum(values: pa.Array) -> _Sum:
    wide = (
        values
        if pa.types.is_floating(values.type)
        else values.cast(pa.decimal256(76, getattr(values.type, "scale", 0)))
    )
    return _Sum(Decimal(str(pc.sum(wide).as_py() or 0)), len(values) - values.null_count)


def _added(sums: _Sums, more: _Sums, sign: int = 1) -> _Sums:
    return sums | {
        place: _Sum(sums[place].total + sign * total, sums[place].rows + sign * count)
        for place, (total, count) in more.items()
    }


def _are_sums(own: Mapping[int, Decimal], sums: _Sums) -> bool:
    """Beside a sum, another column may have its mean."""

    def is_sum(place: int) -> bool:
        # A spreadsheet keeps 15 digits.
        return sums[place].rows > 0 and abs(own[place] - sums[place].total) <= abs(own[place]).scaleb(-14)

    def is_mean(place: int) -> bool:
        last_place = Decimal(1).scaleb(int(own[place].as_tuple().exponent))
        return sums[place].rows > 1 and 2 * abs(own[place] - sums[place].total / sums[place].rows) <= last_place

    return any(map(is_sum, own)) and all(
        is_sum(place) or is_mean(place) or own[place] == sums[place].rows == 0 for place in own
    )
