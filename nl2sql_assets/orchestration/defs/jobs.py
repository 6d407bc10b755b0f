"""The jobs that run requests: one per saved plan, and `adhoc`."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.defs.fan_out import op_keys, sub_query_steps
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.names import IO_MANAGER, REQUEST_RESOURCE, RESULT
from nl2sql_assets.orchestration.defs.resources import resources
from nl2sql_assets.orchestration.defs.run_config import offered_parameters
from nl2sql_assets.orchestration.defs.steps import StepOutput, result_step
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
    stored = dg.Out(StepOutput, io_manager_key=names.of(IO_MANAGER))

    @dg.op(out=stored, description="Writes the terminal results and the manifest.", **op_keys(location, None, RESULT))
    def adhoc_result(context: dg.OpExecutionContext, extracted: Any) -> StepOutput:
        return result_step(context, location, None)

    @dg.job(
        name=names.of(ADHOC),
        description=f"Runs the plan in resources.{names.of(REQUEST_RESOURCE)}.config.plan for one tenant.",
        partitions_def=names.partitions,
        resource_defs=resources(location, plan={"sql": "SELECT :tenant_id AS tenant"}),
        executor_def=location.executor(None),
    )
    def adhoc() -> None:
        adhoc_result(sub_query_steps(location, None))

    return adhoc
