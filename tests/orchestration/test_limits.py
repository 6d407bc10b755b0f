"""A request that goes past a limit, or is told to stop, ends cleanly under each executor on one machine."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from nl2sql_assets import Engine, RunFailed
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project
from tests.support.gate import Gate
from tests.support.projects import COMMAND, write_project
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

ENDLESS_ROWS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, randomblob(200) FROM n"
MANY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100000) SELECT i, 1 AS k FROM n"
SOURCES = {name: {"datasource": "db", "sql": MANY} for name in "ab"}
RUNAWAYS = {
    "extraction": {"sub_queries": {"a": {"datasource": "db", "sql": ENDLESS_ROWS}}},
    "join": {"sub_queries": SOURCES, "combine": {"c": {"join": {"left": "a", "right": "b", "keys": ["k"]}}}},
    "sql": {"sub_queries": SOURCES, "combine": {"c": {"sql": "SELECT * FROM a, b"}}},
}
SMALL = {"sub_queries": {"a": {"datasource": "db", "sql": "SELECT 1"}}}


def project(folder, database, plan=None, **config):
    return write_project(folder, {"p": plan or SMALL}, datasources={"db": {"url": database.url}}, **config)


def leftovers(folder):
    return [*(folder / ".nl2sql").glob("scratch/*"), *(folder / ".nl2sql").glob("results/**/*result*")]


def run_statuses(folder):
    with open_instance(Project(folder)) as instance:
        return [run.status.value for run in instance.get_runs()]


def gated(gate, **plan):
    return {"sub_queries": {"a": {"datasource": "db", "sql": f"SELECT 1 AS n WHERE {gate.PASSED}"}}, **plan}


@pytest.fixture
def gate(postgres):
    with closing(Gate(postgres)) as held:
        yield held


@pytest.mark.parametrize(
    ("runaway", "executor"),
    [*((name, "in_process") for name in RUNAWAYS), pytest.param("sql", "multiprocess", marks=pytest.mark.slow)],
)
def test_a_request_that_writes_too_much_fails_and_leaves_no_file(tmp_path, sqlite, runaway, executor):
    project(tmp_path, sqlite, RUNAWAYS[runaway], limits={"scratch_mb": 5}, execution={"executor": executor})
    with Engine.load(tmp_path) as engine, pytest.raises(RunFailed, match=r"limits\.scratch_mb \(5\)") as failed:
        engine.run("p", tenant="acme")
    assert [error.code for error in failed.value.errors] == ["limit_exceeded"]
    assert (leftovers(tmp_path), run_statuses(tmp_path)) == ([], ["FAILURE"])


def test_files_that_are_each_small_count_together(tmp_path, sqlite):
    query = {"datasource": "db", "sql": "SELECT randomblob(400000)"}
    project(tmp_path, sqlite, {"sub_queries": dict.fromkeys("abc", query)}, limits={"scratch_mb": 1})
    with Engine.load(tmp_path) as engine, pytest.raises(RunFailed, match="scratch_mb"):
        engine.run("p", tenant="acme")


@pytest.mark.parametrize("executor", ["in_process", pytest.param("multiprocess", marks=pytest.mark.slow)])
def test_a_timeout_stops_the_query_and_a_tenants_own_limit_comes_first(tmp_path, gate, executor):
    tenants = {"acme": {"limits": {"timeout_seconds": 3}}, "globex": {"limits": {"memory_mb": 900}}}
    limits = {"timeout_seconds": 600, "scratch_mb": 7}
    project(tmp_path, gate.database, gated(gate), tenants=tenants, limits=limits, execution={"executor": executor})
    assert Project(tmp_path).caller("globex").limits.model_dump(exclude_none=True) == {**limits, "memory_mb": 900}
    with Engine.load(tmp_path) as engine:
        engine.run(SMALL, tenant="globex")
        with pytest.raises(RunFailed, match=r"^The request took longer than limits\.timeout_seconds \(3\)"):
            engine.run("p", tenant="acme", request_id="r")
        gate.wait_for(0)
        assert engine.status("r", tenant="acme").state == "failed"


def test_a_timeout_ends_the_wait_for_a_slot(tmp_path, gate):
    project(tmp_path, gate.database, gated(gate), execution={"max_runs_per_tenant": 1})
    with Engine.load(tmp_path) as patient, ThreadPoolExecutor(1) as pool:
        first = pool.submit(patient.run, "p", tenant="acme")
        gate.wait_for(1)
        project(tmp_path, gate.database, execution={"max_runs_per_tenant": 1}, limits={"timeout_seconds": 0.3})
        with pytest.raises(RunFailed, match="timeout_seconds"):
            Engine.load(tmp_path).run(SMALL, tenant="acme")
        gate.open()
        assert first.result().terminal_results["a"].rows == [[1]]


@pytest.mark.parametrize(
    ("how", "executor"),
    [pytest.param("cancel", "multiprocess", marks=pytest.mark.slow), ("terminate", "in_process")],
)
@pytest.mark.embedded
def test_a_cancel_or_dagsters_terminate_stops_a_run_that_can_be_resumed(tmp_path, gate, monkeypatch, how, executor):
    # So that a step's own process learns of the cancel before the launcher does.
    monkeypatch.setattr("nl2sql_assets.runtime.supervision._WATCH_SECONDS", 600)
    project(tmp_path, gate.database, gated(gate), execution={"executor": executor})
    with Engine.load(tmp_path) as engine, ThreadPoolExecutor(1) as pool:
        running = pool.submit(engine.run, "p", tenant="acme", request_id="r")
        gate.wait_for(1)
        if how == "cancel":
            Engine.load(tmp_path).cancel("r", tenant="acme")
        else:
            with open_instance(Project(tmp_path)) as instance:
                instance.run_launcher.terminate(instance.get_runs()[0].run_id)
        assert [error.code for error in running.exception().errors] == ["cancelled"]
        gate.wait_for(0)
        assert (engine.status("r", tenant="acme").state, run_statuses(tmp_path)) == ("cancelled", ["CANCELED"])
    gate.open()
    project(tmp_path, gate.database, gated(gate))
    assert Engine.load(tmp_path).resume("r", tenant="acme").terminal_results["a"].rows == [[1]]


def test_a_signal_stops_a_combine(tmp_path, sqlite):
    project(tmp_path, sqlite, RUNAWAYS["sql"], limits={"scratch_mb": 2000})
    command = [COMMAND, "--project", tmp_path, "run", "p", "--tenant", "acme", "--request-id", "r"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        stored = tmp_path / ".nl2sql" / "results" / "acme" / "r"
        wait_until(lambda: len(list(stored.glob("*.parquet"))) == 2 and leftovers(tmp_path), "the combine")
        running.send_signal(signal.SIGTERM)
        assert (running.communicate(timeout=60)[1].strip(), running.returncode) == ("Interrupted.", 130)
    assert leftovers(tmp_path) == []


def test_a_misspelt_name_in_a_combine_does_not_wait_for_the_extraction(tmp_path, gate):
    project(tmp_path, gate.database, gated(gate, combine={"c": {"sql": "SELECT nn FROM a"}}))
    with Engine.load(tmp_path) as engine, pytest.raises(RunFailed, match="nn") as failed:
        engine.run("p", tenant="acme")
    assert [(error.code, error.node_id) for error in failed.value.errors] == [("combine_error", "c")]
    gate.wait_for(0)
