"""Stopping a step's work from another thread: for a cancel, a signal or a limit.

A step runs inside `stoppable(stop)`. Whatever waits or loops below it calls `raise_if_stopped` or `sleep`.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from time import monotonic

from nl2sql_assets.errors import Stopped


class Stop:
    """Once it is set, it stays set, with its first reason."""

    def __init__(self) -> None:
        self.reason: Stopped | None = None
        self._is_set = threading.Event()

    def set(self, reason: Stopped) -> None:
        self.reason = self.reason or reason
        self._is_set.set()

    def wait(self, seconds: float) -> None:
        """Returns after the time, unless the stop comes first and is raised."""
        if self.reason is None and seconds > 0:
            self._is_set.wait(seconds)
        if self.reason is not None:
            # Each thread raises its own copy, as an exception carries its traceback.
            raise copy(self.reason)


class _Deadline(Stop):
    def __init__(self, outer: Stop, moment: float, reason: Stopped) -> None:
        super().__init__()
        self._outer = outer
        self._moment = moment
        self._when_passed = reason

    def wait(self, seconds: float) -> None:
        self._outer.wait(min(seconds, self._moment - monotonic()))
        if monotonic() >= self._moment:
            raise copy(self._when_passed)


_NEVER = Stop()
_current: ContextVar[Stop] = ContextVar("stop", default=_NEVER)


@contextmanager
def stoppable(stop: Stop) -> Iterator[None]:
    token = _current.set(stop)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def time_limit(seconds: float, reason: Stopped) -> Iterator[None]:
    """Stops the block with this reason once the time has passed. A stop from further out still reaches it."""
    with stoppable(_Deadline(_current.get(), monotonic() + seconds, reason)):
        yield


def raise_if_stopped() -> None:
    _current.get().wait(0)


def sleep(seconds: float) -> None:
    _current.get().wait(seconds)
