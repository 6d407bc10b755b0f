"""Which request a Dagster run asks for: a new one, or the one that the run it re-executes left unfinished."""

from collections.abc import Collection
from dataclasses import replace

import dagster as dg

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration.defs.launchpad import read_parameters, read_request_id
from nl2sql_assets.orchestration.defs.names import (
    HOLDER_TAG,
    PARTITION_TAG,
    PLAN_TAG,
    REQUEST_TAG,
    RESULT,
    RIGHTS_TAG,
    UNTRUSTED_TAG,
    Names,
)
from nl2sql_assets.orchestration.defs.run_config import config_of
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.parameters import decode_parameters, resolve_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.admission import Ask
from nl2sql_assets.runtime.request import caller_now
from nl2sql_assets.storage.workspace import Workspace

_FROM_FAILURE_TAGS = {"dagster/is_resume_retry", "dagster/is_asset_resume_retry"}


class RunAsks:
    """What a run asks. In a run of several plans, each request's id is the tagged one with its plan's name added."""

    def __init__(
        self, workspace: Workspace, instance: dg.DagsterInstance, run: dg.DagsterRun, job: dg.JobDefinition
    ) -> None:
        self._workspace = workspace
        self._instance = instance
        self._run = run
        self._plan_names = {op.tags[PLAN_TAG] for op in job.graph.iterate_op_defs() if PLAN_TAG in op.tags}
        self._ops = {op.name for op in job.graph.iterate_op_defs()}
        self._is_partial = bool(_FROM_FAILURE_TAGS & run.tags.keys() or run.step_keys_to_execute)
        parent = parent_of(instance, run)
        # Re-execution from Python drops the tags.
        tags = {**parent.tags, **run.tags} if parent else run.tags
        if PARTITION_TAG not in tags:
            raise ConfigError("This run has no tenant. Choose one as its partition.")
        self._tenant_id = tags[PARTITION_TAG]
        self._untrusted = UNTRUSTED_TAG in tags
        self._rights_of = tags.get(RIGHTS_TAG)
        # A re-execution's tag has the id that its parent came to use.
        self._given_id = None if parent else read_request_id(config_of(workspace.project, run.run_config))
        self.tagged_id = self._given_id or tags.get(REQUEST_TAG, run.run_id)
        # The parent run, if this one goes on under its id.
        self._continued: dg.DagsterRun | None = None
        if parent is not None and self.tagged_id == parent.tags.get(REQUEST_TAG):
            if self._used_up_its_id(parent):
                self.tagged_id = run.run_id
            else:
                self._continued = parent

    def ask(self, plan: Plan, *, spans_the_run: bool) -> Ask:
        request_id = f"{self.tagged_id}-{plan.name}" if len(self._plan_names) > 1 else self.tagged_id
        ask = Ask(plan, self._caller(), request_id, self._run.run_id)
        makes_result = plan.is_adhoc or Names(self._workspace.project.config.name).op(plan.name, RESULT) in self._ops
        is_held = spans_the_run or self._run.tags.get(HOLDER_TAG) == self._run.run_id
        ask = replace(ask, step_by_step=makes_result and not is_held)
        if unfinished_id := self._id_to_resume(plan):
            return replace(ask, request_id=unfinished_id, resuming=True)
        ask = replace(ask, parameters=read_parameters(config_of(self._workspace.project, self._run.run_config), plan))
        return replace(ask, resuming=bool(self._given_id) and self._corrects_an_earlier(ask))

    def _corrects_an_earlier(self, ask: Ask) -> bool:
        """With other parameters, it is a new request under the same id."""
        record = self._workspace.requests.get(ask.tenant_id, ask.request_id)
        if record is None or record.adhoc_plan is None or not ask.plan.is_adhoc:
            return False
        earlier = decode_parameters(record.parameters)
        wanted = resolve_parameters(ask.plan, ask.parameters, self._workspace.project.fixed_parameters(ask.caller))
        return all(name in earlier and earlier[name] == value for name, value in wanted.items())

    def _caller(self) -> Caller:
        project = self._workspace.project
        if self._rights_of is None:
            return project.caller(self._tenant_id, untrusted=self._untrusted)
        request_id, _, run_id = self._rights_of.partition("/")
        record = self._workspace.requests.get(self._tenant_id, request_id)
        # A run that began afresh under the same id has replaced the record, and has its rights.
        ours = {run_id, self._run.run_id, self._run.parent_run_id}
        if record is None or record.user_id is None or ours.isdisjoint(record.run_ids):
            raise ConfigError(
                "A user asked for this run, and the request that has their rights is gone. They can ask again."
            )
        return caller_now(project, record)

    def _used_up_its_id(self, parent: dg.DagsterRun) -> bool:
        if parent.is_success:
            return True
        if self._is_partial:
            return False
        claimed = (request_of(self._workspace, parent, self._tenant_id, name) for name in self._plan_names)
        return any(self._workspace.is_published(self._tenant_id, request_id) for request_id in filter(None, claimed))

    def _id_to_resume(self, plan: Plan) -> str | None:
        """An unrelated run may have taken the id meanwhile, and its parameters are not ours to go on with."""
        if self._continued is None or not self._is_partial:
            return None
        for request_id in _possible_ids(self.tagged_id, plan.name):
            record = self._workspace.requests.get(self._tenant_id, request_id)
            if record and record.plan == plan.name and self._is_related_to(self._continued, record.run_ids):
                return request_id
        return None

    def _is_related_to(self, parent: dg.DagsterRun, run_ids: Collection[str]) -> bool:
        """Whether one of these runs is the first that was re-executed, or another re-execution of it."""
        first_id = parent.root_run_id or parent.run_id
        if parent.run_id in run_ids or first_id in run_ids:
            return True
        return any(run.root_run_id == first_id for run in self._instance.get_runs(dg.RunsFilter(list(run_ids))))


def parent_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dg.DagsterRun | None:
    return instance.get_run_by_id(run.parent_run_id) if run.parent_run_id else None


def request_of(workspace: Workspace, run: dg.DagsterRun, tenant_id: str, plan_name: str) -> str | None:
    """The id that the run claimed for the plan, if it got that far."""
    for request_id in _possible_ids(run.tags.get(REQUEST_TAG, ""), plan_name):
        record = workspace.requests.get(tenant_id, request_id)
        if record and run.run_id in record.run_ids and record.plan == plan_name:
            return request_id
    return None


def _possible_ids(tagged_id: str, plan_name: str) -> tuple[str, str]:
    return tagged_id, f"{tagged_id}-{plan_name}"
