"""Which of a run's steps may start.

Dagster orders a saved plan's steps itself, but cannot order the steps that one op fans out to. So an ad-hoc sub-query
with inputs waits here, where it takes no thread, process, worker or slot.
"""

from functools import cached_property

import dagster as dg
from dagster._core.execution.context.system import PlanExecutionContext, PlanOrchestrationContext
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.step import ExecutionStep

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration.defs.launchpad import read_plan
from nl2sql_assets.orchestration.defs.names import PLAN_TAG
from nl2sql_assets.orchestration.defs.run_config import config_of
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import ADHOC, Plan


class StepOrder:
    def __init__(
        self, context: PlanOrchestrationContext | PlanExecutionContext, active: ActiveExecution, project: Project
    ) -> None:
        self._project = project
        self._context = context
        self._active = active
        self._waiting: list[ExecutionStep] = []
        # The ad-hoc sub-queries that this run has yet to finish, by their steps' keys.
        self._unfinished: dict[str, str] = {}

    def take(self, most: int) -> list[ExecutionStep]:
        for step in self._active.get_steps_to_execute():
            self._waiting.append(step)
            if step.tags.get(PLAN_TAG) == ADHOC and (node_id := step.get_mapping_key()):
                self._unfinished[step.key] = node_id
        unfinished = set(self._unfinished.values())
        ready = [step for step in self._waiting if unfinished.isdisjoint(self._inputs(step))][:most]
        for step in ready:
            self._waiting.remove(step)
        return ready

    def note(self, event: dg.DagsterEvent) -> None:
        self._active.handle_event(event)
        if event.step_key not in self._unfinished:
            return
        if event.is_step_success:
            del self._unfinished[event.step_key]
        elif event.is_step_failure:
            self._abandon_after(self._unfinished[event.step_key])

    def _abandon_after(self, failed: str) -> None:
        if self._plan is None:
            return
        for step in list(self._waiting):
            if failed in self._plan.upstream_sub_queries(self._unfinished[step.key]):
                self._context.for_step(step).log.error(f"Not run, as it depends on '{failed}', which failed.")
                self._waiting.remove(step)
                self._active.mark_abandoned(step.key)

    def _inputs(self, step: ExecutionStep) -> list[str]:
        # With one sub-query there is nothing to wait for, and the plan need not be read.
        if step.key not in self._unfinished or len(self._unfinished) == 1 or self._plan is None:
            return []
        return self._plan.inputs(self._unfinished[step.key])

    @cached_property
    def _plan(self) -> Plan | None:
        try:
            return read_plan(config_of(self._project, self._context.run_config))
        except ConfigError:
            # Each step says so itself.
            return None
