"""What is remembered of each request, so that it has a status, can be resumed, and its artifacts can be borrowed."""

import time
import uuid
from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from nl2sql_assets.errors import Cancelled, ErrorDetail, Stopped, StoreError
from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.tables import OF_A_REQUEST, artifacts, nodes, requests

CLAIM_PREFIX = "request/"
State = Literal["queued", "running", "published", "failed", "cancelled"]
# Also recorded: one step of a run has ended, and Dagster has yet to start the next.
RecordedState = State | Literal["between_steps"]
NodeState = Literal["waiting", "running", "done", "failed", "stopped", "skipped"]
_MOST_ERRORS = 20
MOST_ATTEMPTS = 3
_OPEN = ("queued", "running")
# After these, another attempt may succeed.
_PASSING = (Stopped.code, StoreError.code)
PROCESS_GONE = ErrorDetail(
    Stopped.code, None, "The process that had this request is gone. Resume it, or ask again under a new id."
)


def claim_name(tenant_id: str, request_id: str) -> str:
    """The lease that a request's run holds. Ids that differ only in case share one."""
    return f"{CLAIM_PREFIX}{tenant_id}/{request_id.lower()}"


class RunKey(NamedTuple):
    """One run's attempt at a request."""

    tenant_id: str
    request_id: str
    run_id: str


class NodeProgress(NamedTuple):
    state: NodeState
    rows: int | None


@dataclass(frozen=True)
class RequestRecord:
    tenant_id: str
    request_id: str
    plan: str
    adhoc_plan: str | None
    fingerprint: str
    parameters: str
    run_ids: list[str]
    started_at: float
    # A record of the state database's first version has none of these.
    state: RecordedState | None = None
    created_at: float | None = None
    finished_at: float | None = None
    untrusted: bool | None = None
    # Once this is set, the first of the errors is the reason.
    stop_requested_at: float | None = None
    errors: list[ErrorDetail] = field(default_factory=list)
    # An encoded Caller. A record from before version 3 has none.
    caller: str | None = None
    # For a statement, its encoded Split.
    split: str | None = None
    user_id: str | None = None
    # The user's own words, and the statement.
    question: str | None = None
    sql: str | None = None
    # How often it was started. None unless it is in the queue that services share.
    attempts: int | None = None

    @property
    def run_id(self) -> str:
        return self.run_ids[-1]

    @property
    def key(self) -> RunKey:
        return RunKey(self.tenant_id, self.request_id, self.run_id)

    @property
    def is_tenants_own(self) -> bool:
        """Whether the tenant wrote the plan."""
        return bool(self.untrusted and self.adhoc_plan)

    @property
    def is_open(self) -> bool:
        return self.state in _OPEN

    @property
    def will_be_run(self) -> bool:
        """Whether a service will take it, once no process has it."""
        may_succeed = not self.errors or self.errors[0].code in _PASSING
        return self.attempts is not None and self.attempts < MOST_ATTEMPTS and self.is_open and may_succeed

    @property
    def is_cancelled(self) -> bool:
        return any(error.code == Cancelled.code for error in self.errors)

    def end_state(self, is_published: bool) -> State:
        return "published" if is_published else "cancelled" if self.is_cancelled else "failed"


class OpenRequest(NamedTuple):
    """One that is recorded as queued or running."""

    key: RunKey
    is_queued: bool
    is_shared: bool
    is_told_to_stop: bool


@dataclass(frozen=True)
class ArtifactRecord:
    tenant_id: str
    request_id: str
    sub_query_id: str
    plan: str | None
    fingerprint: str
    extracted_at: float
    reference: dict[str, Any]


