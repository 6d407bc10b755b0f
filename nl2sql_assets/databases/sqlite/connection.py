"""A read-only connection that lives in a worker process.

Only so can a query be held to a request's memory and disk. It also lets the fast driver, which brings a SQLite of its
own, read a file that Python's sqlite3 has open here: in one process, either would drop the other's locks.
"""

from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from typing import Any

import sqlalchemy as sa

from nl2sql_assets.databases.sqlite import worker
from nl2sql_assets.databases.sqlite.backend import file_uri
from nl2sql_assets.errors import LimitExceeded, Stopped
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.streaming.processes import Pool

pool = Pool(4, 150 * 10**6, patience=0.02)
_CALL = f"{worker.__name__}:call"
_REMEDY = "Filter before you sort or group, and check that each join has its keys."


class Connection:
    def __init__(self, url: sa.URL, datasource: Datasource) -> None:
        self._limits = limits = datasource.limits
        self._is_cancelled = False
        too_much = LimitExceeded(f"The query needs more than limits.memory_mb ({limits.memory_mb} MB). {_REMEDY}")
        scratch = datasource.scratch
        with ExitStack() as held:
            self._worker = held.enter_context(pool.worker())
            self._check_memory = self._worker.memory_watch(limits.memory_mb, too_much)
            if scratch:
                with suppress(OSError):
                    scratch.mkdir(parents=True, exist_ok=True)
            self.call("open", file_uri(url, writable=False), str(scratch) if scratch and scratch.is_dir() else None)
            self._held = held.pop_all()

    def call(self, method: str, *arguments: object) -> Any:
        """One of `worker.Session`."""
        return _or_raise(self._worker.call(_CALL, method, *arguments, watch=self._watch))

    def repeat(self, method: str, *arguments: object) -> Generator[Any, None, None]:
        """Until its answer is empty."""
        with closing(self._worker.repeat(_CALL, method, *arguments, watch=self._watch)) as answers:
            yield from map(_or_raise, answers)

    def cancel(self) -> None:
        self._is_cancelled = True

    def close(self) -> None:
        with self._held:
            if self._worker.is_alive():
                self.call("close")

    def _watch(self) -> None:
        if self._is_cancelled:
            raise Stopped("The query was given up.")
        self._check_memory()
        most_mb = self._limits.scratch_mb
        if most_mb and self._worker.unnamed_file_bytes() > most_mb * 10**6:
            raise LimitExceeded(f"The query wrote more than limits.scratch_mb ({most_mb}). {_REMEDY}")


def _or_raise(answer: object) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return answer
