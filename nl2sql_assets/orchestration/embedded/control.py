"""What decides, while a run goes on, whether its steps still run."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import dagster as dg
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.step import ExecutionStep
from dagster._utils.interrupts import pop_captured_interrupt

from nl2sql_assets.errors import Cancelled, Nl2sqlError, Stopped, StoreError
from nl2sql_assets.orchestration.defs.failures import failure, in_our_words
from nl2sql_assets.orchestration.defs.names import BACKFILL_TAG, PARTITION_TAG, PLAN_TAG, SUB_QUERY_TAG, Names
from nl2sql_assets.orchestration.defs.runs import RunRequests
from nl2sql_assets.orchestration.defs.steps import TERMINATED, reason_to_skip
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.supervision import INTERRUPTED

POLL_SECONDS = 0.05
_STATUS_SECONDS = 0.4


class RunControl:
    """Passes a signal or Dagster's Terminate on to the run's requests, and their stop back to the run."""

    def __init__(self, context: PlanOrchestrationContext, requests: RunRequests, plans: Mapping[str, Plan]) -> None:
        self._context = context
        self._requests = requests
        self._plans = plans
        self._from_outside: Stopped | None = None
        self._status_read_at = time.monotonic()
        self.project = requests.workspace.project
        self._tenant_id = context.dagster_run.tags.get(PARTITION_TAG)
        execution_plan = context.execution_plan
        # A re-execution leaves out the plans that were finished.
        self._steps = [execution_plan.get_step(handle) for handle in execution_plan.step_handles_to_execute]
        planned = {step.tags[PLAN_TAG] for step in self._steps if step.tags and PLAN_TAG in step.tags}
        self._skipped = {
            name: reason
            for name in planned & plans.keys()
            if (reason := reason_to_skip(self.project, plans[name], context.dagster_run))
        }
        # The plans that this run makes a request for.
        self.plan_names = planned - self._skipped.keys()

    def admit(self, name: str) -> None:
        context = self._context
        job = context.job.get_definition()
        self.watch(lambda: self._requests.get(self._plans.get(name), context.dagster_run, job, context.log.info))

    def admitted_plan(self, name: str) -> Plan | None:
        """None if its request is refused, which each of its steps then says itself."""
        # Only a re-execution gets here before a step has admitted it.
        with suppress(Nl2sqlError):
            if name not in self._requests.supervisors:
                self.admit(name)
            return self._requests.supervisors[name].request.plan
        return None

    def reason_to_skip(self, step: ExecutionStep) -> str | None:
        return self._skipped.get(step.tags.get(PLAN_TAG, ""))

    def account_for_skipped(self) -> Iterator[dg.DagsterEvent]:
        """Dagster fails a backfill of assets unless each partition gets a materialization, so these get empty ones."""
        backfill_id = self._context.dagster_run.tags.get(BACKFILL_TAG)
        backfill = self._context.instance.get_backfill(backfill_id) if backfill_id else None
        if backfill is None or not backfill.is_asset_backfill:
            return
        for step in self._steps:
            if isinstance(step, ExecutionStep) and (reason := self.reason_to_skip(step)):
                key = Names(self.project.config.name).asset(step.tags[PLAN_TAG], step.tags[SUB_QUERY_TAG])
                empty = dg.AssetMaterialization(key, description=reason, partition=self._tenant_id)
                yield dg.DagsterEvent.asset_materialization(self._context.for_step(step), empty)

    def watch(self, work: Callable[[], object]) -> None:
        """Do work that may wait long for its turn. It runs on another thread, so that this one can pass a stop on."""
        with ThreadPoolExecutor(1, "nl2sql-admission") as pool:
            outcome = pool.submit(work)
            try:
                while not wait([outcome], POLL_SECONDS).done:
                    self.is_stopped()
            except BaseException as error:
                self.abort(error)
                raise
        outcome.result()

    def abort(self, error: BaseException) -> None:
        """Stop the run's requests, as the run itself cannot go on."""
        self._requests.halt(in_our_words(error) if isinstance(error, Exception) else Stopped(INTERRUPTED))

    def is_stopped(self) -> bool:
        # Dagster catches signals only for a run in the main thread, and keeps one flag for the whole process.
        was_signalled = threading.current_thread() is threading.main_thread() and pop_captured_interrupt()
        if self._from_outside is None and (was_signalled or time.monotonic() - self._status_read_at > _STATUS_SECONDS):
            self._status_read_at = time.monotonic()
            if self._is_terminated():
                self._from_outside = Cancelled(TERMINATED)
            elif was_signalled:
                self._from_outside = Stopped(INTERRUPTED)
        if self._from_outside is not None:
            self._requests.halt(self._from_outside)
        return self._reason() is not None

    def end_run(self) -> None:
        """Raises what makes Dagster record a stopped run as canceled, or as failed with the reason."""
        supervisors = self._requests.supervisors.values()
        for supervisor in supervisors:
            # A step in another process may have learned of a stop, and ended, before this one looked.
            with suppress(StoreError):
                supervisor.check_for_stop()
        reason = self._reason()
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
