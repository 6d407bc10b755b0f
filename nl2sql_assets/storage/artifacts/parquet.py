"""Reading rows from an open Parquet file, touching only the row groups that hold them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nl2sql_assets.errors import Damaged, Nl2sqlError
from nl2sql_assets.storage.artifacts.sizes import BATCH_BYTES, bounded, rows_within
from nl2sql_assets.stores.guard import store_error
from nl2sql_assets.stores.keys import CHUNK_BYTES

# We write no row group that is larger, but older files have them.
_WHOLE_GROUP_BYTES = 96 << 20
_MAX_STREAMED_ROWS = 64
_BUFFER_BYTES = 1 << 20
# Parquet keeps no minimum or maximum of more than this.
_LARGE_ROW_BYTES = 4096
# Rows from all over a file are gathered this much at a time, which is more than a page holds.
_GATHERED_BYTES = 3 * BATCH_BYTES


def damaged(key: str, how: str) -> Damaged:
    return Damaged(f"The stored file {key} is damaged: {how}. Restore it from a backup, or run the plan again.")


def _by_rank(batches: list[pa.RecordBatch], ranks: list[int]) -> pa.RecordBatch:
    return pa.concat_batches(batches).take(pc.sort_indices(pa.array(ranks)))


class ParquetReader:
    def __init__(self, stream: BinaryIO, key: str, footer: pq.FileMetaData | None = None) -> None:
        self.stream, self.key = stream, key
        with self._errors():
            file = pq.ParquetFile(stream, metadata=footer)
            self.footer: pq.FileMetaData = file.metadata
            self.row_count: int = self.footer.num_rows
            self.schema: pa.Schema = file.schema_arrow

    def batches(
        self, offset: int = 0, limit: int | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Each of at most BATCH_BYTES, or of one row."""
        return map(self._spelled_out, self.encoded_batches(offset, limit, columns))

    def encoded_batches(
        self, offset: int = 0, limit: int | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The same, with repeated text left as a dictionary."""
        end = self.row_count if limit is None else min(self.row_count, offset + limit)
        first_row = 0
        for group in range(self.footer.num_row_groups):
            if first_row >= end:
                return
            rows = self.footer.row_group(group).num_rows
            if first_row + rows > offset:
                yield from self._rows_of(group, offset - first_row, min(end - first_row, rows), columns)
            first_row += rows

    def rows_at(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """The rows with these numbers, in this order, in batches like those of `batches`."""
        while positions:
            gathered = self._gather(positions)
            yield from bounded(gathered)
            positions = positions[gathered.num_rows :]

    def chunks(self) -> Iterator[bytes]:
        """The file's own bytes."""
        with self._errors():
            self.stream.seek(0)
            while chunk := self.stream.read(CHUNK_BYTES):
                yield chunk

    def has_large_rows(self) -> bool:
        """Whether a reader that counts only rows would hold too much, as far as the footer shows."""
        groups = map(self.footer.row_group, range(self.footer.num_row_groups))
        if any(group.total_byte_size > max(group.num_rows * _LARGE_ROW_BYTES, BATCH_BYTES) for group in groups):
            return True
        # A repeated value takes no room in the file, but one that is too large for the statistics shows there.
        statistics = [chunk.statistics for chunk in self._dictionary_chunks()]
        return any(each is None or (each.num_values and not each.has_min_max) for each in statistics)

    def _gather(self, positions: Sequence[int]) -> pa.RecordBatch:
        """As many of the first of these rows as there is room for, in one pass over the file."""
        rank_of = {position: rank for rank, position in enumerate(positions)}
        held: list[pa.RecordBatch] = []
        ranks: list[int] = []
        held_bytes, dropped_from = 0, len(positions)
        for batch, found in self._picked(sorted(positions)):
            held.append(batch)
            ranks += [rank_of[position] for position in found]
            held_bytes += batch.nbytes
            if held_bytes > 2 * _GATHERED_BYTES:
                ordered, ranks = _by_rank(held, ranks), sorted(ranks)
                kept = rows_within(ordered, _GATHERED_BYTES)[0] + 1
                dropped_from = min([dropped_from, *ranks[kept : kept + 1]])
                held, ranks = [ordered[:kept]], ranks[:kept]
                held_bytes = held[0].nbytes
        return _by_rank(held, ranks)[:dropped_from]

    def _picked(self, ascending: list[int]) -> Iterator[tuple[pa.RecordBatch, list[int]]]:
        """The rows at these positions, a few at a time, with their positions."""
        end = done = 0
        for group in range(self.footer.num_row_groups):
            start, end = end, end + self.footer.row_group(group).num_rows
            if done == len(ascending) or ascending[done] >= end:
                continue
            with self._errors():
                for batch in self._read(group, None):
                    inside = ascending[done : bisect_left(ascending, start + batch.num_rows)]
                    rows = batch.take(pa.array([position - start for position in inside], pa.int64()))
                    for piece in bounded(rows):
                        yield self._spelled_out(piece), ascending[done : done + piece.num_rows]
                        done += piece.num_rows
                    start += batch.num_rows
        if done < len(ascending):
            raise damaged(self.key, "rows are missing")

    def _rows_of(self, group: int, start: int, end: int, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        position = 0
        with self._errors():
            for batch in self._read(group, columns):
                wanted = batch[max(start - position, 0) : end - position]
                if wanted.num_rows:
                    yield from bounded(wanted)
                position += batch.num_rows
                if position >= end:
                    return
        raise damaged(self.key, "rows are missing")

    def _read(self, group: int, columns: Sequence[str] | None) -> Iterable[pa.RecordBatch]:
        described = self.footer.row_group(group)
        if described.total_byte_size <= _WHOLE_GROUP_BYTES:
            table = self._whole_groups.read_row_group(group, columns)
            if table.num_rows != described.num_rows:
                raise damaged(self.key, "rows are missing")
            return table.to_batches()
        rows = min(described.num_rows * BATCH_BYTES // described.total_byte_size + 1, _MAX_STREAMED_ROWS)
        streamed = self._open(pre_buffer=False, buffer_size=_BUFFER_BYTES)
        return streamed.iter_batches(rows, [group], columns, use_threads=False)

    @cached_property
    def _whole_groups(self) -> pq.ParquetFile:
        """Repeated text stays a dictionary until it is sliced, as a small group can spell out to gigabytes."""
        names = [chunk.path_in_schema for chunk in self._dictionary_chunks()]
        return self._open(pre_buffer=True, read_dictionary=names)

    def _dictionary_chunks(self) -> list[pq.ColumnChunkMetaData]:
        if not self.footer.num_row_groups:
            return []
        first = self.footer.row_group(0)
        text = {field.name for field in self.schema if field.type in (pa.string(), pa.binary())}
        chunks = map(first.column, range(first.num_columns))
        return [chunk for chunk in chunks if chunk.has_dictionary_page and chunk.path_in_schema in text]

    def _spelled_out(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for position, field in enumerate(batch.schema):
            if pa.types.is_dictionary(field.type) and self.schema.field(field.name).type != field.type:
                batch = batch.set_column(position, self.schema.field(field.name), batch[position].dictionary_decode())
        return batch

    def _open(self, **options: object) -> pq.ParquetFile:
        return pq.ParquetFile(self.stream, metadata=self.footer, page_checksum_verification=True, **options)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Nl2sqlError:
            raise
        except Exception as error:
            # Arrow reports a bad page as an OSError with no errno.
            if isinstance(error, pa.ArrowException) or (type(error) is OSError and error.errno is None):
                raise damaged(self.key, "it is not valid Parquet, or a checksum fails") from None
            raise store_error(f"read {self.key}", error) from None
