"""What a tenant may do with plans that nobody has reviewed: submit, follow, cancel and check them.

`Engine`, the HTTP routes and the MCP tools all come through here, so the same rules hold for each.
"""

import json
import time
import uuid
from collections.abc import Mapping
from concurrent.futures import wait
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace

import pyarrow as pa

from nl2sql_assets.catalog.models import Catalog, Values
from nl2sql_assets.columns.names import type_name
from nl2sql_assets.engine.plans import Plans
from nl2sql_assets.engine.queue import RequestQueue
from nl2sql_assets.engine.runner import Runner
from nl2sql_assets.errors import (
    ConfigError,
    ErrorDetail,
    LimitExceeded,
    NotAllowed,
    PlanError,
    RequestRefused,
    SourceError,
    Withheld,
    nearest,
)
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.ids import check_token
from nl2sql_assets.project.parameters import as_json, decode_parameters, encode_parameters
from nl2sql_assets.project.plan import ANSWER, Plan
from nl2sql_assets.runtime.admission import Ask, bind_parameters, check_ask
from nl2sql_assets.runtime.binding import known_columns
from nl2sql_assets.runtime.executors import check_execution
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.status import Status, ask_to_cancel, status_at_admission, status_of
from nl2sql_assets.runtime.validation import may_run
from nl2sql_assets.runtime.watermarks import parameters_as_asked
from nl2sql_assets.storage.artifacts.models import ManifestWarning, Record
from nl2sql_assets.storage.state.requests import RequestRecord
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.stopping import time_limit

# A saved plan's name, or a plan. Never a path.
AskedPlan = str | Mapping[str, object]
_POLL_SECONDS = 0.1
CANCEL_SECONDS = 3
_CHECK_SECONDS = 30
# How long a retry waits for the attempt before it to be recorded.
_RECORDING_SECONDS = 5


class ColumnSummary(Record):
    name: str
    type: str


class SubQueryText(Record):
    datasource: str
    sql: str


class CheckReport(Record):
    """`columns` has each node whose columns can be known without reading a row."""

    ok: bool
    errors: list[ErrorDetail]
    columns: dict[str, list[ColumnSummary]] = {}
    # How a statement would be split. The SQL is without the rules of `tables`.
    sub_queries: dict[str, SubQueryText] = {}
    # Those that need no row.
    warnings: list[ManifestWarning] = []


