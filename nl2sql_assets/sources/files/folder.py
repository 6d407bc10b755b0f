"""The files that one tenant has in a datasource, on this machine or under an S3 prefix."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Protocol, cast

from nl2sql_assets.errors import ConfigError, ConnectionLost, QueryError, SourceError, StoreError
from nl2sql_assets.project.datasource import S3_SCHEME, TENANT, Datasource, place_of
from nl2sql_assets.stores.guard import StoreUnavailable
from nl2sql_assets.stores.s3_bucket import Bucket
from nl2sql_assets.stores.s3_reader import ObjectReader
from nl2sql_assets.streaming.stopping import raise_if_stopped

_SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".xlsx")
# Hidden files, and the lock file that Excel keeps beside an open workbook.
_NO_TABLES = (".", "~$")


@dataclass(frozen=True)
class File:
    name: str
    size: int
    # Differs between two files, and between two versions of one.
    identity: tuple[object, ...]
    # None if it is not on this machine.
    path: Path | None = None
    is_folder: bool = False

    @property
    def stem(self) -> str:
        return self.name if self.is_folder else PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return "" if self.is_folder else PurePosixPath(self.name).suffix.lower()


class Folder(Protocol):
    def files(self) -> list[File]:
        """The files and folders that may be tables. A tenant that has no folder yet has none."""

    def files_below(self, folder: File) -> Iterator[File]:
        """All of them, at any depth, each named by its path from the top."""

    def open(self, file: File) -> BinaryIO: ...


def folder_of(datasource: Datasource) -> Folder:
    location = datasource.settings.files or ""
    if not location.strip() or ("://" in location and not location.startswith(S3_SCHEME)):
        raise ConfigError(f"Datasource '{datasource.name}': files must be a folder or an s3:// prefix. Correct it.")
    if set("<>") & set(location.replace(TENANT, "")):
        raise ConfigError(f"Datasource '{datasource.name}': the only placeholder in files is {TENANT}. Correct it.")
    if location.startswith(S3_SCHEME):
        return _Prefix(datasource, location.removeprefix(S3_SCHEME))
    return _Directory(datasource, location)


@contextmanager
def access_errors(datasource: Datasource) -> Iterator[None]:
    """Failures of the disk or the bucket, as a sub-query's. No path is named, as a tenant may read the message."""
    try:
        yield
    except StoreError as error:
        kind = ConnectionLost if isinstance(error, StoreUnavailable) else SourceError
        # The server and the credentials are the store's, but the bucket is named in `files`.
        reason = str(error).replace("storage.results.bucket", "files")
        raise kind(f"Datasource '{datasource.name}': {reason}") from None
    except OSError as error:
        raise SourceError(
            f"Datasource '{datasource.name}' cannot be read: {error.strerror}. "
            "Check its files, their permissions and the scratch disk."
        ) from None


def _may_be_a_table(datasource: Datasource, place: tuple[str, ...]) -> bool:
    """No folder is one that is, or holds, a place that the config names: another tenant's files, or stored results."""
    patterns = ([escape(part).replace(TENANT, "*") for part in other] for other in datasource.other_places)
    is_named = any(len(each) >= len(place) and all(map(fnmatchcase, place, each)) for each in patterns)
    return place[-1].isprintable() and not place[-1].startswith(_NO_TABLES) and not is_named


def _is_table(name: str) -> bool:
    return name.isprintable() and name.lower().endswith(_SUFFIXES) and not name.startswith(_NO_TABLES)


