"""Listening, and running the results service until it is interrupted."""

import errno
import ipaddress
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from types import FrameType

import uvicorn

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.service.downloads import PIECE_BYTES, STALL_SECONDS
from nl2sql_assets.service.gateway import Gateway
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.server.app import create_app
from nl2sql_assets.service.server.connections import MOST_HEAD_BYTES, BoundedProtocol, most_connections
from nl2sql_assets.service.server.purging import purging

log = logging.getLogger(__name__)
_SHUTDOWN_SECONDS = 5
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        "nl2sql_assets.service": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        "nl2sql_assets.engine": {"handlers": ["stderr"], "level": "INFO", "propagate": False},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
    },
}


def serve(folder: Path, host: str, port: int) -> None:
    project = LiveProject(folder)
    family, address = _resolve(host, port)
    loopback_only = ipaddress.ip_address(address).is_loopback
    if not loopback_only and not project.current().tokens.required:
        raise ConfigError(
            f"No tenant has a token, so anyone who reaches {host} could read every result. "
            "Set tenants.<id>.token in nl2sql.yaml, or serve on 127.0.0.1."
        )
    most_connections()
    app = create_app(project, loopback_only=loopback_only)
    config = uvicorn.Config(
        app,
        log_config=_LOGGING,
        access_log=False,
        server_header=False,
        ws="none",
        http=BoundedProtocol,
        h11_max_incomplete_event_size=MOST_HEAD_BYTES,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    # uvicorn raises the signal again once it has shut down.
    with _listen(family, address, port) as listener, suppress(KeyboardInterrupt), purging(project):
        log.info("Serving results at http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        _Server(config, app.state.gateway).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway) -> None:
        super().__init__(config)
        self._gateway = gateway
        self._is_interrupted = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._is_interrupted |= sig == signal.SIGINT
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Calls are still answered meanwhile. Whoever presses Ctrl-C does not want to wait.
        await self._gateway.running.drain(lambda: self._is_interrupted)
        self._gateway.is_leaving = True
        await super().shutdown(sockets)


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, str]:
    if not 0 <= port <= 65535:
        raise ConfigError(f"There is no port {port}. Choose one from 1 to 65535.")
    try:
        # IPv4 first: most clients reach localhost that way.
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise ConfigError(f"Cannot find the host {host!r}. Give an address of this machine.") from None
    return family, str(address[0])


def _listen(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        remedy = "Give an address of this machine" if error.errno == errno.EADDRNOTAVAIL else "Choose another port"
        raise ConfigError(
            f"Cannot listen on {address}, port {port}: {os.strerror(error.errno or 0)}. {remedy}."
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        # With megabytes queued in the kernel, a client that reads slowly would look like one that has stalled.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, PIECE_BYTES)
        # uvicorn closes a connection only once all is sent, which a stalled client never allows.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)
    return listener
