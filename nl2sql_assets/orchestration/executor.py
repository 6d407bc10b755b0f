"""Our jobs' executor: it holds the run's requests from first step to last, and delegates the steps."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration import internals
from nl2sql_assets.orchestration.failures import cleanly
from nl2sql_assets.orchestration.location import Location
from nl2sql_assets.orchestration.names import REQUEST_RESOURCE
from nl2sql_assets.orchestration.runs import RunRequests, plans_in
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.health import check_execution
from nl2sql_assets.runtime.request import Request

# Imported once in the fork server, and not again for each step.
_PRELOAD = ["nl2sql_assets.orchestration.preload"]


class RequestExecutor(dg.Executor):
    def __init__(self, location: Location, plans: Sequence[Plan]) -> None:
        self._location = location
        self._plans = {plan.name: plan for plan in plans}

    @property
    def retries(self) -> Any:
        return internals.RETRIES

    def app_args(self) -> dict[str, Any]:
        """dagster-celery asks the run's executor for these."""
        from nl2sql_assets.orchestration.celery.app import app_arguments

        return app_arguments(self._location.workspace.project)

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        workspace = self._location.workspace
        execution = workspace.project.config.execution
        if execution.executor == "in_process":
            # The request resource lives as long as the run here, and holds the claim itself.
            yield from internals.in_process_executor().execute(plan_context, execution_plan)
            return
        cleanly(lambda: check_execution(workspace))
        run, job = plan_context.dagster_run, plan_context.job.get_definition()
        config = run.run_config.get("resources", {}).get(REQUEST_RESOURCE, {}).get("config") or {}
        with closing(RunRequests(workspace, plan_context.instance, run, config)) as held:

            def claim_all() -> dict[str, Request]:
                return {name: held.claim(self._plans.get(name), job) for name in plans_in(job)}

            requests = cleanly(claim_all)
            if execution.executor == "multiprocess":
                steps = internals.multiprocess_executor(execution.max_concurrent, _PRELOAD)
                yield from steps.execute(plan_context, execution_plan)
            else:
                from nl2sql_assets.orchestration.celery.dispatch import execute_on_workers

                yield from execute_on_workers(requests, plan_context, execution_plan)


def executor(location: Location, plans: Sequence[Plan]) -> dg.ExecutorDefinition:
    @dg.executor(name="nl2sql")
    def configured(_: dg.InitExecutorContext) -> dg.Executor:
        """Runs steps as execution.executor in nl2sql.yaml says."""
        return RequestExecutor(location, plans)

    return configured
