"""The `local` store: files in a folder."""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO, Self, TypeVar

from nl2sql_assets.project.model import Age, Model
from nl2sql_assets.stores.keys import CHUNK_BYTES, check_key
from nl2sql_assets.stores.protocol import StoredFile, UnfinishedWrite
from nl2sql_assets.streaming.stopping import raise_if_stopped

T = TypeVar("T")
_UNFINISHED = re.compile(r"(.+)\.unfinished-[0-9a-f]{8}")
_FOLDER_ATTEMPTS = 100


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
        with self._placed(key) as temporary, _in_folder(temporary, lambda: temporary.open("xb")) as stream:
            for chunk in chunks:
                raise_if_stopped()
                stream.write(chunk)
            stream.flush()
            os.fsync(stream.fileno())
            return stream.tell()

    def copy(self, source_key: str, key: str) -> None:
        """A hard link where the file system has them."""
        with self.open(source_key) as source:
            try:
                with self._placed(key) as temporary:
                    _in_folder(temporary, lambda: temporary.hardlink_to(source.name))
            except OSError:
                self.write(key, iter(partial(source.read, CHUNK_BYTES), b""))

    def open(self, key: str) -> BinaryIO:
        return self.local_path(key).open("rb")

    def exists(self, key: str) -> bool:
        # Path.is_file would also answer False for a folder that we may not read.
        try:
            return S_ISREG(self.local_path(key).stat().st_mode)
        except FileNotFoundError:
            return False

    def list(self, prefix: str) -> Iterator[StoredFile]:
        return (file for file in self._walk(prefix) if not _UNFINISHED.fullmatch(file.key))

    def unfinished(self, prefix: str) -> Iterator[UnfinishedWrite]:
        for file in self._walk(prefix):
            if match := _UNFINISHED.fullmatch(file.key):
                yield UnfinishedWrite(match[1], file.modified, partial(self._remove, self.root / file.key))

    def delete(self, key: str) -> None:
        self._remove(self.local_path(key))

    def purge(self, older_than: datetime) -> int:
        old = [file.key for file in self._walk("") if file.modified < older_than]
        for key in old:
            self._remove(self.root / key)
        return len(old)

    def _remove(self, path: Path) -> None:
        """The file, then the folders that it leaves empty."""
        path.unlink(missing_ok=True)
        with suppress(OSError):
            while (path := path.parent) != self.root:
                path.rmdir()

    def _walk(self, prefix: str) -> Iterator[StoredFile]:
        start = prefix.rpartition("/")[0]
        pending = [start and check_key(start)]
        while pending:
            folder = pending.pop()
            try:
                entries = tuple(os.scandir(self.root / folder))
            except FileNotFoundError:
                continue
            for entry in entries:
                key = f"{folder}/{entry.name}" if folder else entry.name
                if not key.startswith(prefix):
                    continue
                # A top folder may be a link to another disk. A deeper link must not lead an erase out of the store.
                if entry.is_dir(follow_symlinks=not folder):
                    pending.append(key)
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                yield StoredFile(key, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))

    @contextmanager
    def _placed(self, key: str) -> Iterator[Path]:
        """A temporary name for the block to fill, which then becomes the key's file."""
        path = self.local_path(key)
        temporary = path.with_name(f"{path.name}.unfinished-{secrets.token_hex(4)}")
        try:
            yield temporary
            temporary.replace(path)
        finally:
            # Also after success: renaming a link over another link to the same file leaves both.
            with suppress(OSError):
                self._remove(temporary)
        for folder in Path(key).parents:
            _sync_folder(self.root / folder)


def _in_folder(path: Path, create: Callable[[], T]) -> T:
    """Make the file's folder and then the file. Until it is there, any delete may remove the empty folder again."""
    for _ in range(_FOLDER_ATTEMPTS):
        with suppress(FileNotFoundError, FileExistsError):
            path.parent.mkdir(parents=True, exist_ok=True)
            return create()
    path.parent.mkdir(parents=True, exist_ok=True)
    return create()


def _sync_folder(folder: Path) -> None:
    """Makes a rename durable, so that a manifest cannot outlive its results in a power cut."""
    if os.name == "posix":
        with suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
