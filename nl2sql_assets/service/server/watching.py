"""What an operator watches: probes, metrics, and a line for each request that ends."""

import hmac
import json
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from anyio import Lock, move_on_after, to_thread
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from pydantic import BaseModel

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.service.auth.access import Unauthorized, admitted
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.running import Running
from nl2sql_assets.storage.state.requests import RequestRecord
from nl2sql_assets.storage.workspace import Workspace

_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_PROBE_SECONDS = 3
# Anybody may ask, so storage is probed no more often than this.
_PROBE_PAUSE_SECONDS = 1

router = APIRouter(dependencies=[Depends(admitted)])


class Watching:
    def __init__(self, project: LiveProject, running: Running) -> None:
        self._project, self._running = project, running
        self._probing = Lock()
        self._probed_at, self._has_storage = float("-inf"), False
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.responses = Counter("nl2sql_http_responses", "Calls answered.", ["status"], registry=registry)
        self._ended = Counter("nl2sql_requests", "Requests that ended here.", ["state", "code"], registry=registry)
        self._seconds, self._waited = (
            Histogram(name, meaning, buckets=_BUCKETS, registry=registry)
            for name, meaning in (
                ("nl2sql_request_seconds", "From a request's admission to its end."),
                ("nl2sql_queue_seconds", "From a request's admission to the start of its last attempt."),
            )
        )
        queue = running.queue
        for name, meaning, read in (
            ("nl2sql_requests_queued", "Requests that wait, over all services.", lambda: queue.waiting),
            ("nl2sql_requests_running", "Requests that run here.", lambda: queue.running),
            ("nl2sql_workers", "How many may run here just now.", lambda: queue.size + queue.extra),
            ("nl2sql_config_stale", "1 while nl2sql.yaml does not load.", lambda: project.is_stale),
        ):
            Gauge(name, meaning, registry=registry).set_function(read)
        queue.on_end = self._note_end

    async def is_ready(self) -> bool:
        async with self._probing:
            if time.monotonic() - self._probed_at > _PROBE_PAUSE_SECONDS:
                self._has_storage = False
                with move_on_after(_PROBE_SECONDS), suppress(Nl2sqlError):
                    await to_thread.run_sync(self._probe, abandon_on_cancel=True)
                    self._has_storage = True
                self._probed_at = time.monotonic()
        return self._has_storage and self._running.is_ready

    def _probe(self) -> None:
        workspace = self._project.current().workspace
        workspace.is_published("probe", "probe")
        if workspace.project.config.service.runs != "none":
            workspace.leases.holder("probe")

    def _note_end(self, workspace: Workspace, record: RequestRecord) -> None:
        created_at, finished_at, rows = record.created_at or 0, record.finished_at or 0, None
        code = None if record.state == "published" else record.errors[0].code
        if record.state == "published":
            with suppress(Nl2sqlError):
                results = workspace.reader(record.tenant_id).manifest(record.request_id).results
                rows = sum(result.row_count for result in results)
        self._ended.labels(record.state, code or "").inc()
        self._seconds.observe(finished_at - created_at)
        self._waited.observe(record.started_at - created_at)
        line = {
            "time": datetime.fromtimestamp(finished_at, UTC).isoformat(timespec="milliseconds"),
            **{key: getattr(record, key) for key in ("tenant_id", "user_id", "request_id", "state")},
            "code": code,
            "seconds": round(finished_at - created_at, 3),
            "rows": rows,
        }
        sys.stderr.write(json.dumps(line) + "\n")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    config: Literal["current", "stale"]


class Readiness(BaseModel):
    ready: bool


@router.get("/health", openapi_extra={"security": []})
def get_health(request: Request) -> Health:
    """Needs no token. config is stale while nl2sql.yaml does not load and an earlier version is in force."""
    return Health(config="stale" if request.app.state.project.is_stale else "current")


@router.get(
    "/ready",
    openapi_extra={"security": []},
    response_model=Readiness,
    responses={503: {"model": Readiness, "description": "It is starting or stopping, or its storage is away."}},
)
async def get_ready(request: Request) -> Response:
    """Needs no token. It is 200 only while this service can run a request."""
    is_ready = await request.app.state.watching.is_ready()
    return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)


@router.get("/metrics", include_in_schema=False)
def get_metrics(request: Request) -> Response:
    project = admitted(request).workspace.project
    token = project.environment.resolve(
        project.config.service.metrics_token or "", ("service", "metrics_token")
    ).strip()
    scheme, _, offered = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
    if not (token and scheme.lower() == b"bearer" and hmac.compare_digest(offered.strip(), token.encode())):
        raise Unauthorized
    return Response(generate_latest(request.app.state.watching.registry), media_type=CONTENT_TYPE_LATEST)
