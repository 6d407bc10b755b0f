"""More slots, fairness between tenants, and what one request costs.

Slots: 8 sub-queries that each sleep 10 seconds in PostgreSQL, as a whole `nl2sql-assets run`.
Fairness: 20 five-second runs of one tenant are queued through Dagster's API, then one of another tenant.
Cost: 10 requests of two one-row sub-queries and a join on Celery, after one to warm up. Each is a command,
or a call of one `Engine`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.measure import family_cpu_seconds, measure, print_table
from nl2sql_assets import Engine
from tests.support.browser import Ui
from tests.support.cluster import Workers
from tests.support.dagster_api import DagsterApi
from tests.support.projects import COMMAND, write_project
from tests.support.s3 import Minio
from tests.support.servers import Postgres, Redis

_USE_OF_THE_DATABASE = """SELECT sessions, (SELECT count(*) FROM event_logs), pg_database_size(datname)
                          FROM pg_stat_database WHERE datname = current_database()"""


def sleeping(count: int, seconds: float) -> dict:
    query = {"datasource": "db", "sql": f"SELECT 1 AS n FROM pg_sleep({seconds})"}
    return {"sub_queries": {f"q{index}": query for index in range(count)}}


class Rig:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.postgres, self.redis, self.minio = (stack.enter_context(server()) for server in (Postgres, Redis, Minio))

    def project(self, plan: dict, executor: str, **execution: object) -> Path:
        self.instance = self.postgres.new_database()
        config = {"datasources": {"db": {"url": self.postgres.url("postgres")}}}
        if executor == "celery":
            execution |= {"broker_url": self.redis.url, "instance_url": self.instance.url}
            config["storage"] = {"results": self.minio.new_bucket()}
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory())) / "project"
        return write_project(folder, {"p": plan}, execution={"executor": executor, **execution}, **config)


def run(project: Path):
    return measure(COMMAND, "--project", project, "run", "p", "--tenant", "acme")


def slots(rig: Rig) -> None:
    def seconds(executor: str, count: int) -> float:
        project = rig.project(sleeping(8, 10), executor, max_concurrent=count)
        with Workers(project, project.parent) as workers:
            if executor == "celery":
                workers.start(min(count, 2), concurrency=max(count // 2, 1))
            return run(project).seconds

    rows = []
    for executor in ("multiprocess", "celery"):
        one, four = seconds(executor, 1), seconds(executor, 4)
        rows.append([executor, one, four, one / four])
    print_table("8 sub-queries of 10 seconds", ["Executor", "1 slot, s", "4 slots, s", "Times as fast"], rows)


def fairness(rig: Rig) -> None:
    project = rig.project(sleeping(1, 5), "celery", max_runs_per_tenant=2)
    with Workers(project, project.parent) as workers, Ui(project) as ui:
        workers.start(2, concurrency=2)
        api = DagsterApi(ui.dagster.port)

        def turnaround() -> float:
            started = time.monotonic()
            assert api.outcome(api.launch("p", "globex")) == "SUCCESS"
            return time.monotonic() - started

        turnaround()
        alone = turnaround()
        queued = [api.launch("p", "acme") for _ in range(20)]
        beside = turnaround()
        unfinished = sum(api.run(run_id)["endTime"] is None for run_id in queued)
    header = ["Alone, s", "Behind 20 of another tenant, s", "Ratio", "Of the 20, still unfinished"]
    print_table("One tenant's request", header, [[alone, beside, beside / alone, unfinished]])


def cost(rig: Rig) -> None:
    plan = sleeping(2, 0) | {"combine": {"joined": {"join": {"left": "q0", "right": "q1", "keys": ["n"]}}}}
    requests = 10

    def cost_of(ask: Callable[[], object], worker: subprocess.Popen) -> list[float]:
        def counters() -> list[float]:
            [(connections, events, size)] = rig.instance.run(_USE_OF_THE_DATABASE)
            cpu = [family_cpu_seconds(process.pid) for process in (worker, rig.postgres.process)]
            return [time.perf_counter(), sum(os.times()[:4]), *cpu, connections, events, size / 1000]

        ask()
        before = counters()
        for _ in range(requests):
            ask()
        return [(after - earlier) / requests for earlier, after in zip(before, counters(), strict=True)]

    project = rig.project(plan, "celery")
    with Workers(project, project.parent) as workers:
        [worker] = workers.start(1, concurrency=2)
        rows = [["The command", *cost_of(partial(run, project), worker)]]
        with Engine.load(project) as engine:
            rows.append(["A warm `Engine`", *cost_of(partial(engine.run, "p", tenant="acme"), worker)])
    header = ["", "Seconds", "Launcher CPU s", "Worker CPU s", "PostgreSQL CPU s"]
    print_table("One small request on Celery", [*header, "Connections", "Events", "Database kB"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (slots, fairness, cost)}
    with ExitStack() as servers:
        shared = Rig(servers)
        for chosen in sys.argv[1:] or parts:
            parts[chosen](shared)
