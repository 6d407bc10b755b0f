"""One Engine in a program that goes on living: many threads, and the host's own settings."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from nl2sql_assets import Engine, StoreError
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project
from tests.support.gate import Gate
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

HOST = """
import asyncio, logging, os, signal, sys
from concurrent.futures import ThreadPoolExecutor
from nl2sql_assets import Engine

logging.basicConfig(filename=sys.argv[2], filemode="w", level=logging.WARNING)
def handler(*_): pass
signal.signal(signal.SIGINT, handler)
signal.signal(signal.SIGTERM, handler)
def settings():
    root = logging.getLogger()
    return dict(os.environ), list(root.handlers), root.level, sys.stdout, signal.getsignal(2), signal.getsignal(15)
before = settings()
replaced = []
signal.signal = lambda *arguments: replaced.append(arguments)

engine = Engine.load(sys.argv[1])
engine.run("p", tenant="acme")
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda _: engine.run("p", tenant="acme"), range(4)))
assert not replaced
async def in_a_loop():
    engine.run("p", tenant="acme")
asyncio.new_event_loop().run_until_complete(in_a_loop())
assert settings() == before, set(os.environ.items()) ^ set(before[0].items())
logging.warning("the log works")
print("stdout works")
"""


def test_a_request_over_two_databases_equals_one_query_over_both(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as both:
        both.execute("ATTACH ? AS desk", [str(tmp_path / "desk.db")])
        both.execute("CREATE TABLE orders (id INTEGER, tenant TEXT, cents INTEGER)")
        both.execute("CREATE TABLE desk.tickets (order_id INTEGER, topic TEXT)")
        both.executemany("INSERT INTO orders VALUES (?, ?, ?)", [(n, "ab"[n % 2], n * 7) for n in range(100)])
        both.executemany("INSERT INTO tickets VALUES (?, ?)", [(n * 3, f"topic {n % 5}") for n in range(50)])
        both.commit()
        totals = "SELECT topic, sum(cents) AS cents FROM {} GROUP BY topic ORDER BY topic"
        expected = both.execute(totals.format("orders JOIN tickets ON id = order_id WHERE tenant = 'a'")).fetchall()
    plan = {
        "sub_queries": {
            "orders": {"datasource": "shop", "sql": "SELECT id, cents FROM orders WHERE tenant = :tenant_id"},
            "tickets": {"datasource": "desk", "sql": "SELECT * FROM tickets"},
        },
        "combine": {
            "troubled": {"join": {"left": "orders", "right": "tickets", "keys": {"id": "order_id"}}},
            "totals": {"sql": totals.format("troubled")},
        },
    }
    datasources = {name: {"url": f"sqlite:///{name}.db"} for name in ("shop", "desk")}
    with Engine.load(write_project(tmp_path, {"p": plan}, tenants={"a": None}, datasources=datasources)) as engine:
        assert engine.run("p", tenant="a").terminal_results["totals"].rows == list(map(list, expected))
    assert len(expected) == 5


@pytest.mark.slow
def test_threads_share_an_engine_and_each_gets_its_own_rows(shop):
    shop.write(numbers={"sql": "SELECT 1 AS n, :tenant_id AS tenant, :least AS mark"})

    def ask(mark):
        tenant = ("acme", "globex")[mark % 2]
        outcome = engine.run("p" if mark % 3 else shop.plan, tenant=tenant, parameters={"least": mark})
        assert outcome.terminal_results["named"].rows == [[1, tenant, mark, "one"]]
        return outcome.run_id

    with shop.engine as engine, ThreadPoolExecutor(8) as pool:
        run_ids = list(pool.map(ask, range(24)))
        # Another connection, as another process would have.
        with open_instance(Project(shop.folder)) as instance:
            assert {run.run_id: run.status.value for run in instance.get_runs()} == dict.fromkeys(run_ids, "SUCCESS")
            for run_id in run_ids:
                types = [entry.dagster_event_type.value for entry in instance.all_logs(run_id) if entry.dagster_event]
                assert types.count("ASSET_MATERIALIZATION") == 3


@pytest.mark.slow
@pytest.mark.parametrize("shared_storage", [False, True])
def test_the_hosts_logging_signals_and_environment_are_left_alone(request, shop, tmp_path, shared_storage):
    execution = {"instance_url": request.getfixturevalue("postgres").url} if shared_storage else {}
    shop.write(results={"memory_budget_mb": 100}, execution=execution)
    command = [sys.executable, "-c", HOST, shop.folder, tmp_path / "host.log"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "stdout works\n", "")
    assert (tmp_path / "host.log").read_text() == "WARNING:root:the log works\n"


@pytest.mark.parametrize(("execution", "at_once"), [({}, 4), ({"max_concurrent": 2}, 2)])
@pytest.mark.embedded
def test_sub_queries_run_side_by_side(tmp_path, postgres, execution, at_once):
    queries = {name: {"datasource": "db", "sql": f"SELECT '{name}' WHERE {Gate.PASSED}"} for name in "abcde"}
    folder = write_project(tmp_path, datasources={"db": {"url": postgres.url}}, execution=execution)
    with Engine.load(folder) as engine, ThreadPoolExecutor(1) as pool, closing(Gate(postgres)) as gate:
        running = pool.submit(engine.run, {"sub_queries": queries}, tenant="acme")
        gate.wait_for(at_once)
        with open_instance(Project(folder)) as instance:
            started = instance.get_run_step_stats(instance.get_runs()[0].run_id)
        assert sum(step.step_key.startswith("adhoc_sub_query") for step in started) == at_once
        gate.open()
        assert {name: page.rows for name, page in running.result().terminal_results.items()} == {
            name: [[name]] for name in queries
        }


def test_a_warm_engine_follows_an_edited_plan(shop):
    with shop.engine as engine:
        assert engine.run("p", tenant="acme").terminal_results["named"].rows == shop.rows
        shop.write(plan={"parameters": {"least": 2}})
        assert engine.run("p", tenant="acme").terminal_results["named"].rows == shop.rows[1:]


@pytest.mark.parametrize("lost", ["state.db", "dagster", "."])
def test_an_engine_recovers_when_its_files_are_deleted(shop, lost):
    with shop.engine as engine:
        engine.run("p", tenant="acme")
        path = shop.folder / ".nl2sql" / lost
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        outcome = engine.run("p", tenant="acme")
    assert outcome.terminal_results["named"].rows == shop.rows
    with open_instance(Project(shop.folder)) as instance:
        assert instance.get_run_by_id(outcome.run_id).is_success


def test_a_full_disk_under_dagsters_home_is_a_store_error_and_passes(shop):
    home = shop.folder / ".nl2sql" / "dagster"
    home.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", home], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    try:
        with shop.engine as engine:
            engine.run("p", tenant="acme")
            (home / "filler").write_bytes(bytes(shutil.disk_usage(home).free))
            with pytest.raises(StoreError, match=r"Dagster's storage failed: .*(full|I/O).* Check the space"):
                engine.run("p", tenant="acme", request_id="r")
            (home / "filler").unlink()
            assert engine.resume("r", tenant="acme").terminal_results["named"].rows == shop.rows
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)


def test_the_homes_settings_hold_in_a_folder_with_brackets(shop):
    assert "[" in str(shop.folder)
    with open_instance(Project(shop.folder)) as instance:
        assert not instance.get_settings("telemetry")["enabled"]
        assert type(instance.compute_log_manager).__name__ == "NoOpComputeLogManager"
