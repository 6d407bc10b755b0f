"""Any store's failures, as our errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from nl2sql_assets.errors import Nl2sqlError, StoreError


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
    if isinstance(error, OSError) and error.strerror:
        full = "space" in error.strerror or "quota" in error.strerror.lower()
        remedy = "Free some disk space" if full else "Check the storage settings and permissions"
        return StoreError(f"Cannot {action}: {error.strerror}. {remedy}, then try again.")
    return StoreError(
        f"Cannot {action}: the store raised {type(error).__name__}: {str(error)[:200]}. "
        "Run 'nl2sql-assets check --connect'."
    )
