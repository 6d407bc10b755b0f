"""The memory budget beyond which combines spill to disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import polars as pl


class Budget(NamedTuple):
    bytes: int
    spill_folder: Path


@contextmanager
def memory_budget(megabytes: int | None, spill_folder: Path) -> Iterator[Budget | None]:
    """polars takes this only through the environment, so use it only in a worker, which does one job at a time."""
    if megabytes is None:
        yield None
        return
    settings = {"POLARS_OOC_MEMORY_BUDGET_MB": str(megabytes), "POLARS_OOC_SPILL_DIR": str(spill_folder)}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    pl.Config.reload_env_vars()
    try:
        yield Budget(megabytes * 10**6, spill_folder)
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
        pl.Config.reload_env_vars()
