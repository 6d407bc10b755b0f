"""Which of a run's steps may start.

Dagster orders a saved plan's steps itself, but cannot order the steps that one op fans out to. So an ad-hoc sub-query
with inputs waits here, where it takes no thread, process, worker or slot.
"""

from functools import cache

import dagster as dg
from dagster._core.execution.context.system import PlanExecutionContext, PlanOrchestrationContext
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.step import ExecutionStep

from nl2sql_assets.orchestration.defs.names import PLAN_TAG
from nl2sql_assets.orchestration.embedded.control import RunControl


class StepOrder:
    def __init__(
        self, context: PlanOrchestrationContext | PlanExecutionContext, active: ActiveExecution, control: RunControl
    ) -> None:
        self._context = context
        self._active = active
        self._plan = cache(control.admitted_plan)
        self._waiting: list[ExecutionStep] = []
        # The fanned-out sub-queries that this run has yet to finish, by step key: their plan's name, and their own.
        self._unfinished: dict[str, tuple[str, str]] = {}

    def take(self, most: int) -> list[ExecutionStep]:
        for step in self._active.get_steps_to_execute():
            self._waiting.append(step)
            if PLAN_TAG in step.tags and (node_id := step.get_mapping_key()):
                self._unfinished[step.key] = step.tags[PLAN_TAG], node_id
        unfinished = set(self._unfinished.values())
        ready = [step for step in self._waiting if unfinished.isdisjoint(self._upstream(step))][:most]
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

    def _abandon_after(self, failed: tuple[str, str]) -> None:
        for step in list(self._waiting):
            if failed in self._upstream(step):
                self._context.for_step(step).log.error(f"Not run, as it depends on '{failed[1]}', which failed.")
                self._waiting.remove(step)
                self._active.mark_abandoned(step.key)

    def _upstream(self, step: ExecutionStep) -> list[tuple[str, str]]:
        # With one sub-query there is nothing to wait for.
        if step.key not in self._unfinished or len(self._unfinished) == 1:
            return []
        name, node_id = self._unfinished[step.key]
        plan = self._plan(name)
        return [(name, each) for each in plan.upstream_sub_queries(node_id) - {node_id}] if plan else []
