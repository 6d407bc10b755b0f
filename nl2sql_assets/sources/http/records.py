"""From records to batches: top-level keys are columns."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.intake import from_python

_SCALAR_COLUMN = "value"
_MAX_GATHERED_BYTES = 8 << 20


def to_batch(records: list[Any]) -> pa.RecordBatch:
    """A record that is no object becomes the column `value`."""
    if set(map(type, records)) - {dict}:
        records = [record if isinstance(record, dict) else {_SCALAR_COLUMN: record} for record in records]
    keys = dict.fromkeys(chain.from_iterable(records))
    if not keys:
        return pa.RecordBatch.from_struct_array(pa.array(records, pa.struct([])))
    names = [key.encode(errors="backslashreplace").decode() for key in keys]
    return pa.RecordBatch.from_arrays([from_python(_column(records, key)) for key in keys], names)


def gathered(pages: Iterable[tuple[list[Any], int]], batch_size: int) -> Iterator[pa.RecordBatch]:
    """Batches from pages, each given with its size in bytes. Small pages are joined: a batch has a fixed cost."""
    held: list[Any] = []
    held_bytes = 0
    for records, size in pages:
        held += records
        held_bytes += size
        if held and (len(held) >= batch_size or held_bytes >= _MAX_GATHERED_BYTES):
            # A huge page is cut up, so that its text is not held once more as one batch.
            step = math.ceil(len(held) / max(held_bytes // _MAX_GATHERED_BYTES, 1))
            for start in range(0, len(held), step):
                yield to_batch(held[start : start + step])
            held, held_bytes = [], 0
    if held:
        yield to_batch(held)


def _column(records: list[dict[str, Any]], key: str) -> list[Any]:
    try:
        return list(map(itemgetter(key), records))
    except KeyError:
        return [record.get(key) for record in records]
