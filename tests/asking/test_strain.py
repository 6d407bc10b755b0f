"""Questions and calls that are too large, and what the operator sees."""

import json
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from nl2sql_assets import Engine
from nl2sql_assets.errors import RunFailed
from nl2sql_assets.service.server.connections import ARRIVAL_SECONDS
from tests.support.asking import ORDERS, codes, plan_of, rows_of
from tests.support.projects import cli_json, write_project
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

DOUBLED = """WITH RECURSIVE t(n, s) AS (SELECT 0, 'x' UNION ALL SELECT n + 1, s || s FROM t WHERE n < 29)
             SELECT max(length(s)) AS n FROM t"""
SORTED = """WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 5000000)
            SELECT max(place) FROM (SELECT row_number() OVER (ORDER BY printf('%0100d', -n)) AS place FROM t)"""


@pytest.mark.parametrize(
    ("sql", "limits", "key"),
    [
        (DOUBLED, {"memory_mb": 200}, "memory_mb"),
        (SORTED, {"scratch_mb": 10}, "scratch_mb"),
        ("SELECT zeroblob(2000000)", {"cell_mb": 1}, "cell_mb"),
        ("SELECT zeroblob(30000000)", {"memory_mb": 100}, "memory_mb"),
    ],
)
def test_a_sqlite_query_is_held_to_the_requests_limits(tmp_path, sqlite, sql, limits, key):
    with Engine.load(write_project(tmp_path, datasources={"shop": {"url": sqlite.url}}, limits=limits)) as engine:
        with pytest.raises(RunFailed, match=f"limits.{key}") as failure:
            engine.run(plan_of(sql), tenant="acme")
        assert failure.value.errors[0].code == "limit_exceeded"
        assert engine.run(plan_of("SELECT 1"), tenant="acme").terminal_results["rows"].rows == [[1]]


def test_a_tenants_value_is_bounded_by_default_and_by_its_memory(service):
    for plan in (plan_of("SELECT repeat('x', 16000001)"), {"sql": "SELECT repeat('x', 16000001)"}):
        [error] = service.acme.run(plan)["errors"]
        assert (error["code"], "cell_mb" in error["message"]) == ("limit_exceeded", True)
    assert rows_of(service.acme.run({"sql": "SELECT length(repeat('x', 16000001))"})) == [[16000001]]
    service.configure(limits={"memory_mb": 200})
    for size in (100_000_000, 400_000_000):
        assert codes(service.acme.run(plan_of(f"SELECT repeat('x', {size})"))) == ["limit_exceeded"]


def test_long_sql_is_refused_before_it_is_parsed(service):
    broken = "SELECT ( " * 90_000
    for plan in ({"sql": broken}, plan_of(broken), plan_of("SELECT 1", combine={"a": {"sql": broken}})):
        answer = service.acme.submit(plan)
        assert (answer.status, "over 100,000 characters" in answer.text) == (422, True)


def test_a_huge_header_is_refused_and_stalled_calls_keep_nobody_out(service):
    address = "127.0.0.1", service.client.port
    assert service.client.get("/health", Padding="x" * 60_000).status == 200
    with socket.create_connection(address) as call, pytest.raises(ConnectionError):
        call.sendall(b"GET /health HTTP/1.1\r\nPadding: " + b"x" * 40_000_000)
    head = b"POST /api/v1/query HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer acme\r\n"
    stalled_body = head + b"Content-Type: application/json\r\nContent-Length: 9\r\n\r\n{"
    server = psutil.Process(service.server.process.pid)
    with ExitStack() as calls:
        for start in [head] * 1050 + [stalled_body] * 300:
            with suppress(ConnectionError):
                calls.enter_context(socket.create_connection(address)).sendall(start)
        assert rows_of(service.globex.run(ORDERS)) == [[3]]
        assert len(server.net_connections()) < 1010
        wait_until(lambda: len(server.net_connections()) < 10, "the calls to be closed", 3 * ARRIVAL_SECONDS, pause=1)
    assert ("idlest are closed" in service.server.log(), "did not arrive whole" in service.server.log()) == (True, True)


def test_metrics_the_log_and_the_audit_tell_of_each_request(service):
    assert [service.client.get("/metrics", token).status for token in (None, "", "acme")] == [401] * 3
    service.configure(service={"metrics_token": "watcher"})

    def metrics():
        families = text_string_to_metric_families(service.client.get("/metrics", "watcher").text)
        return {
            (each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples
        }

    assert [service.client.get("/metrics", token).status for token in (None, "acme")] == [401] * 2
    before = metrics()
    since = service.globex.run(ORDERS, "good", question="Which\norders?")["created_at"]
    service.acme.run(plan_of("SELECT 1 / (id - id) FROM orders"), "bad")
    after = metrics()
    for key in (("nl2sql_requests_total", "", "published"), ("nl2sql_requests_total", "failed", "source_error")):
        assert after[key] - before.get(key, 0) == 1
    assert after["nl2sql_request_seconds_count",] - before["nl2sql_request_seconds_count",] == 2
    assert not any(tenant in key for key in after for tenant in ("acme", "globex"))

    good, bad = [json.loads(line) for line in service.server.log().splitlines() if line.startswith("{")][-2:]
    keys = ("tenant_id", "user_id", "request_id", "state", "code", "rows")
    assert [good[key] for key in keys] == ["globex", None, "good", "published", None, 1]
    assert [bad[key] for key in keys] == ["acme", None, "bad", "failed", "source_error", None]
    assert good["seconds"] > 0

    audited = cli_json(service.folder, "audit", "--since", since[:-2], "--json")[-2:]
    assert [(each["request_id"], each["state"], each["question"]) for each in audited] == [
        ("good", "published", "Which\norders?"),
        ("bad", "failed", None),
    ]
    assert {each["tenant_id"] for each in cli_json(service.folder, "audit", "--tenant", "acme", "--json")} == {"acme"}
