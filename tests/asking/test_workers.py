"""Whatever happens to a worker or to the service, no request is left stuck."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
import redis

from nl2sql_assets.engine import open_workspace
from nl2sql_assets.engine.runner import Runner
from tests.support.asking import GATED, ORDERS, TENANTS, Asker, codes, plan_of, rows_of, write_shop
from tests.support.cluster import Workers
from tests.support.relay import Relay
from tests.support.servers import wait_until
from tests.support.service import Client, ServeCommand


def run_statuses(folder, request_id):
    with closing(Runner(open_workspace(folder))) as runner:
        runs = map(runner.launcher.instance.get_run_by_id, runner.workspace.requests.get("acme", request_id).run_ids)
        return [run.status.value for run in runs]


def connected_workers(server, postgres_server):
    found = set()
    for process in server.workers():
        with suppress(psutil.NoSuchProcess):
            if any(each.raddr and each.raddr.port == postgres_server.port for each in process.net_connections()):
                found.add(process)
    return found


def are_gone(processes):
    try:
        return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_request_whose_worker_dies_runs_twice_more_and_fails_alone(service, gate, postgres_server):
    service.globex.submit(GATED, "bystander")
    gate.wait_for(1)
    seen = connected_workers(service.server, postgres_server)
    service.acme.submit(GATED, "doomed")
    scratch = service.folder / ".nl2sql" / "scratch"
    for _ in range(3):
        wait_until(lambda: connected_workers(service.server, postgres_server) - seen, "the next attempt")
        gate.wait_for(2)
        [doomed] = wait_until(lambda: connected_workers(service.server, postgres_server) - seen, "its worker")
        seen.add(doomed)
        doomed.kill()
    status = service.acme.end_of("doomed")
    assert (status["state"], codes(status)) == ("failed", ["interrupted"])
    wait_until(lambda: run_statuses(service.folder, "doomed") == ["FAILURE"] * 3, "the runs' end", pause=1)
    gate.open()
    assert rows_of(service.globex.end_of("bystander")) == [[1]]
    wait_until(lambda: not list(scratch.glob("acme.doomed.*")), "the scratch folders to go")


@pytest.mark.slow
def test_a_worker_that_does_not_heed_a_cancel_is_killed(service, gate, postgres_server):
    service.acme.submit(GATED, "deaf")
    gate.wait_for(1)
    [worker] = connected_workers(service.server, postgres_server)
    worker.suspend()
    service.acme.cancel("deaf")
    assert service.acme.end_of("deaf")["state"] == "cancelled"
    assert are_gone([worker])


def test_a_request_ends_at_its_timeout(service, gate):
    service.configure(limits={"timeout_seconds": 0.5})
    status = service.acme.run(GATED)
    assert codes(status) == ["limit_exceeded"]
    assert "limits.timeout_seconds" in status["errors"][0]["message"]
    gate.wait_for(0)


@pytest.mark.slow
def test_requests_outlast_a_kill_a_stop_and_a_changed_config(tmp_path, shop, gate):
    first = {"datasource": "shop", "sql": "SELECT id FROM orders"}
    second = {"datasource": "shop", "inputs": {"ids": "first.id"}, "sql": "SELECT n FROM gated WHERE n IN :ids"}
    plan = {"sub_queries": {"first": first, "second": second}}
    with ServeCommand(write_shop(tmp_path, shop.url, {"runs": "none"})) as server:
        acme = Asker(Client(server.port), "acme")
        assert (acme.submit(GATED).status, server.workers()) == (403, [])
        write_shop(tmp_path, shop.url, {"workers": 1, "drain_seconds": 1})
        acme.submit(plan, "running")
        gate.wait_for(1)
        acme.submit(ORDERS, "queued")
        [artifact] = tmp_path.rglob("first.parquet")
        stored, scratch = artifact.stat().st_mtime_ns, list((tmp_path / ".nl2sql" / "scratch").iterdir())
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.stop(signal.SIGKILL)
        wait_until(lambda: are_gone(family), "the workers' end")
        gate.wait_for(0)

        server.start()
        gate.wait_for(1)
        assert (len(scratch), scratch[0].exists()) == (1, False)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(acme.submit, ORDERS, "waited_for", 60)
            wait_until(lambda: acme.get("query/waited_for").status == 200, "its admission")
            server.stop(signal.SIGTERM)
        assert (waiting.result().status, waiting.result().json()["state"]) == (202, "queued")
        assert server.process.returncode == 0

        kept = artifact.stat().st_mtime_ns
        write_shop(tmp_path, shop.url, {"workers": 1}, tenants={"acme": {"token": "acme", "parameters": {"new": 1}}})
        server.start()
        gate.wait_for(1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: acme.client.get("/ready").status == 503, "the drain")
        assert (acme.submit(ORDERS).status, acme.status("running")["state"]) == (503, "running")
        gate.open()
        assert server.process.wait() == 0

        server.start()
        assert rows_of(acme.status("running")) == [[1]]
        assert [rows_of(acme.end_of(name)) for name in ("queued", "waited_for")] == [[[1], [2]]] * 2
        assert "Traceback" not in server.log()
        ended = [json.loads(line)["request_id"] for line in server.log().splitlines() if line.startswith("{")]
    assert sorted(ended) == ["queued", "running", "waited_for"]
    assert [status == "SUCCESS" for status in run_statuses(tmp_path, "running")] == [False, False, True]
    assert "STARTED" not in run_statuses(tmp_path, "running")
    assert kept == stored


@pytest.mark.slow
def test_requests_wait_while_the_state_database_is_away(tmp_path, shop, gate, postgres_server):
    state = postgres_server.new_database()
    with Relay(postgres_server.port) as relay:
        execution = {"instance_url": state.url.replace(str(postgres_server.port), str(relay.port), 1)}
        with ServeCommand(write_shop(tmp_path, shop.url, execution=execution)) as server, ThreadPoolExecutor() as pool:
            askers = [Asker(Client(server.port), name) for name in TENANTS]
            asked = [(asker, asker.submit(GATED).json()["request_id"]) for asker in askers * 4]
            waiting = pool.submit(askers[0].run, GATED, "waited_for")
            wait_until(lambda: askers[0].get("query/waited_for").status == 200 and gate.waiting() > 1, "two to run")
            relay.cut_after(0)
            gate.open()
            wait_until(lambda: askers[0].client.get("/ready").status == 503, "the outage to show")
            assert askers[0].submit(ORDERS).status == 503
            time.sleep(6)
            relay.budget = None
            assert [rows_of(asker.end_of(request_id)) for asker, request_id in asked] == [[[1]]] * 12
            assert rows_of(waiting.result()) == [[1]]
            assert askers[0].client.get("/ready").status == 200
            assert state.run("SELECT count(*) FROM runs WHERE status NOT IN ('SUCCESS', 'FAILURE', 'CANCELED')") == [
                (0,)
            ]


def test_requests_that_wait_for_a_database_leave_room_for_another_tenant(service, gate):
    for asker in (service.acme, service.globex):
        asker.submit(GATED, "slow")
    gate.wait_for(2)
    assert rows_of(Asker(service.client, "initech").run(plan_of("SELECT count(*) FROM orders"))) == [[0]]
    assert gate.waiting() == 2


def test_a_new_worker_gets_the_last_good_config(service):
    service.configure()
    assert rows_of(service.acme.run(ORDERS)) == [[1], [2]]
    (service.folder / "nl2sql.yaml").write_text("tenants: [")
    for worker in service.server.workers():
        worker.kill()
    assert rows_of(service.acme.run(ORDERS)) == [[1], [2]]


def test_two_services_share_their_requests(service, gate):
    with ServeCommand(service.folder) as second:
        there = Asker(Client(second.port), "acme")
        service.acme.submit(GATED, "shared")
        gate.wait_for(1)
        assert there.submit(GATED, "shared").json()["state"] == "running"
        there.cancel("shared")
        assert there.end_of("shared")["state"] == "cancelled"
        gate.wait_for(0)


@pytest.mark.slow
def test_under_celery_the_steps_go_to_its_workers(tmp_path, shop, gate, postgres_server, redis_server, minio):
    redis.Redis.from_url(redis_server.url).flushall()
    execution = {
        "executor": "celery",
        "broker_url": redis_server.url,
        "instance_url": postgres_server.new_database().url,
    }
    storage = {"results": minio.new_bucket()}
    folder = write_shop(tmp_path / "service", shop.url, {"workers": 1}, execution=execution, storage=storage)
    with Workers(folder, tmp_path) as celery:
        celery.start(1)
        with ServeCommand(folder) as server:
            acme = Asker(Client(server.port), "acme")
            assert rows_of(acme.run(ORDERS)) == [[1], [2]]
            acme.submit(GATED, "held")
            gate.wait_for(1)
            acme.cancel("held")
            gate.wait_for(0)
            assert acme.end_of("held")["state"] == "cancelled"
