"""The jobs that run requests: one per saved plan, and `adhoc`."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.executor import executor
from nl2sql_assets.orchestration.location import Location
from nl2sql_assets.orchestration.names import IO_MANAGER, PLAN_TAG, REQUEST_RESOURCE, job_name
from nl2sql_assets.orchestration.partitions import tenant_partitions
from nl2sql_assets.orchestration.resources import resources
from nl2sql_assets.orchestration.run_config import offered_parameters, offered_plan
from nl2sql_assets.orchestration.steps import StepOutput, result_step, sub_query_step, supervisor_of
from nl2sql_assets.project.plan import ADHOC, Plan


def plan_job(location: Location, plan: Plan, assets: Sequence[dg.AssetsDefinition]) -> dg.JobDefinition:
    """Resolved among its own assets, so that it can offer its own parameters, and Dagster walks no other plan."""
    job = dg.define_asset_job(
        job_name(plan.name),
        selection=dg.AssetSelection.assets(*assets),
        description=plan.description,
        executor_def=executor(location, [plan]),
    )
    offered = offered_parameters(location.workspace.project, plan)
    alone = dg.Definitions(assets=assets, jobs=[job], resources=resources(location, parameters=offered))
    return alone.resolve_job_def(job.name)


def adhoc_job(location: Location) -> dg.JobDefinition:
    shared: dict[str, Any] = {"required_resource_keys": {REQUEST_RESOURCE}, "tags": {PLAN_TAG: ADHOC}}
    stored = dg.Out(StepOutput, io_manager_key=IO_MANAGER)

    @dg.op(out=dg.DynamicOut(io_manager_key=IO_MANAGER), description="Checks the plan and fans out.", **shared)
    def adhoc_plan(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        # Our executor holds a sub-query back until its inputs are there: see lineup.py.
        for node_id in supervisor_of(context, None).request.plan.sub_query_order():
            yield dg.DynamicOutput(None, mapping_key=node_id)

    @dg.op(out=stored, description="Streams one sub-query into its artifact.", **shared)
    def adhoc_sub_query(context: dg.OpExecutionContext, planned: Any) -> StepOutput:
        return sub_query_step(context, None, str(context.get_mapping_key()))

    @dg.op(out=stored, description="Writes the terminal results and the manifest.", **shared)
    def adhoc_result(context: dg.OpExecutionContext, extracted: Any) -> StepOutput:
        return result_step(context, None)

    @dg.job(
        name=ADHOC,
        description="Runs the plan in resources.request.config.plan for one tenant.",
        partitions_def=tenant_partitions,
        resource_defs=resources(location, plan=offered_plan(location.workspace.project)),
        executor_def=executor(location, []),
    )
    def adhoc() -> None:
        adhoc_result(adhoc_plan().map(adhoc_sub_query).collect())

    return adhoc
