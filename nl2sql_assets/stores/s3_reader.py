"""An S3 object as a seekable stream that fetches only the ranges that are read."""

import io
from typing import Any

from nl2sql_assets.errors import StoreError
from nl2sql_assets.stores.s3_bucket import Bucket

# Opening asks for the object's end: one call gives its size and a Parquet footer, or a whole manifest.
_TAIL_BYTES = 64 << 10
# A page reads at most two row groups in a row. A longer streak is an export or a scan, and gets larger ranges.
_STREAK_READS = 4
_MAX_AHEAD_BYTES = 8 << 20


class ObjectReader(io.BufferedIOBase):
    def __init__(self, bucket: Bucket, object_key: str, key: str) -> None:
        self._bucket = bucket
        self._object_key = object_key
        self._key = key
        response: dict[str, Any]
        try:
            response, self._held = bucket.get(f"read {key}", Key=object_key, Range=f"bytes=-{_TAIL_BYTES}")
        except EOFError:
            # An empty object has no range at all.
            response, self._held = {}, b""
        self._etag = response.get("ETag")
        self._size = int(response.get("ContentRange", "").rpartition("/")[2] or len(self._held))
        self._held_from = self._size - len(self._held)
        self._position = 0
        self._streak_from = self._streak_to = self._streak_reads = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise ValueError("Cannot seek to before the start of a file.")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        if self.closed:
            raise ValueError("Cannot read a closed file.")
        start = self._position
        end = self._size if size is None or size < 0 else min(self._size, start + size)
        if end <= start:
            return b""
        if start != self._streak_to:
            self._streak_from, self._streak_reads = start, 0
        self._streak_to, self._streak_reads = end, self._streak_reads + 1
        content = self._from_held(start, end)
        if len(content) < end - start:
            ahead = min(start - self._streak_from, _MAX_AHEAD_BYTES) if self._streak_reads > _STREAK_READS else 0
            self._fetch(start + len(content), min(self._size, end + ahead))
            content += self._from_held(start + len(content), end)
        self._position = end
        return content

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)

    def _from_held(self, start: int, end: int) -> bytes:
        return self._held[start - self._held_from : end - self._held_from] if start >= self._held_from else b""

    def _fetch(self, start: int, end: int) -> None:
        try:
            # The tag keeps one stream from mixing two objects, should the key be purged and used again.
            _, content = self._bucket.get(
                f"read {self._key}", Key=self._object_key, Range=f"bytes={start}-{end - 1}", IfMatch=self._etag
            )
        except (FileNotFoundError, EOFError):
            raise StoreError(
                f"{self._key} was removed while it was being read, probably by a purge. Run the plan again."
            ) from None
        if len(content) != end - start:
            raise StoreError(f"Cannot read {self._key}: the server ignores ranges. Check endpoint_url and any proxy.")
        self._held, self._held_from = content, start
