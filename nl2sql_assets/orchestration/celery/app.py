"""The Celery settings and lease names that launchers and workers share."""

from typing import Any

from celery.backends.redis import RedisBackend

from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime.executors import broker_url

QUEUE = "dagster"
WORKER_PREFIX = "worker/"


class PolledOutcomes(RedisBackend):
    def on_task_call(self, producer: Any, task_id: str) -> None:
        """Does not subscribe: launchers poll, and unsubscribing from a dead broker fails inside a finalizer."""


def step_lease(task_id: str) -> str:
    """Taken by the worker that runs the task, and released by the launcher once it has the outcome."""
    return f"step/{task_id}"


def app_arguments(project: Project) -> dict[str, Any]:
    broker = broker_url(project)
    settings = {
        "task_default_queue": QUEUE,
        # A busy worker must not sit on steps that another could run, or take them down with it.
        "worker_prefetch_multiplier": 1,
        "worker_disable_prefetch": True,
        # Outcomes hold Dagster events, which the launcher has read within a second.
        "result_expires": 3600,
        "broker_transport_options": {"max_retries": 3, "interval_max": 1, "socket_connect_timeout": 10},
        "result_backend_transport_options": {"retry_policy": {"max_retries": 5}},
        "redis_socket_timeout": 30,
        "broker_connection_retry_on_startup": True,
    }
    return {"broker": broker, "backend": f"{__name__}:{PolledOutcomes.__name__}+{broker}", "config_source": settings}
