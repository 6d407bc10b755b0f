"""From JSON records, an API's or a file's, to batches: top-level keys are columns."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.intake import from_python

_SCALAR_COLUMN = "value"
_MAX_GATHERED_BYTES = 8 << 20


def as_objects(records: list[Any]) -> list[dict[str, Any]]:
    """A record that is no object becomes the column `value`."""
    if set(map(type, records)) - {dict}:
        return [record if isinstance(record, dict) else {_SCALAR_COLUMN: record} for record in records]
    return records


def to_batch(records: list[Any], known: pa.Field | None = None) -> pa.RecordBatch:
    """`known` is a column whose type does not have to be told from its values."""
    records = as_objects(records)
    keys = dict.fromkeys(chain.from_iterable(records))
    if not keys:
        return pa.RecordBatch.from_struct_array(pa.array(records, pa.struct([])))
    fields, arrays = [], []
    for key in keys:
        if known is not None and key == known.name:
            arrays.append(pa.array(_column(records, key), known.type))
            fields.append(known)
        else:
            arrays.append(from_python(_column(records, key)))
            fields.append(pa.field(key.encode(errors="backslashreplace").decode(), arrays[-1].type))
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def gathered(pages: Iterable[tuple[list[Any], int]], batch_size: int) -> Iterator[list[Any]]:
    """Each batch's records, from pages with their sizes in bytes. Small pages are joined: a batch has a fixed cost."""
    held: list[Any] = []
    held_bytes = 0
    for records, size in pages:
        held += records
        held_bytes += size
        if held and (len(held) >= batch_size or held_bytes >= _MAX_GATHERED_BYTES):
            # A huge page is cut up, so that its text is not held once more as one batch.
            step = math.ceil(len(held) / max(held_bytes // _MAX_GATHERED_BYTES, 1))
            for start in range(0, len(held), step):
                yield held[start : start + step]
            held, held_bytes = [], 0
    if held:
        yield held


def _column(records: list[dict[str, Any]], key: str) -> list[Any]:
    try:
        return list(map(itemgetter(key), records))
    except KeyError:
        return [record.get(key) for record in records]
