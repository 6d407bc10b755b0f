"""The `local` store: files in a folder."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from nl2sql_assets.project.model import Age, Model
from nl2sql_assets.stores.keys import CHUNK_BYTES, check_key
from nl2sql_assets.stores.protocol import StoredFile

_UNFINISHED = ".unfinished-"


class LocalStoreConfig(Model):
    max_age_days: Age | None = 7
    """Requests older than this are purged. null keeps them for ever."""


class LocalResultStore:
    config_model = LocalStoreConfig

    def __init__(self, root: str | os.PathLike[str], max_age_days: float | None = None) -> None:
        self.root = Path(root).absolute()
        self.max_age_days = max_age_days

    @classmethod
    def from_config(cls, cfg: LocalStoreConfig, *, folder: Path) -> Self:
        return cls(folder / "results", cfg.max_age_days)

    def local_path(self, key: str) -> Path:
        return self.root / check_key(key)

    def write(self, key: str, chunks: Iterable[bytes]) -> int:
        def fill(temporary: Path) -> None:
            with temporary.open("xb") as stream:
                stream.writelines(chunks)
                stream.flush()
                os.fsync(stream.fileno())

        return self._place(key, fill)

    def copy(self, source_key: str, key: str) -> None:
        """A hard link where the file system has them."""
        source = self.local_path(source_key)
        try:
            self._place(key, lambda temporary: temporary.hardlink_to(source))
        except OSError:
            with source.open("rb") as stream:
                self.write(key, iter(partial(stream.read, CHUNK_BYTES), b""))

    def open(self, key: str) -> BinaryIO:
        return self.local_path(key).open("rb")

    def exists(self, key: str) -> bool:
        # Path.is_file would also answer False for a folder that we may not read.
        try:
            self.local_path(key).stat()
        except FileNotFoundError:
            return False
        return self.local_path(key).is_file()

    def list(self, prefix: str) -> Iterator[StoredFile]:
        return (file for file in self._walk(prefix) if _UNFINISHED not in file.key)

    def delete(self, key: str) -> None:
        path = self.local_path(key)
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.relative_to(self.root).parents[:-1]:
                (self.root / folder).rmdir()

    def purge(self, older_than: datetime) -> int:
        old = [file.key for file in self._walk("") if file.modified < older_than]
        for key in old:
            self.delete(key)
        return len(old)

    def _walk(self, prefix: str) -> Iterator[StoredFile]:
        pending = [prefix.rpartition("/")[0]]
        while pending:
            folder = pending.pop()
            try:
                entries = tuple(os.scandir(self.local_path(folder) if folder else self.root))
            except FileNotFoundError:
                continue
            for entry in entries:
                key = f"{folder}/{entry.name}" if folder else entry.name
                if not key.startswith(prefix):
                    continue
                if entry.is_dir():
                    pending.append(key)
                    continue
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    yield StoredFile(key, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))

    def _place(self, key: str, fill: Callable[[Path], None]) -> int:
        path = self.local_path(key)
        temporary = path.with_name(f"{path.name}{_UNFINISHED}{secrets.token_hex(4)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            fill(temporary)
            size = temporary.stat().st_size
            temporary.replace(path)
        finally:
            # Also after success: renaming a link over another link to the same file leaves both.
            self.delete(temporary.relative_to(self.root).as_posix())
        _sync_folder(path.parent)
        return size


def _sync_folder(folder: Path) -> None:
    """Makes a rename durable, so that a manifest cannot outlive its results in a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
