"""The Python facade: run plans, read results, manage storage."""

import os
from collections.abc import Mapping
from typing import Any, Self

from nl2sql_assets.engine.outcome import RunOutcome
from nl2sql_assets.engine.plans import PlanSource
from nl2sql_assets.engine.runner import Runner
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.retention.settings import check_store_settings
from nl2sql_assets.storage.retention.storage import Storage
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.protocol import ResultStore


class Engine:
    """One engine serves any number of threads. Keep it: its first run is slow, and the later ones are quick."""

    def __init__(self, workspace: Workspace) -> None:
        """Use `Engine.load`."""
        self._runner = Runner(workspace)

    @classmethod
    def load(cls, project_dir: str | os.PathLike[str] | None = None, *, results: ResultStore | None = None) -> Self:
        """Open a project: this folder, else $NL2SQL_PROJECT, else the current one. `results` replaces its store."""
        return cls(open_workspace(project_dir, results))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of connections and files. A program that never calls this loses nothing."""
        self._runner.close()

    def run(
        self,
        plan: PlanSource,
        *,
        tenant: str,
        parameters: Mapping[str, Any] | None = None,
        request_id: str | None = None,
    ) -> RunOutcome:
        """Run a saved plan by name, or an ad-hoc one from a file or a dict. Raises unless it is published."""
        return self._runner.run(self._runner.plans.find(plan), tenant, parameters or {}, request_id)

    def resume(self, request_id: str, *, tenant: str) -> RunOutcome:
        """Finish a failed or killed request, keeping its finished sub-queries."""
        return self._runner.resume(tenant, request_id)

    def results(self, tenant: str) -> ResultReader:
        return self._runner.workspace.reader(tenant)

    @property
    def storage(self) -> Storage:
        return self._runner.storage


def open_workspace(project_dir: str | os.PathLike[str] | None, results: ResultStore | None = None) -> Workspace:
    workspace = Workspace(Project(project_dir), results)
    check_store_settings(workspace)
    return workspace
