"""The project behind a set of definitions, and how Dagster runs them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration.defs.names import PLAN_TAG, PROJECT_TAG, Names
from nl2sql_assets.orchestration.defs.ownership import project_id
from nl2sql_assets.orchestration.versions import TESTED
from nl2sql_assets.project.config_files import config_version
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.storage.workspace import Workspace


class Location:
    """Runs steps with Dagster's own executors. `embedded` has a faster one."""

    check_result: type[dg.AssetCheckResult] = dg.AssetCheckResult

    def __init__(self, workspace: Workspace, *, is_own: bool, follows_config: bool = True) -> None:
        """`is_own` says that this package started Dagster, and not a deployment of the user's."""
        project = workspace.project
        self.is_own = is_own
        self.names = Names(project.config.name)
        # A home that no other project shares needs no mark, and may then move with its folder.
        is_alone = is_own and not project.config.name and project.config.execution.instance_url is None
        self.project_tags = {} if is_alone else {PROJECT_TAG: project_id(project)}
        self._workspace = workspace
        self._follows_config = follows_config

    @property
    def workspace(self) -> Workspace:
        """Loaded again after the config has changed, so that sensors and schedules follow it."""
        project = self._workspace.project
        if self._follows_config and config_version(project.folder) != project.version:
            self._workspace = Workspace(Project(project.folder), self._workspace.given_store)
        return self._workspace

    def op_tags(self, plan_name: str) -> dict[str, str]:
        return {PLAN_TAG: plan_name, **self.project_tags}

    def executor(self, plans: Sequence[Plan] | None) -> dg.ExecutorDefinition:
        """For these saved plans, or with None for the ad-hoc job."""
        execution = self.workspace.project.config.execution
        if execution.executor == "celery":
            raise ConfigError(f"The celery executor needs Dagster {TESTED}. Install one, or change the executor.")
        # Dagster cannot order the steps that one op fans out to, so those run one at a time.
        if execution.executor == "in_process" or plans is None or any(plan.is_statement for plan in plans):
            return dg.in_process_executor
        return dg.multiprocess_executor.configured({"max_concurrent": execution.max_concurrent})

    def report(self, context: dg.OpExecutionContext, message: str, fields: Mapping[str, Any]) -> None:
        """Writes one of our events to the run's log, in a form that `events_of` reads back."""
        context.log.info(f"{message}\n{json.dumps(fields, default=str)}")
