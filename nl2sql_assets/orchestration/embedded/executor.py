"""Our jobs' executor: it holds the run's requests from first step to last, and runs the steps side by side."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import dagster as dg
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.plan import ExecutionPlan
from dagster._core.execution.retries import RetryMode

from nl2sql_assets.orchestration.defs.failures import cleanly
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.runs import RunRequests, run_requests
from nl2sql_assets.orchestration.embedded.control import RunControl
from nl2sql_assets.orchestration.embedded.internals import RETRIES
from nl2sql_assets.orchestration.embedded.scheduling import Events, run_in_threads, run_steps
from nl2sql_assets.orchestration.embedded.subprocesses import run_in_subprocess
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.executors import check_execution

_THREADS = 4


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
            control = RunControl(plan_context, requests, self._plans)
            yield from control.account_for_skipped()
            # Dagster raises this when a stop leaves steps that never started.
            with suppress(dg.DagsterExecutionInterruptedError):
                yield from self._steps(plan_context, requests, control)
            control.end_run()

    def _steps(self, context: PlanOrchestrationContext, requests: RunRequests, control: RunControl) -> Events:
        execution = requests.workspace.project.config.execution
        if execution.executor == "in_process":
            # The first step admits the request, so that a mistake in the Launchpad shows as that step's failure.
            return run_in_threads(context, execution.max_concurrent or _THREADS, control)
        cleanly(lambda: check_execution(requests.workspace))
        for name in sorted(control.plan_names):
            cleanly(partial(control.admit, name))
        if execution.executor == "multiprocess":
            at_once = execution.max_concurrent or os.cpu_count() or 1
            return run_steps(context, partial(run_in_subprocess, context), at_once, control)
        from nl2sql_assets.orchestration.celery.dispatch import run_on_workers

        return run_on_workers(context, requests, control)


def executor(location: Location, plans: Sequence[Plan]) -> dg.ExecutorDefinition:
    @dg.executor(name="nl2sql")
    def configured(_: dg.InitExecutorContext) -> dg.Executor:
        """Runs steps as execution.executor in nl2sql.yaml says."""
        return RequestExecutor(location, plans)

    return configured
