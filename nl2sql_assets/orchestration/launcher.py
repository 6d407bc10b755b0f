"""Running a claimed request as a Dagster run, from this process."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from nl2sql_assets.errors import RunFailed
from nl2sql_assets.orchestration import internals
from nl2sql_assets.orchestration.automation import close_dead_runs
from nl2sql_assets.orchestration.build import job_for
from nl2sql_assets.orchestration.event_log import failure_message
from nl2sql_assets.orchestration.home import PARTITION_TAG, open_instance
from nl2sql_assets.orchestration.jobs import request_config
from nl2sql_assets.orchestration.location import Location, register_tenants
from nl2sql_assets.orchestration.names import RESULT, op_name
from nl2sql_assets.orchestration.runs import LAUNCHER_TAG, REQUEST_TAG
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import as_json
from nl2sql_assets.runtime.progress import Progress
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.workspace import Workspace

# The caller reports the outcome; the event log still gets everything.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_SHOWN_FAILURES = 3


def launch(request: Request, progress: Progress) -> None:
    """Returns once the request is published, and raises RunFailed otherwise."""
    workspace, plan = request.workspace, request.plan
    project = workspace.project
    fixed = project.tenant(request.tenant_id).parameters
    given = as_json({name: value for name, value in request.parameters.items() if name not in fixed})
    config = request_config(parameters=given, **({"plan": plan.document.text} if plan.is_adhoc else {}))
    tags = {PARTITION_TAG: request.tenant_id, REQUEST_TAG: request.request_id, LAUNCHER_TAG: request.run_id}
    nodes = _nodes_by_step(request)
    failures, interrupted = [], False
    with open_instance(project) as instance:
        register_tenants(instance, list(project.config.tenants))
        close_dead_runs(workspace, instance)
        for event in internals.execute(_job(request, progress), instance, request.run_id, config | _QUIET, tags):
            if node_id := nodes.get(event.step_key or ""):
                if event.is_step_start:
                    progress.started(node_id)
                elif event.is_step_success:
                    progress.finished(node_id)
            if event.is_step_failure or event.is_run_failure or event.is_resource_init_failure:
                interrupted |= _is_interruption(event)
                failures.append(failure_message(event))
    if request.is_published():
        return
    if interrupted:
        raise KeyboardInterrupt
    causes = list(dict.fromkeys(filter(None, failures))) or ["The run was stopped."]
    more = f"\n… and {len(causes) - _SHOWN_FAILURES} more." if len(causes) > _SHOWN_FAILURES else ""
    raise RunFailed("\n".join(causes[:_SHOWN_FAILURES]) + more, request_id=request.request_id, run_id=request.run_id)


def reconstructable_job(project: Project, plan_name: str | None, nonce: str) -> Any:
    """A job that another process can rebuild. The nonce keeps Dagster from caching a plan that later changes."""
    arguments: Any = (str(project.folder), plan_name, nonce)
    return dg.build_reconstructable_job(__name__, rebuilt_job.__name__, arguments, None, str(project.folder))


def rebuilt_job(folder: str, plan_name: str | None, _nonce: str) -> dg.JobDefinition:
    workspace = Workspace(Project(folder))
    return job_for(Location(workspace), workspace.project.plan(plan_name) if plan_name else None)


def _job(request: Request, progress: Progress) -> Any:
    project, plan = request.workspace.project, request.plan
    if project.config.execution.executor == "in_process":
        return job_for(Location(request.workspace, progress.rows), None if plan.is_adhoc else plan)
    return reconstructable_job(project, None if plan.is_adhoc else plan.name, request.run_id)


def _nodes_by_step(request: Request) -> Mapping[str, str]:
    plan = request.plan
    if plan.is_adhoc:
        return {f"adhoc_sub_query[{node_id}]": node_id for node_id in plan.sub_queries} | {"adhoc_result": RESULT}
    return {op_name(plan.name, node_id): node_id for node_id in (*plan.sub_queries, RESULT)}


def _is_interruption(event: dg.DagsterEvent) -> bool:
    error = getattr(event.event_specific_data, "error", None)
    return bool(error and error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt"))
