"""A real HTTP server on loopback that answers as a test tells it to, and a way to read it with a sub-query."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pyarrow.parquet as pq

from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.sinks.tables import Delivery, TableSinks
from nl2sql_assets.sources.http.checks import check_http
from nl2sql_assets.sources.http.source import HttpSource
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.storage.artifacts.store import ArtifactStore
from nl2sql_assets.storage.state.variables import Variables
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.local import LocalResultStore
from nl2sql_assets.streaming.batches import SourceReport
from tests.support.projects import write_project

MARKER = "zq7marker"


@dataclass
class Asked:
    method: str
    target: str
    headers: object
    body: bytes
    client_port: int

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))


@dataclass
class Reply:
    """`body` is bytes, or anything else to be sent as JSON."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Bytes to send as they are, with a pause after each piece; then the connection is closed."""

    pieces: list
    pause: float = 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        asked = Asked(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.calls.append(asked)
        reply = self.server.answer(asked)
        if isinstance(reply, Raw):
            self.close_connection = True
            for piece in reply.pieces:
                self.wfile.write(piece)
                self.server.closing.wait(reply.pause)
            return
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_POST = do_HEAD = answer

    def log_message(self, *_):
        pass


class Api(ThreadingHTTPServer):
    """Set `answer` to a function of an Asked, or call `serve` with the replies in turn."""

    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.calls = []
        self.closing = threading.Event()
        self.answer = lambda asked: Reply(status=404)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def serve(self, *replies):
        pending = iter(replies)
        self.answer = lambda asked: next(pending, Reply(status=410))

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    @property
    def targets(self):
        return [asked.target for asked in self.calls]


class Events(list):
    def emit(self, event_type, node_name, result):
        self.append((event_type, node_name, json.loads(json.dumps(result))))

    def of(self, event_type):
        return [result for kind, _, result in self if kind == event_type]


def datasource(name, folder, **settings):
    return Datasource(name, folder, DatasourceConfig(**settings))


def sub_query(**keys):
    plan = parse_plan(dump_yaml({"sub_queries": {"items": {"datasource": "api", **keys}}}).encode())
    return plan.sub_queries["items"]


class NodeSinks(TableSinks):
    """The sinks of one attempt at one node, written a page at a time."""

    def __init__(self, datasource_for, events, *, tenant, node, types, request="r1"):
        super().__init__(datasource_for, tenant, events)
        self.request, self.node, self.types = request, node, types

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def write(self, sink, batch=None, case_index=None):
        if batch is None:
            super().write(sink)
        else:
            self.write_page(Delivery(self.request, self.node, sink, lambda: [batch], case_index), self.types, None)


class Reader:
    """Runs one HTTP sub-query into a real artifact, with real variables and sinks."""

    def __init__(self, base_url, folder):
        self.folder = folder
        self.settings = {"base_url": base_url}
        self.sink_url = None
        self.workspace = Workspace(Project(write_project(folder / "reader")))
        self.state = self.workspace.state

    def __call__(self, *, parameters=None, input_keys=None, batch_size=1000, tenant="acme", **keys):
        """`input_keys` are the sub-query's inputs, each a Keys."""
        query = sub_query(**{**keys, "http": {"path": "/items", **keys.get("http", {})}})
        query = query.model_copy(update={"inputs": {name: given.source for name, given in (input_keys or {}).items()}})
        assert list(check_http(query, parameters or {})) == []
        self.events, self.report = Events(), SourceReport()
        ids = {"tenant_id": tenant, "request_id": "r1"}
        self.sinks = NodeSinks(
            lambda name: datasource(name, self.folder, url=self.sink_url, writable=True),
            self.events,
            node="items",
            tenant=tenant,
            types=query.types,
        )
        with self.sinks:
            reading = Reading(
                node_id="items",
                query=query,
                datasource=datasource("api", self.folder, **self.settings),
                parameters={**(parameters or {}), "tenant_id": tenant},
                batch_size=batch_size,
                inputs=input_keys or {},
                **ids,
            )
            variables = Variables(self.state, tenant, "r1", "items")
            batches = HttpSource(reading).read(Outlets(self.report, self.events, self.sinks, variables, self.workspace))
            writer = ArtifactStore(LocalResultStore(self.folder / "results"), scratch=self.folder / "scratch").writer
            with writer.stage(batches, {**ids, "sub_query_id": "items"}, query.types) as staged:
                self.warnings = [warning.message for warning in (*self.report.warnings, *staged.warnings)]
                return pq.read_table(staged.path)

    def ids(self, **keys):
        table = self(**keys)
        return table["id"].to_pylist() if table.num_rows else []

    def variables(self):
        with self.state.transaction() as connection:
            return dict(connection.exec_driver_sql("SELECT name, value FROM transient").all())


def records(*ids):
    return [{"id": number} for number in ids]
