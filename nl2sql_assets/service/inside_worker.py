"""What runs inside one of the service's worker processes. The service itself never imports this."""

import gc
from functools import cache
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from nl2sql_assets.combine import run as combine
from nl2sql_assets.engine.runner import Runner
from nl2sql_assets.project.loading import plan_from_mapping
from nl2sql_assets.runtime.admission import load
from nl2sql_assets.runtime.request import unknown_request
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.storage.state.requests import RunKey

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


def warm_up(folder: Path) -> None:
    runner = _runners(folder).current()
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


def close_run(folder: Path, run_id: str) -> None:
    _runners(folder).current().launcher.history.close(run_id)


def run(folder: Path, key: RunKey) -> None:
    runner = _runners(folder).current()
    record = runner.workspace.requests.of_run(key)
    request = load(runner.workspace, runner.plans.of_record(record), key) if record else None
    if request is None:
        raise unknown_request(key.tenant_id, key.request_id)
    runner.execute(request)
    if request.project.config.execution.executor == "in_process":
        # A stop or a large result ends the combine's process, and the next tenant should not wait for a new one.
        combine.warm_up(request.plan)


class _Runners:
    """One runner for as long as the config stays as it is."""

    def __init__(self, folder: Path) -> None:
        self._project = LiveProject(folder, uses_tokens=False)
        self._runner = Runner(self._project.current().workspace)

    def current(self) -> Runner:
        workspace = self._project.current().workspace
        if workspace is not self._runner.workspace:
            self._runner.close()
            self._runner = Runner(workspace)
        return self._runner


# Kept from one call to the next, by project folder.
_runners = cache(_Runners)
