"""Reading rows from an open Parquet file, touching only the row groups that hold them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from nl2sql_assets.errors import Damaged, Nl2sqlError
from nl2sql_assets.stores.guard import store_error


def damaged(key: str, how: str) -> Damaged:
    return Damaged(f"The stored file {key} is damaged: {how}. Restore it from a backup, or run the plan again.")


class ParquetReader:
    def __init__(self, stream: BinaryIO, key: str, footer: pq.FileMetaData | None = None) -> None:
        self._key = key
        with self._errors():
            self._file = pq.ParquetFile(stream, metadata=footer, pre_buffer=True, page_checksum_verification=True)
            self.footer: pq.FileMetaData = self._file.metadata
            self.row_count: int = self.footer.num_rows
            self.schema: pa.Schema = self._file.schema_arrow

    def batches(
        self, offset: int = 0, limit: int | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        end = self.row_count if limit is None else min(self.row_count, offset + limit)
        first_row = 0
        for group in range(self._file.num_row_groups):
            if first_row >= end:
                return
            rows = self.footer.row_group(group).num_rows
            if first_row + rows > offset:
                with self._errors():
                    table = self._file.read_row_group(group, columns)
                if table.num_rows != rows:
                    raise damaged(self._key, "rows are missing")
                yield from table[max(offset - first_row, 0) : end - first_row].to_batches()
            first_row += rows

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Nl2sqlError:
            raise
        except Exception as error:
            # Arrow reports a bad page as an OSError with no errno.
            if isinstance(error, pa.ArrowException) or (type(error) is OSError and error.errno is None):
                raise damaged(self._key, "it is not valid Parquet, or a checksum fails") from None
            raise store_error(f"read {self._key}", error) from None
