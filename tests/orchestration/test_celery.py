"""Steps on two Celery workers that share no folder, with real Redis, PostgreSQL and S3 servers."""

import base64
import json
import subprocess
from contextlib import closing

import pytest
import redis

from nl2sql_assets import Engine, RunFailed
from nl2sql_assets.demo.api import demo_api
from tests.support.browser import Ui
from tests.support.cluster import Workers
from tests.support.dagster_api import DagsterApi
from tests.support.gate import Gate
from tests.support.projects import COMMAND, cli, cli_json, write_project
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.embedded

PLAN = {
    "sub_queries": {
        "early": {"datasource": "db", "sql": f"SELECT generate_series(1, 200) AS order_id WHERE {Gate.PASSED}"},
        "late": {
            "datasource": "db",
            "sql": f"SELECT generate_series(201, 400) AS order_id WHERE {Gate.PASSED}",
            "sink": {"datasource": "warehouse", "table": "late"},
        },
        "shipments": {
            "datasource": "api",
            "http": {"path": "/v1/shipments", "params": {"tenant": "{{ tenant_id }}"}, "records": "data"},
            "paginate": {"type": "page", "param": "page"},
        },
    },
    "combine": {
        "orders": {"union": ["early", "late"]},
        "shipped": {"join": {"left": "orders", "right": "shipments", "keys": ["order_id"]}},
    },
}


@pytest.fixture
def cluster(tmp_path, postgres, postgres_server, redis_server, minio, monkeypatch):
    monkeypatch.setenv("DB_URL", postgres.url)
    monkeypatch.setenv("INSTANCE_URL", postgres_server.new_database().url)
    redis.Redis.from_url(redis_server.url).flushall()
    with demo_api(0) as port, Workers(tmp_path / "launcher", tmp_path) as workers:
        datasources = {
            "db": {"url": "${env:DB_URL}"},
            "warehouse": {"url": "${env:DB_URL}", "writable": True, "allow_adhoc": True},
            "api": {"base_url": f"http://127.0.0.1:{port}"},
        }
        write_project(tmp_path / "plain", {"p": PLAN}, datasources=datasources)
        workers.config = {
            "datasources": datasources,
            "storage": {"results": minio.new_bucket()},
            "execution": {"executor": "celery", "broker_url": redis_server.url, "instance_url": "${env:INSTANCE_URL}"},
        }
        write_project(workers.project, {"p": PLAN}, **workers.config)
        yield workers


