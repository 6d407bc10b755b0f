"""The jobs that run requests: one per saved plan, and `adhoc`."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.names import IO_MANAGER, REQUEST_RESOURCE
from nl2sql_assets.orchestration.defs.resources import resources
from nl2sql_assets.orchestration.defs.run_config import offered_parameters, offered_plan
from nl2sql_assets.orchestration.defs.steps import StepOutput, result_step, sub_query_step, supervisor_of
from nl2sql_assets.project.plan import ADHOC, Plan


def plan_job(location: Location, plan: Plan, assets: Sequence[dg.AssetsDefinition]) -> dg.JobDefinition:
    """Resolved among its own assets, so that it can offer its own parameters, and Dagster walks no other plan."""
    job = dg.define_asset_job(
        location.names.job(plan.name),
        selection=dg.AssetSelection.assets(*assets),
        description=plan.description,
        executor_def=location.executor([plan]),
    )
    offered = offered_parameters(location.workspace.project, plan)
    alone = dg.Definitions(assets=assets, jobs=[job], resources=resources(location, parameters=offered))
    return alone.resolve_job_def(job.name)


def adhoc_job(location: Location) -> dg.JobDefinition:
    names = location.names
    shared: dict[str, Any] = {"required_resource_keys": {names.of(REQUEST_RESOURCE)}, "tags": location.op_tags(ADHOC)}
    stored = dg.Out(StepOutput, io_manager_key=names.of(IO_MANAGER))
    fanned = dg.DynamicOut(io_manager_key=names.of(IO_MANAGER))

    @dg.op(name=names.of("adhoc_plan"), out=fanned, description="Checks the plan and fans out.", **shared)
    def adhoc_plan(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        for node_id in supervisor_of(context, location, None).request.plan.sub_query_order():
            yield dg.DynamicOutput(None, mapping_key=node_id)

    @dg.op(name=names.of("adhoc_sub_query"), out=stored, description="Streams one sub-query to its artifact.", **shared)
    def adhoc_sub_query(context: dg.OpExecutionContext, planned: Any) -> StepOutput:
        return sub_query_step(context, location, None, str(context.get_mapping_key()))

    @dg.op(
        name=names.of("adhoc_result"), out=stored, description="Writes the terminal results and the manifest.", **shared
    )
    def adhoc_result(context: dg.OpExecutionContext, extracted: Any) -> StepOutput:
        return result_step(context, location, None)

    @dg.job(
        name=names.of(ADHOC),
        description=f"Runs the plan in resources.{names.of(REQUEST_RESOURCE)}.config.plan for one tenant.",
        partitions_def=names.partitions,
        resource_defs=resources(location, plan=offered_plan(location.workspace.project)),
        executor_def=location.executor(None),
    )
    def adhoc() -> None:
        adhoc_result(adhoc_plan().map(adhoc_sub_query).collect())

    return adhoc
