"""A tenant's requests, as the store has them."""

from datetime import UTC, datetime, timedelta

from nl2sql_assets.errors import ConfigError, RequestRefused, ResultNotFound, StoreError
from nl2sql_assets.storage.artifacts.models import Record, ResultSummary
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.retention.index import newest_published
from nl2sql_assets.storage.retention.inventory import Inventory, can_list
from nl2sql_assets.storage.retention.settings import max_age_days
from nl2sql_assets.storage.state.store_index import Entry
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.guard import StoreUnavailable


class RequestSummary(Record):
    """A published request. With an `error`, its manifest could not be read, so plan and results are unknown."""

    request_id: str
    plan: str | None = None
    created_at: datetime
    expires_at: datetime | None
    bytes: int
    results: list[ResultSummary] = []
    error: str | None = None


def list_requests(
    workspace: Workspace, tenant_id: str, *, offset: int = 0, limit: int | None = None
) -> list[RequestSummary]:
    """The published requests, newest first. Only the manifests of those returned are read."""
    if offset < 0 or (limit or 0) < 0:
        raise ConfigError("A listing's offset and limit cannot be negative. Use 0 or more.")
    entries = newest_published(workspace, tenant_id, offset, limit)
    age = max_age_days(workspace, tenant_id)
    summaries: list[RequestSummary] = []
    while len(summaries) != limit and (entry := next(entries, None)):
        if summary := _summarize(workspace.reader(tenant_id), entry, age):
            summaries.append(summary)
    return summaries


def discard_request(workspace: Workspace, tenant_id: str, request_id: str) -> None:
    """Remove what an earlier attempt left under this id, if the store can. The caller holds the claim."""
    if not can_list(workspace):
        return
    inventory = Inventory(workspace, "Starting a request afresh")
    earlier = inventory.requests(tenant_id, request_id)
    if any(request.manifest for request in earlier):
        raise RequestRefused(f"Request '{request_id}' of tenant '{tenant_id}' is published. Choose another id.")
    inventory.remove(earlier)


def _summarize(reader: ResultReader, entry: Entry, age: float | None) -> RequestSummary | None:
    written_at = datetime.fromtimestamp(entry.written_at, UTC)
    summary = RequestSummary(
        request_id=entry.request_id,
        created_at=written_at,
        expires_at=None if age is None else written_at + timedelta(days=age),
        bytes=entry.bytes,
    )
    try:
        manifest = reader.manifest(entry.request_id)
    except ResultNotFound:
        return None
    except StoreUnavailable:
        raise
    except StoreError as error:
        summary.error = str(error)
    else:
        summary.plan, summary.results = manifest.plan, manifest.results
        summary.created_at = manifest.created_at or summary.created_at
    return summary
