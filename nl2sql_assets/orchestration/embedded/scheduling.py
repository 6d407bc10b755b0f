"""Running a run's steps side by side, each from a thread of its own. Dagster has no such executor."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import dagster as dg
from dagster._core.execution.api import ExecuteRunWithPlanIterable
from dagster._core.execution.context.system import PlanExecutionContext, PlanOrchestrationContext
from dagster._core.execution.context_creation_job import PlanExecutionContextManager
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.execute_plan import _trigger_hook, dagster_event_sequence_for_step
from dagster._core.execution.plan.plan import ExecutionPlan
from dagster._core.execution.plan.state import KnownExecutionState
from dagster._core.execution.plan.step import ExecutionStep

from nl2sql_assets.orchestration.defs.failures import in_our_words
from nl2sql_assets.orchestration.defs.storage import storage_errors
from nl2sql_assets.orchestration.embedded.control import POLL_SECONDS, RunControl
from nl2sql_assets.orchestration.embedded.internals import RETRIES, is_complete, step_failure
from nl2sql_assets.orchestration.embedded.step_order import StepOrder

Events = Iterator[dg.DagsterEvent]
# Runs one step, here or elsewhere, and yields its events once they are logged.
RunStep = Callable[[ExecutionStep, KnownExecutionState], Events]
Context = PlanOrchestrationContext | PlanExecutionContext


def run_steps(context: Context, run_step: RunStep, at_once: int, control: RunControl) -> Events:
    """Once the run is stopped, no step starts. However this ends, it is after the steps under way have."""
    threads = _StepThreads(context, run_step)
    with context.execution_plan.start(retry_mode=RETRIES) as active:
        try:
            with storage_errors(control.project):
                yield from _schedule(context, active, threads, at_once, control)
        except BaseException as error:
            # Left alone, they would go on with no limits, and with no claim on their request.
            control.abort(error)
            threads.wait_for_all()
            raise


class _Ended(NamedTuple):
    """A thread's last word. It has an error if it could not even log its step's failure."""

    error: BaseException | None


class _StepThreads:
    def __init__(self, context: Context, run_step: RunStep) -> None:
        self.under_way = 0
        self._context = context
        self._run_step = run_step
        self._arrived: queue.SimpleQueue[dg.DagsterEvent | _Ended] = queue.SimpleQueue()

    def start(self, step: ExecutionStep, known_state: KnownExecutionState) -> None:
        threading.Thread(target=self._work, args=[step, known_state], name=f"nl2sql-{step.key}", daemon=True).start()
        self.under_way += 1

    def next_arrival(self) -> dg.DagsterEvent | _Ended | None:
        try:
            arrival = self._arrived.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return None
        if isinstance(arrival, _Ended):
            self.under_way -= 1
        return arrival

    def wait_for_all(self) -> None:
        while self.under_way:
            self.next_arrival()

    def _work(self, step: ExecutionStep, known_state: KnownExecutionState) -> None:
        try:
            for event in self._to_its_end(step, known_state):
                self._arrived.put(event)
        except BaseException as error:
            self._arrived.put(_Ended(error))
        else:
            self._arrived.put(_Ended(None))

    def _to_its_end(self, step: ExecutionStep, known_state: KnownExecutionState) -> Events:
        """A step that ends without saying how has failed."""
        has_ended = False
        reason = "The step's process ended before the step did. Check the machine's memory and the logs."
        try:
            for event in self._run_step(step, known_state):
                has_ended |= event.is_step_success or event.is_step_failure or event.is_step_up_for_retry
                yield event
        except Exception as error:
            reason = str(in_our_words(error))
        if not has_ended:
            yield step_failure(self._context.for_step(step), reason)


def _schedule(
    context: Context, active: ActiveExecution, threads: _StepThreads, at_once: int, control: RunControl
) -> Events:
    order = StepOrder(context, active, control)
    while not is_complete(active) or threads.under_way:
        if not control.is_stopped():
            for step in order.take(at_once - threads.under_way):
                if reason := control.reason_to_skip(step):
                    yield from _skip(context, active, step, reason)
                else:
                    threads.start(step, active.get_known_state())
        elif not threads.under_way:
            active.mark_interrupted()
            return
        arrival = threads.next_arrival()
        if isinstance(arrival, _Ended):
            if arrival.error is not None:
                raise arrival.error
            yield from active.plan_events_iterator(context)
        elif arrival is not None:
            order.note(arrival)
            yield arrival


def run_in_threads(context: PlanOrchestrationContext, at_once: int, control: RunControl) -> Events:
    """The steps run in this process, and share its resources."""

    def with_resources(job_context: PlanExecutionContext, execution_plan: ExecutionPlan) -> Events:
        def run_step(step: ExecutionStep, known_state: KnownExecutionState) -> Events:
            step_context = job_context.for_step(step, known_state)
            events = []
            for event in dagster_event_sequence_for_step(step_context):
                events.append(event)
                yield event
            yield from _trigger_hook(step_context, events)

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
