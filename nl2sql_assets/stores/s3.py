"""The `s3` store: objects under a prefix of a bucket, on AWS or any server that speaks S3."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Self, cast

from pydantic import Field, field_validator, model_validator

from nl2sql_assets.project.model import Age, Model
from nl2sql_assets.stores.keys import check_key
from nl2sql_assets.stores.protocol import StoredFile, UnfinishedWrite
from nl2sql_assets.stores.s3_bucket import Bucket
from nl2sql_assets.stores.s3_reader import ObjectReader

DEFAULT_PREFIX = "nl2sql/results/"
# S3 allows 10,000 parts, so a file can have 156 GiB.
PART_BYTES = 16 << 20
_DELETES_AT_ONCE = 8

_Given = Annotated[str, Field(min_length=1)]


class S3StoreConfig(Model):
    bucket: str
    """An existing bucket."""
    prefix: str = DEFAULT_PREFIX
    """The folder in the bucket that holds the results."""
    endpoint_url: str | None = None
    """For a server other than AWS."""
    region: _Given | None = None
    key: _Given | None = None
    """The access key's id. Without it, the usual AWS credential chain is used."""
    secret: _Given | None = Field(None, repr=False)
    max_age_days: Age | None = 7
    """Requests older than this are purged. null keeps them for ever."""

    @field_validator("bucket")
    @classmethod
    def _is_a_name(cls, bucket: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", bucket):
            raise ValueError("must be the bucket's name alone, without s3://. Put any folder in prefix.")
        return bucket

    @field_validator("prefix")
    @classmethod
    def _is_a_folder(cls, prefix: str) -> str:
        return _as_folder(prefix)

    @field_validator("endpoint_url")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^/@\s]+(/\S*)?", url):
            raise ValueError("must look like https://host:port. Credentials go in key and secret.")
        return url

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if (self.key is None) != (self.secret is None):
            raise ValueError("key and secret go together. Give both, or neither to use the AWS credential chain.")
        return self


class S3ResultStore:
    config_model = S3StoreConfig

    def __init__(
        self,
        bucket: str,
        prefix: str = DEFAULT_PREFIX,
        *,
        endpoint_url: str | None = None,
        region: str | None = None,
        key: str | None = None,
        secret: str | None = None,
        max_age_days: float | None = None,
    ) -> None:
        self._bucket = Bucket(bucket, endpoint_url, region, key, secret)
        self.prefix = _as_folder(prefix)
        self.max_age_days = max_age_days

    @classmethod
    def from_config(cls, cfg: S3StoreConfig, *, folder: Path) -> Self:
        return cls(**cfg.model_dump())

    def write(self, key: str, chunks: Iterable[bytes]) -> int:
        return self._bucket.upload(f"store {key}", self._object_key(key), chunks, PART_BYTES)

    def copy(self, source_key: str, key: str) -> None:
        """On the server: no byte passes through this machine."""
        if not self.exists(source_key):
            raise FileNotFoundError(source_key)
        self._bucket.copy(f"copy {source_key} to {key}", self._object_key(source_key), self._object_key(key))

    def open(self, key: str) -> BinaryIO:
        return cast(BinaryIO, ObjectReader(self._bucket, self._object_key(key), key))

    def exists(self, key: str) -> bool:
        # Not HEAD: its answer has no body, so a missing bucket would look like a missing key.
        try:
            with suppress(EOFError):
                self._bucket.get(f"look for {key}", Key=self._object_key(key), Range="bytes=0-0")
        except FileNotFoundError:
            return False
        return True

    def list(self, prefix: str) -> Iterator[StoredFile]:
        after: dict[str, str] = {}
        while True:
            page = self._bucket.call("list files", "list_objects_v2", Prefix=self.prefix + prefix, **after)
            for found in page.get("Contents", ()):
                # Consoles make an empty object for each folder.
                if not found["Key"].endswith("/"):
                    yield StoredFile(found["Key"].removeprefix(self.prefix), found["Size"], found["LastModified"])
            if not page.get("IsTruncated"):
                return
            after = {"ContinuationToken": page["NextContinuationToken"]}

    def unfinished(self, prefix: str) -> Iterator[UnfinishedWrite]:
        after: dict[str, str] = {}
        while True:
            # Filtered here, because MinIO takes this call's Prefix for a whole key.
            page = self._bucket.call("list unfinished uploads", "list_multipart_uploads", **after)
            for upload in page.get("Uploads", ()):
                if upload["Key"].startswith(self.prefix + prefix):
                    with suppress(FileNotFoundError):
                        yield self._unfinished_write(upload)
            if not page.get("IsTruncated"):
                return
            after = {"KeyMarker": page["NextKeyMarker"], "UploadIdMarker": page["NextUploadIdMarker"]}

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._bucket.call(f"delete {key}", "delete_object", Key=self._object_key(key))

    def delete_many(self, keys: Sequence[str]) -> None:
        # Not DeleteObjects: it demands a checksum, and S3 servers disagree on which.
        with ThreadPoolExecutor(_DELETES_AT_ONCE, thread_name_prefix="nl2sql-s3") as pool:
            # After a failure, map drops the deletes that have not started.
            for _ in pool.map(self.delete, keys):
                pass

    def purge(self, older_than: datetime) -> int:
        old = [file.key for file in self.list("") if file.modified < older_than]
        self.delete_many(old)
        abandoned = [write for write in self.unfinished("") if write.modified < older_than]
        for write in abandoned:
            write.discard()
        return len(old) + len(abandoned)

    def _unfinished_write(self, upload: dict[str, Any]) -> UnfinishedWrite:
        key = upload["Key"].removeprefix(self.prefix)
        call = partial(self._bucket.call, f"clear an upload of {key}", Key=upload["Key"], UploadId=upload["UploadId"])
        # Raises unless it is this bucket's: MinIO lists the uploads of all its buckets together.
        call("list_parts", MaxParts=1)
        return UnfinishedWrite(key, upload["Initiated"], partial(_abort, call))

    def _object_key(self, key: str) -> str:
        return self.prefix + check_key(key)


def _as_folder(prefix: str) -> str:
    folder = prefix.strip("/")
    return folder and f"{check_key(folder)}/"


def _abort(call: Callable[..., dict[str, Any]]) -> None:
    with suppress(FileNotFoundError):
        call("abort_multipart_upload")
