"""Small things that we need from outside Dagster's public API."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import dagster as dg
import sqlalchemy as sa
from dagster._core.definitions.job_base import IJob, InMemoryJob
from dagster._core.definitions.reconstruct import ReconstructableJob
from dagster._core.events import EngineEventData
from dagster._core.execution.api import execute_run_iterator
from dagster._core.execution.context.system import IStepContext
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.objects import StepFailureData, UserFailureData
from dagster._core.execution.plan.state import KnownExecutionState
from dagster._core.execution.retries import RetryMode
from dagster._core.instance.ref import InstanceRef
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.storage.event_log import SqlEventLogStorage, SqlEventLogStorageMetadata
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from dagster._core.storage.runs import RunStorageSqlMetadata
from dagster._core.storage.schedules import ScheduleStorageSqlMetadata
from dagster._core.storage.sql import stamp_alembic_rev
from dagster._grpc.types import ExecuteStepArgs
from dagster._serdes import pack_value

from nl2sql_assets.orchestration.defs.names import LOCATION_NAME

RETRIES = RetryMode.ENABLED


def report_event(
    instance: dg.DagsterInstance, run: dg.DagsterRun, step_key: str | None, message: str, metadata: Mapping[str, Any]
) -> None:
    """The run page shows its fields, and it costs a third of an asset observation."""
    instance.report_engine_event(message, run, EngineEventData(metadata=metadata), step_key=step_key)


def execute(
    job: dg.JobDefinition | IJob,
    instance: dg.DagsterInstance,
    run_id: str,
    run_config: Mapping[str, Any],
    tags: Mapping[str, str],
) -> Iterator[dg.DagsterEvent]:
    """Run a job here. Unlike the public calls, this takes a run id and lets the UI re-execute the run."""
    runnable = InMemoryJob(job) if isinstance(job, dg.JobDefinition) else job
    definition = runnable.get_definition()
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(LOCATION_NAME), "__repository__")
    run = instance.create_run_for_job(
        definition,
        run_id=run_id,
        run_config=run_config,
        tags={**definition.run_tags, **tags},
        remote_job_origin=RemoteJobOrigin(repository, definition.name),
    )
    return execute_run_iterator(runnable, run, instance)


def is_complete(active: ActiveExecution) -> bool:
    # A property in Dagster 1.13.27, and a method in 1.13.33.
    answer: Any = active.is_complete
    return bool(answer() if callable(answer) else answer)


def stored_events(instance: dg.DagsterInstance, run_id: str) -> list[str]:
    """The run's events, as the JSON that is stored."""
    storage = cast(SqlEventLogStorage, instance.event_log_storage)
    log = SqlEventLogStorageTable
    with storage.run_connection(run_id) as connection:
        return list(connection.scalars(sa.select(log.c.event).where(log.c.run_id == run_id).order_by(log.c.id)))


def step_failure(step_context: IStepContext, message: str) -> dg.DagsterEvent:
    """Log the failure of a step that cannot do so itself."""
    data = StepFailureData(error=None, user_failure_data=UserFailureData("worker", message))
    return dg.DagsterEvent.step_failure_event(step_context, data)


def step_arguments(
    job: ReconstructableJob, run: dg.DagsterRun, step_key: str, known_state: str, instance_ref: InstanceRef
) -> dict[str, Any]:
    """What dagster-celery's task takes to run one step."""
    arguments = ExecuteStepArgs(
        job_origin=job.get_python_origin(),
        run_id=run.run_id,
        step_keys_to_execute=[step_key],
        instance_ref=instance_ref,
        retry_mode=RETRIES.for_inner_plan(),
        known_state=dg.deserialize_value(known_state, KnownExecutionState),
    )
    return {"execute_step_args_packed": pack_value(arguments), "executable_dict": job.to_dict()}


def create_postgres_tables(connection: sa.Connection) -> None:
    from dagster_postgres.run_storage import run_storage

    for tables in (RunStorageSqlMetadata, SqlEventLogStorageMetadata, ScheduleStorageSqlMetadata):
        tables.create_all(connection)
    stamp_alembic_rev(run_storage.pg_alembic_config(run_storage.__file__), connection)


def record_data_migrations(instance: Any) -> None:
    """Dagster uses its faster queries only once these are marked as done. Its own commands print progress bars."""
    instance.event_log_storage.reindex_events()
    instance.event_log_storage.reindex_assets()
    for storage in (instance.run_storage, instance.schedule_storage):
        storage.migrate()
        storage.optimize()
