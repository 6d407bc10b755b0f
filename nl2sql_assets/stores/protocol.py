"""What a result store must do, and what it may."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import BinaryIO, NamedTuple, Protocol, runtime_checkable


class StoredFile(NamedTuple):
    key: str
    size: int
    modified: datetime


class UnfinishedWrite(NamedTuple):
    """What a write holds before it is whole, and for good if its process is killed."""

    key: str
    modified: datetime
    discard: Callable[[], None]


@runtime_checkable
class ResultStore(Protocol):
    """Keeps bytes under keys. Keys have '/' between their parts."""

    def write(self, key: str, chunks: Iterable[bytes]) -> int:
        """Store the chunks as one file, whole or not at all, and return its size."""

    def open(self, key: str) -> BinaryIO:
        """The file's bytes. Raises FileNotFoundError if there is none."""

    def exists(self, key: str) -> bool:
        """Whether the file is there now. A store that cannot tell raises."""

    def purge(self, older_than: datetime) -> int:
        """Delete the files written before this zoned time, and return how many."""


@runtime_checkable
class ListableStore(ResultStore, Protocol):
    """The optional methods behind whole-request purge, listing, quotas, per-tenant ages and erasure."""

    def list(self, prefix: str) -> Iterable[StoredFile]:
        """Every file whose key starts with the prefix."""

    def delete(self, key: str) -> None:
        """Remove the file, if it is there."""


REQUIRED_METHODS = ("write", "open", "exists", "purge")
LISTING_METHODS = ("list", "delete")


def lacking(store: object, methods: Iterable[str]) -> list[str]:
    """Those of the methods that a store, or its class, does not have."""
    return [name for name in methods if not callable(getattr(store, name, None))]
