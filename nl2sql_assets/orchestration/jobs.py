"""The jobs that run requests: one per saved plan, and `adhoc`."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.executor import executor
from nl2sql_assets.orchestration.location import TENANTS, Location
from nl2sql_assets.orchestration.names import IO_MANAGER, REQUEST_RESOURCE, RESULT, job_name, sub_query_key
from nl2sql_assets.orchestration.resources import Pending
from nl2sql_assets.orchestration.runs import PLAN_TAG
from nl2sql_assets.orchestration.steps import claim, result_step, sub_query_step
from nl2sql_assets.project.datasource import allows_adhoc
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import as_json
from nl2sql_assets.project.plan import ADHOC, Plan


def request_config(**config: Any) -> dict[str, Any]:
    return {"resources": {REQUEST_RESOURCE: {"config": config}}}


def launchpad_config(project: Project, plan: Plan) -> dict[str, Any]:
    """The plan's defaults, without those that a tenant fixes and a run therefore may not give."""
    fixed = {name for tenant in project.config.tenants.values() for name in tenant.parameters}
    return request_config(
        parameters=as_json({name: value for name, value in plan.parameters.items() if name not in fixed})
    )


def plan_job(location: Location, plan: Plan) -> Any:
    keys = [sub_query_key(plan.name, node_id) for node_id in (*plan.sub_queries, RESULT)]
    return dg.define_asset_job(
        job_name(plan.name),
        selection=dg.AssetSelection.assets(*keys),
        description=plan.description,
        config=launchpad_config(location.workspace.project, plan),
        executor_def=executor(location, [plan]),
    )


def adhoc_job(location: Location) -> dg.JobDefinition:
    shared: dict[str, Any] = {"required_resource_keys": {REQUEST_RESOURCE}, "tags": {PLAN_TAG: ADHOC}}
    stored = dg.Out(Pending, io_manager_key=IO_MANAGER)

    @dg.op(out=dg.DynamicOut(io_manager_key=IO_MANAGER), description="Checks the plan and fans out.", **shared)
    def adhoc_plan(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        for node_id in claim(context, None).plan.sub_queries:
            yield dg.DynamicOutput(None, mapping_key=node_id)

    @dg.op(out=stored, description="Streams one sub-query into its artifact.", **shared)
    def adhoc_sub_query(context: dg.OpExecutionContext, planned: Any) -> Pending:
        return sub_query_step(context, location, None, str(context.get_mapping_key()))

    @dg.op(out=stored, description="Writes the terminal results and the manifest.", **shared)
    def adhoc_result(context: dg.OpExecutionContext, extracted: Any) -> Pending:
        return result_step(context, None)

    @dg.job(
        name=ADHOC,
        description="Runs the plan in resources.request.config.plan for one tenant.",
        partitions_def=TENANTS,
        config=_example(location.workspace.project),
        executor_def=executor(location, []),
    )
    def adhoc() -> None:
        adhoc_result(adhoc_plan().map(adhoc_sub_query).collect())

    return adhoc


def _example(project: Project) -> dict[str, Any]:
    usable = (name for name, settings in project.config.datasources.items() if settings.url and allows_adhoc(settings))
    query = {"datasource": next(usable, "my_database"), "sql": "SELECT :tenant_id AS tenant"}
    return request_config(plan={"sub_queries": {"example": query}}, parameters={})
