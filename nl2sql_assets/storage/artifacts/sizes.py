"""Bounding rows in bytes, since one cell may be as large as a million others."""

from bisect import bisect_right
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.errors import LimitExceeded
from nl2sql_assets.project.config import Limits

BATCH_BYTES = 8 << 20
_OFFSET_BYTES = 4
_TEXT = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())


class RowSizes:
    """The bytes of a batch's rows, with dictionaries spelled out. A row's size depends only on its values."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._rows = batch.num_rows
        self._fixed = 0
        self._varying: list[pa.Array] = []
        for column in batch.columns:
            self._add(column)

    def total(self) -> int:
        return self._fixed * self._rows + sum(map(_total_length, self._varying))

    def running_totals(self) -> pa.Array:
        """The bytes before each row, and then those of all."""
        sizes = pa.repeat(pa.scalar(self._fixed, pa.int64()), self._rows)
        for column in self._varying:
            sizes = pc.add(sizes, _lengths(column).fill_null(0))
        return pa.concat_arrays([pa.array([0], pa.int64()), pc.cumulative_sum(sizes)])

    def largest_cell(self) -> int:
        return max((pc.max(_lengths(column)).as_py() or 0 for column in self._varying), default=0)

    def _add(self, column: pa.Array) -> None:
        kind = column.type
        if pa.types.is_struct(kind):
            for part in column.flatten():
                self._add(part)
        elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
            self._fixed += 0 if pa.types.is_null(kind) else kind.bit_width // 8
        elif kind in _TEXT or pa.types.is_list(kind) or pa.types.is_dictionary(kind):
            self._fixed += _OFFSET_BYTES
            self._varying.append(column)


def refuse_large_cells(batch: pa.RecordBatch, limits: Limits) -> None:
    # Reading and storing a value makes several copies of it.
    for key, most_mb in (("cell_mb", limits.cell_mb), ("memory_mb", limits.memory_mb and limits.memory_mb / 4)):
        most = (most_mb or 0) * 10**6
        if most and batch.get_total_buffer_size() > most and RowSizes(batch).largest_cell() > most:
            raise LimitExceeded(
                f"A value is over {most_mb:g} MB, which is the most under limits.{key}. "
                "Select a part of it, or its length."
            )


def rows_within(batch: pa.RecordBatch, room: int) -> tuple[int, int]:
    """How many leading rows fit in this many bytes, and the bytes that they take."""
    sizes = RowSizes(batch)
    total = sizes.total()
    if total <= room:
        return batch.num_rows, total
    totals = sizes.running_totals().to_pylist()
    rows = bisect_right(totals, max(room, 0)) - 1
    return rows, totals[rows]


def bounded(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """The batch in slices of at most BATCH_BYTES, or of one row."""
    sizes = RowSizes(batch)
    if sizes.total() <= BATCH_BYTES:
        yield batch
        return
    totals, start = sizes.running_totals().to_pylist(), 0
    while start < batch.num_rows:
        end = max(bisect_right(totals, totals[start] + BATCH_BYTES) - 1, start + 1)
        yield batch[start:end]
        start = end


def _total_length(column: pa.Array) -> int:
    # The offsets tell at once, but a NULL may keep the bytes of the value that it replaced.
    if column.type in (pa.string(), pa.binary()) and len(column) and not column.null_count:
        offsets = memoryview(column.buffers()[1])[: (column.offset + len(column) + 1) * _OFFSET_BYTES].cast("i")
        return offsets[-1] - offsets[column.offset]
    return int(pc.sum(_lengths(column), min_count=0).as_py())


def _lengths(column: pa.Array) -> pa.Array:
    if column.type in _TEXT:
        return pc.binary_length(column)
    if pa.types.is_dictionary(column.type):
        return pc.binary_length(column.dictionary).take(column.indices)
    before_item = RowSizes(pa.record_batch([column.flatten()], ["item"])).running_totals()
    items = column.value_lengths().fill_null(0).cast(pa.int64())
    ends = pc.cumulative_sum(items)
    return pc.subtract(before_item.take(ends), before_item.take(pc.subtract(ends, items)))
