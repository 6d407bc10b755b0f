"""The bodies of the two kinds of step, shared by saved plans' assets and the ad-hoc job."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import dagster as dg

from nl2sql_assets.errors import Cancelled, CombineError, ConnectionLost, Nl2sqlError, Stopped, StoreError
from nl2sql_assets.orchestration.defs.event_log import FoldingLog, step_log
from nl2sql_assets.orchestration.defs.failures import cleanly, failure, in_our_words
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.metadata import result_metadata, sub_query_metadata
from nl2sql_assets.orchestration.defs.names import BACKFILL_TAG, PARTITION_TAG, REQUEST_RESOURCE, RESULT, Names
from nl2sql_assets.orchestration.defs.runs import RunRequests
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import ADHOC, Plan
from nl2sql_assets.project.split import TableQuery
from nl2sql_assets.runtime.extraction import Extracted, extract, store_extracted, upstream_of
from nl2sql_assets.runtime.publication import Results, make_results, publish
from nl2sql_assets.runtime.references import Reference, is_from_this_run, turn_at
from nl2sql_assets.runtime.rights import needs_a_user
from nl2sql_assets.runtime.supervision import Supervisor
from nl2sql_assets.runtime.validation import is_for
from nl2sql_assets.runtime.watermarks import is_overtaken, turn_to_publish
from nl2sql_assets.storage.artifacts.models import ManifestWarning
from nl2sql_assets.streaming.stopping import raise_if_stopped, stoppable

T = TypeVar("T")
_LONGEST_RETRY_WAIT = 30
TERMINATED = "The run was terminated in Dagster."
_TO_CORRECT = "To go on from here, press Open in Launchpad, correct the plan, and add request_id: '{}' beside it."


@dataclass(frozen=True)
class Step:
    """One attempt at a sub-query, or at the result."""

    requests: RunRequests
    supervisor: Supervisor
    name: str
    events: FoldingLog
    attempt: int

    def do(self, work: Callable[[], T]) -> T:
        """Do work that can be stopped. A failure is recorded for the request, and raised as Dagster may log it."""
        try:
            with stoppable(self.supervisor.stop):
                raise_if_stopped()
                done = work()
            self.events.flush()
            return done
        except dg.DagsterExecutionInterruptedError:
            self.supervisor.halt(Cancelled(TERMINATED))
            raise
        except Exception as error:
            ours = self._in_our_words(error)
        # The event log may be what failed, and must not hide the first error.
        with suppress(StoreError):
            self.events.flush()
        if isinstance(ours, ConnectionLost) and self.attempt < self._retries:
            raise dg.RetryRequested(self._retries, seconds_to_wait=min(2**self.attempt, _LONGEST_RETRY_WAIT))
        self.supervisor.fail(ours)
        request = self.supervisor.request
        if request.plan.is_adhoc and (ours.for_tenant or isinstance(ours, CombineError)):
            ours = Nl2sqlError(f"{ours} {_TO_CORRECT.format(request.request_id)}")
        raise failure(ours)

    @property
    def _retries(self) -> int:
        return 0 if self.name == RESULT else self.supervisor.request.plan.sub_queries[self.name].retries

    def _in_our_words(self, error: Exception) -> Nl2sqlError:
        if self.name == RESULT or isinstance(error, Stopped):
            return in_our_words(error)
        query = self.supervisor.request.plan.sub_queries[self.name]
        ours = in_our_words(
            error, f"{query.subject}: " if isinstance(query, TableQuery) else f"Sub-query '{self.name}': "
        )
        ours.node_id = self.name
        return ours


@dataclass(frozen=True)
class StepOutput:
    """What a step hands to the IO manager: rows that wait in the scratch folder, and what its checks say of them."""

    step: Step
    rows: Extracted | Reference | Results
    truncated: bool
    warnings: Sequence[ManifestWarning]


def reason_to_skip(project: Project, plan: Plan, run: dg.DagsterRun) -> str | None:
    """A backfill of all partitions includes the tenants that a plan is not for."""
    tenant_id = run.tags.get(PARTITION_TAG)
    if BACKFILL_TAG not in run.tags:
        return None
    if is_for(project, plan, str(tenant_id)):
        reason = needs_a_user(project, plan, project.caller(str(tenant_id)))
        return reason and f"Skipped: {reason}."
    return f"Skipped: plan '{plan.name}' is not for tenant '{tenant_id}'."


def supervisor_of(context: dg.OpExecutionContext, location: Location, plan: Plan | None) -> Supervisor:
    return cleanly(lambda: _requests(context, location).get(plan, context.run, context.job_def, context.log.info))


def sub_query_step(context: dg.OpExecutionContext, location: Location, plan: Plan | None, node_id: str) -> StepOutput:
    step = _step(context, location, plan, node_id)
    request = step.supervisor.request
    needed = request.plan.upstream_sub_queries(node_id) - {node_id}
    if needed and (request.is_resumed or _may_be_early(step)):
        _catch_up(context, step, needed)
    return _extract(context, step)


def result_step(context: dg.OpExecutionContext, location: Location, plan: Plan | None) -> StepOutput:
    step = _step(context, location, plan, RESULT)
    request = step.supervisor.request
    with ExitStack() as turn:
        step.do(lambda: turn.enter_context(turn_to_publish(request)))
        if step.do(lambda: is_overtaken(request)) or request.is_resumed:
            _catch_up(context, step, request.plan.sub_queries)
        results = step.do(lambda: make_results(step.supervisor, _earlier_request_id(context, step)))
        results.cleanup.enter_context(turn.pop_all())
    return StepOutput(step, results, results.truncated, results.warnings)


def store_output(output: StepOutput) -> dict[str, Any]:
    """Move the rows to the store, and return what their materialization shows."""
    step, rows = output.step, output.rows
    request = step.supervisor.request

    def store() -> dict[str, Any]:
        if isinstance(rows, Results):
            return result_metadata(request, rows, publish(step.supervisor, rows, step.events))
        return sub_query_metadata(request, step.name, store_extracted(step.supervisor, step.name, rows))

    try:
        return step.do(store)
    finally:
        # If the request was stopped before the rows could be stored, their scratch files are still there.
        if not isinstance(rows, Reference):
            rows.cleanup.close()


def materialization(step: Step, metadata: dict[str, Any]) -> dg.AssetMaterialization:
    request = step.supervisor.request
    key = [request.plan.name, step.name]
    if request.plan.fans_out and step.name != RESULT:
        # One key for all sub-queries, or every ad-hoc name would stay in the catalog.
        key = [ADHOC, "sub_queries"]
    asset = Names(request.project.config.name).asset(*key)
    return dg.AssetMaterialization(asset, metadata=metadata, partition=request.tenant_id)


def _catch_up(context: dg.OpExecutionContext, step: Step, needed: Collection[str]) -> None:
    """Runs the needed sub-queries whose own steps have not.

    A re-execution leaves out the steps that succeeded before, though their sub-query may have changed. Dagster's
    executors start an ad-hoc sub-query while one of its inputs waits to be retried. And a watermark may have moved.
    """
    request = step.supervisor.request
    for node_id in request.plan.sub_query_order():
        if node_id not in needed:
            continue
        with ExitStack() as turn:
            step.do(partial(turn.enter_context, turn_at(request, node_id)))
            if step.do(partial(is_from_this_run, request, node_id)):
                continue
            output = _extract(context, replace(step, name=node_id))
            metadata = store_output(output)
        if isinstance(output.rows, Extracted):
            context.log.info(f"Ran sub-query '{node_id}' here, as it had no artifact that still holds.")
            context.log_event(materialization(output.step, metadata))


def _extract(context: dg.OpExecutionContext, step: Step) -> StepOutput:
    request, node_id = step.supervisor.request, step.name
    upstream: dict[str, Reference] = {}
    if request.plan.inputs(node_id):
        upstream = step.do(lambda: upstream_of(request, node_id, _earlier_request_id(context, step)))
    rows = step.do(lambda: extract(step.supervisor, node_id, upstream, step.events, context.log.info))
    if isinstance(rows, Reference):
        return StepOutput(step, rows, rows.artifact.truncated, rows.artifact.warnings)
    warnings = [ManifestWarning(node_id=node_id, **warning._asdict()) for warning in rows.staged.warnings]
    return StepOutput(step, rows, rows.staged.truncated, warnings)


def _may_be_early(step: Step) -> bool:
    request = step.supervisor.request
    if step.requests.spans_the_run or not request.plan.fans_out:
        return False
    # An input that has failed for good is not tried again.
    record = step.do(lambda: request.workspace.requests.of_run(request.key))
    return record is not None and not record.errors


def _earlier_request_id(context: dg.OpExecutionContext, step: Step) -> str | None:
    return step.requests.earlier_request_id(context.run, step.supervisor.request)


def _requests(context: dg.OpExecutionContext, location: Location) -> RunRequests:
    requests: RunRequests = getattr(context.resources, location.names.of(REQUEST_RESOURCE))
    return requests


def _step(context: dg.OpExecutionContext, location: Location, plan: Plan | None, name: str) -> Step:
    supervisor = supervisor_of(context, location, plan)
    events = step_log(supervisor.request.project, partial(location.report, context))
    return Step(_requests(context, location), supervisor, name, events, context.retry_number)
