"""Files in any result store, with what a four-method store lacks made up for, and our errors."""

import hashlib
import io
import shutil
import tempfile
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from cachetools import TTLCache

from nl2sql_assets.errors import ResultNotFound
from nl2sql_assets.storage.artifacts.parquet import ParquetReader, damaged
from nl2sql_assets.storage.retention.scratch import scratch_folder
from nl2sql_assets.stores.guard import store_errors
from nl2sql_assets.stores.keys import CHUNK_BYTES
from nl2sql_assets.stores.protocol import ResultStore

if TYPE_CHECKING:
    import polars as pl

# Parsing a large file's footer is most of a page's cost. The limit counts footers at their stored size.
_FOOTER_BYTES = 4 << 20
# A small footer still takes several kB once parsed, so none counts for less than this.
_LEAST_FOOTER_BYTES = 32 << 10
_FOOTER_SECONDS = 300
# Of each kind, so that no page waits for a long download.
FINDING_AT_ONCE = 2


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK_BYTES), b"")


class StoredFiles:
    """A missing file is a ResultNotFound here, and any other failure a StoreError."""

    def __init__(self, results: ResultStore, scratch: Path | None) -> None:
        self.results = results
        self.scratch = scratch
        self._footers: TTLCache[tuple[str, str | None], Any] = TTLCache(
            _FOOTER_BYTES, _FOOTER_SECONDS, getsizeof=lambda footer: max(footer.serialized_size, _LEAST_FOOTER_BYTES)
        )
        self._footers_lock = threading.Lock()
        self.finding_pages = threading.Semaphore(FINDING_AT_ONCE)
        self.finding_files = threading.Semaphore(FINDING_AT_ONCE)
        self.making_workbooks = threading.Semaphore(FINDING_AT_ONCE)

    def exists(self, key: str) -> bool:
        with store_errors(f"look for {key}"):
            return self.results.exists(key)

    def write(self, key: str, chunks: Iterable[bytes]) -> None:
        with store_errors(f"store {key}"):
            self.results.write(key, chunks)

    def copy(self, source_key: str, key: str) -> None:
        if copy := getattr(self.results, "copy", None):
            with store_errors(f"copy {source_key} to {key}"):
                copy(source_key, key)
        else:
            with closing(self.chunks(source_key)) as chunks:
                self.write(key, chunks)

    def chunks(self, key: str) -> Generator[bytes, None, None]:
        with closing(self._open(key)) as stream, store_errors(f"read {key}"):
            yield from chunks_of(stream)

    def content_hash(self, key: str) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks(key):
            digest.update(chunk)
        return digest.hexdigest()

    @contextmanager
    def seekable(self, key: str, size: int | None = None) -> Iterator[BinaryIO]:
        """The open file, checked against the size that it was stored with."""
        with ExitStack() as stack:
            stream = stack.enter_context(closing(self._open(key)))
            with store_errors(f"read {key}"):
                if not getattr(stream, "seekable", bool)():
                    copy = stack.enter_context(tempfile.TemporaryFile(dir=self._made_scratch()))
                    shutil.copyfileobj(stream, copy, CHUNK_BYTES)
                    stream = copy
                stream.seek(0, io.SEEK_END)
                if size not in (None, stream.tell()):
                    raise damaged(key, f"it has {stream.tell()} bytes instead of {size}")
                stream.seek(0)
            yield stream

    @contextmanager
    def parquet(self, key: str, size: int | None = None, content_hash: str | None = None) -> Iterator[ParquetReader]:
        """With the hash, which tells a key's present file from an earlier one, the footer is kept for next time."""
        with self._footers_lock:
            footer = self._footers.get((key, content_hash))
        with self.seekable(key, size) as stream:
            reader = ParquetReader(stream, key, footer)
            yield reader
        if content_hash and footer is None and reader.footer.serialized_size <= _FOOTER_BYTES:
            with self._footers_lock:
                self._footers[key, content_hash] = reader.footer

    def scan(self, key: str, size: int | None = None) -> "pl.LazyFrame":
        import polars as pl

        from nl2sql_assets.storage.artifacts.frames import scan_stream

        if local_path := getattr(self.results, "local_path", None):
            with self.parquet(key, size) as file:
                if not file.has_large_rows():
                    return pl.scan_parquet(local_path(key), glob=False, hive_partitioning=False)
        return scan_stream(partial(self.parquet, key, size))

    def scratch_folder(self, tenant_id: str | None, request_id: str | None) -> AbstractContextManager[Path]:
        return scratch_folder(self.scratch, tenant_id, request_id)

    def _made_scratch(self) -> Path | None:
        if self.scratch:
            self.scratch.mkdir(parents=True, exist_ok=True)
        return self.scratch

    def _open(self, key: str) -> BinaryIO:
        with store_errors(f"read {key}"):
            try:
                return self.results.open(key)
            except Exception as error:
                # Stores of others signal a missing key in their own ways.
                if isinstance(error, FileNotFoundError) or not self.results.exists(key):
                    raise ResultNotFound(f"The store has no {key}. It may have been purged.") from None
                raise
