"""What runs by itself: the purge, plans' schedules, and the sensor that follows the config."""

import json
import time
from collections.abc import Iterator

import dagster as dg

from nl2sql_assets.orchestration.defs.failures import cleanly
from nl2sql_assets.orchestration.defs.history import RunHistory
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.metadata import purge_metadata
from nl2sql_assets.orchestration.defs.names import PURGE, PURGE_OP
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.rights import needs_a_user
from nl2sql_assets.runtime.storage import purge
from nl2sql_assets.runtime.validation import eligible_tenants

_SENSOR_SECONDS = 10


def purge_schedule(location: Location) -> dg.ScheduleDefinition:
    names, tags = location.names, location.project_tags

    @dg.op(
        name=names.of(PURGE_OP), out=dg.Out(dg.Nothing), tags=tags, description="Deletes expired requests and old runs."
    )
    def purge_results(context: dg.OpExecutionContext) -> None:
        workspace = cleanly(lambda: location.workspace)
        report = cleanly(lambda: purge(workspace, RunHistory(workspace, context.instance)))
        context.add_output_metadata(purge_metadata(report))

    @dg.job(name=names.of(PURGE), description="Deletes expired results.", executor_def=dg.in_process_executor)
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
    def per_tenant(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        project = location.workspace.project
        tenants = eligible_tenants(project, plan, location.workspace.tenant_ids())
        reasons = {each: reason for each in tenants if (reason := needs_a_user(project, plan, project.caller(each)))}
        location.names.register_tenants(context.instance, tenants)
        yield from (dg.RunRequest(run_key=each, partition_key=each) for each in tenants if each not in reasons)
        if reasons:
            first = next(iter(reasons))
            told = f"Skipped {len(reasons)} tenant(s), such as '{first}': {reasons[first]}."
            context.log.warning(told)
            yield from [dg.SkipReason(told)] if len(reasons) == len(tenants) else []

    return per_tenant


def tenant_sensor(location: Location) -> dg.SensorDefinition:
    names = location.names
    at_load = list(location.workspace.project.tenant_ids)

    @dg.sensor(
        name=names.partitions_name,
        minimum_interval_seconds=_SENSOR_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Follows the tenants in nl2sql.yaml, purges by other processes, and runs whose process died.",
    )
    def follow_project(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        workspace = cleanly(lambda: location.workspace)
        tenants, requests = workspace.tenant_ids(), workspace.requests
        last = json.loads(context.cursor or "{}")
        names.register_tenants(context.instance, tenants)
        # Only those that this project had, as one with no name shares its partitions with any other such project.
        for removed in set(last.get("tenants", at_load)) - set(tenants):
            context.instance.delete_dynamic_partition(names.partitions_name, removed)
        history = RunHistory(workspace, context.instance)
        history.close_dead_runs()
        history.end_requests_of_ended_runs()
        now = time.time()
        seen = {"tenants": list(tenants), "at": now, "requests": requests.count_started_before(now)}
        if not location.is_own and (not last or requests.count_started_before(last["at"]) != last["requests"]):
            history.note_purged_elsewhere()
        context.update_cursor(json.dumps(seen))
        return dg.SkipReason(f"The partitions have the config's {len(tenants)} tenants.")

    return follow_project
