"""Published requests for the results service, and the service itself on a loopback port."""

import http.client
import json
import socket
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import psutil
import uvicorn

from nl2sql_assets.project.folder import Project
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.server.app import create_app
from nl2sql_assets.storage.artifacts.template import result_metadata
from nl2sql_assets.storage.workspace import Workspace
from tests.support.projects import COMMAND
from tests.support.servers import Server, wait_until


def publish(folder, tenant_id, request_id, results, *, truncated=False, **manifest):
    """Store each result, an Arrow table or an iterable of them, and the manifest. Returns the files by result."""
    workspace = Workspace(Project(folder))
    refs = {
        node_id: workspace.artifacts.write_batches(
            [rows] if hasattr(rows, "schema") else rows, result_metadata(tenant_id, request_id, node_id)
        )
        for node_id, rows in results.items()
    }
    summaries = [{**ref.model_dump(), "node_id": node_id, "truncated": truncated} for node_id, ref in refs.items()]
    manifest = {"plan": "revenue", "created_at": datetime.now(UTC), **manifest}
    workspace.artifacts.write_manifest(
        tenant_id, request_id, {"tenant_id": tenant_id, "request_id": request_id, "results": summaries, **manifest}
    )
    return {node_id: workspace.project.storage_path / "results" / ref.uri for node_id, ref in refs.items()}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


class Client:
    """Sends a path exactly as written, which clients that tidy URLs would not."""

    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    @contextmanager
    def open(self, path, token=None, method="GET", body=None, **headers):
        if token is not None:
            headers["Authorization"] = f"Bearer {token}".encode()
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                yield response

    def get(self, path, token=None, **options):
        with self.open(path, token, **options) as response:
            return Answer(response.status, response.headers, response.read())

    def post(self, path, body=b"", token=None, content_type="application/json"):
        """A dict is sent as JSON, bytes as they are, and a list of bytes in chunks."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Content-Type": content_type} if content_type else {}
        return self.get(path, token, method="POST", body=body, **headers)


@contextmanager
def serving(folder, loopback_only=True):
    """The application under uvicorn in this process, which starts faster than the command. It does not purge."""
    app = create_app(LiveProject(folder), loopback_only=loopback_only)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        client = Client(listener.getsockname()[1])
        thread.start()
        try:
            wait_until(lambda: server.started, "the results service")
            yield client
        finally:
            server.should_exit = True
            thread.join()


class ServeCommand(Server):
    """The installed `nl2sql-assets serve`."""

    def __init__(self, project):
        self.project = project

    def command(self):
        return [COMMAND, "--project", str(self.project), "serve", "--port", str(self.port)]

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def log(self):
        return (self.folder / "server.log").read_text()
