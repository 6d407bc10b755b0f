"""A four-method store, and requests put into a store without running a plan."""

import json
import os
import time
from datetime import UTC, datetime

import pyarrow as pa

from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.artifacts.template import result_metadata
from nl2sql_assets.storage.state.requests import RequestRecord
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.registry import build_store
from tests.support.projects import write_project

DAY = 86_400


class ForwardOnly:
    """All that a stream must have. Like a socket, it returns less than it is asked for."""

    def __init__(self, content):
        self._rest = memoryview(content)

    def read(self, size):
        piece = self._rest[: min(size, 50_000)]
        self._rest = self._rest[len(piece) :]
        return bytes(piece)

    def close(self):
        pass


class FourMethodStore:
    """Signals a missing key with a KeyError."""

    def __init__(self):
        self.files = {}

    def write(self, key, chunks):
        self.files[key] = b"".join(chunks), datetime.now(UTC)
        return len(self.files[key][0])

    def open(self, key):
        return ForwardOnly(self.files[key][0])

    def exists(self, key):
        return key in self.files

    def purge(self, older_than):
        old = [key for key, (_, written) in self.files.items() if written < older_than]
        for key in old:
            del self.files[key]
        return len(old)


def open_workspace(folder, store=None, *, given=None, **config):
    """A new project whose storage.results is `store`, or that is given a store object."""
    config["storage"] = {"results": store or {}, **config.get("storage", {})}
    return Workspace(Project(write_project(folder, **config)), given)


def store_from(folder, settings):
    return build_store(open_workspace(folder, settings).project)


def publish(workspace, tenant_id="acme", request_id="r1", rows=None, *, manifest=True):
    """A request of three files: the artifact `sales`, the result `top` and, unless it failed, the manifest."""
    artifacts = workspace.artifacts
    table = pa.table({"n": [1, 2, 3]} if rows is None else rows)
    ids = {"tenant_id": tenant_id, "request_id": request_id}
    sales = artifacts.create_artifact_ref(table, {**ids, "sub_query_id": "sales", "subgraph_name": "revenue"})
    top = artifacts.writer.link(sales, result_metadata(tenant_id, request_id, "top"))
    document = {
        **ids,
        "plan": "revenue",
        "created_at": datetime.now(UTC),
        "results": [{"node_id": "top", **dict(top)}],
        "sub_queries": [{"datasource": "shop", "request_id": request_id, "seconds": 0.1, **dict(sales)}],
    }
    if manifest:
        artifacts.write_manifest(tenant_id, request_id, document)
    return document


def publish_many(workspace, tenant_id, count):
    """Requests r0, r1, ... with no results, put straight into the local store. Each second has two of them."""
    start = int(time.time()) - count
    for number in range(count):
        manifest = workspace.results.local_path(workspace.artifacts.template.manifest_key(tenant_id, f"r{number}"))
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"request_id": f"r{number}", "results": []}))
        os.utime(manifest, (start + number // 2,) * 2)


def remember(workspace, tenant_id, request_id, *, days_ago=0):
    started_at = time.time() - days_ago * DAY
    workspace.requests.save(RequestRecord(tenant_id, request_id, "revenue", None, "f", "{}", ["run"], started_at))


def backdate(path, days):
    """Make a file, or a folder and all in it, that many days old."""
    then = time.time() - days * DAY
    for each in (path, *path.rglob("*")):
        os.utime(each, (then, then))


def stored_keys(workspace):
    store = workspace.results
    return sorted(store.files if isinstance(store, FourMethodStore) else (file.key for file in store.list("")))


def read_all(store, key):
    stream = store.open(key)
    try:
        return b"".join(iter(lambda: stream.read(1 << 20), b""))
    finally:
        stream.close()
