"""Running a run's steps side by side, each from a thread of its own. Dagster has no such executor."""

import queue
import threading
from collections.abc import Callable, Iterator

import dagster as dg
from dagster._core.execution.api import ExecuteRunWithPlanIterable
from dagster._core.execution.context.system import PlanExecutionContext, PlanOrchestrationContext
from dagster._core.execution.context_creation_job import PlanExecutionContextManager
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.execute_plan import dagster_event_sequence_for_step
from dagster._core.execution.plan.plan import ExecutionPlan
from dagster._core.execution.plan.state import KnownExecutionState
from dagster._core.execution.plan.step import ExecutionStep

from nl2sql_assets.orchestration.control import RunControl
from nl2sql_assets.orchestration.failures import in_our_words
from nl2sql_assets.orchestration.internals import RETRIES, step_failure
from nl2sql_assets.orchestration.lineup import Lineup

Events = Iterator[dg.DagsterEvent]
# Runs one step, here or elsewhere, and yields its events once they are logged.
RunStep = Callable[[ExecutionStep, KnownExecutionState], Events]
Context = PlanOrchestrationContext | PlanExecutionContext
_POLL_SECONDS = 0.05


def run_steps(context: Context, run_step: RunStep, at_once: int, control: RunControl) -> Events:
    """Once the run is stopped, no step starts, and this ends when those under way have."""
    arrived: queue.SimpleQueue[dg.DagsterEvent | None] = queue.SimpleQueue()
    under_way = 0

    def work(step: ExecutionStep, known_state: KnownExecutionState) -> None:
        try:
            for event in _to_its_end(context, step, run_step(step, known_state)):
                arrived.put(event)
        finally:
            arrived.put(None)

    active = context.execution_plan.start(retry_mode=RETRIES)
    lineup = Lineup(context, active)
    with active:
        while not active.is_complete or under_way:
            if not control.is_stopped():
                for step in lineup.take(at_once - under_way):
                    if reason := control.reason_to_skip(step):
                        yield from _skip(context, active, step, reason)
                        continue
                    arguments = [step, active.get_known_state()]
                    threading.Thread(target=work, args=arguments, name=f"nl2sql-{step.key}", daemon=True).start()
                    under_way += 1
            elif not under_way:
                active.mark_interrupted()
                return
            try:
                event = arrived.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if event is None:
                under_way -= 1
                yield from active.plan_events_iterator(context)
            else:
                lineup.note(event)
                yield event


def run_in_threads(context: PlanOrchestrationContext, at_once: int, control: RunControl) -> Events:
    """The steps run in this process, and share its resources."""

    def with_resources(job_context: PlanExecutionContext, execution_plan: ExecutionPlan) -> Events:
        def run_step(step: ExecutionStep, known_state: KnownExecutionState) -> Events:
            return dagster_event_sequence_for_step(job_context.for_step(step, known_state))

        return run_steps(job_context, run_step, at_once, control)

    resources = PlanExecutionContextManager(
        job=context.job,
        retry_mode=RETRIES,
        execution_plan=context.execution_plan,
        run_config=context.run_config,
        dagster_run=context.dagster_run,
        instance=context.instance,
        raise_on_error=False,
    )
    return iter(ExecuteRunWithPlanIterable(context.execution_plan, with_resources, resources))


def _skip(context: Context, active: ActiveExecution, step: ExecutionStep, reason: str) -> Events:
    step_context = context.for_step(step)
    step_context.log.info(reason)
    yield dg.DagsterEvent.step_skipped_event(step_context)
    active.mark_skipped(step.key)
    yield from active.plan_events_iterator(context)


def _to_its_end(context: Context, step: ExecutionStep, events: Events) -> Events:
    """A step that ends without saying how has failed."""
    has_ended = False
    reason = "The step's process ended before the step did. Check the machine's memory and the logs."
    try:
        for event in events:
            has_ended |= event.is_step_success or event.is_step_failure or event.is_step_up_for_retry
            yield event
    except Exception as error:
        reason = str(in_our_words(error))
    if not has_ended:
        yield step_failure(context.for_step(step), reason)
