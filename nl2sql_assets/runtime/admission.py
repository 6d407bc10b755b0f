"""Admitting a request, once: check the plan, bind its parameters, and claim its id."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from nl2sql_assets.databases.connections import check_driver, datasource_url
from nl2sql_assets.errors import RequestRefused, StoreError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.ids import check_token
from nl2sql_assets.project.parameters import decode_parameters, encode_parameters, resolve_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.fingerprints import plan_fingerprint, ran_with
from nl2sql_assets.runtime.isolation import check_isolation
from nl2sql_assets.runtime.request import Request, caller_now, refusal, refuse_if_published, unknown_request
from nl2sql_assets.runtime.rights import check_rights
from nl2sql_assets.runtime.validation import check_plan, check_plan_for, check_untrusted
from nl2sql_assets.runtime.watermarks import start_from_watermarks
from nl2sql_assets.storage.retention.index import note_request
from nl2sql_assets.storage.retention.inventory import discard_request
from nl2sql_assets.storage.retention.quota import check_quota
from nl2sql_assets.storage.state.appended import AppendedRows
from nl2sql_assets.storage.state.requests import RequestRecord, RunKey, claim_name
from nl2sql_assets.storage.state.tenants import note_tenant
from nl2sql_assets.storage.workspace import Workspace

# How long a process waits for another one of its own run to finish admitting the request.
_JOIN_SECONDS = 30


@dataclass(frozen=True)
class Ask:
    """A request as its caller puts it. Nothing in it is checked yet."""

    plan: Plan
    caller: Caller
    request_id: str
    run_id: str
    parameters: Mapping[str, object] = field(default_factory=dict)
    resuming: bool = False
    # Whether it waits in a queue, which then records its end, and whether any service may take it from there.
    queued: bool = False
    is_shared: bool = False
    # Whether each of its steps may hold it in a process of its own, as under Dagster's executors.
    step_by_step: bool = False
    question: str | None = None

    @property
    def tenant_id(self) -> str:
        return self.caller.tenant_id

    @property
    def key(self) -> RunKey:
        return RunKey(self.tenant_id, self.request_id, self.run_id)

    def refusal(self, reason: str) -> RequestRefused:
        return refusal(self.tenant_id, self.request_id, reason)


@contextmanager
def admit(workspace: Workspace, ask: Ask) -> Iterator[Request]:
    """Hold the request's id during the block. If another process of the same run holds it, load what it admitted."""
    check_ask(workspace.project, ask)
    claim = claim_name(ask.tenant_id, ask.request_id)
    give_up = time.monotonic() + _JOIN_SECONDS
    while not workspace.leases.acquire(claim, ask.run_id):
        if workspace.leases.holder(claim) not in (None, ask.run_id) or time.monotonic() > give_up:
            raise ask.refusal("is being run right now. Wait for it, or choose another request id")
        if request := load(workspace, ask.plan, ask.key):
            yield request
            return
        time.sleep(0.05)
    with workspace.leases.keep(claim, ask.run_id):
        # Under an executor that is not ours, each step of a run claims the id anew.
        request = load(workspace, ask.plan, ask.key)
        if request is None:
            request = _begin(workspace, ask)
        else:
            workspace.requests.set_state(ask.key, "running", finished_at=None)
        try:
            yield request
        finally:
            # A request with no recorded end counts as failed, so this must not hide the block's own error.
            with suppress(StoreError):
                if not ask.queued:
                    _record_end(request, ask)


def load(workspace: Workspace, plan: Plan, key: RunKey) -> Request | None:
    """The request, if this run has admitted it. This is how a step in another process gets it."""
    record = workspace.requests.of_run(key)
    if record is None:
        return None
    if not ran_with(record, workspace.project, plan):
        reason = (
            f"began with a plan '{plan.name}' that differs from the copy here. "
            "Give every worker the same project files, and leave a plan alone while it runs"
        )
        raise refusal(key.tenant_id, key.request_id, reason)
    return _checked(workspace, plan, record)


def _checked(workspace: Workspace, plan: Plan, record: RequestRecord) -> Request:
    request = Request.from_record(workspace, plan, record)
    # This process may have another config than the one that admitted the request.
    check_untrusted(workspace.project, plan, request.caller)
    check_isolation(workspace.project, request.plan, request.caller)
    return request


def load_queued(workspace: Workspace, plan: Plan, record: RequestRecord) -> Request:
    """A request whose turn has come. The plan or the config may have changed while it waited."""
    project = workspace.project
    caller = caller_now(project, record)
    check_rights(project, plan, caller)
    if not ran_with(record, project, plan):
        record = _revised(workspace, Ask(plan, caller, record.request_id, record.run_id), record)
        workspace.requests.save(record, Request.from_record(workspace, plan, record).plan.node_ids())
    return _checked(workspace, plan, record)


def check_ask(project: Project, ask: Ask) -> None:
    """What must hold whatever the parameters are."""
    check_token(ask.request_id, "request id")
    # First, because the other checks name datasources and tenants that this one must not learn of.
    check_untrusted(project, ask.plan, ask.caller)
    check_plan(project, ask.plan)
    check_rights(project, ask.plan, ask.caller)


def bind_parameters(project: Project, ask: Ask) -> dict[str, object]:
    """The parameters that the request would run with, if this tenant may run the plan with them."""
    parameters = resolve_parameters(ask.plan, ask.parameters, project.fixed_parameters(ask.caller))
    _check_runnable(project, ask, parameters)
    return parameters


