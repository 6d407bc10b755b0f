"""A project as Dagster definitions."""

import logging
import os
import re
from collections.abc import Sequence
from itertools import chain

import dagster as dg

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration.defs.assets import broken_plan_asset, plan_assets, source_assets
from nl2sql_assets.orchestration.defs.automation import plan_schedule, purge_schedule, tenant_sensor
from nl2sql_assets.orchestration.defs.jobs import adhoc_job, plan_job
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.resources import resources
from nl2sql_assets.orchestration.versions import is_tested
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.validation import check_plan
from nl2sql_assets.storage.workspace import Workspace


def build_definitions(project_dir: str | os.PathLike[str]) -> dg.Definitions:
    """The project's assets, jobs, schedules and sensor, to merge into a code location of your own."""
    workspace = Workspace(Project(project_dir))
    if workspace.project.config.execution.executor == "celery" and is_tested():
        # The project's workers take steps from our executor alone.
        from nl2sql_assets.orchestration.embedded.location import EmbeddedLocation

        return project_definitions(EmbeddedLocation(workspace, is_own=False))
    return project_definitions(Location(workspace, is_own=False))


def project_definitions(location: Location) -> dg.Definitions:
    plans, problems = load_plans(location.workspace.project)
    return dg.Definitions.merge(
        plan_definitions(location, plans),
        dg.Definitions(
            assets=[broken_plan_asset(location.names, name, problem) for name, problem in problems.items()],
            jobs=[adhoc_job(location)],
            schedules=[purge_schedule(location)],
            sensors=[tenant_sensor(location)],
            # For assets materialized outside a job. In another team's location that choice is theirs.
            executor=location.executor(plans) if location.is_own else None,
        ),
    )


def plan_definitions(location: Location, plans: Sequence[Plan]) -> dg.Definitions:
    project = location.workspace.project
    assets = {plan.name: plan_assets(location, plan) for plan in plans}
    jobs = [plan_job(location, plan, assets[plan.name]) for plan in plans]
    return dg.Definitions(
        assets=[*source_assets(project, plans), *chain.from_iterable(assets.values())],
        jobs=jobs,
        schedules=[plan_schedule(location, plan, job) for plan, job in zip(plans, jobs, strict=True) if plan.schedule],
        resources=resources(location),
    )


def job_for(location: Location, plan: Plan | None) -> dg.JobDefinition:
    """One saved plan's job, or with None the ad-hoc one, without the cost of loading the others."""
    if plan is None:
        return adhoc_job(location)
    return plan_job(location, plan, plan_assets(location, plan))


def load_plans(project: Project) -> tuple[list[Plan], dict[str, str]]:
    """The saved plans that load, and by name what is wrong with the others."""
    plans = []
    problems: dict[str, str] = {}
    files = project.plan_files()
    for name in files:
        try:
            plan = project.plan(name, files)
            check_plan(project, plan)
            plans.append(plan)
        except ConfigError as error:
            logging.getLogger(__name__).warning("%s", error)
            key = re.sub(r"\W", "_", name, flags=re.ASCII)
            problems[key] = f"{problems.get(key, '')} {error}".strip()
    return plans, problems
