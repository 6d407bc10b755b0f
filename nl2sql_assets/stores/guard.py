"""Any store's failures, as our errors."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from nl2sql_assets.errors import Nl2sqlError, StoreError


class StoreUnavailable(StoreError):
    """The store as a whole does not answer, so there is no point in trying its other files."""


@contextmanager
def store_errors(action: str) -> Iterator[None]:
    """Turn a failure inside the block into a StoreError that starts 'Cannot <action>'."""
    try:
        yield
    except Nl2sqlError:
        raise
    except Exception as error:
        raise store_error(action, error) from None


def store_error(action: str, error: Exception) -> StoreError:
    kind = StoreUnavailable if isinstance(error, ConnectionError | TimeoutError) else StoreError
    if isinstance(error, OSError) and error.strerror:
        remedy = "Free some disk space" if is_full_disk(error) else "Check the storage settings and permissions"
        return kind(f"Cannot {action}: {error.strerror}. {remedy}, then try again.")
    return kind(f"Cannot {action}: the store raised {describe(error)}. Run 'nl2sql-assets check --connect'.")


def is_full_disk(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def describe(error: Exception) -> str:
    """Foreign code's error in one short line."""
    first_line = str(error).strip().partition("\n")[0][:200].rstrip(".")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
