"""The requests that a Dagster run holds in this process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.orchestration.defs.launchpad import read_plan
from nl2sql_assets.orchestration.defs.names import HOLDER_TAG, PARTITION_TAG, REQUEST_TAG, UNTRUSTED_TAG
from nl2sql_assets.orchestration.defs.request_ids import RunAsks, parent_of, request_of
from nl2sql_assets.orchestration.defs.run_config import config_of
from nl2sql_assets.project.plan import ADHOC, Plan
from nl2sql_assets.runtime.admission import admit
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.supervision import Supervisor
from nl2sql_assets.storage.workspace import Workspace

# By project folder and run id. Dagster has no way to hand an object from a launcher to an executor, or on to a step.
_in_this_process: dict[tuple[Path, str], "RunRequests"] = {}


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

    def get(
        self, plan: Plan | None, run: dg.DagsterRun, job: dg.JobDefinition, tell: Callable[[str], object]
    ) -> Supervisor:
        """The request for a saved plan, or with None for the plan in the run config."""
        name = plan.name if plan else ADHOC
        with self._admitting:
            if name not in self._ready:
                self._admit(plan or read_plan(config_of(self.workspace.project, run.run_config)), run, job, tell)
                self._ready.add(name)
        return self.supervisors[name]

    def halt(self, reason: Nl2sqlError) -> None:
        for supervisor in list(self.supervisors.values()):
            supervisor.halt(reason)

    def earlier_request_id(self, run: dg.DagsterRun, request: Request) -> str | None:
        """The request of the run that this one re-executes."""
        parent = parent_of(self._instance, run)
        return request_of(self.workspace, parent, request.tenant_id, request.plan.name) if parent else None

    def _admit(self, plan: Plan, run: dg.DagsterRun, job: dg.JobDefinition, tell: Callable[[str], object]) -> None:
        asks = RunAsks(self.workspace, self._instance, run, job)
        with ExitStack() as held:
            request = held.enter_context(admit(self.workspace, asks.ask(plan, spans_the_run=self.spans_the_run)))
            supervisor = self.supervisors[plan.name] = held.enter_context(Supervisor(request))
            self._tag(run, asks.tagged_id, request)
            held.enter_context(supervisor.tenant_slot(tell))
            self._held.enter_context(held.pop_all())

    def _tag(self, run: dg.DagsterRun, tagged_id: str, request: Request) -> None:
        tags = {REQUEST_TAG: tagged_id}
        if request.caller.untrusted:
            tags[UNTRUSTED_TAG] = "true"
        if self.spans_the_run:
            tags |= {HOLDER_TAG: run.run_id, PARTITION_TAG: request.tenant_id}
        if not tags.items() <= run.tags.items():
            self._instance.add_run_tags(run.run_id, tags)


@contextmanager
def run_requests(workspace: Workspace, instance: dg.DagsterInstance, run_id: str) -> Iterator[RunRequests]:
    """The launcher, the executor and the steps all get the same one. The first to ask holds the requests."""
    key = workspace.project.folder, run_id
    if key in _in_this_process:
        yield _in_this_process[key]
        return
    with ExitStack() as held:
        _in_this_process[key] = RunRequests(workspace, instance, held)
        held.callback(_in_this_process.pop, key)
        yield _in_this_process[key]
