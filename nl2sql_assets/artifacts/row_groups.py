"""Writing Parquet in row groups of a fixed size, however the rows arrive."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

# Small enough that a page reads little, large enough to compress well.
ROW_GROUP_ROWS = 16_384
_ROW_GROUP_BYTES = 64 << 20


class RowGroupWriter:
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.schema = schema
        self._pending: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        self._file = pa.OSFile(str(path), "wb")
        self._writer = pq.ParquetWriter(
            self._file,
            schema,
            compression="snappy",
            write_page_checksum=True,
            store_decimal_as_integer=True,
        )

    def add(self, batch: pa.RecordBatch) -> None:
        while batch.num_rows:
            room = ROW_GROUP_ROWS - self._rows
            piece, batch = batch[:room], batch[room:]
            self._pending.append(piece)
            self._rows += piece.num_rows
            self._bytes += piece.nbytes
            if self._rows == ROW_GROUP_ROWS or self._bytes > _ROW_GROUP_BYTES:
                self._flush()

    def close(self) -> None:
        with self._file, self._writer:
            self._flush()

    def _flush(self) -> None:
        pending, self._pending, self._rows, self._bytes = self._pending, [], 0, 0
        if pending:
            # In one piece, so that the file's bytes do not depend on the batch size.
            self._writer.write_table(pa.Table.from_batches(pending).combine_chunks())