class Asking:
    def __init__(self, workspace: Workspace, plans: Plans, queue: RequestQueue, caller: Caller) -> None:
        self._caller = caller
        self._tenant_id = caller.tenant_id
        self._workspace = workspace
        self._project = workspace.project
        self._plans = plans
        self._queue = queue

    def submit(
        self,
        plan: AskedPlan,
        parameters: Mapping[str, object] | None,
        request_id: str | None,
        question: str | None = None,
    ) -> Status:
        """Admit the request and queue it. Asking the same again under its id only gives its status."""
        ask = replace(self._ask(plan, parameters, request_id), question=question)
        check_execution(self._workspace)
        return status_at_admission(self._queue.submit(ask)) if request_id is None else self._enqueue_once(ask)

    def status(self, request_id: str, wait_seconds: float = 0) -> Status:
        """Waits up to this long for the request to end."""
        give_up = time.monotonic() + wait_seconds
        while True:
            status = status_of(self._workspace, self._tenant_id, request_id)
            if status.has_ended or (left := give_up - time.monotonic()) <= 0:
                return status
            wait([self._queue.end_of(self._tenant_id, request_id)], left)

    def cancel(self, request_id: str, wait_seconds: float = CANCEL_SECONDS) -> Status:
        self._refuse_anothers(request_id)
        ask_to_cancel(self._workspace, self._tenant_id, request_id)
        self._queue.look()
        return self.status(request_id, wait_seconds)

    def remove(self, request_id: str) -> None:
        self._refuse_anothers(request_id)
        with closing(Runner(Workspace(self._project, self._workspace.given_store))) as runner:
            runner.storage.remove(self._tenant_id, request_id)

    def check(self, plan: AskedPlan, parameters: Mapping[str, object] | None) -> CheckReport:
        try:
            with _briefly("The check"):
                request = self._unclaimed(self._ask(plan, parameters, None))
                if request.plan.is_statement:
                    return explained(self._workspace, request.plan, self._caller, request.parameters)
                schemas, errors = known_columns(request)
        except (ConfigError, LimitExceeded, SourceError) as error:
            return CheckReport(ok=False, errors=[error.detail()])
        columns = {node_id: [_column(field) for field in schema] for node_id, schema in schemas.items()}
        return CheckReport(ok=not errors, errors=[error.detail() for error in errors], columns=columns)

    def catalog(self, search: str | None = "") -> Catalog:
        """With a `search` of None, it has no datasources."""
        from nl2sql_assets.catalog.describing import catalog_of

        with _briefly("Listing the tables"):
            return catalog_of(self._workspace, self._caller, self._saved_plans(), search)

    def values(self, column: str, like: str) -> Values:
        from nl2sql_assets.catalog.values import values_of

        with _briefly("Looking for the values"):
            return values_of(self._workspace, self._caller, column, like)

    def _refuse_anothers(self, request_id: str) -> None:
        """A user may read some requests that have no user, and change none of them."""
        with suppress(Withheld):
            status_of(self._workspace, self._tenant_id, request_id)
        record = self._workspace.requests.get(self._tenant_id, request_id)
        if self._caller.user and (record is None or record.user_id != self._caller.user_id):
            raise NotAllowed("This request is the whole tenant's, so a user cannot stop or remove it.")

    def _ask(self, plan: AskedPlan, parameters: Mapping[str, object] | None, request_id: str | None) -> Ask:
        run_id = str(uuid.uuid4())
        request_id = run_id if request_id is None else check_token(request_id, "request id")
        found = self._find(plan)
        return Ask(found, self._caller, request_id, run_id, parameters or {})

    def _find(self, plan: AskedPlan) -> Plan:
        if isinstance(plan, Mapping):
            return self._plans.find(plan)
        if not isinstance(plan, str):
            raise PlanError("A plan is a saved plan's name, or an object with sql or sub_queries.")
        with suppress(ConfigError):
            saved = self._plans.saved(plan)
            if may_run(self._project, saved, self._tenant_id):
                return saved
        # The same words for a plan that is missing, broken or another tenant's.
        raise PlanError(f"There is no saved plan {plan!r:.140}. {nearest(plan[:140], self._saved_plans())}")

    def _saved_plans(self) -> dict[str, Plan]:
        plans = {}
        for name in self._project.plan_files():
            with suppress(ConfigError):
                plans[name] = self._plans.saved(name)
        return {name: plan for name, plan in plans.items() if may_run(self._project, plan, self._tenant_id)}

    def _enqueue_once(self, ask: Ask) -> Status:
        """A retry may find the id claimed by the attempt before it, which is about to be recorded."""
        give_up = time.monotonic() + _RECORDING_SECONDS
        while not self._was_asked_before(ask):
            try:
                return status_at_admission(self._queue.submit(ask))
            except RequestRefused:
                is_published = self._workspace.is_published(ask.tenant_id, ask.request_id)
                if time.monotonic() > give_up or (is_published and not self._record(ask)):
                    raise
            time.sleep(_POLL_SECONDS)
        return status_of(self._workspace, self._tenant_id, ask.request_id)

    def _record(self, ask: Ask) -> RequestRecord | None:
        return self._workspace.requests.get(ask.tenant_id, ask.request_id)

    def _was_asked_before(self, ask: Ask) -> bool:
        """Raises if the id stands for something else."""
        record = self._record(ask)
        if record is None:
            return False
        is_same = (
            record.request_id == ask.request_id
            and record.plan == ask.plan.name
            and record.user_id == ask.caller.user_id
        )
        if is_same and ask.plan.is_adhoc:
            is_same = _are_equal(self._plans.of_record(record).document.data, ask.plan.document.data)
        if is_same:
            asked_then = parameters_as_asked(Request.from_record(self._workspace, ask.plan, record))
            is_same = _are_equal(asked_then, self._unclaimed(ask).parameters)
        if not is_same:
            raise ask.refusal("is taken by another plan or other parameters. Choose another request id")
        return True

    def _unclaimed(self, ask: Ask) -> Request:
        """The request as it would be admitted."""
        check_ask(self._project, ask)
        # As they would read from its record.
        parameters = decode_parameters(encode_parameters(bind_parameters(self._project, ask)))
        return Request(self._workspace, ask.plan, ask.caller, ask.request_id, ask.run_id, parameters, time.time())


def explained(workspace: Workspace, plan: Plan, caller: Caller, parameters: Mapping[str, object]) -> CheckReport:
    """How a statement would be split."""
    from nl2sql_assets.runtime.statements import split_statement

    split, schema = split_statement(workspace, plan, caller, parameters)
    return CheckReport(
        ok=True,
        errors=[],
        warnings=[ManifestWarning(node_id=ANSWER, **each.model_dump()) for each in split.advice],
        columns={} if schema is None else {ANSWER: list(map(_column, schema))},
        sub_queries={
            name: SubQueryText(datasource=each.datasource, sql=str(each.sql))
            for name, each in split.sub_queries.items()
        },
    )


def _briefly(work: str) -> AbstractContextManager[None]:
    return time_limit(_CHECK_SECONDS, LimitExceeded(f"{work} took longer than {_CHECK_SECONDS} seconds. Ask for less."))


def _are_equal(first: object, second: object) -> bool:
    """As JSON, because to Python 1, 1.0 and true are one value."""
    return json.dumps(as_json(first), sort_keys=True) == json.dumps(as_json(second), sort_keys=True)


def _column(field: pa.Field) -> ColumnSummary:
    return ColumnSummary(name=field.name, type="unknown" if pa.types.is_null(field.type) else type_name(field.type))
