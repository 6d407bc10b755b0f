"""Several processes at once. Advisory locks hold queries still, so that no test depends on timing."""

import json
import signal
import subprocess
from contextlib import closing

import pytest

from nl2sql_assets import Engine
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project
from tests.support.gate import Gate
from tests.support.projects import COMMAND, cli, write_project
from tests.support.servers import wait_until


@pytest.fixture
def gate(postgres):
    with closing(Gate(postgres)) as held:
        yield held


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(*arguments):
        command = [COMMAND, "--project", tmp_path, *arguments]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def project(folder, gate, queries, combine=None, db=(), **config):
    plan = {
        "parameters": {"mark": "-"},
        "sub_queries": {name: {"datasource": "db", "sql": sql} for name, sql in queries.items()},
        "combine": combine,
    }
    write_project(folder, {"p": plan}, datasources={"db": {"url": gate.database.url, **dict(db)}}, **config)


def rows(process, result_id):
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    return json.loads(out)["terminal_results"][result_id]["rows"]


def has_event(folder, words):
    with open_instance(Project(folder)) as instance:
        return any(words in entry.message for run in instance.get_runs() for entry in instance.all_logs(run.run_id))


def test_overlapping_requests_never_see_each_others_rows(tmp_path, gate, start):
    queries = {
        "a": "SELECT :mark AS m",
        "b": f"SELECT :mark AS m WHERE CASE WHEN :mark = 'slow' THEN {Gate.PASSED} ELSE true END",
    }
    project(tmp_path, gate, queries, {"both": {"union": ["a", "b"]}})
    slow = start("run", "p", "--tenant", "acme", "--param", "mark=slow", "--request-id", "r", "--json")
    gate.wait_for(1)
    refused = cli(tmp_path, "run", "p", "--tenant", "acme", "--request-id", "r")
    assert (refused.returncode, "being run right now" in refused.stderr) == (2, True)
    assert rows(start("run", "p", "--tenant", "acme", "--param", "mark=fast", "--json"), "both") == [["fast"]] * 2
    gate.open()
    assert rows(slow, "both") == [["slow"]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_stops_its_query_and_can_be_resumed(tmp_path, gate, start, how, status):
    project(tmp_path, gate, {"a": f"SELECT 1 WHERE {Gate.PASSED}"})
    running = start("run", "p", "--tenant", "acme", "--request-id", "r")
    gate.wait_for(1)
    running.send_signal(how)
    assert "Traceback" not in running.communicate(timeout=100)[1]
    assert running.returncode == status
    gate.wait_for(0)
    gate.open()
    assert Engine.load(tmp_path).resume("r", tenant="acme").terminal_results["a"].rows == [[1]]
    with open_instance(Project(tmp_path)) as instance:
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS", "FAILURE"]


@pytest.mark.slow
@pytest.mark.embedded
def test_multiprocess_runs_sub_queries_side_by_side_up_to_the_datasources_limit(tmp_path, gate, start):
    queries = {name: f"SELECT '{name}' AS m WHERE {Gate.PASSED}" for name in "abc"}
    execution = {"executor": "multiprocess", "max_concurrent": 3}
    project(tmp_path, gate, queries, {"all": {"union": list(queries)}}, {"max_concurrent": 2}, execution=execution)
    running = start("run", "p", "--tenant", "acme", "--json")
    gate.wait_for(2)
    wait_until(lambda: has_event(tmp_path, "Waiting: the datasource allows 2"), "the third sub-query to wait")
    assert gate.waiting() == 2
    gate.open()
    assert rows(running, "all") == [["a"], ["b"], ["c"]]


@pytest.mark.slow
def test_a_tenant_at_its_run_limit_holds_up_only_itself(tmp_path, gate, start):
    query = f"SELECT :tenant_id AS t WHERE CASE WHEN :tenant_id = 'acme' THEN {Gate.PASSED} ELSE true END"
    project(tmp_path, gate, {"a": query}, execution={"max_runs_per_tenant": 1})
    first = start("run", "p", "--tenant", "acme", "--json")
    gate.wait_for(1)
    second = start("run", "p", "--tenant", "acme", "--json")
    assert rows(start("run", "p", "--tenant", "globex", "--json"), "a") == [["globex"]]
    assert "Waiting: tenant acme" in second.stderr.readline()
    assert gate.waiting() == 1
    gate.open()
    assert rows(first, "a") == rows(second, "a") == [["acme"]]
