"""The multiprocess executor's way to run a step: in a child of a fork server."""

import multiprocessing
from contextlib import suppress

from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.state import KnownExecutionState
from dagster._core.execution.plan.step import ExecutionStep
from dagster._core.executor.child_process_executor import ChildProcessCrashException
from dagster._core.executor.multiprocess import execute_step_out_of_process

from nl2sql_assets.orchestration.embedded.internals import RETRIES
from nl2sql_assets.orchestration.embedded.scheduling import Events

# Imported once in the fork server, and not again for each step.
_PRELOAD = ["nl2sql_assets.orchestration.embedded.preload"]


def run_in_subprocess(context: PlanOrchestrationContext, step: ExecutionStep, known: KnownExecutionState) -> Events:
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload(_PRELOAD)
    events = execute_step_out_of_process(
        forking,
        context.reconstructable_job,
        context.for_step(step),
        step,
        errors={},
        processes={},
        # Never set: the step's own supervisor learns of a stop.
        term_events={step.key: forking.Event()},
        retries=RETRIES,
        known_state=known,
        repository_load_data=None,
    )
    with suppress(ChildProcessCrashException):
        yield from filter(None, events)
