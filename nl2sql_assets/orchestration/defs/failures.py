"""Errors as Dagster may log them. It records a whole chain of causes, and drivers and DuckDB quote rows."""

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import dagster as dg

from nl2sql_assets.errors import Nl2sqlError

T = TypeVar("T")
_LONGEST_MESSAGE = 1500


def cleanly(work: Callable[[], T]) -> T:
    """Do the work. If it fails, raise an error that has our message and no cause."""
    try:
        return work()
    except Exception as error:
        ours = in_our_words(error)
    # Raised out here, where there is no exception left to become its context.
    raise failure(ours)


def in_our_words(error: Exception, subject: str = "") -> Nl2sqlError:
    """A new error, with no cause and no traceback."""
    if isinstance(error, Nl2sqlError):
        ours = type(error)(f"{subject}{error}"[:_LONGEST_MESSAGE])
        ours.node_id = error.node_id
        return ours
    if os.environ.get("NL2SQL_DEBUG"):
        traceback.print_exception(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Nl2sqlError(
        f"{subject}Unexpected {type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}. "
        "Its message may quote rows, so it is left out. Set NL2SQL_DEBUG=1 to print it, and report this fault."
    )


def failure(error: Nl2sqlError) -> dg.Failure:
    return dg.Failure(str(error), allow_retries=False)
