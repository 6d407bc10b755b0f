"""Running a plan's combine nodes, and checking them before there are rows.

Both happen in a worker process, as DuckDB cannot always be interrupted or held to a memory limit.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from nl2sql_assets.combine import workers
from nl2sql_assets.combine.job import Combined, Settings, Step, past_memory_limit
from nl2sql_assets.errors import CombineError, LimitExceeded
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.project.split import JoinTest
from nl2sql_assets.storage.artifacts.files import StoredFiles
from nl2sql_assets.storage.artifacts.models import ArtifactRef
from nl2sql_assets.storage.artifacts.parquet import damaged
from nl2sql_assets.stores.guard import store_errors
from nl2sql_assets.streaming.processes import Worker, WorkerFailed
from nl2sql_assets.streaming.stopping import raise_if_stopped, time_limit

_GRAPH = "nl2sql_assets.combine.graph"
_PREPARE = (f"{_GRAPH}:prepare",)
# With no rows to read, only SQL that was made to be slow takes this long.
_MOST_BINDING_SECONDS = 30


def run_combine(
    plan: Plan,
    files: StoredFiles,
    artifacts: Mapping[str, ArtifactRef],
    folder: Path,
    settings: Settings,
    tests: Sequence[JoinTest] = (),
) -> Combined:
    """Everything is written in `folder`, which the caller removes."""
    steps, folder = _steps_of(plan), folder.absolute()
    read = {name for step in steps for name in step.inputs}
    paths = {
        name: _local_file(files, ref, folder / f"{name}.parquet") for name, ref in artifacts.items() if name in read
    }
    with _prepared_worker() as worker:
        watch = _watcher(worker, settings)
        return cast(Combined, worker.call(f"{_GRAPH}:run", steps, settings, paths, folder, tests, watch=watch))


def bind_combine(plan: Plan, schemas: Mapping[str, pa.Schema | None], settings: Settings) -> dict[str, pa.Schema]:
    """The columns of each node whose inputs' columns are known. Reads no rows, and raises what the run would.

    A schema of None is not known, and neither is the type of a column of null type.
    """
    steps = _steps_of(plan)
    known = {name: schema for name, schema in schemas.items() if schema is not None}
    if not any(known.keys() >= set(step.inputs) for step in steps):
        return {}
    return dict(in_worker(f"{_GRAPH}:bind", settings, steps, settings, known))


def in_worker(function: str, settings: Settings, *arguments: object) -> Any:
    """For work on SQL that reads no rows. It is held to the request's memory, and to a time of its own."""
    too_slow = LimitExceeded(f"The SQL took over {_MOST_BINDING_SECONDS} seconds to check. Simplify it.")
    with _prepared_worker() as worker, time_limit(_MOST_BINDING_SECONDS, too_slow):
        return worker.call(function, *arguments, watch=_watcher(worker, settings))


def warm_up() -> None:
    """Starts what a combine needs, and returns at once."""
    workers.pool.warm_up(_PREPARE)


def _steps_of(plan: Plan) -> list[Step]:
    return [Step(name, plan.combine[name], plan.inputs(name), plan.is_statement) for name in plan.combine_order()]


@contextmanager
def _prepared_worker() -> Iterator[Worker]:
    try:
        with workers.pool.worker() as worker:
            worker.prepare(_PREPARE)
            # So that the libraries' own memory is not counted against the request.
            worker.wait_until_prepared()
            yield worker
    except WorkerFailed as failure:
        raise CombineError(
            f"The combine failed: {failure}. If the machine ran out of memory, set limits.memory_mb."
        ) from None


def _watcher(worker: Worker, settings: Settings) -> Callable[[], None]:
    return worker.memory_watch(settings.memory_limit_mb, past_memory_limit(settings.memory_limit_mb or 0))


def _local_file(files: StoredFiles, ref: ArtifactRef, copy: Path) -> Path:
    """The worker gets a path, as a store may be an object that only this process has."""
    if local_path := getattr(files.results, "local_path", None):
        # Opening it checks its size.
        with files.seekable(ref.uri, ref.bytes):
            return Path(local_path(ref.uri)).absolute()
    with store_errors("write to the scratch folder"), closing(files.chunks(ref.uri)) as chunks, copy.open("wb") as file:
        for chunk in chunks:
            raise_if_stopped()
            file.write(chunk)
        if file.tell() != ref.bytes:
            raise damaged(ref.uri, f"it has {file.tell()} bytes instead of {ref.bytes}")
    return copy
