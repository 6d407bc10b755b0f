"""The launcher's side: sending steps to workers, and noticing when one dies."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import dagster as dg
from celery.exceptions import TaskRevokedError, WorkerLostError
from dagster_celery.config import TASK_EXECUTE_PLAN_NAME
from dagster_celery.core_execution_loop import core_celery_execution_loop
from kombu.exceptions import OperationalError
from redis import RedisError

from nl2sql_assets.orchestration.celery.app import QUEUE, WORKER_PREFIX, step_lease
from nl2sql_assets.orchestration.failures import cleanly
from nl2sql_assets.orchestration.internals import report_event, step_failure
from nl2sql_assets.orchestration.runs import PLAN_TAG, SUB_QUERY_TAG
from nl2sql_assets.runtime.extraction import datasource_slot
from nl2sql_assets.runtime.health import BROKER_DOWN, check_broker
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.state.leases import LAPSE_SECONDS

_ATTEMPTS = 3
_NO_WORKER_SECONDS = 60


def execute_on_workers(requests: Mapping[str, Request], context: Any, plan: Any) -> Iterator[dg.DagsterEvent]:
    cleanly(lambda: check_broker(next(iter(requests.values())).workspace))
    with ExitStack() as steps:

        def submit(app: Any, _context: Any, step: Any, _queue: str, _priority: int, known_state: Any) -> RemoteStep:
            request = requests[step.tags[PLAN_TAG]]
            remote = RemoteStep(app, request, context, step, known_state)
            steps.callback(remote.close)
            remote.ready()
            return remote

        try:
            yield from core_celery_execution_loop(context, plan, submit)
            return
        except (RedisError, OperationalError, RuntimeError):
            pass
    raise dg.Failure(BROKER_DOWN)


class RemoteStep:
    """Stands where dagster-celery expects a task's result, and would wait for ever on a dead worker's."""

    def __init__(self, app: Any, request: Request, context: Any, step: Any, known_state: Any) -> None:
        self._app, self._request, self._context, self._step = app, request, context, step
        self._known_state = dg.serialize_value(known_state)
        self._leases = request.workspace.leases
        self._slot = ExitStack()
        self._task: Any = None
        self._attempts = 0
        self._failure: str | None = None
        self._revoked = False
        self._last_seen = self._last_worker = time.monotonic()

    def ready(self) -> bool:
        if self._revoked:
            return True
        if self._task is None:
            if self._take_slot():
                self._send()
            return False
        if self._task.ready():
            if not isinstance(self._task.result, WorkerLostError):
                return True
        elif not self._is_lost():
            return self._failure is not None
        if self._attempts == _ATTEMPTS:
            self._failure = f"A worker died in this step {_ATTEMPTS} times. Check the workers' memory and logs."
            return True
        message = "The worker of this step is gone, so the step is sent again."
        report_event(self._context.instance, self._context.dagster_run, self._step.key, message, {})
        self._forget_task()
        self._send()
        return False

    def get(self) -> list[str]:
        """The step's events, serialized."""
        try:
            if self._revoked:
                raise TaskRevokedError
            if self._failure is None and self._task.successful():
                return list(self._task.result)
            return [dg.serialize_value(self._failed(self._failure or f"The worker refused: {self._task.result}"))]
        finally:
            self.close()

    def revoke(self) -> None:
        self._revoked = True

    def close(self) -> None:
        with self._slot:
            if self._task is not None:
                self._forget_task()

    def _take_slot(self) -> bool:
        """Waiting for the datasource here leaves the workers free for other plans."""
        node_id = self._step.get_mapping_key() or self._step.tags.get(SUB_QUERY_TAG)
        if node_id not in self._request.plan.sub_queries:
            return True
        pool, size, holder = datasource_slot(self._request, node_id)
        name = size and self._leases.take_slot(pool, size, holder)
        if name:
            self._slot.enter_context(self._leases.keep(name, holder))
        return size is None or bool(name)

    def _send(self) -> None:
        # Only ids: a worker has its own project folder, Dagster home and secrets.
        message = {"run_id": self._request.run_id, "step_key": self._step.key, "known_state": self._known_state}
        plan_name = None if self._request.plan.is_adhoc else self._request.plan.name
        self._task = self._app.send_task(TASK_EXECUTE_PLAN_NAME, kwargs={**message, "plan_name": plan_name}, priority=0)
        self._attempts += 1
        self._last_seen = time.monotonic()

    def _is_lost(self) -> bool:
        now, name = time.monotonic(), step_lease(self._task.id)
        live = self._leases.liveness(name).get(name)
        if live or any(self._leases.liveness(WORKER_PREFIX).values()):
            self._last_worker = now
        elif now - self._last_worker > _NO_WORKER_SECONDS:
            self._failure = f"No worker has been running for {_NO_WORKER_SECONDS} s. Start 'nl2sql-assets worker'."
        if live is not None:
            return not live
        # Out of the queue and never begun: its worker died in between.
        if self._app.backend.client.llen(QUEUE):
            self._last_seen = now
        return now - self._last_seen > LAPSE_SECONDS

    def _forget_task(self) -> None:
        task, self._task = self._task, None
        with suppress(RedisError, OperationalError, RuntimeError):
            if not task.ready():
                task.revoke(terminate=True)
            task.forget()
        self._leases.release(step_lease(task.id), task.id)

    def _failed(self, message: str) -> dg.DagsterEvent:
        return step_failure(self._context.for_step(self._step), message)
