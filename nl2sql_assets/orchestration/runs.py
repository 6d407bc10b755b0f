"""Which requests a Dagster run stands for."""

import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import dagster as dg

from nl2sql_assets.errors import ConfigError, Stopped
from nl2sql_assets.orchestration.internals import report_event
from nl2sql_assets.orchestration.names import HOLDER_TAG, PLAN_TAG, REQUEST_TAG, UNTRUSTED_TAG
from nl2sql_assets.orchestration.partitions import PARTITION_TAG
from nl2sql_assets.orchestration.run_config import config_of, read_parameters, read_plan
from nl2sql_assets.project.plan import ADHOC, Plan
from nl2sql_assets.runtime.admission import Ask, admit
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.supervision import Supervisor
from nl2sql_assets.storage.workspace import Workspace

_FROM_FAILURE_TAGS = {"dagster/is_resume_retry", "dagster/is_asset_resume_retry"}
# By run id. Dagster offers no way to hand an object from a launcher to an executor, or from there to a step.
_in_this_process: dict[str, "RunRequests"] = {}


class RunRequests:
    """A run's requests in this process, one per plan. Each is admitted when it is first asked for."""

    def __init__(self, workspace: Workspace, instance: dg.DagsterInstance, held: ExitStack) -> None:
        self.workspace = workspace
        self.supervisors: dict[str, Supervisor] = {}
        # Whether this process sees the run through to its end, and not just one step of it.
        self.spans_the_run = False
        self._instance = instance
        self._held = held
        self._ready: set[str] = set()
        self._admitting = threading.Lock()

    def hand_over(self, supervisor: Supervisor) -> None:
        """A request that was admitted before its run was created."""
        self.supervisors[supervisor.request.plan.name] = supervisor
        self._ready.add(supervisor.request.plan.name)

    def get(self, plan: Plan | None, run: dg.DagsterRun, job: dg.JobDefinition) -> Supervisor:
        """The request for a saved plan, or with None for the plan in the run config."""
        name = plan.name if plan else ADHOC
        with self._admitting:
            if name not in self._ready:
                self._admit(plan or read_plan(config_of(run.run_config)), run, job)
                self._ready.add(name)
        return self.supervisors[name]

    def halt(self, reason: Stopped) -> None:
        for supervisor in list(self.supervisors.values()):
            supervisor.halt(reason)

    def earlier_request_id(self, run: dg.DagsterRun, request: Request) -> str | None:
        """The request of the run that this one re-executes."""
        parent = self._parent_of(run)
        return request_of(self.workspace, parent, request.tenant_id, request.plan.name) if parent else None

    def _admit(self, plan: Plan, run: dg.DagsterRun, job: dg.JobDefinition) -> None:
        ask, tagged_id = self._ask(plan, run, job)
        with ExitStack() as held:
            request = held.enter_context(admit(self.workspace, ask))
            supervisor = self.supervisors[plan.name] = held.enter_context(Supervisor(request))
            tags = {REQUEST_TAG: tagged_id}
            if self.spans_the_run:
                tags |= {HOLDER_TAG: run.run_id, PARTITION_TAG: request.tenant_id}
            if not tags.items() <= run.tags.items():
                self._instance.add_run_tags(run.run_id, tags)
            held.enter_context(supervisor.tenant_slot(lambda why: report_event(self._instance, run, None, why, {})))
            self._held.enter_context(held.pop_all())

    def _ask(self, plan: Plan, run: dg.DagsterRun, job: dg.JobDefinition) -> tuple[Ask, str]:
        """What the run asks, and the id for its tag. In a run of several plans, each request's id adds its plan."""
        parent = self._parent_of(run)
        # Re-execution from Python drops the tags.
        tags = {**parent.tags, **run.tags} if parent else run.tags
        if PARTITION_TAG not in tags:
            raise ConfigError("This run has no tenant. Choose one as its partition.")
        tenant_id = tags[PARTITION_TAG]
        tagged_id = tags.get(REQUEST_TAG, run.run_id)
        request_id = f"{tagged_id}-{plan.name}" if len(plans_in(job)) > 1 else tagged_id
        ask = Ask(plan, tenant_id, request_id, run.run_id, untrusted=UNTRUSTED_TAG in tags)
        if parent is not None and tagged_id == parent.tags.get(REQUEST_TAG):
            earlier_id = request_of(self.workspace, parent, tenant_id, plan.name)
            is_partial = bool(_FROM_FAILURE_TAGS & run.tags.keys() or run.step_keys_to_execute)
            was_finished = earlier_id is not None and self.workspace.is_published(tenant_id, earlier_id)
            if parent.is_success or (was_finished and not is_partial):
                # The id is used up, so this is a new request.
                ask = replace(ask, request_id=run.run_id + request_id.removeprefix(tagged_id))
                tagged_id = run.run_id
            elif is_partial and self.workspace.requests.get(tenant_id, earlier_id or request_id):
                return replace(ask, request_id=earlier_id or request_id, resuming=True), tagged_id
        return replace(ask, parameters=read_parameters(config_of(run.run_config), plan)), tagged_id

    def _parent_of(self, run: dg.DagsterRun) -> dg.DagsterRun | None:
        return self._instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None


@contextmanager
def run_requests(workspace: Workspace, instance: dg.DagsterInstance, run_id: str) -> Iterator[RunRequests]:
    """The launcher, the executor and the steps all get the same one. The first to ask holds the requests."""
    if run_id in _in_this_process:
        yield _in_this_process[run_id]
        return
    with ExitStack() as held:
        _in_this_process[run_id] = RunRequests(workspace, instance, held)
        held.callback(_in_this_process.pop, run_id)
        yield _in_this_process[run_id]


def request_of(workspace: Workspace, run: dg.DagsterRun, tenant_id: str, plan_name: str) -> str | None:
    """The id that the run claimed for the plan, if it got that far."""
    tagged_id = run.tags.get(REQUEST_TAG, "")
    for request_id in (tagged_id, f"{tagged_id}-{plan_name}"):
        record = workspace.requests.get(tenant_id, request_id)
        if record and run.run_id in record.run_ids and record.plan == plan_name:
            return request_id
    return None


def plans_in(job: dg.JobDefinition) -> Collection[str]:
    return {node.tags[PLAN_TAG] for node in job.graph.nodes if PLAN_TAG in node.tags}
