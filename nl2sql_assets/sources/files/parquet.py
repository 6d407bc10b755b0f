"""A Parquet file as a table. It is read where it is, unless DuckDB would change a value."""

from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nl2sql_assets.columns.intake import empty_batch, from_arrow
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.sources.files.choice import RowChoice
from nl2sql_assets.sources.files.conversion import stored
from nl2sql_assets.sources.files.job import Table, Unreadable


def parquet_table(path: Path, folder: Path, choice: RowChoice) -> Table:
    try:
        is_old = _has_old_nanoseconds(path)
        with pq.ParquetFile(path, coerce_int96_timestamp_unit="ns" if is_old else "us") as file:
            schema = file.schema_arrow
            if choice.mask is not None or any(map(_is_misread, schema.types)) or is_old:
                batches = chain([empty_batch(schema)], choice.of_batches(file.iter_batches(), []))
                return stored(map(_with_durations_marked, batches), folder)
    except (pa.ArrowException, OSError):
        raise Unreadable("it is not valid Parquet, or is cut short. Write it again.") from None
    return Table(path, schema.remove_metadata())


def _is_misread(kind: pa.DataType) -> bool:
    """DuckDB would round a wide decimal to a float, and take a duration for a bare integer."""
    inner = (kind.field(place).type for place in range(kind.num_fields))
    return pa.types.is_decimal256(kind) or pa.types.is_duration(kind) or any(map(_is_misread, inner))


def _has_old_nanoseconds(path: Path) -> bool:
    """DuckDB cuts Spark's INT96 to microseconds. Arrow's nanoseconds reach only from 1677 to 2262, and then wrap."""
    with pq.ParquetFile(path) as fine, pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as coarse:
        names = [
            each.path for each in fine.schema if each.physical_type == "INT96" and each.path in fine.schema_arrow.names
        ]
        cut, wrapped = set(), set()
        for ours, theirs in (
            zip(fine.iter_batches(columns=names), coarse.iter_batches(columns=names), strict=True) if names else ()
        ):
            for name in names:
                is_in_range = pc.less(pc.abs(theirs[name].cast(pa.int64())), 2**63 // 1000)
                whole = pc.multiply(theirs[name].cast(pa.int64()), 1000)
                wrapped |= {name} if is_in_range.false_count else set()
                cut |= {name} if pc.not_equal(ours[name].cast(pa.int64()), whole).true_count else set()
    if cut and wrapped:
        raise Unreadable(
            f"'{min(cut)}' has nanoseconds, and '{min(wrapped)}' years that leave no room for them. "
            "Write it in microseconds."
        )
    return bool(cut)


def _with_durations_marked(batch: pa.RecordBatch) -> pa.RecordBatch:
    for place, field in enumerate(batch.schema):
        if pa.types.is_duration(field.type):
            # An interval has no nanoseconds, so a column that can have them stays text.
            origin = None if field.type.unit == "ns" else Origin.DURATION
            batch = batch.set_column(place, marked(pa.field(field.name, pa.string()), origin), from_arrow(batch[place]))
    return batch
