"""A tenant's requests: the published ones as the store has them, and the others as the state database does."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo

from nl2sql_assets.errors import ConfigError, PlanError, ResultNotFound, StoreError
from nl2sql_assets.project.ids import is_token
from nl2sql_assets.project.parameters import as_json, decode_parameters
from nl2sql_assets.storage.artifacts.models import Record, ResultSummary
from nl2sql_assets.storage.retention.index import newest_published, trusted_total
from nl2sql_assets.storage.retention.settings import expiry
from nl2sql_assets.storage.state.history import Unpublished, current_state, published_plans, unpublished
from nl2sql_assets.storage.state.requests import State, claim_name
from nl2sql_assets.storage.state.store_index import Entry, StoreIndex
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.guard import StoreUnavailable

ListedState = Literal["published", "queued", "running", "failed", "cancelled", "any"]
# How far the store's time of a manifest may be from the time that is written in it.
_CLOCK_SLACK_SECONDS = 60
_SCANNED_AT_A_TIME = 99


class RequestSummary(Record):
    """A listed request. With an `error`, its manifest could not be read, so plan and results are unknown."""

    request_id: str
    plan: str | None = None
    state: State = "published"
    created_at: datetime
    expires_at: datetime | None
    bytes: int
    parameters: dict[str, Any] = {}
    results: list[ResultSummary] = []
    warning_count: int = 0
    error: str | None = None
    user_id: str | None = None
    question: str | None = None
    sql: str | None = None


class _Match(NamedTuple):
    """A request that belongs in the listing. Its manifest or record is read only if it is on the page."""

    at: float
    state: State
    found: Entry | Unpublished


@dataclass(frozen=True)
class Listing:
    """A tenant's requests of one plan or all, from a time on, in one state or any."""

    workspace: Workspace
    tenant_id: str
    plan: str | None = None
    since: datetime | None = None
    state: ListedState = "published"

    def __post_init__(self) -> None:
        if self.state not in get_args(ListedState):
            raise PlanError(f"A listing's state must be one of {', '.join(get_args(ListedState))}.")

    def page(self, offset: int = 0, limit: int | None = None) -> list[RequestSummary]:
        """Newest first."""
        if offset < 0 or (limit or 0) < 0:
            raise PlanError("A listing's offset and limit cannot be negative. Use 0 or more.")
        if self.state == "published" and not self._is_narrowed:
            matches = map(_match_of, newest_published(self.workspace, self.tenant_id, offset, limit))
            return self._summaries(matches, limit)
        published = self._published(None if limit is None else _SCANNED_AT_A_TIME)
        merged = heapq.merge(published, self._unpublished(), key=lambda match: match.at, reverse=True)
        return self._summaries((match for place, match in enumerate(merged) if place >= offset), limit)

    def total(self) -> int:
        wants_all_published = self.state in ("published", "any") and not self._is_narrowed
        if wants_all_published and trusted_total(self.workspace, self.tenant_id):
            published = StoreIndex(self.workspace.state).count_published(self.tenant_id)
        else:
            published = sum(1 for _ in self._published(_SCANNED_AT_A_TIME))
        return published + len(self._unpublished())

    @property
    def _is_narrowed(self) -> bool:
        return self.plan is not None or self.since is not None or self.workspace.user_id is not None

    @property
    def _since(self) -> float | None:
        return _zoned(self.since).timestamp() if self.since else None

    @property
    def _has_no_such_plan(self) -> bool:
        """Text that can be no plan's name is kept from the database, which may refuse it."""
        return self.plan is not None and not is_token(self.plan)

    def _summaries(self, matches: Iterator[_Match], limit: int | None) -> list[RequestSummary]:
        return list(islice(filter(None, map(self._summarize, matches)), limit))

    def _published(self, page_size: int | None) -> Iterator[_Match]:
        if self.state not in ("published", "any"):
            return iter(())
        matches = map(_match_of, newest_published(self.workspace, self.tenant_id, 0, page_size))
        return self._narrowed(matches) if self._is_narrowed else matches

    def _narrowed(self, matches: Iterator[_Match]) -> Iterator[_Match]:
        """A request's record spares us its manifest, unless its time is too close to call."""
        plans: dict[str, tuple[str, str | None]] = {}
        with suppress(StoreError, ConfigError):
            plans = published_plans(self.workspace.state, self.tenant_id)
        since = float("-inf") if self._since is None else self._since
        for match in matches:
            if match.at < since - _CLOCK_SLACK_SECONDS:
                return
            plan, user_id = plans.get(match.found.request_id, (None, None))
            if user_id is not None and not self.workspace.shows(user_id):
                continue
            is_unclear = plan is None or (user_id is None and not self.workspace.shows(None))
            if is_unclear or match.at < since + _CLOCK_SLACK_SECONDS:
                summary = self._summarize(match)
                if (
                    summary is None
                    or (summary.error and self.workspace.user_id)
                    or _zoned(summary.created_at).timestamp() < since
                ):
                    continue
                plan = summary.plan
            if self.plan in (None, plan):
                yield match

    def _unpublished(self) -> list[_Match]:
        if self.state == "published" or self._has_no_such_plan:
            return []
        found = unpublished(self.workspace.state, self.tenant_id, self.plan, self._since)
        matches = [
            _Match(each.created_at, self._state_of(each), each) for each in found if self.workspace.shows(each.user_id)
        ]
        return [match for match in matches if match.state != "published" and self.state in ("any", match.state)]

    def _state_of(self, request: Unpublished) -> State:
        if request.recorded_state in ("failed", "cancelled"):
            return request.recorded_state
        # A run records its end and publishes before it gives up its claim, so the claim is looked at first.
        holder = self.workspace.leases.holder(claim_name(self.tenant_id, request.request_id))
        record = self.workspace.requests.get(self.tenant_id, request.request_id)
        if self.workspace.is_published(self.tenant_id, request.request_id):
            return "published"
        return current_state(record, is_held=holder == record.run_id) if record else "failed"

    def _summarize(self, match: _Match) -> RequestSummary | None:
        """None if it has been purged meanwhile."""
        written_at = datetime.fromtimestamp(match.found.written_at, UTC)
        summary = RequestSummary(
            request_id=match.found.request_id,
            state=match.state,
            created_at=written_at,
            expires_at=expiry(self.workspace, self.tenant_id, written_at),
            bytes=match.found.bytes,
        )
        if match.state == "published":
            return self._with_manifest(summary)
        record = self.workspace.requests.get(self.tenant_id, summary.request_id)
        if record is None:
            return None
        summary.plan, summary.created_at = record.plan, datetime.fromtimestamp(match.at, UTC)
        summary.user_id, summary.question, summary.sql = record.user_id, record.question, record.sql
        summary.parameters = as_json(decode_parameters(record.parameters))
        return summary

    def _with_manifest(self, summary: RequestSummary) -> RequestSummary | None:
        try:
            manifest = self.workspace.reader(self.tenant_id).manifest(summary.request_id)
        except ResultNotFound:
            return None
        except StoreUnavailable:
            raise
        except StoreError as error:
            summary.error = str(error)
            return summary
        summary.plan, summary.parameters, summary.results = manifest.plan, manifest.parameters, manifest.results
        summary.created_at = manifest.created_at or summary.created_at
        summary.user_id, summary.question, summary.sql = manifest.user_id, manifest.question, manifest.sql
        summary.warning_count = len(manifest.warnings)
        return summary


def parse_since(text: str, zone: str | None = None) -> datetime:
    """`zone` is for a text that names none."""
    try:
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)
    except ValueError:
        raise PlanError("since must be a date or a time, such as 2025-01-31 or 2025-01-31T09:30:00Z.") from None


def _match_of(entry: Entry) -> _Match:
    return _Match(entry.published_at or entry.written_at, "published", entry)


def _zoned(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
