"""Rows as a driver gives them, taken in bounded chunks. SQLite's process imports this, so it needs no library."""

from collections.abc import Iterator, Sequence
from itertools import islice
from sys import getsizeof
from typing import TypeAlias

Row: TypeAlias = Sequence[object]

# What is held at once is bounded in rows and in bytes.
CHUNK_ROWS = 1000
BATCH_BYTES = 4 << 20
# Weighing every row would slow all reading, so one in this many is weighed. A prime keeps out of step with patterns.
_SAMPLE_EVERY = 31


class Chunks:
    def __init__(self, rows: Iterator[Row], cap: int | None) -> None:
        self._rows = rows
        self._cap = cap
        # How many rows have come without an error.
        self.taken = 0
        self.last_bytes = 0

    def allowed(self, most: int) -> int:
        """The row past the cap comes alone, so that it sways no type."""
        return most if self._cap is None else min(most, self._cap - self.taken or 1)

    def take(self, most: int) -> list[Row]:
        """The next rows: fewer than `most` where they are large, and none at the end."""
        most = self.allowed(most)
        chunk: list[Row] = []
        room, step = BATCH_BYTES, min(most, 1)
        try:
            while step > 0:
                before = len(chunk)
                chunk.extend(islice(self._rows, step))
                if len(chunk) - before < step:
                    break
                row_bytes = weight(chunk[-1])
                room -= row_bytes * step
                step = min(_SAMPLE_EVERY, most - len(chunk), room // row_bytes)
        finally:
            self.taken += len(chunk)
        self.last_bytes = BATCH_BYTES - room
        return chunk


def weight(row: Row) -> int:
    """About how many bytes the row takes."""
    return sum(map(getsizeof, row)) or 1


def columns_of(rows: list[Row], width: int) -> list[list[object]]:
    # Several times as fast as zip(*rows), which sets off the garbage collector.
    flat: list[object] = []
    for row in rows:
        flat += row
    return [flat[index::width] for index in range(width)]