def _begin(workspace: Workspace, ask: Ask) -> Request:
    refuse_if_published(workspace, ask.tenant_id, ask.request_id)
    earlier = workspace.requests.get(ask.tenant_id, ask.request_id)
    if earlier and earlier.request_id != ask.request_id:
        raise ask.refusal(f"differs only in case from '{earlier.request_id}'. Choose another request id")
    record = _resumed(workspace, ask, earlier) if ask.resuming else _afresh(workspace, ask, earlier)
    request = Request.from_record(workspace, ask.plan, record)
    workspace.requests.save(record, request.plan.node_ids())
    return request


def _afresh(workspace: Workspace, ask: Ask, earlier: RequestRecord | None) -> RequestRecord:
    if earlier and ask.queued:
        # A client that retries must get the first attempt's status, and not a second attempt.
        raise ask.refusal("exists already. Ask for its status, or choose another request id")
    if earlier and earlier.will_be_run:
        raise ask.refusal("waits for a service to run it. Cancel it, or choose another request id")
    parameters = bind_parameters(workspace.project, ask)
    check_quota(workspace, ask.tenant_id)
    split = _split(workspace, ask, parameters)
    if ask.tenant_id not in workspace.project.config.tenants:
        note_tenant(workspace.state, ask.tenant_id)
    if earlier:
        workspace.requests.forget([(ask.tenant_id, ask.request_id)])
        discard_request(workspace, ask.tenant_id, ask.request_id)
        AppendedRows(workspace.state).hand_to(None, tenant_id=ask.tenant_id, owner_id=ask.request_id)
    parameters |= start_from_watermarks(workspace, ask.plan, ask.caller, ask.request_id, given=ask.parameters)
    now = time.time()
    return RequestRecord(
        tenant_id=ask.tenant_id,
        request_id=ask.request_id,
        plan=ask.plan.name,
        adhoc_plan=ask.plan.document.text if ask.plan.is_adhoc else None,
        fingerprint=plan_fingerprint(workspace.project, ask.plan, ask.caller),
        parameters=encode_parameters(parameters),
        run_ids=[ask.run_id],
        started_at=now,
        created_at=now,
        state="queued" if ask.queued else "running",
        untrusted=ask.caller.untrusted,
        caller=ask.caller.encoded(),
        split=split,
        user_id=ask.caller.user_id,
        question=ask.question,
        sql=ask.plan.sql,
        attempts=0 if ask.is_shared else None,
    )


def _resumed(workspace: Workspace, ask: Ask, earlier: RequestRecord | None) -> RequestRecord:
    if earlier is None:
        raise unknown_request(ask.tenant_id, ask.request_id)
    if earlier.plan != ask.plan.name:
        raise ask.refusal(f"is one of plan '{earlier.plan}'. Choose another request id")
    # A tenant's request stays a tenant's, whoever resumes it.
    return replace(
        _revised(workspace, replace(ask, caller=caller_now(workspace.project, earlier)), earlier),
        run_ids=[*earlier.run_ids, ask.run_id],
        started_at=time.time(),
        state="running",
        finished_at=None,
        stop_requested_at=None,
        errors=[],
        attempts=None,
    )


def _revised(workspace: Workspace, ask: Ask, earlier: RequestRecord) -> RequestRecord:
    """The request under today's plan and config."""
    check_untrusted(workspace.project, ask.plan, ask.caller)
    # The plan may have been corrected since. Each sub-query's step finds out whether its artifact still holds.
    fixed = workspace.project.fixed_parameters(ask.caller)
    parameters = {**ask.plan.parameters, **decode_parameters(earlier.parameters), **fixed}
    _check_runnable(workspace.project, ask, parameters)
    fingerprint = plan_fingerprint(workspace.project, ask.plan, ask.caller)
    is_unchanged = fingerprint == earlier.fingerprint and encode_parameters(parameters) == earlier.parameters
    return replace(
        earlier,
        split=earlier.split if is_unchanged else _split(workspace, ask, parameters),
        adhoc_plan=ask.plan.document.text if ask.plan.is_adhoc else None,
        fingerprint=fingerprint,
        sql=ask.plan.sql,
        parameters=encode_parameters(parameters),
        caller=ask.caller.encoded(),
    )


def _split(workspace: Workspace, ask: Ask, parameters: Mapping[str, object]) -> str | None:
    if not ask.plan.is_statement:
        return None
    from nl2sql_assets.runtime.statements import split_statement

    # As they will read from the record.
    recorded = decode_parameters(encode_parameters(parameters))
    return split_statement(workspace, ask.plan, ask.caller, recorded).split.encoded()


def _check_runnable(project: Project, ask: Ask, parameters: Mapping[str, object]) -> None:
    check_plan_for(project, ask.plan, ask.caller, parameters)
    check_isolation(project, ask.plan, ask.caller)
    if project.config.execution.executor == "celery":
        # Only the workers need the datasources' secrets.
        return
    # A missing variable or driver is a config error, best reported before anything runs.
    for name in ask.plan.datasources():
        datasource = project.datasource(ask.caller, name)
        if datasource.settings.url is not None:
            check_driver(datasource_url(datasource))


def _record_end(request: Request, ask: Ask) -> None:
    record = request.workspace.requests.of_run(request.key)
    if record is None:
        return
    note_request(request.workspace, request.tenant_id, request.request_id)
    state = record.end_state(request.is_published())
    if state == "failed" and ask.step_by_step and not record.errors:
        request.workspace.requests.set_state(request.key, "between_steps", finished_at=None)
        return
    request.workspace.requests.set_state(request.key, state, finished_at=time.time())
