"""Calls to one S3 bucket, and their failures in users' words."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from nl2sql_assets.errors import StoreError
from nl2sql_assets.stores.guard import StoreUnavailable, describe
from nl2sql_assets.streaming.stopping import raise_if_stopped

_ATTEMPTS = 3
_CLIENT_SETTINGS = {
    "retries": {"mode": "standard", "total_max_attempts": _ATTEMPTS},
    "connect_timeout": 5,
    "read_timeout": 60,
    # Many S3 servers refuse the newer checksums. Bodies are signed, and files have our own hash.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}
_KEYS = "the server refuses the credentials", "Check storage.results.key and secret, or the AWS credentials in use"
_REGION = "the bucket is in another region", "Correct storage.results.region"
_BUCKET = "there is no such bucket", "Create it, or correct storage.results.bucket"
_FULL = "the server or the bucket is full", "Free some space or raise the bucket's quota, then try again"
# Failures of the whole store, by error code. Servers' own messages can quote the access key.
_UNAVAILABLE = {
    "NoSuchBucket": _BUCKET,
    "InvalidBucketName": _BUCKET,
    "InvalidAccessKeyId": _KEYS,
    "SignatureDoesNotMatch": _KEYS,
    "ExpiredToken": _KEYS,
    "InvalidToken": _KEYS,
    "AuthorizationHeaderMalformed": _REGION,
    "PermanentRedirect": _REGION,
    "RequestTimeTooSkewed": ("this machine's clock is too far from the server's", "Set the clock"),
}
_OF_ONE_CALL = {
    "AccessDenied": ("access is denied", "Allow these credentials to read, write, list and delete under the prefix"),
    "PreconditionFailed": ("it was replaced while it was being read", "Read it again"),
    "XMinioStorageFull": _FULL,
    "XMinioAdminBucketQuotaExceeded": _FULL,
    "QuotaExceeded": _FULL,
    "InsufficientStorage": _FULL,
}


class Bucket:
    """A missing key is a FileNotFoundError, and every other failure a StoreError.

    Reads pass over s3fs's file-like layer: it takes a missing bucket for a missing file, and caches what it saw.
    """

    def __init__(
        self, name: str, endpoint_url: str | None, region: str | None, key: str | None, secret: str | None
    ) -> None:
        self.name = name
        self._options = {
            "endpoint_url": endpoint_url,
            "key": key,
            "secret": secret,
            "client_kwargs": {"region_name": region} if region else {},
        }
        self._server = urlsplit(endpoint_url).netloc.rpartition("@")[2] if endpoint_url else "AWS"

    def call(self, action: str, method: str, **arguments: Any) -> dict[str, Any]:
        with self._errors(action):
            return dict(self._s3.call_s3(method, Bucket=self.name, **arguments))

    def get(self, action: str, **arguments: Any) -> tuple[dict[str, Any], bytes]:
        """GetObject's response and its body. botocore retries a call, but not a body that breaks off."""
        from fsspec.asyn import sync

        attempts = 0
        while True:
            response = self.call(action, "get_object", **arguments)
            try:
                with self._errors(action):
                    return response, sync(self._s3.loop, _read_body, response["Body"])
            except StoreUnavailable:
                attempts += 1
                if attempts == _ATTEMPTS:
                    raise

    def upload(self, action: str, key: str, chunks: Iterable[bytes], part_bytes: int) -> int:
        """Makes the object whole or not at all, and returns its size."""
        from s3fs import S3File

        with self._errors(action):
            # With autocommit, a file that is closed or collected halfway would become the object.
            file = S3File(self._s3, f"{self.name}/{key}", "wb", block_size=part_bytes, autocommit=False)
        try:
            for chunk in chunks:
                raise_if_stopped()
                with self._errors(action):
                    file.write(chunk)
            file.autocommit = True
            with self._errors(action):
                file.close()
        except BaseException:
            file.closed = True
            # If the server is gone, a later purge aborts the upload.
            with suppress(Exception):
                file.discard()
            raise
        return int(file.tell())

    def copy(self, action: str, source_key: str, key: str) -> None:
        with self._errors(action):
            self._s3.cp_file(f"{self.name}/{source_key}", f"{self.name}/{key}")

    @cached_property
    def _s3(self) -> Any:
        # Imported on first use: checking a project's settings should not wait for botocore.
        from s3fs import S3FileSystem

        # Some servers demand parts of one size.
        s3 = S3FileSystem(
            **self._options, config_kwargs=_CLIENT_SETTINGS, use_listings_cache=False, fixed_upload_size=True
        )
        # s3fs's own retries would multiply botocore's.
        s3.retries = 1
        return s3

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._translated(action, error) from None

    def _translated(self, action: str, error: Exception) -> Exception:
        from aiohttp import ClientError
        from botocore import exceptions

        def said(cause: str, remedy: str) -> str:
            return f"Cannot {action} in the S3 bucket '{self.name}' at {self._server}: {cause}. {remedy}."

        response = getattr(error.__cause__, "response", None)
        code = response["Error"].get("Code") if isinstance(response, dict) and "Error" in response else None
        if code in ("NoSuchKey", "NoSuchUpload"):
            return FileNotFoundError(errno.ENOENT, f"the bucket has no such {code.removeprefix('NoSuch').lower()}")
        if code == "InvalidRange":
            return EOFError()
        if code in _UNAVAILABLE:
            return StoreUnavailable(said(*_UNAVAILABLE[code]))
        if code:
            unknown = f"the server answered {code!r:.60}", "Check the server, endpoint_url and the bucket's policy"
            return StoreError(said(*_OF_ONE_CALL.get(code, unknown)))
        if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
            return StoreUnavailable(said("there are no credentials", "Set storage.results.key and secret"))
        if isinstance(error, exceptions.SSLError):
            return StoreUnavailable(said("TLS failed", "Check endpoint_url's scheme, or set AWS_CA_BUNDLE"))
        broken = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
        if isinstance(error, (*broken, ClientError, OSError)):
            return StoreUnavailable(
                said("the server cannot be reached", "Check that it is up and that endpoint_url is right")
            )
        return StoreUnavailable(said(describe(error), "Check storage.results"))


async def _read_body(body: Any) -> bytes:
    try:
        return bytes(await body.read())
    finally:
        body.close()
