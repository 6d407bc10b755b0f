"""What runs leave in the scratch folder when they are killed."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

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


def _name_start(tenant_id: str, request_id: str) -> str:
    return f"{tenant_id}.{request_id}."[:_OWNER_CHARACTERS]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
