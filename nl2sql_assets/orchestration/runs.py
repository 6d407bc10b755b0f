"""Which request a Dagster run stands for."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import dagster as dg

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration.home import PARTITION_TAG
from nl2sql_assets.orchestration.internals import report_event
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.project.plan import ADHOC, Plan
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.workspace import Workspace

REQUEST_TAG = "nl2sql/request_id"
# On a run that the command line or Engine executes itself: that run's id.
LAUNCHER_TAG = "nl2sql/launched"
# On each op: the saved plan that it belongs to, or `adhoc`.
PLAN_TAG = "nl2sql/plan"
SUB_QUERY_TAG = "nl2sql/sub_query"
_FROM_FAILURE_TAG = "dagster/is_resume_retry"


class RunRequests:
    """A run's requests, one per plan, each claimed when first asked for and held until `close`."""

    def __init__(
        self, workspace: Workspace, instance: dg.DagsterInstance, run: dg.DagsterRun, config: Mapping[str, Any]
    ) -> None:
        self._workspace = workspace
        self._instance = instance
        self._run = run
        self._config = config
        self._parent = instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None
        self._held = ExitStack()
        self._claimed: dict[str, Request] = {}

    def claim(self, plan: Plan | None, job: dg.JobDefinition) -> Request:
        """The request for a saved plan, or with None for the plan in the run config."""
        name = plan.name if plan else ADHOC
        if name not in self._claimed:
            self._claimed[name] = self._held.enter_context(self._claiming(plan or self._adhoc_plan(), job))
        return self._claimed[name]

    def close(self) -> None:
        self._held.close()

    def earlier_request_id(self, request: Request) -> str | None:
        """The request of the run that this one re-executes."""
        return self._request_of(self._parent, request.tenant_id, request.plan) if self._parent else None

    @contextmanager
    def _claiming(self, plan: Plan, job: dg.JobDefinition) -> Iterator[Request]:
        run, tenant_id = self._run, self._tenant()
        resuming = False
        if self._parent is None:
            base_id = run.tags.get(REQUEST_TAG, run.run_id)
        elif run.tags.get(_FROM_FAILURE_TAG) == "true" and self._request_of(self._parent, tenant_id, plan):
            base_id, resuming = self._parent.tags[REQUEST_TAG], True
        else:
            base_id = run.run_id
        request_id = f"{base_id}-{plan.name}" if len(plans_in(job)) > 1 else base_id
        if resuming and self._parent:
            request_id = self._request_of(self._parent, tenant_id, plan) or request_id
        parameters = self._config.get("parameters") or {}
        request = Request(self._workspace, plan, tenant_id, request_id, run.run_id, parameters, resuming)
        with request.claimed() as claimed:
            if run.tags.get(REQUEST_TAG) != base_id:
                self._instance.add_run_tags(run.run_id, {REQUEST_TAG: base_id})
            with claimed.tenant_slot(lambda waiting: report_event(self._instance, run, None, waiting, {})):
                yield claimed

    def _request_of(self, run: dg.DagsterRun, tenant_id: str, plan: Plan) -> str | None:
        """The id that the run claimed for the plan, if it got that far."""
        base_id = run.tags.get(REQUEST_TAG, "")
        for request_id in (base_id, f"{base_id}-{plan.name}"):
            record = self._workspace.requests.get(tenant_id, request_id)
            if record and run.run_id in record.run_ids and record.plan == plan.name:
                return request_id
        return None

    def _tenant(self) -> str:
        # Re-execution from Python drops the tags.
        for run in filter(None, (self._run, self._parent)):
            if tenant_id := run.tags.get(PARTITION_TAG):
                return tenant_id
        raise ConfigError("This run has no tenant. Choose one as its partition.")

    def _adhoc_plan(self) -> Plan:
        written = self._config.get("plan")
        if not written:
            raise ConfigError("The adhoc job needs a plan. Put one under resources.request.config.plan.")
        return parse_plan((written if isinstance(written, str) else dump_yaml(written)).encode())


def plans_in(job: dg.JobDefinition) -> Collection[str]:
    return {node.tags[PLAN_TAG] for node in job.graph.nodes if PLAN_TAG in node.tags}
