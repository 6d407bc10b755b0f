"""Fetching the pages of later loop items while an earlier one is read.

Threads rehearse the items, only to find out which calls they need, and keep the answers. The sub-query's own walk
still goes through every item in order, and takes its answers from here. So rows, warnings, events and errors do not
depend on which answer came first.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import NamedTuple

from nl2sql_assets.errors import Stopped
from nl2sql_assets.sources.http.call import Call
from nl2sql_assets.sources.http.client import Client, Send
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.streaming.stopping import Stop, raise_if_stopped, stoppable

_ITEMS_AHEAD_PER_THREAD = 8
_MAX_KEPT_BYTES = 8 << 20
# What an answer takes beside its body.
_ANSWER_BYTES = 4096
_POLL_SECONDS = 0.05
_ENDING_SECONDS = 1


class _Fetched(NamedTuple):
    call_digest: bytes
    outcome: Response | Exception
    size: int


@dataclass
class _Lane:
    """One item's answers that the walk has not taken yet."""

    fetched: deque[_Fetched] = field(default_factory=deque)
    # No more will be added.
    is_closed: bool = False


class _Unwanted(Exception):
    """Ends the rehearsal of an item that the walk has left."""


class Lookahead:
    def __init__(self, client: Client, items: int, rehearse: Callable[[int, Send], None]) -> None:
        """`rehearse` makes the calls of the item at an index."""
        self._client, self._items, self._rehearse = client, items, rehearse
        self._lanes: defaultdict[int, _Lane] = defaultdict(_Lane)
        self._walked_index = self._next_index = self._kept_bytes = 0
        self._changed = threading.Condition()
        self._stop = Stop()
        self._threads: list[threading.Thread] = []

    def start(self, concurrency: int) -> None:
        for _ in range(min(concurrency, self._items)):
            thread = threading.Thread(target=self._work, name="nl2sql-lookahead", daemon=True)
            thread.start()
            self._threads.append(thread)

    def close(self) -> None:
        self._stop.set(Stopped("the sub-query has ended"))
        with self._changed:
            self._changed.notify_all()
        deadline = monotonic() + _ENDING_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))

    def send(self, index: int, call: Call) -> Response:
        """The answer to the walk's next call, which belongs to the item at this index."""
        self._client.time_left()
        outcome = self._take(index, call)
        if outcome is None:
            return self._client.send(call)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _take(self, index: int, call: Call) -> Response | Exception | None:
        """None if the rehearsal went another way, as it may with a template that picks at random."""
        with self._changed:
            while self._walked_index < index:
                self._discard(self._lanes.pop(self._walked_index))
                self._walked_index += 1
            lane = self._lanes[index]
            self._changed.notify_all()
            self._wait_until(lambda: bool(lane.fetched) or lane.is_closed)
            if not lane.fetched or lane.fetched[0].call_digest != call.digest:
                self._discard(lane)
                return None
            fetched = lane.fetched.popleft()
            self._kept_bytes -= fetched.size
            self._changed.notify_all()
            return fetched.outcome

    def _discard(self, lane: _Lane) -> None:
        self._kept_bytes -= sum(fetched.size for fetched in lane.fetched)
        lane.fetched.clear()
        lane.is_closed = True

    def _work(self) -> None:
        with stoppable(self._stop), suppress(Stopped), closing(Client(self._client.api)) as client:
            while claimed := self._claim():
                index, lane = claimed
                # The walk meets the same failure when it gets there, and reports it.
                with suppress(Exception):
                    self._rehearse(index, partial(self._fetch, client, index, lane))
                with self._changed:
                    lane.is_closed = True
                    self._changed.notify_all()

    def _claim(self) -> tuple[int, _Lane] | None:
        raise_if_stopped()
        with self._changed:
            self._wait_until(self._may_start_item)
            index = self._next_index
            if index == self._items:
                return None
            self._next_index += 1
            return index, self._lanes[index]

    def _may_start_item(self) -> bool:
        return self._next_index <= self._walked_index + _ITEMS_AHEAD_PER_THREAD * len(self._threads)

    def _fetch(self, client: Client, index: int, lane: _Lane, call: Call) -> Response:
        with self._changed:
            self._wait_until(lambda: lane.is_closed or self._has_room(index, lane))
            if lane.is_closed:
                raise _Unwanted
        try:
            response = client.send(call)
        except Exception as failure:
            self._keep(lane, _Fetched(call.digest, failure, 0))
            raise
        self._keep(lane, _Fetched(call.digest, response, len(response.body) + _ANSWER_BYTES))
        return response

    def _has_room(self, index: int, lane: _Lane) -> bool:
        is_awaited = index == self._walked_index and not lane.fetched
        return is_awaited or self._kept_bytes < _MAX_KEPT_BYTES

    def _keep(self, lane: _Lane, fetched: _Fetched) -> None:
        with self._changed:
            if not lane.is_closed:
                lane.fetched.append(fetched)
                self._kept_bytes += fetched.size
                self._changed.notify_all()

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            raise_if_stopped()
            self._changed.wait(_POLL_SECONDS)
