"""Whatever happens to a worker or to the service, no request is left stuck."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
import redis

from nl2sql_assets.engine import open_workspace
from nl2sql_assets.engine.runner import Runner
from tests.support.asking import GATED, ORDERS, Asker, codes, rows_of, write_shop
from tests.support.cluster import Workers
from tests.support.servers import wait_until
from tests.support.service import Client, ServeCommand


def run_status(folder, request_id):
    with closing(Runner(open_workspace(folder))) as runner:
        run_id = runner.workspace.requests.get("acme", request_id).run_id
        return runner.launcher.instance.get_run_by_id(run_id).status.value


def busy_worker(server, postgres_server):
    [worker] = [
        process
        for process in server.workers()
        if any(each.raddr and each.raddr.port == postgres_server.port for each in process.net_connections())
    ]
    return worker


def are_gone(processes):
    try:
        return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_killed_worker_fails_only_its_own_request(service, gate, postgres_server):
    service.acme.submit(GATED, "doomed")
    gate.wait_for(1)
    doomed = busy_worker(service.server, postgres_server)
    service.globex.submit(GATED, "bystander")
    gate.wait_for(2)
    scratch = service.folder / ".nl2sql" / "scratch"
    (scratch / "acme.doomed.spill").mkdir(parents=True)
    doomed.kill()
    status = service.acme.end_of("doomed")
    assert (status["state"], codes(status)) == ("failed", ["interrupted"])
    assert list(scratch.glob("acme.doomed.*")) == []
    gate.wait_for(1)
    # The other worker is still busy, so this one runs on the replacement.
    assert rows_of(service.acme.run(ORDERS)) == [[1], [2]]
    assert run_status(service.folder, "doomed") == "FAILURE"
    gate.open()
    assert rows_of(service.globex.end_of("bystander")) == [[1]]


@pytest.mark.slow
def test_a_worker_that_does_not_heed_a_cancel_is_killed(service, gate, postgres_server):
    service.acme.submit(GATED, "deaf")
    gate.wait_for(1)
    worker = busy_worker(service.server, postgres_server)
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
def test_a_kill_a_restart_and_a_clean_stop(tmp_path, shop, gate):
    with ServeCommand(write_shop(tmp_path, shop.url, {"runs": "none"})) as server:
        acme = Asker(Client(server.port), "acme")
        assert (acme.submit(GATED).status, server.workers()) == (403, [])
        write_shop(tmp_path, shop.url, {"workers": 1})
        wait_until(server.workers, "a worker, now that runs are on")
        acme.submit(GATED, "running")
        gate.wait_for(1)
        acme.submit(GATED, "queued")
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.stop(signal.SIGKILL)
        wait_until(lambda: are_gone(family), "the workers' end")
        gate.wait_for(0)

        server.start()
        for request_id in ("running", "queued"):
            status = acme.submit(GATED, request_id).json()
            assert (status["state"], codes(status)) == ("failed", ["interrupted"])
        acme.submit(GATED, "running_again")
        gate.wait_for(1)
        assert run_status(tmp_path, "running") == "FAILURE"

        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(acme.submit, GATED, "queued_again", 60)
            wait_until(lambda: acme.get("query/queued_again").status == 200, "its admission")
            server.stop(signal.SIGTERM)
        assert (waiting.result().status, codes(waiting.result().json())) == (200, ["interrupted"])
        assert (server.process.returncode, "Traceback" in server.log()) == (0, False)
    record = open_workspace(tmp_path).requests.get("acme", "running_again")
    assert (record.state, record.errors[0].code) == ("failed", "interrupted")
    assert run_status(tmp_path, "running_again") in ("FAILURE", "CANCELED")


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
