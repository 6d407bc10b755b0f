"""Overlapping the stages of a stream on threads, with bounded memory."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextvars import copy_context
from time import monotonic
from typing import Any, TypeVar

from nl2sql_assets.streaming.stopping import raise_if_stopped

T = TypeVar("T")
_POLL_SECONDS = 0.05


class DeadlinePassed(Exception):
    """The producer was still at work when its time ran out."""


class _Abandoned(Exception):
    """Unwinds a producer whose consumer has left."""


def produced(
    producer: Callable[[Callable[[T], None]], None],
    *,
    depth: int = 2,
    timeout: float | None = None,
    interrupt: Callable[[], None] = lambda: None,
    patience: float = 10,
) -> Generator[T, None, None]:
    """Run `producer(put)` on a thread and yield what it puts, at most `depth` items behind it.

    The caller only ever waits on a queue, so a stop and the timeout reach it even while the producer
    is stuck in a driver. `interrupt` must unstick the producer; it is called whenever the caller leaves early,
    who then waits up to `patience` seconds for the producer to end.
    """
    items: queue.Queue[tuple[str, Any]] = queue.Queue(depth)
    abandoned, finished = threading.Event(), threading.Event()

    def send(kind: str, value: Any) -> bool:
        while not abandoned.is_set():
            try:
                items.put((kind, value), timeout=_POLL_SECONDS)
            except queue.Full:
                continue
            return True
        return False

    def put(item: T) -> None:
        if not send("item", item):
            raise _Abandoned

    def work() -> None:
        failure = None
        try:
            producer(put)
        except BaseException as error:
            failure = error
        finished.set()
        send("end", failure)

    deadline = None if timeout is None else monotonic() + timeout
    thread = threading.Thread(target=copy_context().run, args=[work], name="nl2sql-producer", daemon=True)
    thread.start()
    try:
        while True:
            raise_if_stopped()
            if deadline is not None and monotonic() > deadline and not finished.is_set():
                raise DeadlinePassed
            try:
                kind, value = items.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if kind == "item":
                yield value
            elif value is None:
                return
            else:
                raise value
    finally:
        abandoned.set()
        give_up = monotonic() + patience
        # An interrupt that lands between two statements is lost, so repeat it.
        while not finished.is_set() and monotonic() < give_up:
            interrupt()
            finished.wait(0.25)


def read_ahead(items: Iterable[T], depth: int = 2) -> Generator[T, None, None]:
    """Iterate on a thread, so that making the next items overlaps with using this one."""

    def produce(put: Callable[[T], None]) -> None:
        for item in items:
            put(item)

    return produced(produce, depth=depth)
