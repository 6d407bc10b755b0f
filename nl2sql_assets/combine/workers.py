"""The worker processes that combines and queries over files share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from nl2sql_assets.streaming.processes import Pool, Worker

_LOWER_PRIORITY = f"{__name__}:lower_priority"
pool = Pool(most_idle=min(max(os.cpu_count() or 1, 3), 8), most_idle_bytes=400 * 10**6)


def warm_up(*preparations: str) -> None:
    pool.warm_up(_LOWER_PRIORITY, *preparations)


@contextmanager
def worker() -> Iterator[Worker]:
    with pool.worker() as taken:
        taken.prepare(_LOWER_PRIORITY)
        yield taken


def lower_priority() -> None:
    """A query takes every core, and must not slow the requests beside it. Only later threads inherit this."""
    os.nice(5)
