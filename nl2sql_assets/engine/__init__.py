"""The Python facade: run plans, read results, manage storage."""

import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from nl2sql_assets.engine.outcome import RunOutcome
from nl2sql_assets.engine.plans import PlanSource
from nl2sql_assets.engine.runner import Runner
from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.retention.settings import check_store_settings
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.protocol import ResultStore

if TYPE_CHECKING:
    from nl2sql_assets.catalog.models import Catalog, Values
    from nl2sql_assets.engine.asking import AskedPlan, Asking, CheckReport
    from nl2sql_assets.engine.queue import RequestQueue
    from nl2sql_assets.runtime.status import Status


class Engine:
    """One engine serves any number of threads. Keep it: its first run is slow, and the later ones are quick."""

    def __init__(self, workspace: Workspace) -> None:
        """Use `Engine.load`."""
        self._runner = Runner(workspace)
        self._queue: RequestQueue | None = None
        self._lock = threading.Lock()

    @classmethod
    def load(cls, project_dir: str | os.PathLike[str] | None = None, *, results: ResultStore | None = None) -> Self:
        """Open a project: this folder, else $NL2SQL_PROJECT, else the current one. `results` replaces its store."""
        return cls(open_workspace(project_dir, results))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for submitted requests, and let go of connections. A program that never calls this loses nothing."""
        with self._lock:
            queue, self._queue = self._queue, None
        if queue is not None:
            queue.close()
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

    def submit(
        self,
        plan: "AskedPlan",
        *,
        tenant: str,
        parameters: Mapping[str, Any] | None = None,
        request_id: str | None = None,
    ) -> "Status":
        """Queue a plan that is not trusted, a saved one's name or a dict, and return at once."""
        return self._asking(tenant).submit(plan, parameters, request_id)

    def status(self, request_id: str, *, tenant: str, wait_seconds: float = 0) -> "Status":
        """What has become of a request, however it was started. Waits up to this long for it to end."""
        return self._asking(tenant).status(request_id, wait_seconds)

    def cancel(self, request_id: str, *, tenant: str) -> "Status":
        """Stop a request, in whichever process it runs."""
        return self._asking(tenant).cancel(request_id)

    def check(self, plan: "AskedPlan", *, tenant: str, parameters: Mapping[str, Any] | None = None) -> "CheckReport":
        """Whether `submit` would take the plan, and its nodes' columns. No row is read."""
        return self._asking(tenant).check(plan, parameters)

    def catalog(self, tenant: str, search: str = "") -> "Catalog":
        """The tables and saved plans that this tenant's submitted plans may use."""
        return self._asking(tenant).catalog(search)

    def values(self, column: str, like: str = "", *, tenant: str) -> "Values":
        """Up to 20 of the tenant's values in datasource.table.column, those nearest to `like` first."""
        return self._asking(tenant).values(column, like)

    def results(self, tenant: str) -> ResultReader:
        return self._runner.workspace.reader(tenant)

    @property
    def storage(self) -> Storage:
        return self._runner.storage

    def _asking(self, tenant_id: str) -> "Asking":
        from nl2sql_assets.engine.asking import Asking
        from nl2sql_assets.engine.queue import RequestQueue, Threads, worker_count

        workspace = self._runner.workspace
        with self._lock:
            if self._queue is None:
                self._queue = RequestQueue(lambda: workspace, Threads(self._runner))
                self._queue.size = worker_count(workspace.project)
            return Asking(
                workspace, self._runner.plans, self._queue, workspace.project.caller(tenant_id, untrusted=True)
            )


def open_workspace(project_dir: str | os.PathLike[str] | None, results: ResultStore | None = None) -> Workspace:
    workspace = Workspace(Project(project_dir), results)
    check_store_settings(workspace)
    return workspace
