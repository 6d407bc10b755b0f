"""What runs by itself: the purge, plans' schedules, and the sensor that follows the config."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.failures import cleanly
from nl2sql_assets.orchestration.home import PARTITION_TAG
from nl2sql_assets.orchestration.location import TENANTS, Location, register_tenants
from nl2sql_assets.orchestration.names import PURGE
from nl2sql_assets.orchestration.runs import LAUNCHER_TAG, REQUEST_TAG
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.validation import eligible_tenants
from nl2sql_assets.storage.retention.storage import Storage
from nl2sql_assets.storage.state.requests import claim_name
from nl2sql_assets.storage.workspace import Workspace

_SENSOR_SECONDS = 10


def purge_schedule(location: Location) -> dg.ScheduleDefinition:
    @dg.op(out=dg.Out(dg.Nothing), description="Deletes the requests that are older than max_age_days.")
    def purge_results(context: dg.OpExecutionContext) -> None:
        files = cleanly(lambda: Storage(location.workspace).purge())
        context.add_output_metadata({"files": files})

    @dg.job(name=PURGE, description="Deletes expired results.", executor_def=dg.in_process_executor)
    def purge() -> None:
        purge_results()

    return dg.ScheduleDefinition(
        job=purge,
        cron_schedule=location.workspace.project.config.storage.purge_schedule,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def plan_schedule(location: Location, plan: Plan, job: Any) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=str(plan.schedule),
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="One request per tenant.",
    )
    def per_tenant(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest]:
        tenants = eligible_tenants(location.workspace.project, plan)
        register_tenants(context.instance, tenants)
        for tenant_id in tenants:
            yield dg.RunRequest(run_key=tenant_id, partition_key=tenant_id)

    return per_tenant


def tenant_sensor(location: Location) -> dg.SensorDefinition:
    @dg.sensor(
        name="nl2sql_tenants",
        minimum_interval_seconds=_SENSOR_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Keeps the partitions equal to the tenants in nl2sql.yaml, and closes killed command-line runs.",
    )
    def follow_config(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        workspace = cleanly(lambda: location.workspace)
        tenants, name = workspace.project.config.tenants, str(TENANTS.name)
        register_tenants(context.instance, list(tenants))
        for removed in set(context.instance.get_dynamic_partitions(name)) - tenants.keys():
            context.instance.delete_dynamic_partition(name, removed)
        close_dead_runs(workspace, context.instance)
        return dg.SkipReason(f"The partitions are the config's {len(tenants)} tenants.")

    return follow_config


def close_dead_runs(workspace: Workspace, instance: dg.DagsterInstance) -> None:
    """A killed launcher cannot mark its run as failed, and the run would keep a place in the queue for ever."""
    unfinished = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    for run in instance.get_runs(dg.RunsFilter(statuses=unfinished)):
        # A copy of the run, launched from the UI, inherits the tag with the original's id.
        if run.tags.get(LAUNCHER_TAG) != run.run_id:
            continue
        if workspace.leases.holder(claim_name(run.tags[PARTITION_TAG], run.tags[REQUEST_TAG])) != run.run_id:
            current = instance.get_run_by_id(run.run_id)
            if current and not current.is_finished:
                instance.report_run_failed(current, "The process that ran this request is gone. Resume the request.")
