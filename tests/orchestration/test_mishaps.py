"""A run ends, and lets go of all that it holds, when something around its steps goes wrong."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nl2sql_assets import RunFailed, StoreError
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.orchestration.defs.names import Names
from nl2sql_assets.orchestration.embedded import internals
from nl2sql_assets.orchestration.embedded.sqlite_storage import EventStorage
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.orchestration.launcher import reconstructable_job
from tests.support.servers import wait_until

pytestmark = pytest.mark.embedded

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) AS n FROM n"


def test_an_event_log_that_fails_in_one_step_ends_the_others_too(shop, monkeypatch):
    shop.write(numbers={"sql": ENDLESS}, limits={"timeout_seconds": 60})
    store_event = EventStorage.store_event

    def full_for_one_step(storage, event):
        if event.step_key == "p__names" and threading.current_thread().name == "nl2sql-p__names":
            raise sqlite3.OperationalError("database or disk is full")
        store_event(storage, event)

    monkeypatch.setattr(EventStorage, "store_event", full_for_one_step)
    with shop.engine as engine, pytest.raises(RunFailed, match=r"^Dagster's storage failed: .*full") as failed:
        engine.run("p", tenant="acme", request_id="r")
    assert failed.value.errors[0].code == StoreError.code
    wait_until(lambda: "nl2sql-p__numbers" not in {thread.name for thread in threading.enumerate()}, "the step's end")
    assert list((shop.folder / ".nl2sql" / "scratch").glob("*")) == []


def test_terminate_reaches_a_run_that_waits_for_its_tenants_turn(shop):
    shop.write(execution={"executor": "multiprocess", "max_runs_per_tenant": 1})
    workspace = open_workspace(shop.folder)
    job = reconstructable_job(workspace.project, "p", "")
    run_id = "00000000-0000-4000-8000-000000000000"
    with open_instance(workspace.project) as instance, ThreadPoolExecutor(1) as pool:
        Names(None).register_tenants(instance, ["acme"])
        with workspace.leases.slot("tenant/acme", 1, "another run", lambda: None):
            events = pool.submit(list, internals.execute(job, instance, run_id, {}, {"dagster/partition": "acme"}))
            wait_until(lambda: any("Waiting" in entry.message for entry in instance.all_logs(run_id)), "the wait")
            instance.report_run_canceling(instance.get_run_by_id(run_id))
            events.result(timeout=30)
        assert instance.get_run_by_id(run_id).status.value == "CANCELED"
    assert workspace.requests.get("acme", run_id).state == "cancelled"
    assert workspace.leases.liveness("") == {}
