"""The demo's shipping API: made-up shipments, in pages, on loopback."""

import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from nl2sql_assets.demo.data import ORDERS
from nl2sql_assets.errors import ConfigError

# Each carrier's usual days in transit, and base price in cents.
_CARRIERS = {"Albatross Air": (2, 1450), "Badger Freight": (5, 620), "Cormorant Post": (4, 790)}
_PAGE_SIZE = 50


@cache
def _shipments(tenant: str) -> list[dict[str, object]]:
    chance = random.Random(tenant)
    shipments = []
    for order_id in ORDERS[tenant]:
        if chance.random() < 0.85:
            carrier = chance.choice(list(_CARRIERS))
            days, cents = _CARRIERS[carrier]
            shipments.append(
                {
                    "order_id": order_id,
                    "carrier": carrier,
                    "days_in_transit": days + chance.randint(-1, 3),
                    "cost": (cents + chance.randint(0, 600)) / 100,
                }
            )
    return shipments


def _answer(target: str) -> tuple[int, dict[str, object]]:
    url = urlsplit(target)
    query = dict(parse_qsl(url.query))
    tenant, page_text = query.get("tenant", ""), query.get("page", "1")
    if url.path != "/v1/shipments":
        return 404, {"error": "The only route is /v1/shipments."}
    page = int(page_text) if page_text.isdecimal() and len(page_text) < 10 else 0
    if tenant not in ORDERS or page < 1:
        return 400, {"error": f"Give a tenant ({', '.join(ORDERS)}) and a page from 1."}
    shipments, end = _shipments(tenant), page * _PAGE_SIZE
    return 200, {"data": shipments[end - _PAGE_SIZE : end], "paging": {"page": page, "hasMore": end < len(shipments)}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        status, document = _answer(self.path)
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """The terminal is the command's."""


@contextmanager
def demo_api(port: int) -> Iterator[int]:
    """Serve on a thread for the length of the block. Yields the port, which is a free one if 0 was given."""
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
    except OSError as error:
        raise ConfigError(f"The demo's API cannot listen on port {port}: {error.strerror}. Free that port.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), name="demo-api", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
