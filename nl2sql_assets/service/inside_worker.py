"""What runs inside one of the service's worker processes. The service itself never imports this."""

import gc
from contextlib import suppress
from importlib import import_module

import pyarrow as pa

from nl2sql_assets.combine import run as combine
from nl2sql_assets.engine.runner import Runner
from nl2sql_assets.errors import StoreError
from nl2sql_assets.project.config_files import ConfigFiles
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.loading import plan_from_mapping
from nl2sql_assets.storage.state.requests import RequestRecord
from nl2sql_assets.storage.workspace import Workspace

# What a first request would otherwise import.
_MODULES = (
    "nl2sql_assets.sources.sql.source",
    "nl2sql_assets.databases.postgres.reader",
    "nl2sql_assets.databases.mysql.reader",
    "nl2sql_assets.databases.sqlite.reader",
    "sqlglot.dialects.postgres",
    "sqlglot.dialects.mysql",
    "sqlglot.dialects.sqlite",
)
_SAMPLE_PLAN = {
    "sub_queries": {"numbers": {"datasource": "none", "sql": "SELECT 1 AS n"}},
    "combine": {"stacked": {"union": ["numbers"]}, "total": {"sql": "SELECT sum(n) AS n FROM stacked"}},
}


_runner: Runner | None = None


def configure(files: ConfigFiles) -> None:
    global _runner
    earlier, _runner = _runner, Runner(Workspace(Project(files, tolerant=True)))
    if earlier:
        earlier.close()


def warm_up() -> None:
    runner = _configured()
    # The state database may be away just now.
    with suppress(StoreError):
        runner.launcher.history.close_dead_runs()
    runner.launcher.job(None).get_job_snapshot_id()
    for module in _MODULES:
        import_module(module)
    if runner.workspace.project.config.execution.executor == "in_process":
        schemas = {"numbers": pa.schema({"n": pa.int64()})}
        combine.bind_combine(plan_from_mapping(_SAMPLE_PLAN), schemas, combine.Settings({}))
    # What is loaded by now lives to the end, so the collector need not go over it during each request.
    gc.collect()
    gc.freeze()


def close_run(run_id: str) -> None:
    _configured().launcher.history.close(run_id)


def run(record: RequestRecord) -> None:
    runner = _configured()
    runner.execute_queued(record)
    if runner.workspace.project.config.execution.executor == "in_process":
        # A stop or a large result ends the combine's process, and the next tenant should not wait for a new one.
        combine.warm_up()


def _configured() -> Runner:
    assert _runner is not None
    return _runner
