"""Which versions of Dagster the `embedded` and `celery` packages work with."""

import os
from importlib.metadata import version

TESTED = "1.13.27 to 1.13.35"
_TESTED = {f"1.13.{patch}" for patch in range(27, 36)}
_INSTALLED = version("dagster")


def is_tested() -> bool:
    """NL2SQL_STOCK_DAGSTER=1 treats any version as untested."""
    return _INSTALLED in _TESTED and not os.environ.get("NL2SQL_STOCK_DAGSTER")
