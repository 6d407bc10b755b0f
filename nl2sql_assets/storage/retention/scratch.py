"""Folders for work in progress, and what is left of them when a process is killed."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp

from nl2sql_assets.stores.guard import store_errors

# Where the names of scratch folders cut off <tenant>.<request>.
_OWNER_CHARACTERS = 240


@dataclass(frozen=True)
class ScratchEntry:
    path: Path
    files: int
    modified: datetime

    @property
    def tenant_id(self) -> str:
        return self.path.name.partition(".")[0]

    def in_use(self, running: set[tuple[str, str]]) -> bool:
        """One whose name gives no owner may belong to any run."""
        name = self.path.name.lower()
        if name.count(".") < 2 and len(name) < _OWNER_CHARACTERS:
            return bool(running)
        return any(name.startswith(_name_start(tenant, request).lower()) for tenant, request in running)

    def remove(self) -> None:
        with store_errors(f"remove {self.path}"), suppress(FileNotFoundError):
            if _is_folder(self.path):
                shutil.rmtree(self.path)
            else:
                self.path.unlink()


@contextmanager
def scratch_folder(scratch: Path | None, tenant_id: str | None, request_id: str | None) -> Iterator[Path]:
    """By its name, limits.scratch_mb and the purge know whose it is. By its lock, others know that it is in use."""
    with ExitStack() as cleanup:
        with store_errors("create a scratch folder"):
            if scratch:
                scratch.mkdir(parents=True, exist_ok=True)
            folder = Path(mkdtemp(prefix=_name_start(tenant_id, request_id), dir=scratch))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            cleanup.enter_context(_lock(folder))
        yield folder


def remove_abandoned(scratch: Path, running: Callable[[], set[tuple[str, str]]]) -> None:
    """The folders whose process is gone. Another machine's lock may not show here, so claims count too."""
    for entry in scratch_entries(scratch):
        # One that was only just made may not be locked yet.
        if _is_folder(entry.path) and time.time() - entry.modified.timestamp() > 1:
            with suppress(OSError), _lock(entry.path) as is_ours:
                if is_ours and not entry.in_use(running()):
                    entry.remove()


@contextmanager
def _lock(folder: Path) -> Iterator[bool]:
    """Yields whether it got the lock. Some network file systems have none."""
    descriptor, is_locked = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked
    finally:
        os.close(descriptor)


def scratch_folders_of(scratch: Path, tenant_id: str, request_id: str) -> Iterator[Path]:
    return scratch.glob(f"{_name_start(tenant_id, request_id)}*")


def scratch_entries(scratch: Path) -> list[ScratchEntry]:
    entries = []
    with store_errors(f"look through {scratch}"):
        for path in scratch.iterdir() if scratch.is_dir() else ():
            # Runs at work remove their files while we look.
            with suppress(FileNotFoundError):
                files = [file for file in path.rglob("*") if not _is_folder(file)] if _is_folder(path) else [path]
                newest = max(file.lstat().st_mtime for file in files or [path])
                entries.append(ScratchEntry(path, len(files), datetime.fromtimestamp(newest, UTC)))
    return entries


def _name_start(tenant_id: str | None, request_id: str | None) -> str:
    return f"{tenant_id}.{request_id}."[:_OWNER_CHARACTERS]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
