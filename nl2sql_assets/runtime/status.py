"""What has become of a request, however it was started."""

from datetime import UTC, datetime

from nl2sql_assets.errors import Cancelled, ErrorDetail, ResultNotFound, Stopped
from nl2sql_assets.project.ids import is_token
from nl2sql_assets.runtime.request import Request, unknown_request
from nl2sql_assets.storage.artifacts.models import Manifest, ManifestWarning, Page, Record
from nl2sql_assets.storage.artifacts.reader import MAX_PAGE_BYTES, ResultReader
from nl2sql_assets.storage.state.history import current_state
from nl2sql_assets.storage.state.requests import (
    PROCESS_GONE,
    NodeProgress,
    NodeState,
    RequestRecord,
    RunKey,
    State,
    claim_name,
)
from nl2sql_assets.storage.workspace import Workspace

_FIRST_PAGE_ROWS = 100
_NO_RESULT = ErrorDetail(Stopped.code, None, "The run ended without making the plan's result. Resume the request.")
_CANCELLED = ErrorDetail(Cancelled.code, None, "The request was cancelled.")


class NodeStatus(Record):
    state: NodeState
    rows: int | None


class Status(Record):
    """A request as it stands now."""

    request_id: str
    tenant_id: str
    plan: str | None
    state: State
    created_at: datetime | None
    finished_at: datetime | None = None
    user_id: str | None = None
    question: str | None = None
    sql: str | None = None
    nodes: dict[str, NodeStatus] = {}
    errors: list[ErrorDetail] = []
    warnings: list[ManifestWarning] = []
    results: dict[str, Page] = {}

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")


def status_of(workspace: Workspace, tenant_id: str, request_id: str) -> Status:
    if not (is_token(tenant_id) and is_token(request_id)):
        raise unknown_request(tenant_id, request_id)
    # A run records its end and publishes before it gives up its claim, so the claim is looked at first.
    holder = workspace.leases.holder(claim_name(tenant_id, request_id))
    record = _record(workspace, tenant_id, request_id)
    if record and record.finished_at is None and holder != record.run_id:
        # It may have been admitted between the two looks.
        holder = workspace.leases.holder(claim_name(tenant_id, request_id))
        record = _record(workspace, tenant_id, request_id)
    try:
        return _published(workspace, tenant_id, workspace.reader(tenant_id).manifest(request_id), record)
    except ResultNotFound:
        # Purge takes a request's files first, and its record after.
        if record is None or record.state == "published" or not workspace.shows(record.user_id):
            raise unknown_request(tenant_id, request_id) from None
    return _unpublished(workspace, record, is_held=holder == record.run_id)


def status_at_admission(request: Request) -> Status:
    """Needs no state database, which may be gone by now."""
    return Status(
        request_id=request.request_id,
        tenant_id=request.tenant_id,
        plan=request.plan.name,
        state="queued",
        created_at=_moment(request.started_at),
        user_id=request.caller.user_id,
        question=request.question,
        sql=request.plan.sql,
        nodes={node_id: NodeStatus(state="waiting", rows=None) for node_id in sorted(request.plan.node_ids())},
    )


def ask_to_cancel(workspace: Workspace, tenant_id: str, request_id: str) -> None:
    """Whichever process has the request stops it. One that has ended stays as it is."""
    if status_of(workspace, tenant_id, request_id).has_ended:
        return
    if record := _record(workspace, tenant_id, request_id):
        workspace.requests.ask_to_stop(RunKey(tenant_id, request_id, record.run_id), _CANCELLED)


def _record(workspace: Workspace, tenant_id: str, request_id: str) -> RequestRecord | None:
    record = workspace.requests.get(tenant_id, request_id)
    return record if record and record.request_id == request_id else None


def _published(workspace: Workspace, tenant_id: str, manifest: Manifest, record: RequestRecord | None) -> Status:
    progress = workspace.requests.progress(tenant_id, manifest.request_id)
    rows = {node_id: node.rows for node_id, node in progress.items()}
    rows |= {query.sub_query_id: query.row_count for query in manifest.sub_queries}
    rows |= {result.node_id: result.row_count for result in manifest.results}
    return Status(
        request_id=manifest.request_id,
        tenant_id=tenant_id,
        plan=manifest.plan,
        state="published",
        **manifest.model_dump(include={"user_id", "question", "sql"}),
        created_at=_moment(record.created_at or record.started_at) if record else manifest.created_at,
        finished_at=manifest.created_at,
        nodes={node_id: NodeStatus(state="done", rows=count) for node_id, count in rows.items()},
        warnings=manifest.warnings,
        results=_first_pages(workspace.reader(tenant_id), manifest),
    )


def _first_pages(reader: ResultReader, manifest: Manifest) -> dict[str, Page]:
    """Once they hold as much as one page may, the rest have no rows: a plan can have hundreds of huge results."""
    pages = {}
    room = MAX_PAGE_BYTES
    for result in manifest.results:
        page = reader.page(manifest.request_id, result.node_id, limit=_FIRST_PAGE_ROWS if room > 0 else 0)
        room -= len(page.model_dump_json())
        pages[result.node_id] = page
    return pages


def _unpublished(workspace: Workspace, record: RequestRecord, *, is_held: bool) -> Status:
    state = current_state(record, is_held)
    has_ended = state not in ("queued", "running")
    errors = [] if record.will_be_run else record.errors
    if has_ended and not errors:
        errors = [_NO_RESULT if record.finished_at else PROCESS_GONE]
    failed = {error.node_id for error in errors}
    nodes = {
        node_id: NodeStatus(state=_node_state(node, node_id in failed, has_ended), rows=node.rows)
        for node_id, node in workspace.requests.progress(record.tenant_id, record.request_id).items()
    }
    return Status(
        request_id=record.request_id,
        tenant_id=record.tenant_id,
        plan=record.plan,
        state=state,
        user_id=record.user_id,
        question=record.question,
        sql=record.sql,
        created_at=_moment(record.created_at or record.started_at),
        finished_at=_moment(record.finished_at or record.stop_requested_at) if has_ended else None,
        nodes=nodes,
        errors=errors,
    )


def _node_state(node: NodeProgress, has_failed: bool, request_has_ended: bool) -> NodeState:
    if has_failed:
        return "failed"
    if not request_has_ended or node.state == "done":
        return node.state
    return "stopped" if node.state == "running" else "skipped"


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
