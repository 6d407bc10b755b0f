"""What runs by itself: the purge, plans' schedules, and the sensor that follows the config."""

from collections.abc import Iterator

import dagster as dg

from nl2sql_assets.orchestration.failures import cleanly
from nl2sql_assets.orchestration.history import RunHistory
from nl2sql_assets.orchestration.location import Location
from nl2sql_assets.orchestration.metadata import purge_metadata
from nl2sql_assets.orchestration.names import PURGE, PURGE_OP
from nl2sql_assets.orchestration.partitions import PARTITIONS_NAME, register_tenants
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.validation import eligible_tenants
from nl2sql_assets.storage.retention.storage import purge

_SENSOR_SECONDS = 10


def purge_schedule(location: Location) -> dg.ScheduleDefinition:
    @dg.op(name=PURGE_OP, out=dg.Out(dg.Nothing), description="Deletes expired requests and old runs.")
    def purge_results(context: dg.OpExecutionContext) -> None:
        workspace = cleanly(lambda: location.workspace)
        report = cleanly(lambda: purge(workspace, RunHistory(workspace, context.instance)))
        context.add_output_metadata(purge_metadata(report))

    @dg.job(name=PURGE, description="Deletes expired results.", executor_def=dg.in_process_executor)
    def purge_job() -> None:
        purge_results()

    return dg.ScheduleDefinition(
        job=purge_job,
        cron_schedule=location.workspace.project.config.storage.purge_schedule,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def plan_schedule(location: Location, plan: Plan, job: dg.JobDefinition) -> dg.ScheduleDefinition:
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
        description="Keeps the partitions equal to the tenants in nl2sql.yaml, and closes runs whose process died.",
    )
    def follow_config(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        workspace = cleanly(lambda: location.workspace)
        tenants = workspace.project.config.tenants
        register_tenants(context.instance, tenants)
        for removed in set(context.instance.get_dynamic_partitions(PARTITIONS_NAME)) - tenants.keys():
            context.instance.delete_dynamic_partition(PARTITIONS_NAME, removed)
        RunHistory(workspace, context.instance).close_dead_runs()
        return dg.SkipReason(f"The partitions are the config's {len(tenants)} tenants.")

    return follow_config
