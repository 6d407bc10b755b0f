"""One published result's file, and the part of it that a selection asks for."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa

from nl2sql_assets.storage.artifacts.conditions import Conditions
from nl2sql_assets.storage.artifacts.files import chunks_of
from nl2sql_assets.storage.artifacts.models import ResultSummary
from nl2sql_assets.storage.artifacts.parquet import ParquetReader, damaged
from nl2sql_assets.storage.artifacts.selection import Selection
from nl2sql_assets.storage.artifacts.store import ArtifactStore
from nl2sql_assets.stores.guard import store_errors

# DuckDB is imported only when rows have to be found.
if TYPE_CHECKING:
    from nl2sql_assets.storage.artifacts.finding import Finder


class ResultFile:
    def __init__(self, store: ArtifactStore, tenant_id: str, request_id: str, summary: ResultSummary) -> None:
        self._files = store.files
        self._tenant_id = tenant_id
        self.request_id = request_id
        self.summary = summary
        self.key = store.template.result_key(tenant_id, request_id, summary.node_id)

    @contextmanager
    def opened(self) -> Iterator[ParquetReader]:
        with self._files.parquet(self.key, self.summary.bytes, self.summary.content_hash) as file:
            if file.row_count != self.summary.row_count:
                raise damaged(self.key, f"it has {file.row_count} rows instead of {self.summary.row_count}")
            yield file

    def window(
        self, file: ParquetReader, selection: Selection, offset: int, limit: int
    ) -> tuple[Iterable[pa.RecordBatch], int]:
        """Some of the selected rows, and the number of them all."""
        wanted = Conditions(selection, file.schema)
        if selection.is_as_stored or not file.row_count:
            return file.batches(offset, limit), file.row_count
        with self._files.finding_pages, self._scratch() as folder, self._finder(file, wanted, folder) as finder:
            positions = finder.positions(min(offset, file.row_count), limit)
            if not selection.narrows:
                total = file.row_count
            elif len(positions) < limit and (positions or not offset):
                total = offset + len(positions)
            else:
                total = finder.count()
        return file.rows_at(positions), total

    def selected(self, file: ParquetReader, selection: Selection) -> AbstractContextManager[ParquetReader]:
        """The selected rows as a file of their own. A selection is refused at once, and the work begins on entry."""
        wanted = Conditions(selection, file.schema)
        if selection.is_as_stored or not file.row_count:
            return nullcontext(file)
        return self._new_file(file, wanted)

    def checked_chunks(self, stream: BinaryIO) -> Iterator[bytes]:
        """The file's bytes. If they do not match their hash, the last chunk is an error instead."""
        digest, held = hashlib.sha256(), b""
        with store_errors(f"read {self.key}"):
            stream.seek(0)
            for chunk in chunks_of(stream):
                if held:
                    yield held
                digest.update(held := chunk)
        if self.summary.content_hash not in (None, digest.hexdigest()):
            raise damaged(self.key, "it does not match its hash")
        yield held

    def workbook_chunks(self, rows: ParquetReader) -> Iterator[bytes]:
        from nl2sql_assets.storage.artifacts.workbook import write_workbook

        with self._files.making_workbooks, self._scratch() as folder, store_errors("write a workbook"):
            write_workbook(rows, folder / "rows.xlsx")
            workbook = (folder / "rows.xlsx").open("rb")
        with workbook:
            yield from chunks_of(workbook)

    @contextmanager
    def _new_file(self, file: ParquetReader, wanted: Conditions) -> Iterator[ParquetReader]:
        """Written whole before it is read, so that a slow client keeps nobody from DuckDB."""
        with self._files.finding_files, self._scratch() as folder:
            # DuckDB does not look at checksums.
            with self._finder(file, wanted, folder, check_hash=True) as finder:
                finder.write(folder / "rows.parquet")
            # Once it is open it needs no name, so nothing is left if the process is killed.
            stream = (folder / "rows.parquet").open("rb")
        with stream:
            yield ParquetReader(stream, self.key)

    @contextmanager
    def _finder(
        self, file: ParquetReader, wanted: Conditions, folder: Path, *, check_hash: bool = False
    ) -> Iterator["Finder"]:
        from nl2sql_assets.storage.artifacts.finding import finder

        with ExitStack() as stack:
            on_disk = file.stream
            if not hasattr(self._files.results, "local_path"):
                with store_errors(f"copy {self.key} to the scratch folder"):
                    on_disk = stack.enter_context(tempfile.TemporaryFile(dir=folder))
                    on_disk.writelines(self.checked_chunks(file.stream))
                    on_disk.flush()
            elif check_hash:
                for _ in self.checked_chunks(on_disk):
                    pass
            yield stack.enter_context(finder(file, on_disk, wanted, folder))

    def _scratch(self) -> AbstractContextManager[Path]:
        return self._files.scratch_folder(self._tenant_id, self.request_id)
