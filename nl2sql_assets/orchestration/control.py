"""What decides, while a run goes on, whether its steps still run."""

import threading
import time
from collections.abc import Mapping

import dagster as dg
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.step import ExecutionStep
from dagster._utils.interrupts import pop_captured_interrupt

from nl2sql_assets.errors import Cancelled, Stopped
from nl2sql_assets.orchestration.failures import failure
from nl2sql_assets.orchestration.names import PLAN_TAG
from nl2sql_assets.orchestration.partitions import PARTITION_TAG
from nl2sql_assets.orchestration.runs import RunRequests, plans_in
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.supervision import INTERRUPTED
from nl2sql_assets.runtime.validation import eligible_tenants

_STATUS_SECONDS = 0.4
_BACKFILL_TAG = "dagster/backfill"


class RunControl:
    """Passes a signal or Dagster's Terminate on to the run's requests, and their stop back to the run."""

    def __init__(self, context: PlanOrchestrationContext, requests: RunRequests, plans: Mapping[str, Plan]) -> None:
        self._context = context
        self._requests = requests
        self._from_outside: Stopped | None = None
        self._status_read_at = time.monotonic()
        self._tenant_id = context.dagster_run.tags.get(PARTITION_TAG)
        # The plans that this run makes a request for.
        self.plan_names = set(plans_in(context.job.get_definition()))
        if _BACKFILL_TAG in context.dagster_run.tags:
            # A backfill of all partitions includes the tenants that a plan is not for.
            for name in self.plan_names & plans.keys():
                if self._tenant_id not in eligible_tenants(requests.workspace.project, plans[name]):
                    self.plan_names.remove(name)

    def reason_to_skip(self, step: ExecutionStep) -> str | None:
        name = step.tags.get(PLAN_TAG)
        if name is None or name in self.plan_names:
            return None
        return f"Skipped: plan '{name}' is not for tenant '{self._tenant_id}'."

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
        if len(reasons) == len(self.plan_names) and reasons and all(reasons):
            return reasons[0]
        return self._from_outside

    def _is_terminated(self) -> bool:
        run = self._context.instance.get_run_by_id(self._context.run_id)
        return run is not None and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)
