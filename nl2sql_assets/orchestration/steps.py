"""The bodies of the two kinds of step, shared by saved plans' assets and the ad-hoc job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import dagster as dg

from nl2sql_assets.errors import ConnectionLost, Stopped
from nl2sql_assets.orchestration.event_log import FoldingLog, step_log
from nl2sql_assets.orchestration.failures import cleanly, failure, in_our_words
from nl2sql_assets.orchestration.names import RESULT
from nl2sql_assets.orchestration.runs import RunRequests
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.extraction import Extracted, extract, upstream_of
from nl2sql_assets.runtime.publication import Results, make_results
from nl2sql_assets.runtime.references import Reference
from nl2sql_assets.runtime.supervision import Supervisor
from nl2sql_assets.storage.artifacts.models import ManifestWarning
from nl2sql_assets.streaming.stopping import raise_if_stopped, stoppable

T = TypeVar("T")
_LONGEST_RETRY_WAIT = 30


@dataclass(frozen=True)
class Step:
    """One attempt at a sub-query, or at the result."""

    supervisor: Supervisor
    name: str
    events: FoldingLog
    attempt: int

    def do(self, work: Callable[[], T]) -> T:
        """Do work that can be stopped. A failure is recorded for the request, and raised as Dagster may log it."""
        try:
            with stoppable(self.supervisor.stop):
                raise_if_stopped()
                return work()
        except Exception as error:
            is_own = self.name != RESULT and not isinstance(error, Stopped)
            ours = in_our_words(error, f"Sub-query '{self.name}': " if is_own else "")
        finally:
            self.events.flush()
        if is_own:
            retries = self.supervisor.request.plan.sub_queries[self.name].retries
            if isinstance(ours, ConnectionLost) and self.attempt < retries:
                raise dg.RetryRequested(retries, seconds_to_wait=min(2**self.attempt, _LONGEST_RETRY_WAIT))
            ours.node_id = self.name
        self.supervisor.fail(ours)
        raise failure(ours)


@dataclass(frozen=True)
class StepOutput:
    """What a step hands to the IO manager: rows that wait in the scratch folder, and what its checks say of them."""

    step: Step
    rows: Extracted | Reference | Results
    truncated: bool
    warnings: Sequence[ManifestWarning]

    def discard(self) -> None:
        if not isinstance(self.rows, Reference):
            self.rows.cleanup.close()


def supervisor_of(context: dg.OpExecutionContext, plan: Plan | None) -> Supervisor:
    requests: RunRequests = context.resources.request
    return cleanly(lambda: requests.get(plan, context.run, context.job_def))


def sub_query_step(context: dg.OpExecutionContext, plan: Plan | None, node_id: str) -> StepOutput:
    step = _step(context, plan, node_id)
    request = step.supervisor.request
    upstream: dict[str, Reference] = {}
    if request.plan.inputs(node_id):
        upstream = step.do(lambda: upstream_of(request, node_id, _earlier_request_id(context, step)))
    rows = step.do(lambda: extract(step.supervisor, node_id, upstream, step.events, context.log.info))
    if isinstance(rows, Reference):
        return StepOutput(step, rows, rows.artifact.truncated, rows.artifact.warnings)
    warnings = [ManifestWarning(node_id=node_id, **warning._asdict()) for warning in rows.staged.warnings]
    return StepOutput(step, rows, rows.staged.truncated, warnings)


def result_step(context: dg.OpExecutionContext, plan: Plan | None) -> StepOutput:
    step = _step(context, plan, RESULT)
    results = step.do(lambda: make_results(step.supervisor, step.events, _earlier_request_id(context, step)))
    return StepOutput(step, results, results.truncated, results.warnings)


def _earlier_request_id(context: dg.OpExecutionContext, step: Step) -> str | None:
    requests: RunRequests = context.resources.request
    return requests.earlier_request_id(context.run, step.supervisor.request)


def _step(context: dg.OpExecutionContext, plan: Plan | None, name: str) -> Step:
    step_key = str(context.op_handle)
    if mapping_key := context.get_mapping_key():
        step_key += f"[{mapping_key}]"
    events = step_log(context.instance, context.run, step_key)
    return Step(supervisor_of(context, plan), name, events, context.retry_number)
