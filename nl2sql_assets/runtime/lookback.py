"""Reading again from before a watermark, and telling the rows that were delivered from those that are new.

A value's position is a float: the number itself, or a time's microseconds since 1970. Rows from the floor on are read
again, and each of them that was delivered is remembered by a hash of 64 bits.
"""

import hashlib
import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.key_casts import is_number, without_trailing_zeros
from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ
from nl2sql_assets.columns.rule import decide

HOUR = 3600 * 10**6
DAY = 24 * HOUR
# The furthest that a clock is ahead of UTC, or behind it.
WIDEST_OFFSET = 14 * HOUR
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A bound must still be a date after a day or two is taken off.
_EARLIEST = (datetime(1, 1, 5, tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1)
_ISO_DAY = r"^\d{4}-\d\d-\d\d"
_ISO_TIME = re.compile(rf"{_ISO_DAY}(?P<separator>.)\d\d:\d\d(:\d\d(?P<fraction>\.\d+)?)?")


class NotOrdered(Exception):
    """A value is neither a number nor a time."""


def positions(values: pa.Array) -> pa.Array:
    """NULL for NULL, NaN and infinity. A time with no zone counts as UTC."""
    values = _settled(values)
    if is_number(values.type) or values.type == pa.null():
        floats = (values.cast(pa.string()) if pa.types.is_decimal(values.type) else values).cast(
            pa.float64(), safe=False
        )
        return pc.if_else(pc.is_finite(floats), floats, None)
    if values.type == pa.string():
        # Rows that are read again tend to share their times.
        distinct = values.dictionary_encode()
        if len(distinct.dictionary) < len(values) - values.null_count:
            return positions(distinct.dictionary).take(distinct.indices)
        to_microseconds = pc.replace_substring_regex(values, r"(\.\d{6})\d+", r"\1")
        has_offset = pc.match_substring_regex(values, r"\d:\d\d.*(Z|[+-]\d\d(:?\d\d)?)$").true_count
        instants = cast_exact(to_microseconds, TIMESTAMPTZ if has_offset else TIMESTAMP)
        if misfits(values, instants).true_count or pc.match_substring_regex(values, _ISO_DAY).false_count:
            raise NotOrdered
        values = instants
    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        raise NotOrdered
    return values.cast(TIMESTAMPTZ, safe=False).cast(pa.int64()).cast(pa.float64(), safe=False)


def position(value: object) -> float | None:
    try:
        return positions(from_python([value]))[0].as_py()
    except NotOrdered:
        return None


def is_time(value: object) -> bool:
    return isinstance(value, str | date)


def is_day(value: object) -> bool:
    return type(value) is date or (isinstance(value, str) and not _ISO_TIME.match(value))


def moment_at(place: float) -> datetime:
    return _EPOCH + timedelta(microseconds=max(place, _EARLIEST))


def bound_below(floor: float, like: object, *, is_compared_as_text: bool) -> object:
    """A value of the watermark's kind that every row from the floor on is greater than."""
    if not is_time(like):
        whole = math.floor(math.nextafter(floor, -math.inf))
        return Decimal(whole) if isinstance(like, Decimal) else float(whole) if isinstance(like, float) else whole
    if is_day(like):
        day = moment_at(floor - 1).date()
        return day.isoformat() if isinstance(like, str) else day
    if is_compared_as_text:
        # A bare day sorts before all its times, whatever their separator and offset.
        return moment_at(floor - WIDEST_OFFSET).date().isoformat()
    moment = moment_at(floor - 1).replace(microsecond=0)
    if isinstance(like, datetime):
        return moment if like.tzinfo else moment.replace(tzinfo=None)
    return _spelled_like(moment, str(like))


def _spelled_like(moment: datetime, example: str) -> str:
    """An API may take only the spelling that it gives."""
    parts = _ISO_TIME.match(example)
    assert parts is not None
    clock = moment.astimezone(datetime.fromisoformat(example).tzinfo or UTC).replace(tzinfo=None)
    fraction = re.sub(r"\d", "0", parts["fraction"] or "")
    return clock.isoformat(parts["separator"], "seconds") + fraction + example[parts.end() :]


@dataclass(frozen=True)
class Window:
    """What the published requests have delivered, as far as it will be read again."""

    floor: float
    highest: float
    # In ascending order. None where all up to `highest` counts as delivered.
    hashes: "array[int] | None"
    # Below this position, the sub-query has asked for a row on its own account.
    passes_below: float = -math.inf


class NewRows:
    """For one pass over a sub-query's rows. Of two equal rows, one may be delivered and the other new."""

    def __init__(self, window: Window) -> None:
        self._window = window
        # At the first place of each hash, how many rows have had it.
        self._met = array("I", bytes(4 * len(window.hashes or ())))

    def mask(self, batch: pa.RecordBatch, places: pa.Array) -> pa.Array:
        window = self._window
        is_new = pc.or_(pc.greater(places, window.highest), pc.less(places, window.passes_below))
        if window.hashes is None:
            return is_new.fill_null(True)
        is_new = is_new.fill_null(False)
        may_be_new = pc.and_not(pc.greater_equal(places, window.floor).fill_null(True), is_new)
        answers = [not self._take(window.hashes, each) for each in row_hashes(batch.filter(may_be_new))]
        return pc.replace_with_mask(is_new, may_be_new, pa.array(answers, pa.bool_()))

    def _take(self, hashes: "array[int]", row_hash: int) -> bool:
        first = bisect_left(hashes, row_hash)
        place = first + self._met[first] if first < len(hashes) else first
        if place == len(hashes) or hashes[place] != row_hash:
            return False
        self._met[first] += 1
        return True


def row_hashes(batch: pa.RecordBatch) -> Iterator[int]:
    """By the values' text, as a column's type and place may differ from one request to the next."""
    if not batch.num_rows:
        return
    cells = [_cell_texts(name, batch[name]) for name in sorted(batch.schema.names)]
    rows = reduce(lambda row, cell: pc.binary_join_element_wise(row, cell, ""), cells)
    for text in rows.cast(pa.binary()).to_pylist():
        yield int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True)


def packed(hashes: pa.Array) -> bytes:
    """In order, their differences take about six bytes each."""
    file = pa.BufferOutputStream()
    table = pa.table({"hash": hashes.sort()})
    pq.write_table(table, file, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED", compression="none")
    return bytes(file.getvalue())


def unpacked(stored: bytes) -> "array[int]":
    return array("q", pq.ParquetFile(pa.BufferReader(stored)).read()["hash"].to_pylist())


def _cell_texts(name: str, values: pa.Array) -> pa.Array:
    """Empty for NULL, which is also what a record has that leaves the key out."""
    values = _settled(values)
    texts = cast_exact(values, pa.string())
    if pa.types.is_decimal(values.type):
        texts = without_trailing_zeros(texts)
    length = pc.binary_length(texts).cast(pa.string())
    return pc.binary_join_element_wise(repr(name), length, texts, ":").fill_null("")


def _settled(values: pa.Array) -> pa.Array:
    """A page of an API has not been through the type rule yet."""
    return cast_exact(values, decide(lambda: [values]).type) if pa.types.is_struct(values.type) else values
