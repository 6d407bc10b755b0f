"""Running admitted requests as Dagster runs, from this process. What runs can share is kept warm between them."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import dagster as dg

from nl2sql_assets.errors import Nl2sqlError, Stopped, StoreError
from nl2sql_assets.orchestration.defs.build import job_for
from nl2sql_assets.orchestration.defs.history import RunHistory
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.names import (
    HOLDER_TAG,
    PARTITION_TAG,
    REQUEST_TAG,
    RESULT,
    RIGHTS_TAG,
    UNTRUSTED_TAG,
    Names,
)
from nl2sql_assets.orchestration.defs.run_config import config_for
from nl2sql_assets.orchestration.defs.runs import run_requests
from nl2sql_assets.orchestration.defs.storage import home_of, storage_errors
from nl2sql_assets.orchestration.events import failure_message
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.orchestration.versions import is_tested
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.supervision import INTERRUPTED, Supervisor
from nl2sql_assets.storage.workspace import Workspace

# The caller reports the outcome; the event log still gets everything.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Launcher:
    """Any number of threads may share one."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._location = own_location(workspace, follows_config=False)
        self._names = self._location.names
        self._instance: dg.DagsterInstance | None = None
        # By saved plan's name, with the plan that it was built from. None is the ad-hoc job.
        self._jobs: dict[str | None, tuple[Plan | None, dg.JobDefinition]] = {}
        self._lock = threading.Lock()

    @property
    def instance(self) -> dg.DagsterInstance:
        project = self._workspace.project
        with self._lock:
            # An open SQLite file would go on taking events after its folder was deleted.
            if self._instance is None or not (home_of(project) / "dagster.yaml").exists():
                self._instance = open_instance(project)
                with storage_errors(project):
                    self._names.register_tenants(self._instance, project.tenant_ids)
            return self._instance

    @property
    def history(self) -> RunHistory:
        return RunHistory(self._workspace, self.instance)

    def job(self, plan: Plan | None) -> dg.JobDefinition:
        name = plan.name if plan else None
        with self._lock:
            if name not in self._jobs or self._jobs[name][0] is not plan:
                self._jobs[name] = plan, job_for(self._location, plan)
            return self._jobs[name][1]

    def launch(self, supervisor: Supervisor) -> None:
        """Returns when the run has ended. If nothing was published, the request's record says why."""
        try:
            _off_this_thread(lambda: self._run(supervisor), lambda: supervisor.halt(Stopped(INTERRUPTED)))
        except StoreError:
            # Some history is lost then, but the request is whole.
            if not supervisor.request.is_published():
                raise

    def close(self) -> None:
        with self._lock:
            if self._instance is not None:
                self._instance.dispose()
                self._instance = None

    def _run(self, supervisor: Supervisor) -> None:
        request, instance = supervisor.request, self.instance
        causes = []
        with storage_errors(request.project), run_requests(self._workspace, instance, request.run_id) as requests:
            requests.hand_over(supervisor)
            self._names.register_tenant(instance, request.tenant_id)
            self.history.close_dead_runs()
            for event in self._execute(request, instance):
                node_id = _node_of(self._names, request.plan, event.step_key or "")
                if node_id and event.is_step_start:
                    supervisor.progress.started(node_id)
                elif node_id and event.is_step_success:
                    supervisor.progress.finished(node_id)
                elif event.is_step_failure or event.is_run_failure or event.is_resource_init_failure:
                    causes.append(failure_message(event))
        if causes:
            # Steps record their own errors, unless they die first or fail outside our code.
            supervisor.fail_unless_explained(Nl2sqlError(next(filter(None, causes), "The run failed.")))

    def _execute(self, request: Request, instance: dg.DagsterInstance) -> Iterable[dg.DagsterEvent]:
        saved = None if request.plan.is_adhoc else request.plan
        config, tags = config_for(request) | _QUIET, _tags(request)
        if not is_tested():
            # Dagster's only public way to choose a run's id. It runs one step at a time, in this process.
            job = self.job(saved)
            return job.execute_in_process(
                config, instance, raise_on_error=False, run_id=request.run_id, tags=tags
            ).all_events
        from nl2sql_assets.orchestration.embedded.internals import execute

        if request.project.config.execution.executor == "in_process":
            return execute(self.job(saved), instance, request.run_id, config, tags)
        rebuilt = reconstructable_job(request.project, saved.name if saved else None, request.run_id)
        return execute(rebuilt, instance, request.run_id, config, tags)


def own_location(workspace: Workspace, *, follows_config: bool = True) -> Location:
    """For the runs that this package starts itself."""
    if not is_tested():
        return Location(workspace, is_own=True, follows_config=follows_config)
    from nl2sql_assets.orchestration.embedded.location import EmbeddedLocation

    return EmbeddedLocation(workspace, is_own=True, follows_config=follows_config)


def reconstructable_job(project: Project, plan_name: str | None, nonce: str) -> Any:
    """A job that another process can rebuild. The nonce keeps Dagster from caching a plan that later changes."""
    arguments: Any = (str(project.folder), plan_name, nonce)
    return dg.build_reconstructable_job(__name__, rebuilt_job.__name__, arguments, None, str(project.folder))


def rebuilt_job(folder: str, plan_name: str | None, _nonce: str) -> dg.JobDefinition:
    workspace = Workspace(Project(folder, tolerant=True))
    return job_for(own_location(workspace), workspace.project.plan(plan_name) if plan_name else None)


def _off_this_thread(work: Callable[[], None], interrupt: Callable[[], None]) -> None:
    """In the main thread Dagster would replace the host's signal handlers, and it cannot share one with asyncio."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="nl2sql-run", daemon=True)
    thread.start()
    try:
        outcome.exception()
    except BaseException:
        # A signal handler has raised in this thread.
        interrupt()
        outcome.exception()
        raise
    outcome.result()


def _tags(request: Request) -> dict[str, str]:
    tags = {PARTITION_TAG: request.tenant_id, REQUEST_TAG: request.request_id, HOLDER_TAG: request.run_id}
    if request.caller.untrusted:
        tags[UNTRUSTED_TAG] = "true"
    if request.caller.user:
        tags[RIGHTS_TAG] = f"{request.request_id}/{request.run_id}"
    return tags


def _node_of(names: Names, plan: Plan, step_key: str) -> str | None:
    op, _, fanned = step_key.rpartition(".")[2].removesuffix("]").partition("[")
    if fanned or op == names.of("adhoc_result"):
        return fanned or RESULT
    steps = [RESULT] if plan.fans_out else [*plan.sub_queries, RESULT]
    return next((node_id for node_id in steps if names.op(plan.name, node_id) == op), None)
