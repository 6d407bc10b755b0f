"""One kept-alive connection to an origin, with a deadline and a limit on each response's size."""

import logging
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from http.client import HTTPException
from time import monotonic
from typing import Any, NamedTuple, cast
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import exceptions

from nl2sql_assets.errors import ConfigError, Stopped
from nl2sql_assets.sources.http.origin import basic_login
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.streaming.background import DeadlinePassed, produced
from nl2sql_assets.streaming.stopping import raise_if_stopped

CONNECT_SECONDS = 10
SILENCE_SECONDS = 300
_LONGEST_SOCKET_TIMEOUT = 1_000_000
_CHUNK_BYTES = 1 << 20
_WATCH_SECONDS = 0.05
_NO_RETRIES = urllib3.Retry(False)

# urllib3 logs whole URLs, which may hold keys and cursors.
_URL_LOGGERS = ("urllib3.connection", "urllib3.connectionpool", "urllib3.response")
_calling = ContextVar("calling", default=False)


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Unreachable(Problem):
    """The connection failed, and another attempt may succeed."""


class Transport:
    def __init__(self, root: str, *, started: float, timeout: float | None, max_bytes: int, silence: float) -> None:
        """The `timeout` counts from `started`. Without one, `silence` is how long the server may send nothing."""
        self._timeout, self._max_bytes, self._silence = timeout, max_bytes, silence
        self._deadline = started + (timeout or 0)
        manager = _manager(root)
        self._pool = cast(Any, manager.connection_from_url(root))
        # A proxy is asked for whole URLs, unless it only tunnels.
        self._prefix = root if manager.proxy and root.startswith("http:") else ""
        self._connection_class, self._pool.ConnectionCls = self._pool.ConnectionCls, self._new_connection
        self._connection: Any = None
        self._response: Any = None
        for name in _URL_LOGGERS:
            logging.getLogger(name).addFilter(_is_of_others)
        self._closed = threading.Event()
        threading.Thread(target=copy_context().run, args=[self._watch], name="nl2sql-http", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._pool.close()

    def time_left(self, after: float = 0) -> float | None:
        """The seconds that remain after a wait. Raises if none do, or if the step is stopped."""
        raise_if_stopped()
        if self._timeout is None:
            return None
        if (left := self._deadline - monotonic() - after) <= 0:
            raise self._timed_out()
        return left

    def exchange(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> Answer:
        patience = min(self.time_left() or self._silence, _LONGEST_SOCKET_TIMEOUT)
        calling = _calling.set(True)
        try:
            self._response = response = self._pool.urlopen(
                method,
                self._prefix + target,
                body,
                headers,
                retries=_NO_RETRIES,
                redirect=False,
                assert_same_host=False,
                preload_content=False,
                timeout=urllib3.Timeout(connect=min(CONNECT_SECONDS, patience), read=patience),
            )
            content = self._read(response)
        except (exceptions.HTTPError, HTTPException, OSError) as error:
            self.time_left()
            raise _problem(error) from None
        finally:
            _calling.reset(calling)
        # Where no length was declared, a body that was cut looks complete.
        self.time_left()
        return Answer(response.status, response.headers, content)

    def _timed_out(self) -> Problem:
        return Problem(
            f"the sub-query timed out: it needs more than its datasource's timeout_seconds ({self._timeout:g}). "
            "Raise that, or ask for less."
        )

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        chunks, size = [], 0
        for chunk in response.stream(min(_CHUNK_BYTES, self._max_bytes + 1)):
            chunks.append(chunk)
            if (size := size + len(chunk)) > self._max_bytes:
                response.close()
                raise Problem(
                    f"the response is over max_response_bytes ({self._max_bytes}). "
                    "Ask for smaller pages, or raise that on the datasource."
                )
        return b"".join(chunks)

    def _new_connection(self, **options: Any) -> Any:
        self._connection = self._connection_class(**options)
        self._connection.connect = partial(self._connect, self._connection.connect)
        return self._connection

    def _connect(self, connect: Callable[[], None]) -> None:
        """On a thread that can be left behind, as nothing can cut short a name's look-up or a handshake."""
        try:
            list(produced(lambda _: connect(), timeout=self.time_left(), patience=0))
        except DeadlinePassed:
            raise self._timed_out() from None

    def _watch(self) -> None:
        """A socket's timeout starts again with each byte, so it cannot stop a server that trickles."""
        while not self._closed.wait(_WATCH_SECONDS):
            try:
                self.time_left()
            except (Stopped, Problem):
                self._cut()

    def _cut(self) -> None:
        with suppress(AttributeError, OSError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        # When the server means to close the connection, only the response still has the socket.
        with suppress(AttributeError, OSError, RuntimeError, ValueError):
            self._response.shutdown()


def _is_of_others(_: logging.LogRecord) -> bool:
    return not _calling.get()


def _manager(root: str) -> urllib3.PoolManager:
    scheme, _, host = root.partition("://")
    proxy = getproxies().get(scheme)
    if not proxy or proxy_bypass(host):
        return urllib3.PoolManager()
    try:
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        login = {"proxy-authorization": basic_login(url.auth)} if url.auth else {}
        return urllib3.ProxyManager(url._replace(auth=None).url, proxy_headers=login)
    except ValueError:
        raise ConfigError(f"{scheme.upper()}_PROXY is not an http or https URL. Correct it, or unset it.") from None


def _problem(error: Exception) -> Problem:
    """In our own words: the libraries' messages quote URLs and what the server sent."""
    cause = error.args[0] if isinstance(error, exceptions.SSLError) and error.args else None
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Problem(
            f"the server's certificate is not trusted ({cause.verify_message.rstrip('.')}). "
            "For a private authority, name its certificate in SSL_CERT_FILE."
        )
    if isinstance(error, exceptions.DecodeError):
        return Problem("the response is not compressed as its Content-Encoding says. Set Accept-Encoding: identity.")
    reasons = {
        exceptions.ProxyError: "the proxy could not be reached",
        exceptions.NameResolutionError: "the host's name was not found",
        exceptions.NewConnectionError: "no connection could be made",
        exceptions.TimeoutError: "the server did not answer in time",
        exceptions.SSLError: "the TLS connection failed",
    }
    for kind, reason in reasons.items():
        if isinstance(error, kind):
            return Unreachable(reason)
    return Unreachable("the connection broke before the response was complete")
