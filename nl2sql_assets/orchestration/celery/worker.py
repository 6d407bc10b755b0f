"""The worker's side: running steps against its own copy of the project."""

import socket
import uuid
from typing import Any

import dagster as dg
from celery import Task
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

import nl2sql_assets.orchestration.embedded.preload  # noqa: F401
from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.orchestration.celery.app import QUEUE, WORKER_PREFIX, app_arguments, step_lease
from nl2sql_assets.orchestration.embedded.internals import step_arguments
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.orchestration.launcher import reconstructable_job
from nl2sql_assets.storage.workspace import Workspace


def run_worker(workspace: Workspace, concurrency: int | None) -> None:
    project, leases = workspace.project, workspace.leases
    name = f"nl2sql-{uuid.uuid4().hex[:8]}@{socket.gethostname()}"
    # A setup that cannot work fails here, before any step is taken.
    with open_instance(project) as opened:
        instance_ref = opened.get_ref()

    class LocalStep(Task):
        """Hands dagster-celery's task this machine's paths, where it would get the launcher's."""

        def __call__(self, run_id: str, step_key: str, known_state: str, plan_name: str | None) -> Any:
            task_id = self.request.id
            leases.acquire(step_lease(task_id), task_id)
            with leases.keep(step_lease(task_id), task_id, release=False):
                with dg.DagsterInstance.from_ref(instance_ref) as instance:
                    run = instance.get_run_by_id(run_id)
                if run is None or run.is_finished:
                    raise RuntimeError("its execution.instance_url has no such run in progress.")
                try:
                    job = reconstructable_job(project, plan_name, task_id)
                    return self.run(**step_arguments(job, run, step_key, known_state, instance_ref))
                except (Nl2sqlError, dg.DagsterError) as error:
                    reason = str(error).partition("\n")[0]
                raise RuntimeError(f"its copy of the project differs from the launcher's. {reason}")

    app = make_app(app_arguments(project))
    create_task(app, base=LocalStep, typing=False)
    slots = concurrency or project.config.execution.max_concurrent
    options = ["--hostname", name, "--queues", QUEUE, "--loglevel", "WARNING", "--without-gossip", "--without-mingle"]
    leases.acquire(WORKER_PREFIX + name, name)
    with leases.keep(WORKER_PREFIX + name, name):
        app.worker_main(["worker", *options, *(["--concurrency", str(slots)] if slots else [])])
