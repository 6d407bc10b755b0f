"""PostgreSQL's fast path: COPY as CSV, parsed by Arrow in blocks."""

import io
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

import pyarrow as pa
from pyarrow import csv

from nl2sql_assets.databases.postgres.reader import PostgresReader
from nl2sql_assets.databases.postgres.types import PostgresColumn
from nl2sql_assets.databases.reader import Put
from nl2sql_assets.errors import SourceError
from nl2sql_assets.streaming.background import produced

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_BLOCK_BYTES = 1 << 20
_PARSING = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)


class _Blocks(io.RawIOBase):
    """The driver writes one whole row at a time, so what a buffer flushes here is whole rows."""

    def __init__(self, put: Callable[[bytes], None]) -> None:
        self.put = put

    def writable(self) -> bool:
        return True

    def write(self, block: "ReadableBuffer") -> int:
        # A line to skip, or the parser would take a leading U+FEFF in the first value for a byte-order mark.
        self.put(b"-\n" + block)
        return memoryview(block).nbytes


class PostgresCopyReader(PostgresReader):
    def stream(self, put: Put) -> int:
        count = 0
        # A failed COPY raises here once its blocks are through, so it cannot pass for the end of the data.
        with closing(produced(self._copy, depth=4, interrupt=self.interrupt)) as blocks:
            for block in blocks:
                batch = self._parse(block)
                count += batch.num_rows
                put(batch)
        if count != self.cursor.rowcount:
            raise SourceError(
                f"The server sent {self.cursor.rowcount} rows, and {count} were read. "
                "Set fast_path: false on the datasource, and report this as a fault."
            )
        return count

    def _copy(self, put: Callable[[bytes], None]) -> None:
        sql = self._sql
        if self.query.row_limit is not None:
            sql = b"SELECT * FROM (%b\n) AS capped LIMIT %d" % (sql, self.query.row_limit)
        blocks = _Blocks(put)
        buffer = io.BufferedWriter(blocks, _BLOCK_BYTES)
        # Closing the raw end first keeps the buffer from flushing a failed COPY's rows.
        with blocks:
            self.cursor.copy_expert(b"COPY (%b\n) TO STDOUT (FORMAT csv)" % sql, buffer)
            buffer.flush()

    def _parse(self, block: bytes) -> pa.RecordBatch:
        if self.encoding != "utf_8":
            block = block.decode(self.encoding).encode()
        try:
            arrays = _read_csv(block, list(map(_parsed_type, self.result_columns)))
        except pa.ArrowInvalid:
            # Some value, such as NaN or infinity, is beyond its declared type.
            arrays = _read_csv(block, [pa.string()] * len(self.result_columns))
        decoded = [
            column.decode(array) if array.type == pa.string() else array
            for column, array in zip(self.result_columns, arrays, strict=True)
        ]
        return self.named(decoded)


def _parsed_type(column: PostgresColumn) -> pa.DataType:
    """The declared type where the CSV parser reads it just as `decode` would, else text."""
    direct = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_date, pa.types.is_timestamp)
    if column.has_local_times or not any(test(column.known_type) for test in direct):
        return pa.string()
    return column.known_type


def _read_csv(block: bytes, types: list[pa.DataType]) -> list[pa.Array]:
    names = [str(index) for index in range(len(types))]
    table = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(column_names=names, skip_rows=1, use_threads=False, block_size=len(block) + 1),
        _PARSING,
        csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            # The server has already checked it.
            check_utf8=False,
        ),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
