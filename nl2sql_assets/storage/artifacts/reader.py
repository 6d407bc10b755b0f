"""Reading one tenant's published results."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from nl2sql_assets.columns.names import type_name
from nl2sql_assets.columns.rows import json_rows
from nl2sql_assets.errors import PlanError, ResultNotFound
from nl2sql_assets.project.ids import is_token
from nl2sql_assets.storage.artifacts.models import Manifest, Page
from nl2sql_assets.storage.artifacts.parquet import ParquetReader, damaged
from nl2sql_assets.storage.artifacts.result_file import ResultFile
from nl2sql_assets.storage.artifacts.selection import Filters, Selection
from nl2sql_assets.storage.artifacts.sizes import rows_within
from nl2sql_assets.storage.artifacts.store import ArtifactStore
from nl2sql_assets.storage.artifacts.template import RESULT_PREFIX
from nl2sql_assets.stores.protocol import LISTING_METHODS, lacking

if TYPE_CHECKING:
    import polars as pl

MAX_PAGE_ROWS = 1000
MAX_PAGE_BYTES = 16 << 20
Download = Generator[bytes, None, None]


class ResultReader:
    """Whatever this tenant cannot read is the same ResultNotFound, raised before any output.

    Pages and downloads can be narrowed and sorted. `search` is text that some column must contain. `filters` gives
    columns a condition such as "gte:10", or a list of them. `sort` names a column, and `order` is "asc" or "desc".
    """

    def __init__(self, store: ArtifactStore, tenant_id: str, time_zone: str | None = None) -> None:
        """In a filter on instants, a date means that day in `time_zone`, or else in UTC."""
        self._store = store
        self._time_zone = time_zone
        self.tenant_id = tenant_id

    def manifest(self, request_id: str) -> Manifest:
        readable = is_token(self.tenant_id) and is_token(request_id)
        manifest = self._store.read_manifest(self.tenant_id, request_id) if readable else None
        # A file system that ignores case answers for other spellings too.
        if manifest is None or manifest.request_id != request_id or manifest.tenant_id not in (None, self.tenant_id):
            raise _not_found()
        if not self._shows(manifest):
            raise _not_found()
        return manifest

    def page(
        self,
        request_id: str,
        result_id: str,
        offset: int = 0,
        limit: int = 100,
        *,
        search: str | None = None,
        filters: Filters | None = None,
        sort: str | None = None,
        order: str = "asc",
    ) -> Page:
        """A page of huge rows ends early, so go on from its `next_offset`."""
        if offset < 0 or limit < 0:
            raise PlanError("A page's offset and limit cannot be negative. Use 0 or more.")
        limit = min(limit, MAX_PAGE_ROWS)
        result = self._locate(request_id, result_id)
        selection = Selection.parse(search, filters, sort, order, self._time_zone)
        with self._expected(result), result.opened() as file:
            batches, total_rows = result.window(file, selection, offset, limit)
            rows = [row for batch in _within_a_page(batches) for row in json_rows(batch)]
        end = offset + len(rows)
        return Page(
            request_id=request_id,
            result_id=result_id,
            columns=file.schema.names,
            types=list(map(type_name, file.schema.types)),
            rows=rows,
            offset=offset,
            limit=limit,
            total_rows=total_rows,
            next_offset=end if end < total_rows else None,
            truncated=result.summary.truncated,
        )

    def csv(
        self,
        request_id: str,
        result_id: str,
        *,
        raw: bool = False,
        bom: bool = False,
        search: str | None = None,
        filters: Filters | None = None,
        sort: str | None = None,
        order: str = "asc",
    ) -> Download:
        """UTF-8 CSV, header first. Unless `raw`, text that a spreadsheet would run gets a leading quote."""
        from nl2sql_assets.storage.artifacts.export import csv_chunks

        result = self._locate(request_id, result_id)
        selection = Selection.parse(search, filters, sort, order, self._time_zone)
        return self._download(result, selection, partial(csv_chunks, raw=raw, bom=bom))

    def jsonl(
        self,
        request_id: str,
        result_id: str,
        *,
        search: str | None = None,
        filters: Filters | None = None,
        sort: str | None = None,
        order: str = "asc",
    ) -> Download:
        """One JSON object a line, with values as in a page."""
        from nl2sql_assets.storage.artifacts.export import jsonl_chunks

        result = self._locate(request_id, result_id)
        return self._download(result, Selection.parse(search, filters, sort, order, self._time_zone), jsonl_chunks)

    def xlsx(
        self,
        request_id: str,
        result_id: str,
        *,
        search: str | None = None,
        filters: Filters | None = None,
        sort: str | None = None,
        order: str = "asc",
    ) -> Download:
        """An Excel workbook. Rows that do not fit a sheet are refused before the first chunk."""
        from nl2sql_assets.storage.artifacts.workbook import check_fits_a_sheet

        result = self._locate(request_id, result_id)
        selection = Selection.parse(search, filters, sort, order, self._time_zone)
        if not selection.narrows:
            check_fits_a_sheet(result.summary.row_count, len(result.summary.columns))
        return self._download(result, selection, result.workbook_chunks)

    def parquet(
        self,
        request_id: str,
        result_id: str,
        *,
        search: str | None = None,
        filters: Filters | None = None,
        sort: str | None = None,
        order: str = "asc",
    ) -> Download:
        """The stored bytes, or a new file of the selected rows. Bytes that do not match their hash end in an error."""
        result = self._locate(request_id, result_id)
        selection = Selection.parse(search, filters, sort, order, self._time_zone)
        if not selection.is_as_stored:
            return self._download(result, selection, ParquetReader.chunks)

        def stored_bytes() -> Download:
            with self._expected(result), self._store.files.seekable(result.key, result.summary.bytes) as stream:
                yield b""
                yield from result.checked_chunks(stream)

        return _started(stored_bytes())

    def scan(self, request_id: str, result_id: str) -> "pl.LazyFrame":
        result = self._locate(request_id, result_id)
        with self._expected(result):
            return self._store.files.scan(result.key, result.summary.bytes)

    @contextmanager
    def opened(self, request_id: str, result_id: str) -> Iterator[ParquetReader]:
        result = self._locate(request_id, result_id)
        with self._expected(result), result.opened() as file:
            yield file

    def _download(
        self, result: ResultFile, selection: Selection, encode: Callable[[ParquetReader], Iterable[bytes]]
    ) -> Download:
        def chunks() -> Download:
            with self._expected(result), result.opened() as file:
                selected = result.selected(file, selection)
                yield b""
                with selected as rows:
                    yield from encode(rows)

        return _started(chunks())

    def _locate(self, request_id: str, result_id: str) -> ResultFile:
        manifest = self.manifest(request_id)
        for summary in manifest.results:
            if summary.node_id == result_id and is_token(result_id) and is_token(RESULT_PREFIX + result_id):
                self._check_access(manifest, result_id)
                return ResultFile(self._store, self.tenant_id, request_id, summary)
        raise _not_found()

    def _shows(self, manifest: Manifest) -> bool:
        """The service's reader leaves out other users' requests."""
        return True

    def _check_access(self, manifest: Manifest, result_id: str) -> None:
        """The service's reader refuses some results here."""

    @contextmanager
    def _expected(self, result: ResultFile) -> Iterator[None]:
        """Tells a lost file from one that the purge has just taken, which it does after the manifest."""
        try:
            yield
        except ResultNotFound:
            # A store with only the four methods purges by each file's age, so there the manifest goes last.
            if lacking(self._store.files.results, LISTING_METHODS):
                raise _not_found() from None
            self.manifest(result.request_id)
            raise damaged(result.key, "it is missing, though its request is published") from None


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


def _not_found() -> ResultNotFound:
    return ResultNotFound(
        "Result not found: this tenant has no such request or result, or it was purged. Check the tenant and the ids."
    )