class Requests:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def get(self, tenant_id: str, request_id: str) -> RequestRecord | None:
        """The request with this id, in any letter case."""
        with self._database.reading() as connection:
            return _record(connection, tenant_id, request_id)

    def of_run(self, key: RunKey) -> RequestRecord | None:
        """The request, unless another run has taken it over."""
        record = self.get(key.tenant_id, key.request_id)
        return record if record and record.run_id == key.run_id else None

    def save(self, record: RequestRecord, node_ids: Iterable[str] = ()) -> None:
        """Begin an attempt: all of these nodes are waiting."""
        ids = {"tenant_id": record.tenant_id, "request_id": record.request_id}
        waiting = [{**ids, "node_id": node_id, "state": "waiting"} for node_id in node_ids]
        with self._database.transaction() as connection:
            for table in (requests, nodes):
                connection.execute(table.delete().filter_by(**ids))
            connection.execute(requests.insert(), {**asdict(record), "folded_id": record.request_id.lower()})
            if waiting:
                connection.execute(nodes.insert(), waiting)

    def set_state(self, key: RunKey, state: RecordedState, *, finished_at: float | None) -> None:
        with self._database.transaction() as connection:
            if _locked(connection, key):
                connection.execute(_update(key), {"state": state, "finished_at": finished_at})

    def open_requests(self) -> list[OpenRequest]:
        """The oldest first."""
        return [
            OpenRequest(
                RunKey(row.tenant_id, row.request_id, row.run_ids[-1]),
                is_queued=row.state == "queued",
                is_shared=row.attempts is not None,
                is_told_to_stop=row.stop_requested_at is not None,
            )
            for row in self._rows(_OPEN_REQUESTS)
        ]

    def start(self, key: RunKey) -> RequestRecord | None:
        """Move a queued request to running. None if it was told to stop, or another process came first."""
        with self._database.transaction() as connection:
            record = _locked(connection, key)
            if record is None or record.state != "queued" or record.stop_requested_at is not None:
                return None
            attempts = None if record.attempts is None else record.attempts + 1
            changes: dict[str, Any] = {"state": "running", "started_at": time.time(), "attempts": attempts}
            connection.execute(_update(key), changes)
        return replace(record, **changes)

    def end_attempt(self, key: RunKey, *, is_published: bool, was_hindered: bool) -> RequestRecord | None:
        """Queue the request again as a new run, or else end it and return it.

        An attempt that `was_hindered`, by an outage or a shutdown, does not count.
        """
        with self._database.transaction() as connection:
            record = _locked(connection, key)
            if record is None or not record.is_open:
                return None
            if was_hindered and record.attempts and record.state == "running" and not record.is_cancelled:
                record = replace(record, attempts=record.attempts - 1, errors=[])
            if record.will_be_run and not is_published:
                run_ids = [*record.run_ids, str(uuid.uuid4())] if record.state == "running" else record.run_ids
                again: dict[str, Any] = {"state": "queued", "errors": [], "stop_requested_at": None}
                connection.execute(_update(key), {**again, "run_ids": run_ids, "attempts": record.attempts})
                return None
            changes: dict[str, Any] = {"state": record.end_state(is_published), "finished_at": time.time()}
            if not is_published and not record.errors:
                record = replace(record, errors=[PROCESS_GONE])
                connection.execute(_update(key), {"errors": [asdict(PROCESS_GONE)]})
            connection.execute(_update(key), changes)
        return replace(record, **changes)

    def add_error(self, key: RunKey, error: ErrorDetail) -> None:
        with self._database.transaction() as connection:
            record = _locked(connection, key)
            if record and error not in record.errors and len(record.errors) < _MOST_ERRORS:
                connection.execute(_update(key), {"errors": [asdict(each) for each in (*record.errors, error)]})

    def ask_to_stop(self, key: RunKey, reason: ErrorDetail) -> None:
        """Only the first to ask gives the reason, unless that was one to try again."""
        with self._database.transaction() as connection:
            record = _locked(connection, key)
            if record is None or record.finished_at is not None:
                return
            if record.stop_requested_at is None or (record.will_be_run and reason.code == Cancelled.code):
                errors = [asdict(each) for each in (reason, *record.errors)]
                connection.execute(_update(key), {"errors": errors, "stop_requested_at": time.time()})

    def save_progress(self, key: RunKey, progress: Mapping[str, NodeProgress]) -> None:
        one_node = nodes.update().filter_by(
            tenant_id=key.tenant_id, request_id=key.request_id, node_id=sa.bindparam("node")
        )
        with self._database.transaction() as connection:
            if _locked(connection, key):
                connection.execute(one_node, [{"node": node, **each._asdict()} for node, each in progress.items()])

    def progress(self, tenant_id: str, request_id: str) -> dict[str, NodeProgress]:
        query = nodes.select().filter_by(tenant_id=tenant_id, request_id=request_id).order_by(nodes.c.node_id)
        return {row.node_id: NodeProgress(row.state, row.rows) for row in self._rows(query)}

    def last_end_of_run(self, key: RunKey) -> float | None:
        """When the run gave up the last of its requests, which in a run of several plans have ids that start alike."""
        query = sa.select(requests.c.run_ids, requests.c.finished_at).where(
            requests.c.tenant_id == key.tenant_id, requests.c.request_id.startswith(key.request_id, autoescape=True)
        )
        ends = [row.finished_at for row in self._rows(query) if row.run_ids[-1] == key.run_id and row.finished_at]
        return max(ends, default=None)

    def maybe_published(self, tenant_id: str, plan: str) -> list[str]:
        """The ids of a saved plan's requests that are not known to have failed, the latest first."""
        query = sa.select(requests.c.request_id).filter_by(tenant_id=tenant_id, plan=plan, adhoc_plan=None)
        query = query.where(sa.func.coalesce(requests.c.state, "").not_in(["failed", "cancelled"]))
        latest = query.order_by(sa.func.coalesce(requests.c.finished_at, requests.c.started_at).desc())
        return [row.request_id for row in self._rows(latest.limit(1000))]

    def started(self, tenant_id: str | None = None) -> dict[tuple[str, str], float]:
        """When each remembered request last started, by tenant and request."""
        query = sa.select(requests.c.tenant_id, requests.c.request_id, requests.c.started_at)
        if tenant_id:
            query = query.filter_by(tenant_id=tenant_id)
        return {(row.tenant_id, row.request_id): row.started_at for row in self._rows(query)}

    def run_ids(self, tenant_id: str, request_ids: Container[str]) -> list[str]:
        """The runs of all of these requests."""
        rows = self._rows(sa.select(requests.c.request_id, requests.c.run_ids).filter_by(tenant_id=tenant_id))
        return [run_id for row in rows if row.request_id in request_ids for run_id in row.run_ids]

    def all_run_ids(self) -> set[str]:
        return {run_id for row in self._rows(sa.select(requests.c.run_ids)) for run_id in row.run_ids}

    def count_started_before(self, moment: float) -> int:
        return int(self._rows(sa.select(sa.func.count()).where(requests.c.started_at < moment))[0][0])

    def between_steps(self) -> list[RunKey]:
        query = sa.select(requests.c.tenant_id, requests.c.request_id, requests.c.run_ids)
        return [
            RunKey(row.tenant_id, row.request_id, row.run_ids[-1])
            for row in self._rows(query.filter_by(state="between_steps"))
        ]

    def end_between_steps(self, key: RunKey) -> None:
        with self._database.transaction() as connection:
            if (record := _locked(connection, key)) and record.state == "between_steps":
                connection.execute(_update(key), {"state": "failed", "finished_at": time.time()})

    def forget(self, owners: Iterable[tuple[str, str]]) -> None:
        """Drop everything about these (tenant, request) pairs, variables included."""
        pairs = [{"tenant": tenant_id, "request": request_id} for tenant_id, request_id in owners]
        if not pairs:
            return
        with self._database.transaction() as connection:
            for table in OF_A_REQUEST:
                delete = table.delete().filter_by(tenant_id=sa.bindparam("tenant"), request_id=sa.bindparam("request"))
                connection.execute(delete, pairs)

    def save_artifact(self, record: ArtifactRecord) -> None:
        with self._database.transaction() as connection:
            connection.execute(_delete_artifact(record.tenant_id, record.request_id, record.sub_query_id))
            connection.execute(artifacts.insert(), {**vars(record), "recorded_at": time.time()})

    def forget_artifact(self, tenant_id: str, request_id: str, sub_query_id: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(_delete_artifact(tenant_id, request_id, sub_query_id))

    def artifacts_of(self, tenant_id: str, request_id: str) -> dict[str, ArtifactRecord]:
        found = self._artifacts(artifacts.select().filter_by(tenant_id=tenant_id, request_id=request_id))
        return {record.sub_query_id: record for record in found}

    def artifact(self, tenant_id: str, request_id: str, sub_query_id: str) -> ArtifactRecord | None:
        query = artifacts.select().filter_by(tenant_id=tenant_id, request_id=request_id, sub_query_id=sub_query_id)
        return next(iter(self._artifacts(query)), None)

    def latest_artifact(self, tenant_id: str, plan: str, sub_query_id: str) -> ArtifactRecord | None:
        query = artifacts.select().filter_by(tenant_id=tenant_id, plan=plan, sub_query_id=sub_query_id)
        return next(iter(self._artifacts(_newest(query, 1))), None)

    def equal_artifacts(self, tenant_id: str, fingerprint: str, since: float) -> list[ArtifactRecord]:
        """The newest few that were extracted after `since`."""
        query = artifacts.select().filter_by(tenant_id=tenant_id, fingerprint=fingerprint)
        return self._artifacts(_newest(query.where(artifacts.c.extracted_at > since), 5))

    def _artifacts(self, query: sa.Select[Any]) -> list[ArtifactRecord]:
        return [ArtifactRecord(**_fields_of(ArtifactRecord, row)) for row in self._rows(query)]

    def _rows(self, query: sa.Select[Any]) -> list[sa.Row[Any]]:
        with self._database.reading() as connection:
            return list(connection.execute(query))


# Built once, as every step asks several times.
_BY_ID = requests.select().filter_by(tenant_id=sa.bindparam("tenant"), folded_id=sa.bindparam("folded"))
_OPEN_REQUESTS = (
    sa.select(*requests.c["tenant_id", "request_id", "run_ids", "state", "attempts", "stop_requested_at"])
    .where(requests.c.state.in_(_OPEN))
    .order_by(requests.c.created_at)
)
_BY_ID_LOCKED = _BY_ID.with_for_update()


def _record(
    connection: sa.Connection, tenant_id: str, request_id: str, query: sa.Select[Any] = _BY_ID
) -> RequestRecord | None:
    row = connection.execute(query, {"tenant": tenant_id, "folded": request_id.lower()}).first()
    if row is None:
        return None
    values = _fields_of(RequestRecord, row)
    values["errors"] = [ErrorDetail(**error) for error in row.errors or []]
    return RequestRecord(**values)


def _locked(connection: sa.Connection, key: RunKey) -> RequestRecord | None:
    """The run's request, which nobody else can change until the transaction ends."""
    record = _record(connection, key.tenant_id, key.request_id, _BY_ID_LOCKED)
    return record if record and record.run_id == key.run_id else None


def _update(key: RunKey) -> sa.Update:
    return requests.update().filter_by(tenant_id=key.tenant_id, request_id=key.request_id)


def _delete_artifact(tenant_id: str, request_id: str, sub_query_id: str) -> sa.Delete:
    return artifacts.delete().filter_by(tenant_id=tenant_id, request_id=request_id, sub_query_id=sub_query_id)


def _newest(query: sa.Select[Any], count: int) -> sa.Select[Any]:
    return query.order_by(artifacts.c.extracted_at.desc(), artifacts.c.recorded_at.desc()).limit(count)


def _fields_of(record_type: type, row: sa.Row[Any]) -> dict[str, Any]:
    return {each.name: getattr(row, each.name) for each in fields(record_type)}
