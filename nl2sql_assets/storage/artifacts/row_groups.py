"""Writing Parquet in row groups of a fixed number of rows or bytes, however the rows arrive."""

from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nl2sql_assets.storage.artifacts.sizes import rows_within
from nl2sql_assets.streaming.stopping import raise_if_stopped

# Small enough that a page reads little, large enough to compress well.
ROW_GROUP_ROWS = 16_384
_ROW_GROUP_BYTES = 32 << 20
# A page can end only after so many more rows, and the writer holds it several times over.
_PAGE_STEP_ROWS = 128
_SAMPLE_BYTES = 4 << 20


class RowGroupWriter:
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.schema = schema
        self._pending: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        self._open = ExitStack()
        self._file = self._open.enter_context(pa.OSFile(str(path), "wb"))
        self._writer: pq.ParquetWriter | None = None

    def add(self, batch: pa.RecordBatch) -> None:
        while batch.num_rows:
            raise_if_stopped()
            offered = batch[: ROW_GROUP_ROWS - self._rows]
            rows, size = rows_within(offered, _ROW_GROUP_BYTES - self._bytes)
            is_full = rows < offered.num_rows
            # A group ends with the row that overfills it, so even the largest row finds a place.
            rows += is_full
            self._pending.append(batch[:rows])
            self._rows += rows
            self._bytes += size
            batch = batch[rows:]
            if is_full or self._rows == ROW_GROUP_ROWS:
                self._flush()

    def close(self) -> None:
        with self._open:
            if not self._file.closed:
                self._flush()

    def _flush(self) -> None:
        # In one piece, so that the file's bytes do not depend on the batch size.
        rows = pa.Table.from_batches(self._pending, self.schema).combine_chunks()
        self._pending, self._rows, self._bytes = [], 0, 0
        if self._writer is None:
            writer = pq.ParquetWriter(
                self._file,
                self.schema,
                compression="snappy",
                use_dictionary=[name for name in self.schema.names if _repeats_often(rows[name])],
                write_page_checksum=True,
                write_batch_size=_PAGE_STEP_ROWS,
                store_decimal_as_integer=True,
            )
            self._writer = self._open.enter_context(writer)
        if rows.num_rows:
            self._writer.write_table(rows)


def _repeats_often(column: pa.ChunkedArray) -> bool:
    """A dictionary of mostly distinct values takes a third of the encoding time, and saves no space."""
    # Counting copies the values, so of large ones only the first are counted.
    sample = column[: len(column) * _SAMPLE_BYTES // max(column.nbytes, _SAMPLE_BYTES)]
    return not pa.types.is_nested(column.type) and len(pc.unique(sample)) * 4 < len(sample)
