"""Overlapping the stages of a stream on threads, with bounded memory."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

from nl2sql_assets.streaming.stopping import raise_if_stopped

T = TypeVar("T")
# How often a waiting caller looks for a stop. An item wakes it at once.
_POLL_SECONDS = 0.05


class DeadlinePassed(Exception):
    """The producer was still at work when its time ran out."""


class _Abandoned(Exception):
    """Unwinds a producer whose consumer has left."""


@dataclass(frozen=True)
class _End:
    failure: BaseException | None


def produced(
    producer: Callable[[Callable[[T], None]], None],
    *,
    depth: int = 2,
    timeout: float | None = None,
    interrupt: Callable[[], None] | None = None,
    patience: float = 10,
) -> Generator[T, None, None]:
    """Run `producer(put)` on a thread and yield what it puts, at most `depth` items behind it.

    The caller only ever waits on a queue, so a stop and the timeout reach it even while the producer
    is stuck in a driver. A caller who leaves early waits up to `patience` seconds for the producer to end.
    `interrupt` must unstick the producer, and is called on a third thread until it has.
    """
    items: queue.Queue[T | _End] = queue.Queue(depth)
    abandoned, finished = threading.Event(), threading.Event()

    def put(item: T | _End) -> None:
        while not abandoned.is_set():
            with suppress(queue.Full):
                items.put(item, timeout=_POLL_SECONDS)
                return
        raise _Abandoned

    def work() -> None:
        failure = None
        try:
            producer(put)
        except BaseException as error:
            failure = error
        finished.set()
        with suppress(_Abandoned):
            put(_End(failure))

    deadline = None if timeout is None else monotonic() + timeout
    thread = threading.Thread(target=copy_context().run, args=[work], name="nl2sql-producer", daemon=True)
    thread.start()
    try:
        while True:
            raise_if_stopped()
            if deadline is not None and monotonic() > deadline and not finished.is_set():
                raise DeadlinePassed
            try:
                item = items.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if not isinstance(item, _End):
                yield item
            elif item.failure is None:
                return
            else:
                raise item.failure
    finally:
        abandoned.set()
        # Making room wakes a producer that waits for it.
        with suppress(queue.Empty):
            items.get_nowait()
        if interrupt is not None and not finished.is_set():
            threading.Thread(target=_keep_interrupting, args=[interrupt, finished], daemon=True).start()
        finished.wait(patience)


def _keep_interrupting(interrupt: Callable[[], None], finished: threading.Event) -> None:
    # An interrupt that lands between two statements is lost.
    pause = 0.1
    while not finished.is_set():
        interrupt()
        finished.wait(pause)
        pause = min(2 * pause, 5)


def read_ahead(items: Iterable[T], depth: int = 2) -> Generator[T, None, None]:
    """Iterate on a thread, so that making the next items overlaps with using this one."""

    def produce(put: Callable[[T], None]) -> None:
        for item in items:
            put(item)

    return produced(produce, depth=depth)
