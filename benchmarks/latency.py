"""What a person waits for: small requests through a warm `Engine`.

    python -m benchmarks.latency [warm] [threads] [side_by_side]

warm: the demo's `revenue`, by this checkout and by the release, each in a process of its own and on its own demo.
They take turns for five rounds, and the median counts. The work alone is the same request without Dagster: admitted,
extracted one sub-query after another, combined, published and previewed.
threads: 8 threads run 200 requests for 4 tenants through one engine, and every row is checked.
side_by_side: four sub-queries that each sleep 3 seconds on PostgreSQL.
"""

import json
import logging
import statistics
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import RELEASE, ROOT, measure, print_table, released_source
from nl2sql_assets import Engine
from nl2sql_assets.demo.project import ensure_demo
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.engine.outcome import outcome_of
from nl2sql_assets.runtime.admission import Ask, admit
from nl2sql_assets.runtime.extraction import extract, store_extracted
from nl2sql_assets.runtime.publication import make_results, publish
from nl2sql_assets.runtime.supervision import Supervisor
from tests.support.projects import write_project
from tests.support.servers import Postgres

# Uses only what both versions have.
_WARM_RUNS = """
import json, pathlib, sys, time
from nl2sql_assets import Engine
from nl2sql_assets.demo.project import ensure_demo

folder, count = ensure_demo(pathlib.Path(sys.argv[1])), int(sys.argv[2])
engine, seconds = Engine.load(folder), []
def home_bytes():
    # Closing moves SQLite's write-ahead logs into their files.
    getattr(engine, "close", lambda: None)()
    return sum(path.stat().st_size for path in (folder / ".nl2sql/dagster").rglob("*") if path.is_file())
rows = engine.run("revenue", tenant="acme").terminal_results["top_genres"].rows
before = home_bytes()
for _ in range(count + 1):
    started = time.perf_counter()
    engine.run("revenue", tenant="acme")
    seconds.append(time.perf_counter() - started)
print(json.dumps({"seconds": seconds[1:], "kB": (home_bytes() - before) / len(seconds) / 1000, "rows": rows}))
"""


class _NoEvents:
    def emit(self, *event: object) -> None:
        pass


def work_alone(folder: Path, count: int) -> list[float]:
    workspace = open_workspace(ensure_demo(folder))
    plan, events, seconds = workspace.project.plan("revenue"), _NoEvents(), []
    for _ in range(count + 1):
        started, run_id = time.perf_counter(), str(uuid.uuid4())
        with (
            admit(workspace, Ask(plan, workspace.project.caller("acme"), run_id, run_id)) as request,
            Supervisor(request) as supervisor,
        ):
            for node_id in plan.sub_queries:
                store_extracted(supervisor, node_id, extract(supervisor, node_id, {}, events, print))
            publish(supervisor, make_results(supervisor, None), events)
            outcome_of(workspace, *request.key)
        seconds.append(time.perf_counter() - started)
    return seconds[1:]


def warm(folder: Path) -> None:
    versions = {RELEASE: (released_source(), 4), "This checkout": (ROOT, 20)}
    rounds = {name: [] for name in versions}
    alone = []
    for _ in range(5):
        for name, (source, count) in versions.items():
            script = [sys.executable, "-c", _WARM_RUNS, folder / name, count]
            rounds[name].append(json.loads(measure(*script, cwd=source, env={"PYTHONPATH": str(source)}).stdout))
        alone += work_alone(folder / "alone", 20)
    assert rounds[RELEASE][0]["rows"] == rounds["This checkout"][0]["rows"]
    work, rows = statistics.median(alone), []
    for name, found in rounds.items():
        seconds = statistics.median(each for one in found for each in one["seconds"])
        rows.append([name, f"{seconds:.3f}", seconds / work, round(statistics.mean(one["kB"] for one in found))])
    rows.append(["The work alone", f"{work:.3f}", 1, ""])
    print_table("A warm request", ["", "Seconds", "Times the work alone", "kB left in the Dagster home"], rows)


def threads(folder: Path) -> None:
    tenants = ["a", "b", "c", "d"]
    query = {"datasource": "db", "sql": "SELECT :tenant_id AS tenant, :mark AS mark"}
    plan = {
        "parameters": {"mark": 0},
        "sub_queries": {"one": query, "two": query},
        "combine": {"marks": {"sql": "SELECT tenant, one.mark + two.mark AS marks FROM one JOIN two USING (tenant)"}},
    }
    write_project(folder, {"p": plan}, tenants=dict.fromkeys(tenants), datasources={"db": {"url": "sqlite://"}})
    logging.basicConfig(filename=folder / "host.log", filemode="w")

    def is_right(mark: int) -> bool:
        tenant = tenants[mark % len(tenants)]
        outcome = engine.run("p", tenant=tenant, parameters={"mark": mark})
        return outcome.terminal_results["marks"].rows == [[tenant, 2 * mark]]

    with Engine.load(folder) as engine, ThreadPoolExecutor(8) as pool:
        is_right(0)
        started = time.perf_counter()
        right = sum(pool.map(is_right, range(200)))
        seconds = time.perf_counter() - started
    logging.warning("still logging")
    logs = "still logging" in (folder / "host.log").read_text()
    print_table("8 threads", ["Requests", "Right", "Seconds", "The host's log works"], [[200, right, seconds, logs]])


def side_by_side(folder: Path) -> None:
    def plan(seconds: int) -> dict:
        query = {"datasource": "db", "sql": f"SELECT 1 FROM pg_sleep({seconds})"}
        return {"sub_queries": dict.fromkeys("abcd", query)}

    with Postgres() as postgres:
        write_project(folder, datasources={"db": {"url": postgres.url("postgres")}})
        with Engine.load(folder) as engine:
            engine.run(plan(0), tenant="acme")
            started = time.perf_counter()
            engine.run(plan(3), tenant="acme")
            print_table("Four sub-queries of 3 seconds", ["Seconds"], [[time.perf_counter() - started]])


if __name__ == "__main__":
    for part in sys.argv[1:] or ("warm", "threads", "side_by_side"):
        with tempfile.TemporaryDirectory() as scratch:
            {"warm": warm, "threads": threads, "side_by_side": side_by_side}[part](Path(scratch))
