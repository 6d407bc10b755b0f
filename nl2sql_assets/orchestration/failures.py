"""Errors as Dagster may log them. It records a whole chain of causes, and drivers and polars quote rows."""

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import dagster as dg

from nl2sql_assets.errors import ConnectionLost, Nl2sqlError

T = TypeVar("T")


def cleanly(work: Callable[[], T], subject: str = "", *, retries: int = 0, attempt: int = 0) -> T:
    """Do the work. If it fails, raise an error that has our message and no cause."""
    try:
        return work()
    except Nl2sqlError as error:
        message, may_retry = str(error), isinstance(error, ConnectionLost) and attempt < retries
    except Exception as error:
        if os.environ.get("NL2SQL_DEBUG"):
            traceback.print_exc()
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message, may_retry = (
            (
                f"Unexpected {type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}. "
                "Its message may quote rows, so it is left out. Set NL2SQL_DEBUG=1 to print it, and report this fault."
            ),
            False,
        )
    # Raised out here, where there is no exception left to become its context.
    if may_retry:
        raise dg.RetryRequested(max_retries=retries, seconds_to_wait=min(2**attempt, 30))
    raise dg.Failure(f"{subject}{message}"[:1500], allow_retries=False)
