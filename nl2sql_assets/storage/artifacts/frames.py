"""Between polars' lazy frames and streams of Arrow batches."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from typing import cast

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.artifacts.row_groups import ROW_GROUP_ROWS


def frame_batches(frame: pl.LazyFrame, rows: int = ROW_GROUP_ROWS) -> Generator[pa.RecordBatch, None, None]:
    """The frame's rows from the streaming engine, after one empty batch that carries the types."""
    # Arrow has no 128-bit integers.
    frame = frame.cast({pl.Int128: pl.Decimal(MAX_DIGITS, 0), pl.UInt128: pl.Decimal(MAX_DIGITS, 0)})
    yield empty_batch(pl.DataFrame(schema=frame.collect_schema()).to_arrow().schema)
    for chunk in frame.collect_batches(chunk_size=rows, engine="streaming"):
        yield from chunk.to_arrow().to_batches()


def to_frame(rows: pa.RecordBatch | pa.Table) -> pl.DataFrame:
    return cast(pl.DataFrame, pl.from_arrow(rows, rechunk=False))


def scan_stream(opened: Callable[[], AbstractContextManager[ParquetReader]]) -> pl.LazyFrame:
    """A scan of a file that polars cannot open by path. It reads one row group at a time."""
    with opened() as reader:
        schema = to_frame(reader.schema.empty_table()).schema

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        with opened() as reader:
            for batch in reader.batches(columns=columns, limit=limit):
                frame = to_frame(batch)
                frame = frame if columns is None else frame.select(pl.selectors.by_name(columns))
                yield frame if predicate is None else frame.filter(predicate)

    return register_io_source(source, schema=schema)