class _Directory:
    def __init__(self, datasource: Datasource, location: str) -> None:
        self._datasource = datasource
        self._name = datasource.name
        parts = Path(location).expanduser().parts
        first_own = next((place for place, part in enumerate(parts) if TENANT in part), len(parts))
        # Links are followed down to the part that all tenants share, and no further.
        self._shared = Path(os.path.realpath(datasource.folder.joinpath(*parts[:first_own])))
        self._path = self._shared.joinpath(
            *(part.replace(TENANT, datasource.tenant_id or "") for part in parts[first_own:])
        )

    def files(self) -> list[File]:
        if not self._shared.is_dir():
            raise SourceError(f"The folder of datasource '{self._name}' does not exist. Create it, or correct files.")
        if os.path.realpath(self._path) != str(self._path):
            raise SourceError(
                f"This tenant's folder in datasource '{self._name}' is a link, which could lead to another's. "
                "Make it a real folder, or give the tenant its own files setting."
            )
        if not self._path.exists():
            return []
        entries = sorted(self._path.iterdir())
        found = (self._file(entry) for entry in entries if _is_table(entry.name))
        folders = [entry for entry in entries if entry.is_dir() and not entry.is_symlink()]
        return [
            *(file for file in found if file is not None),
            *(
                File(each.name, 0, (each,), is_folder=True)
                for each in folders
                if _may_be_a_table(self._datasource, each.parts)
            ),
        ]

    def files_below(self, folder: File) -> Iterator[File]:
        def refuse(error: OSError) -> None:
            raise error

        for parent, folders, names in os.walk(self._path / folder.name, onerror=refuse):
            raise_if_stopped()
            for path in (Path(parent, name) for name in (*folders, *names)):
                facts = path.lstat()
                if stat.S_ISLNK(facts.st_mode):
                    raise QueryError(
                        f"The folder '{folder.name}' holds a link, which could lead anywhere. Copy its files."
                    )
                if stat.S_ISREG(facts.st_mode):
                    identity = (path, facts.st_ino, facts.st_size, facts.st_ctime_ns)
                    yield File(path.relative_to(self._path).as_posix(), facts.st_size, identity, path)

    def open(self, file: File) -> BinaryIO:
        # It may have been replaced by a link or a pipe since it was listed.
        return os.fdopen(os.open(str(file.path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")

    def _file(self, entry: Path) -> File | None:
        try:
            target = Path(os.path.realpath(entry, strict=True))
            facts = target.lstat()
        except OSError:
            return None
        if target.parent != self._path or not stat.S_ISREG(facts.st_mode):
            return None
        return File(entry.name, facts.st_size, (target, facts.st_ino, facts.st_size, facts.st_ctime_ns), target)


class _Prefix:
    def __init__(self, datasource: Datasource, location: str) -> None:
        bucket, _, prefix = location.replace(TENANT, datasource.tenant_id or "").partition("/")
        self._datasource, access = datasource, datasource.s3_access
        self._endpoint = access.get("endpoint_url")
        self._bucket = Bucket(bucket, self._endpoint, access.get("region"), access.get("key"), access.get("secret"))
        # With the slash, the prefix of tenant `acme` does not take in `acme2`.
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")

    def files(self) -> list[File]:
        files = []
        for page in self._pages(Prefix=self._prefix, Delimiter="/"):
            files += [file for file in self._files_on(page) if _is_table(file.name)]
            for prefix in (each["Prefix"] for each in page.get("CommonPrefixes", ())):
                if _may_be_a_table(self._datasource, place_of(f"{S3_SCHEME}{self._bucket.name}/{prefix}", Path())):
                    files.append(File(prefix.removeprefix(self._prefix).rstrip("/"), 0, (prefix,), is_folder=True))
        return files

    def files_below(self, folder: File) -> Iterator[File]:
        for page in self._pages(Prefix=f"{self._prefix}{folder.name}/"):
            yield from (file for file in self._files_on(page) if not file.name.endswith("/"))

    def _pages(self, **asked: str) -> Iterator[dict[str, Any]]:
        while True:
            raise_if_stopped()
            yield (page := self._bucket.call("list files", "list_objects_v2", **asked))
            if not page.get("IsTruncated"):
                return
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def _files_on(self, page: dict[str, Any]) -> Iterator[File]:
        for found in page.get("Contents", ()):
            identity = (self._endpoint, self._bucket.name, found["Key"], found["ETag"])
            yield File(found["Key"].removeprefix(self._prefix), found["Size"], identity)

    def open(self, file: File) -> BinaryIO:
        return cast(BinaryIO, ObjectReader(self._bucket, self._prefix + file.name, file.name))


def check_folder(datasource: Datasource, *, connect: bool) -> None:
    folder = folder_of(datasource)
    if connect:
        with access_errors(datasource):
            folder.files()
