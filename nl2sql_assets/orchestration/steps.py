"""The bodies of the two kinds of step, shared by saved plans' assets and the ad-hoc job."""

from functools import partial

import dagster as dg

from nl2sql_assets.orchestration.event_log import FoldingLog, step_log
from nl2sql_assets.orchestration.failures import cleanly
from nl2sql_assets.orchestration.location import Location
from nl2sql_assets.orchestration.resources import Pending
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.extraction import Extraction
from nl2sql_assets.runtime.publication import Publication
from nl2sql_assets.runtime.request import Request


def claim(context: dg.OpExecutionContext, plan: Plan | None) -> Request:
    return cleanly(lambda: context.resources.request.claim(plan, context.job_def))


def sub_query_step(context: dg.OpExecutionContext, location: Location, plan: Plan | None, node_id: str) -> Pending:
    log = _log(context)
    work = Extraction(claim(context, plan), node_id, log, context.log.info, partial(location.on_rows, node_id))
    return Pending(work, log, context.retry_number)


def result_step(context: dg.OpExecutionContext, plan: Plan | None) -> Pending:
    request, log = claim(context, plan), _log(context)
    earlier_request_id = cleanly(lambda: context.resources.request.earlier_request_id(request))
    return Pending(Publication(request, log, earlier_request_id), log, context.retry_number)


def _log(context: dg.OpExecutionContext) -> FoldingLog:
    mapped = context.get_mapping_key()
    return step_log(
        context.instance, context.run, f"{context.op_handle}[{mapped}]" if mapped else str(context.op_handle)
    )
