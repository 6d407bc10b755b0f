"""Limits on what a client may hold before its call has arrived. uvicorn itself would wait for ever."""

import asyncio
import logging
import resource
from contextlib import suppress
from functools import cache

import h11
from cachetools import TTLCache, cached
from uvicorn.protocols.http.h11_impl import H11Protocol

log = logging.getLogger(__name__)

MOST_HEAD_BYTES = 64 << 10
ARRIVAL_SECONDS = 20
_MOST_CONNECTIONS = 1000
# The parser checks a head's size only between the pieces that it is given.
_PIECE_BYTES = 16 << 10


class BoundedProtocol(H11Protocol):
    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_call()
        if len(self.connections) > most_connections():
            # The one that has kept us waiting longest, so that a prompt call always gets in.
            waiting = [each for each in self.connections if isinstance(each, BoundedProtocol) and each._is_waiting()]
            min(waiting, key=lambda each: each._deadline.when()).transport.abort()
            _warn(f"Over {most_connections()} connections are open, so the idlest are closed.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        for start in range(0, len(data), _PIECE_BYTES):
            if not self.transport.is_closing():
                super().data_received(data[start : start + _PIECE_BYTES])

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._await_call()
        super().on_response_complete()

    def _await_call(self) -> None:
        self._deadline = self.loop.call_later(ARRIVAL_SECONDS, self._give_up)

    def _is_waiting(self) -> bool:
        return self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not self.transport.is_closing()

    def _give_up(self) -> None:
        if self._is_waiting():
            self.transport.close()
            _warn(f"A call did not arrive whole within {ARRIVAL_SECONDS} seconds, so its connection was closed.")


@cache
def most_connections() -> int:
    """Raises the limit on open files, so that the store and the databases keep their share of them."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 8 * _MOST_CONNECTIONS
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST_CONNECTIONS if soft < 0 else min(_MOST_CONNECTIONS, soft // 2)


@cached(TTLCache(8, ttl=60))
def _warn(message: str) -> None:
    """Once a minute at most."""
    log.warning("%s", message)
