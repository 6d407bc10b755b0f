"""Reading one tenant's published results."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from nl2sql_assets.columns.rows import json_rows
from nl2sql_assets.errors import ConfigError, ResultNotFound
from nl2sql_assets.project.ids import is_token
from nl2sql_assets.storage.artifacts.files import chunks_of
from nl2sql_assets.storage.artifacts.models import Manifest, Page, ResultSummary
from nl2sql_assets.storage.artifacts.parquet import ParquetReader, damaged
from nl2sql_assets.storage.artifacts.sizes import rows_within
from nl2sql_assets.storage.artifacts.store import ArtifactStore
from nl2sql_assets.storage.artifacts.template import RESULT_PREFIX
from nl2sql_assets.stores.guard import store_errors

if TYPE_CHECKING:
    import polars as pl

MAX_PAGE_ROWS = 1000
MAX_PAGE_BYTES = 16 << 20
Download = Generator[bytes, None, None]


class ResultReader:
    """Whatever this tenant cannot read is the same ResultNotFound, raised before any output."""

    def __init__(self, store: ArtifactStore, tenant_id: str) -> None:
        self._store = store
        self.tenant_id = tenant_id

    def manifest(self, request_id: str) -> Manifest:
        readable = is_token(self.tenant_id) and is_token(request_id)
        manifest = self._store.read_manifest(self.tenant_id, request_id) if readable else None
        # A file system that ignores case answers for other spellings too.
        if manifest is None or manifest.request_id != request_id or manifest.tenant_id not in (None, self.tenant_id):
            raise _not_found()
        return manifest

    def page(self, request_id: str, result_id: str, offset: int = 0, limit: int = 100) -> Page:
        """A page of huge rows ends early, so go on from its `next_offset`."""
        if offset < 0 or limit < 0:
            raise ConfigError("A page's offset and limit cannot be negative. Use 0 or more.")
        limit = min(limit, MAX_PAGE_ROWS)
        with self._opened(request_id, result_id) as file:
            rows = [row for batch in _within_a_page(file.batches(offset, limit)) for row in json_rows(batch)]
        end = offset + len(rows)
        return Page(
            request_id=request_id,
            result_id=result_id,
            columns=file.schema.names,
            rows=rows,
            offset=offset,
            limit=limit,
            total_rows=file.row_count,
            next_offset=end if end < file.row_count else None,
        )

    def csv(self, request_id: str, result_id: str, *, raw: bool = False) -> Download:
        """UTF-8 CSV, header first. Unless `raw`, text that a spreadsheet would run gets a leading quote."""
        from nl2sql_assets.storage.artifacts.export import csv_chunks

        return self._download(request_id, result_id, lambda file: csv_chunks(file, raw=raw))

    def jsonl(self, request_id: str, result_id: str) -> Download:
        """One JSON object a line, with values as in a page."""
        from nl2sql_assets.storage.artifacts.export import jsonl_chunks

        return self._download(request_id, result_id, jsonl_chunks)

    def parquet(self, request_id: str, result_id: str) -> Download:
        """The stored bytes. If they do not match their hash, the last chunk is an error instead."""
        key, summary = self._locate(request_id, result_id)
        return _started(self._stored_bytes(key, summary))

    def scan(self, request_id: str, result_id: str) -> "pl.LazyFrame":
        key, summary = self._locate(request_id, result_id)
        with _same_not_found():
            return self._store.files.scan(key, summary.bytes)

    def _download(self, request_id: str, result_id: str, encode: Callable[[ParquetReader], Download]) -> Download:
        def chunks() -> Download:
            with self._opened(request_id, result_id) as file:
                yield b""
                yield from encode(file)

        return _started(chunks())

    def _stored_bytes(self, key: str, summary: ResultSummary) -> Download:
        digest, held = hashlib.sha256(), b""
        with _same_not_found(), self._store.files.seekable(key, summary.bytes) as stream:
            yield b""
            with store_errors(f"read {key}"):
                for chunk in chunks_of(stream):
                    if held:
                        yield held
                    digest.update(held := chunk)
        if summary.content_hash not in (None, digest.hexdigest()):
            raise damaged(key, "it does not match its hash")
        yield held

    @contextmanager
    def _opened(self, request_id: str, result_id: str) -> Iterator[ParquetReader]:
        key, summary = self._locate(request_id, result_id)
        with _same_not_found(), self._store.files.parquet(key, summary.bytes, summary.content_hash) as file:
            if file.row_count != summary.row_count:
                raise damaged(key, f"it has {file.row_count} rows instead of {summary.row_count}")
            yield file

    def _locate(self, request_id: str, result_id: str) -> tuple[str, ResultSummary]:
        for summary in self.manifest(request_id).results:
            if summary.node_id == result_id and is_token(result_id) and is_token(RESULT_PREFIX + result_id):
                return self._store.template.result_key(self.tenant_id, request_id, result_id), summary
        raise _not_found()


def _within_a_page(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Up to the row that overfills a page, so that even the largest row is on one."""
    room = MAX_PAGE_BYTES
    for batch in batches:
        rows, size = rows_within(batch, room)
        yield batch[: rows + 1]
        if rows < batch.num_rows:
            return
        room -= size


def _started(chunks: Download) -> Download:
    """Runs the generator to its first, empty, chunk: the file is then open, or the caller has the error."""
    next(chunks)
    return chunks


@contextmanager
def _same_not_found() -> Iterator[None]:
    try:
        yield
    except ResultNotFound:
        raise _not_found() from None


def _not_found() -> ResultNotFound:
    return ResultNotFound(
        "Result not found: this tenant has no such request or result, or it was purged. Check the tenant and the ids."
    )
