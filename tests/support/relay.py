"""A TCP relay on loopback, to count what a server sends and to cut its connections."""

import socket
import threading
from contextlib import suppress


class Relay:
    """While `budget` is a number, connections are cut once the server has sent that many more bytes."""

    def __init__(self, server_port, on_send=lambda data: None):
        # A function may choose the port for each connection, as a load balancer does.
        self._choose_port = server_port if callable(server_port) else lambda: server_port
        self._on_send = on_send
        self.received = self.sent = self.cuts = 0
        self.budget = None
        self.heals = False
        self._sockets = set()
        self._lock = threading.Lock()

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for connection in (self._listener, *self._sockets):
            _hang_up(connection)
        self._listener.close()

    def cut_after(self, size, *, once=False):
        self.budget, self.heals = size, once

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._choose_port())) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.add(client)
            upstream = threading.Thread(target=self._pump, args=(client, server, self._count_sent), daemon=True)
            upstream.start()
            self._pump(server, client, self._count_received)
            upstream.join()
            self._sockets.discard(client)

    def _pump(self, source, target, allowance):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                allowed = allowance(data)
                target.sendall(data[:allowed])
                if allowed < len(data):
                    break
        _hang_up(source)
        _hang_up(target)

    def _count_sent(self, data):
        with self._lock:
            self.sent += len(data)
            self._on_send(data)
        return len(data)

    def _count_received(self, data):
        size = len(data)
        with self._lock:
            allowed = size if self.budget is None else min(size, self.budget)
            self.received += allowed
            if self.budget is not None:
                self.budget -= allowed
            if allowed < size:
                self.cuts += 1
                self.budget = None if self.heals else 0
        return allowed


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