def start_run(cluster, plan="p"):
    command = [COMMAND, "--project", cluster.project, "run", plan, "--tenant", "acme", "--request-id", "r", "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def assert_same_as_in_process(running, cluster, postgres):
    out, err = running.communicate(timeout=250)
    assert running.returncode == 0, err
    assert postgres.run("SELECT order_id FROM late ORDER BY 1") == [(n,) for n in range(201, 401)]
    expected = Engine.load(cluster.root / "plain").run("p", tenant="acme").computed_artifacts["shipped"]
    assert expected.row_count > 300
    assert json.loads(out)["computed_artifacts"]["shipped"]["content_hash"] == expected.content_hash
    return cli(cluster.project, "events", "r", "--tenant", "acme", "--json").stdout


def test_two_workers_give_the_in_process_result_and_no_secret_travels(cluster, postgres, postgres_server, redis_server):
    broker = redis.Redis.from_url(redis_server.url)
    with closing(Gate(postgres)) as gate, start_run(cluster) as running:
        # With no worker yet, the steps wait in the broker, where we can read them.
        messages = wait_until(lambda: len(found := broker.lrange("dagster", 0, -1)) == 3 and found, "three steps")
        sent = b"".join(message + base64.b64decode(json.loads(message)["body"]) for message in messages).decode()
        assert "p__early" in sent
        assert postgres_server.password not in sent and str(cluster.project) not in sent
        cluster.start(2)
        gate.wait_for(2)
        gate.open()
        events = assert_same_as_in_process(running, cluster, postgres)
    assert len({json.loads(line)["result"].get("Celery worker") for line in events.splitlines()} - {None}) == 2
    assert postgres_server.password not in events + (cluster.project / ".nl2sql/dagster/dagster.yaml").read_text()


@pytest.mark.slow
def test_a_killed_workers_step_is_sent_again(cluster, postgres):
    victim, _ = cluster.start(2)
    with closing(Gate(postgres)) as gate, start_run(cluster, cluster.project / "plans" / "p.yaml") as running:
        gate.wait_for(2)
        cluster.kill(victim)
        gate.wait_for(1)
        gate.open()
        assert "is sent again" in assert_same_as_in_process(running, cluster, postgres)


@pytest.mark.slow
def test_a_worker_refuses_a_plan_that_differs_from_its_copy(cluster):
    [worker] = cluster.start(1)
    saved = worker.folder / "plans" / "p.yaml"
    text = saved.read_text()
    for other in (text.replace("201", "202"), text.replace("early", "first")):
        saved.write_text(other)
        refused = cli(cluster.project, "run", "p", "--tenant", "acme", "--request-id", "r")
        assert (refused.returncode, "differs" in refused.stderr, "Traceback" in refused.stderr) == (1, True, False)
    saved.write_text(text)
    assert cli_json(cluster.project, "resume", "r", "--tenant", "acme", "--json")["manifest"]["results"]


@pytest.mark.slow
def test_a_broker_that_is_down_fails_the_run(cluster):
    cluster.config["execution"]["broker_url"] = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    write_project(cluster.project, **cluster.config)
    for arguments in (["run", "p", "--tenant", "acme"], ["check", "--connect"], ["worker"]):
        failed = cli(cluster.project, *arguments)
        assert (failed.returncode, "broker cannot be reached" in failed.stderr) == (1, True), failed.stderr
        assert "hunter2" not in failed.stderr and "Traceback" not in failed.stderr


@pytest.mark.slow
def test_a_broker_that_dies_fails_the_run_and_resume_finishes_it(cluster, postgres, redis_server):
    cluster.start(1)
    with closing(Gate(postgres)) as gate, start_run(cluster) as running:
        gate.wait_for(1)
        redis_server.stop()
        try:
            _, err = running.communicate(timeout=120)
        finally:
            redis_server.start()
        assert (running.returncode, "broker cannot be reached" in err, "Traceback" in err) == (1, True, False), err
        gate.open()
    assert cli_json(cluster.project, "resume", "r", "--tenant", "acme", "--json")["manifest"]["results"]
    assert postgres.run("SELECT order_id FROM late ORDER BY 1") == [(n,) for n in range(201, 401)]


@pytest.mark.slow
def test_steps_fail_when_no_worker_comes(cluster, monkeypatch):
    monkeypatch.setattr("nl2sql_assets.orchestration.celery.dispatch._NO_WORKER_SECONDS", 0)
    with pytest.raises(RunFailed, match="Start 'nl2sql-assets worker'"):
        Engine.load(cluster.project).run("p", tenant="acme")


@pytest.mark.slow
def test_runs_from_the_ui_use_the_workers_and_can_finish_a_command_line_run(cluster, postgres):
    postgres.run("CREATE VIEW late AS SELECT 1 AS order_id")
    cluster.start(1, concurrency=2)
    assert cli(cluster.project, "run", "p", "--tenant", "acme", "--request-id", "r").returncode == 1
    postgres.run("DROP VIEW late")
    reader = Engine.load(cluster.project).results("acme")

    def events(request_id):
        lines = cli(cluster.project, "events", request_id, "--tenant", "acme", "--json").stdout.splitlines()
        return list(map(json.loads, lines))

    with Ui(cluster.project) as ui:
        api = DagsterApi(ui.dagster.port)
        assert api.outcome(api.reexecute(events("r")[0]["run_id"], "FROM_FAILURE")) == "SUCCESS"
        result_only = api.launch("__ASSET_JOB", "acme", assetSelection=[{"path": ["p", "result"]}])
        assert api.outcome(result_only) == "SUCCESS"
    assert reader.manifest(result_only).results == reader.manifest("r").results
    assert any("Celery worker" in event["result"] for event in events(result_only))
    started = [event["node_name"] for event in events("r") if event["event_type"] == "STEP_START"]
    assert sorted(started) == ["p__early", "p__late", "p__result", "p__result", "p__shipments"]


def test_a_statements_sub_queries_run_on_the_workers(cluster, postgres):
    postgres.run("CREATE TABLE many AS SELECT generate_series(1, 5000) n; CREATE TABLE few AS SELECT 7 n; ANALYZE")
    plan = {"sql": "SELECT median(n) FROM db.many JOIN warehouse.few USING (n)"}
    write_project(cluster.project, {"one": plan}, **cluster.config)
    cluster.start(1, concurrency=2)
    outcome = cli_json(cluster.project, "run", "one", "--tenant", "acme", "--json")
    assert outcome["terminal_results"]["answer"]["rows"] == [[7]]
    assert [each["row_count"] for each in outcome["manifest"]["sub_queries"]] == [1, 1]
