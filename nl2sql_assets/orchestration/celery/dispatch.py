"""The launcher's side: sending steps to workers, and noticing when one dies."""

import time
from contextlib import ExitStack, suppress

import dagster as dg
from celery import Celery
from celery.exceptions import WorkerLostError
from celery.result import AsyncResult
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.state import KnownExecutionState
from dagster._core.execution.plan.step import ExecutionStep
from dagster_celery.config import TASK_EXECUTE_PLAN_NAME
from dagster_celery.make_app import make_app
from kombu.exceptions import OperationalError
from redis import RedisError

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.orchestration.celery.app import QUEUE, WORKER_PREFIX, app_arguments, step_lease
from nl2sql_assets.orchestration.defs.failures import cleanly
from nl2sql_assets.orchestration.defs.names import PLAN_TAG, SUB_QUERY_TAG
from nl2sql_assets.orchestration.defs.runs import RunRequests
from nl2sql_assets.orchestration.embedded.control import RunControl
from nl2sql_assets.orchestration.embedded.internals import report_event
from nl2sql_assets.orchestration.embedded.scheduling import Events, run_steps
from nl2sql_assets.project.loading import MAX_NODES
from nl2sql_assets.runtime.executors import BROKER_DOWN, check_broker
from nl2sql_assets.runtime.extraction import datasource_slot
from nl2sql_assets.runtime.supervision import Supervisor
from nl2sql_assets.storage.state.leases import LAPSE_SECONDS
from nl2sql_assets.streaming.stopping import stoppable

_ATTEMPTS = 3
_NO_WORKER_SECONDS = 60
_OUTCOME_POLL_SECONDS = 0.1
_WORKER_POLL_SECONDS = 1
# How long a worker gets to end a stopped step itself, which also removes the step's scratch files.
_STOP_SECONDS = 5
_BROKER_ERRORS = (RedisError, OperationalError, RuntimeError)


def run_on_workers(context: PlanOrchestrationContext, requests: RunRequests, control: RunControl) -> Events:
    cleanly(lambda: check_broker(requests.workspace))

    def run_step(step: ExecutionStep, known_state: KnownExecutionState) -> Events:
        supervisor = requests.supervisors[step.tags[PLAN_TAG]]
        try:
            yield from RemoteStep(app, supervisor, context, step, known_state).run()
        except _BROKER_ERRORS:
            supervisor.halt(Nl2sqlError(BROKER_DOWN))
            raise Nl2sqlError(BROKER_DOWN) from None

    with make_app(app_arguments(requests.workspace.project)) as app:
        yield from run_steps(context, run_step, MAX_NODES, control)


class RemoteStep:
    def __init__(
        self,
        app: Celery,
        supervisor: Supervisor,
        context: PlanOrchestrationContext,
        step: ExecutionStep,
        known_state: KnownExecutionState,
    ) -> None:
        self._app = app
        self._supervisor = supervisor
        self._context = context
        self._step = step
        self._known_state = known_state
        self._leases = supervisor.request.workspace.leases
        # When the step was last known to be in the queue, and when any worker was last known to live.
        self._seen_queued_at = self._seen_worker_at = time.monotonic()

    def run(self) -> list[dg.DagsterEvent]:
        """The step's events, which the worker has logged."""
        with ExitStack() as slot:
            self._wait_for_datasource(slot)
            for attempt in range(_ATTEMPTS):
                if attempt:
                    self._report("The worker of this step is gone, so the step is sent again.")
                task = self._send()
                try:
                    if self._comes_back(task):
                        return self._events_of(task)
                finally:
                    self._forget(task)
        raise Nl2sqlError(f"A worker died in this step {_ATTEMPTS} times. Check the workers' memory and logs.")

    def _wait_for_datasource(self, held: ExitStack) -> None:
        """Waiting here leaves the workers free for other plans."""
        request = self._supervisor.request
        node_id = self._step.get_mapping_key() or self._step.tags.get(SUB_QUERY_TAG, "")
        if node_id in request.plan.sub_queries:
            slot = datasource_slot(request, node_id)
            with stoppable(self._supervisor.stop):
                held.enter_context(self._leases.slot(*slot, lambda: self._report(slot.waiting)))

    def _send(self) -> AsyncResult:
        plan = self._supervisor.request.plan
        # Only ids: a worker has its own project folder, Dagster home and secrets.
        message = {
            "run_id": self._context.run_id,
            "step_key": self._step.key,
            "known_state": dg.serialize_value(self._known_state),
            "plan_name": None if plan.is_adhoc else plan.name,
        }
        self._seen_queued_at = time.monotonic()
        return self._app.send_task(TASK_EXECUTE_PLAN_NAME, kwargs=message, priority=0)

    def _comes_back(self, task: AsyncResult) -> bool:
        """Waits for the task's outcome. False if its worker died, for which Celery itself would wait for ever."""
        looked_at = time.monotonic()
        while not task.ready():
            time.sleep(_OUTCOME_POLL_SECONDS)
            if self._supervisor.stop.reason is not None:
                self._wait_for_stop(task)
                break
            if time.monotonic() - looked_at > _WORKER_POLL_SECONDS:
                looked_at = time.monotonic()
                if self._is_lost(task):
                    return False
        return not isinstance(task.result, WorkerLostError)

    def _wait_for_stop(self, task: AsyncResult) -> None:
        give_up = time.monotonic() + _STOP_SECONDS
        while not task.ready():
            if self._leases.holder(step_lease(task.id)) is None or time.monotonic() > give_up:
                # Raises the reason.
                self._supervisor.stop.wait(0)
            time.sleep(_OUTCOME_POLL_SECONDS)

    def _is_lost(self, task: AsyncResult) -> bool:
        now = time.monotonic()
        lease = step_lease(task.id)
        is_live = self._leases.liveness(lease).get(lease)
        if is_live or any(self._leases.liveness(WORKER_PREFIX).values()):
            self._seen_worker_at = now
        elif now - self._seen_worker_at > _NO_WORKER_SECONDS:
            raise Nl2sqlError(f"No worker has been running for {_NO_WORKER_SECONDS} s. Start 'nl2sql-assets worker'.")
        if is_live is not None:
            return not is_live
        # Out of the queue and never begun: its worker died in between.
        if self._app.backend.client.llen(QUEUE):
            self._seen_queued_at = now
        return now - self._seen_queued_at > LAPSE_SECONDS

    def _events_of(self, task: AsyncResult) -> list[dg.DagsterEvent]:
        if not task.successful():
            raise Nl2sqlError(f"The worker refused: {task.result}")
        return [dg.deserialize_value(event, dg.DagsterEvent) for event in task.result]

    def _forget(self, task: AsyncResult) -> None:
        with suppress(*_BROKER_ERRORS):
            if not task.ready():
                task.revoke(terminate=True)
            task.forget()
        self._leases.release(step_lease(task.id), task.id)

    def _report(self, message: str) -> None:
        report_event(self._context.instance, self._context.dagster_run, self._step.key, message, {})
