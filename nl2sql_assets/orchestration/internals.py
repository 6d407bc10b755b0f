"""All that we need from outside Dagster's public API. An upgrade of Dagster is checked against this file."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from dagster._core.definitions.job_base import IJob, InMemoryJob
from dagster._core.events import EngineEventData
from dagster._core.execution.api import execute_run_iterator
from dagster._core.execution.retries import RetryMode
from dagster._core.executor.in_process import InProcessExecutor
from dagster._core.executor.multiprocess import MultiprocessExecutor
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._utils.interrupts import capture_interrupts

LOCATION_NAME = "nl2sql_assets"
RETRIES = RetryMode.ENABLED


def report_event(
    instance: dg.DagsterInstance, run: dg.DagsterRun, step_key: str | None, message: str, metadata: Mapping[str, Any]
) -> None:
    """The run page shows its fields, and it costs a third of an asset observation."""
    instance.report_engine_event(message, run, EngineEventData(metadata=metadata), step_key=step_key)


def in_process_executor() -> dg.Executor:
    return InProcessExecutor(retries=RETRIES)


def multiprocess_executor(max_concurrent: int | None, preload: list[str]) -> dg.Executor:
    return MultiprocessExecutor(
        retries=RETRIES, max_concurrent=max_concurrent, start_method="forkserver", explicit_forkserver_preload=preload
    )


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
    with capture_interrupts():
        run = instance.create_run_for_job(
            definition,
            run_id=run_id,
            run_config=run_config,
            tags={**definition.run_tags, **tags},
            remote_job_origin=RemoteJobOrigin(repository, definition.name),
        )
        yield from execute_run_iterator(runnable, run, instance)
