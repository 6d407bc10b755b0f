"""Our jobs' executor: it holds the run's requests from first step to last, and runs the steps side by side."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import dagster as dg
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.plan import ExecutionPlan
from dagster._core.execution.retries import RetryMode
from dagster._utils.interrupts import pop_captured_interrupt

from nl2sql_assets.errors import Cancelled, Stopped
from nl2sql_assets.orchestration.failures import cleanly, failure
from nl2sql_assets.orchestration.internals import RETRIES
from nl2sql_assets.orchestration.location import Location
from nl2sql_assets.orchestration.runs import RunRequests, plans_in, run_requests
from nl2sql_assets.orchestration.scheduling import Events, run_in_threads, run_steps
from nl2sql_assets.orchestration.subprocesses import run_in_subprocess
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.health import check_execution
from nl2sql_assets.runtime.supervision import INTERRUPTED

_THREADS = 4
_STATUS_SECONDS = 0.4


class RequestExecutor(dg.Executor):
    def __init__(self, location: Location, plans: Sequence[Plan]) -> None:
        self._location = location
        self._plans = {plan.name: plan for plan in plans}

    @property
    def retries(self) -> RetryMode:
        return RETRIES

    def app_args(self) -> dict[str, Any]:
        """dagster-celery asks the run's executor for these."""
        from nl2sql_assets.orchestration.celery.app import app_arguments

        return app_arguments(self._location.workspace.project)

    def execute(self, plan_context: PlanOrchestrationContext, execution_plan: ExecutionPlan) -> Events:
        workspace = cleanly(lambda: self._location.workspace)
        with run_requests(workspace, plan_context.instance, plan_context.run_id) as requests:
            requests.spans_the_run = True
            stops = _Stops(plan_context, requests)
            # Dagster raises this when a stop leaves steps that never started.
            with suppress(dg.DagsterExecutionInterruptedError):
                yield from self._steps(plan_context, requests, stops)
            stops.end_run()

    def _steps(self, context: PlanOrchestrationContext, requests: RunRequests, stops: "_Stops") -> Events:
        execution = requests.workspace.project.config.execution
        if execution.executor == "in_process":
            # The first step admits the request, so that a mistake in the Launchpad shows as that step's failure.
            return run_in_threads(context, execution.max_concurrent or _THREADS, stops.is_stopped)
        cleanly(lambda: check_execution(requests.workspace))
        job = context.job.get_definition()
        for name in plans_in(job):
            cleanly(partial(requests.get, self._plans.get(name), context.dagster_run, job))
        if execution.executor == "multiprocess":
            at_once = execution.max_concurrent or os.cpu_count() or 1
            return run_steps(context, partial(run_in_subprocess, context), at_once, stops.is_stopped)
        from nl2sql_assets.orchestration.celery.dispatch import run_on_workers

        return run_on_workers(context, requests, stops.is_stopped)


class _Stops:
    """Passes a signal or Dagster's Terminate on to the run's requests, and their stop back to the run."""

    def __init__(self, context: PlanOrchestrationContext, requests: RunRequests) -> None:
        self._context = context
        self._requests = requests
        self._from_outside: Stopped | None = None
        self._status_read_at = time.monotonic()

    def is_stopped(self) -> bool:
        # Dagster catches signals only for a run in the main thread, and keeps one flag for the whole process.
        was_signalled = threading.current_thread() is threading.main_thread() and pop_captured_interrupt()
        if self._from_outside is None and (was_signalled or time.monotonic() - self._status_read_at > _STATUS_SECONDS):
            self._status_read_at = time.monotonic()
            if self._is_terminated():
                self._from_outside = Cancelled("The run was terminated in Dagster.")
            elif was_signalled:
                self._from_outside = Stopped(INTERRUPTED)
        if self._from_outside is not None:
            self._requests.halt(self._from_outside)
        return self._reason() is not None

    def end_run(self) -> None:
        """Raises what makes Dagster record a stopped run as canceled, or as failed with the reason."""
        reason = self._reason()
        supervisors = self._requests.supervisors.values()
        if reason is None or (supervisors and all(each.request.is_published() for each in supervisors)):
            return
        if isinstance(reason, Cancelled) and not self._is_terminated():
            self._context.instance.report_run_canceling(self._context.dagster_run, str(reason))
        raise failure(reason) from None

    def _reason(self) -> Stopped | None:
        """In a run of several plans, one request's limit does not stop the others."""
        reasons = [supervisor.stop.reason for supervisor in list(self._requests.supervisors.values())]
        if len(reasons) == len(plans_in(self._context.job.get_definition())) and reasons and all(reasons):
            return reasons[0]
        return self._from_outside

    def _is_terminated(self) -> bool:
        run = self._context.instance.get_run_by_id(self._context.run_id)
        return run is not None and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


def executor(location: Location, plans: Sequence[Plan]) -> dg.ExecutorDefinition:
    @dg.executor(name="nl2sql")
    def configured(_: dg.InitExecutorContext) -> dg.Executor:
        """Runs steps as execution.executor in nl2sql.yaml says."""
        return RequestExecutor(location, plans)

    return configured
