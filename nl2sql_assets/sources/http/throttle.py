"""Slowing all of a sub-query's connections down when the server asks one of them to."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from time import monotonic

_POLL_SECONDS = 0.05


class Throttle:
    """After a hold, one call goes at a time, and one more after each round of answers.

    The call that has failed most often goes first, so that none loses all its attempts to the others.
    """

    def __init__(self, concurrency: int) -> None:
        self._most = concurrency
        self._allowed = float(concurrency)
        self._running = 0
        self._held_until = 0.0
        self._tickets = count()
        self._waiting: list[tuple[int, int]] = []
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, attempt: int, check: Callable[[], object]) -> Iterator[None]:
        """`check` is called during the wait, and raises to end it."""
        self._enter(attempt, check)
        try:
            yield
        finally:
            self._leave()

    def hold(self, seconds: float) -> None:
        with self._changed:
            self._held_until = max(self._held_until, monotonic() + seconds)
            self._allowed = 1

    def _enter(self, attempt: int, check: Callable[[], object]) -> None:
        with self._changed:
            ticket = (-attempt, next(self._tickets))
            self._waiting.append(ticket)
            try:
                while self._is_held() or self._running >= int(self._allowed) or ticket != min(self._waiting):
                    check()
                    self._changed.wait(_POLL_SECONDS)
                self._running += 1
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()

    def _leave(self) -> None:
        with self._changed:
            self._running -= 1
            if not self._is_held():
                self._allowed = min(self._allowed + 1 / self._allowed, self._most)
            self._changed.notify_all()

    def _is_held(self) -> bool:
        return monotonic() < self._held_until
