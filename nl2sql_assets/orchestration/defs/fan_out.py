"""The ops of a plan whose sub-queries are known only once it is admitted: an ad-hoc plan, or a statement."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.names import IO_MANAGER, REQUEST_RESOURCE, RESULT, SUB_QUERY_TAG
from nl2sql_assets.orchestration.defs.steps import StepOutput, reason_to_skip, sub_query_step, supervisor_of
from nl2sql_assets.project.plan import ADHOC, Plan


def op_keys(location: Location, plan: Plan | None, part: str) -> dict[str, Any]:
    """With no plan, for the ad-hoc job."""
    names = location.names
    return {
        "name": names.op(plan.name, part) if plan else names.of(f"adhoc_{part}"),
        "required_resource_keys": {names.of(REQUEST_RESOURCE)},
        "tags": {**location.op_tags(plan.name), SUB_QUERY_TAG: RESULT} if plan else location.op_tags(ADHOC),
    }


def sub_query_steps(location: Location, plan: Plan | None, **upstream: Any) -> Any:
    """Call it inside a graph. Gives what the result's op waits for."""
    io_manager = location.names.of(IO_MANAGER)

    @dg.op(
        ins={name: dg.In(dg.Nothing) for name in upstream},
        out=dg.DynamicOut(io_manager_key=io_manager),
        description="Checks the plan and fans out.",
        **op_keys(location, plan, "plan"),
    )
    def fan_out(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        if plan is None or not reason_to_skip(location.workspace.project, plan, context.run):
            for node_id in supervisor_of(context, location, plan).request.plan.sub_query_order():
                yield dg.DynamicOutput(None, mapping_key=node_id)

    @dg.op(
        out=dg.Out(StepOutput, io_manager_key=io_manager),
        description="Streams one sub-query to its artifact.",
        **op_keys(location, plan, "sub_query"),
    )
    def sub_query(context: dg.OpExecutionContext, planned: Any) -> StepOutput:
        return sub_query_step(context, location, plan, str(context.get_mapping_key()))

    return fan_out(**upstream).map(sub_query).collect()
