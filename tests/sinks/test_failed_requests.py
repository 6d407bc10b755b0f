"""A table keeps no appended row of a request that failed."""

import pyarrow as pa
import pytest

from nl2sql_assets import Engine, RunFailed
from nl2sql_assets.errors import SinkError
from nl2sql_assets.sinks.tables import Delivery
from tests.support.api import Api, Reply, records
from tests.support.projects import write_project

FAILS_IF_TOLD = {"sql": "SELECT CASE WHEN :fail THEN error('no') END AS nothing FROM (SELECT count(*) FROM items)"}
SINK = {"datasource": "db", "table": "copy"}


def test_a_nodes_sink_waits_for_every_node(tmp_path, sqlite):
    items = {"datasource": "db", "sql": "SELECT 10 AS n UNION ALL SELECT 20", "sink": SINK}
    plan = {"parameters": {"fail": False}, "sub_queries": {"items": items}, "combine": {"last": FAILS_IF_TOLD}}
    with Engine.load(
        write_project(tmp_path, {"p": plan}, datasources={"db": {"url": sqlite.url, "writable": True}})
    ) as engine:
        with pytest.raises(RunFailed):
            engine.run("p", tenant="acme", parameters={"fail": True})
        assert sqlite.run("SELECT name FROM sqlite_master") == []
        engine.run("p", tenant="acme")
    assert sqlite.run("SELECT sum(n) FROM copy") == [(30,)]


@pytest.mark.parametrize("mode", [{}, {"mode": "upsert", "key": "id"}])
def test_a_table_gets_all_batches_of_all_nodes_or_none(database, write, mode):
    def batches(*values):
        return lambda: [
            pa.record_batch({"id": range(at * 9000, at * 9000 + 9000), "v": [value] * 9000})
            for at, value in enumerate(values)
        ]

    sink, sinks = write.attempt(database, **mode)
    with sinks:
        with pytest.raises(SinkError):
            sinks.write([Delivery("r1", "a", sink, batches(1, 2)), Delivery("r1", "b", sink, batches(3, "x"))])
        assert database.run("SELECT count(*) FROM t")[0][0] == 0
        # The last batch needs a wider column.
        sinks.write([Delivery("r1", "a", sink, batches(1, 2, 0.5))])
    assert tuple(map(float, database.run("SELECT count(*), sum(v) FROM t")[0])) == (27_000, 31_500)


@pytest.fixture
def paged(tmp_path, sqlite):
    """A project whose API's pages are appended as they come."""
    items = {
        "datasource": "api",
        "http": {"path": "/items"},
        "paginate": {"type": "page", "param": "page"},
        "case": [{"when": True, "then": [{"sink": {"datasource": "db", "table": "copy_{{ tenant_id }}"}}]}],
    }
    plan = {"parameters": {"fail": False}, "sub_queries": {"items": items}, "combine": {"last": FAILS_IF_TOLD}}
    with Api() as api:
        api.answer = lambda asked: {"1": records(1, 2), "2": api.second}.get(asked.query["page"], [])
        api.second = records(3)
        datasources = {"api": {"base_url": api.url}, "db": {"url": sqlite.url, "writable": True}}
        storage = {"results": {"type": "local", "max_age_days": 1e-9}}
        with Engine.load(
            write_project(tmp_path / "p", {"p": plan}, datasources=datasources, storage=storage)
        ) as engine:
            yield engine, api


def stamps(sqlite, tenant="acme"):
    return sqlite.run(f"SELECT request_id, count(*) FROM copy_{tenant} GROUP BY 1 ORDER BY 1")


def test_a_later_request_takes_back_the_pages_of_a_failed_one(paged, sqlite):
    engine, api = paged
    api.second = Reply(status=400)
    for tenant in ("acme", "globex"):
        with pytest.raises(RunFailed):
            engine.run("p", tenant=tenant, request_id="failed")
    api.second = records(3)
    for request_id in ("good", "later"):
        engine.run("p", tenant="acme", request_id=request_id)
    assert (stamps(sqlite), stamps(sqlite, "globex")) == ([("good", 3), ("later", 3)], [("failed", 2)])
    engine.storage.purge()
    assert (stamps(sqlite), stamps(sqlite, "globex")) == ([("good", 3), ("later", 3)], [])


def test_a_resume_writes_the_pages_that_were_taken_back(paged, sqlite, tmp_path):
    engine, _ = paged
    with pytest.raises(RunFailed):
        engine.run("p", tenant="acme", request_id="failed", parameters={"fail": True})
    engine.run("p", tenant="acme", request_id="good")
    assert stamps(sqlite) == [("good", 3)]
    plan = tmp_path / "p" / "plans" / "p.yaml"
    plan.write_text(plan.read_text().replace("WHEN :fail", "WHEN false"))
    engine.resume("failed", tenant="acme")
    assert stamps(sqlite) == [("failed", 3), ("good", 3)]


def test_a_second_attempt_that_writes_nothing_leaves_nothing(paged, sqlite):
    engine, api = paged
    api.second = Reply(status=400)
    with pytest.raises(RunFailed):
        engine.run("p", tenant="acme", request_id="r")
    api.answer = lambda asked: Reply(status=204)
    engine.resume("r", tenant="acme")
    assert stamps(sqlite) == []
