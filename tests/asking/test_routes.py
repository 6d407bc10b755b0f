import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import Api, Reply
from tests.support.asking import GATED, ORDERS, TENANTS, Asker, codes, plan_of, rows_of
from tests.support.projects import cli, cli_json
from tests.support.servers import free_port

FIELDS = ["request_id", "tenant_id", "plan", "state", "created_at", "finished_at", "user_id", "question", "sql"]
FIELDS += ["nodes", "errors", "warnings"]
POSTS = ["query", "check", "query/nothing/cancel"]
UNSTAMPED = {"table": "copy", "mode": "upsert", "key": "id", "stamp": False}


def test_each_tenant_gets_its_own_rows(service):
    plan = plan_of("SELECT amount FROM orders", combine={"total": {"sql": "SELECT sum(amount) AS total FROM rows"}})
    status = service.acme.run(plan, "total")
    assert list(status) == [*FIELDS, "results"]
    assert rows_of(status) == [["20.00"]]
    assert status["nodes"] == {"rows": {"state": "done", "rows": 2}, "total": {"state": "done", "rows": 1}}
    assert rows_of(service.globex.run(plan)) == [["5.00"]]
    assert rows_of(service.acme.run("orders", parameters={"least": 2})) == [[2]]
    assert service.acme.get("query/total/results/total").json() == status["results"]["total"]
    for answer in (service.globex.get("query/total"), service.globex.cancel("total")):
        assert (answer.status, codes(answer.json())) == (404, ["not_found"])


def test_numbers_stay_exact(service):
    plan = json.dumps(plan_of("SELECT CAST(:a AS text) AS a, CAST(:b AS text) AS b"))
    parameters = '{"a": 0.12345678901234567890123, "b": 123456789012345678901234567}'
    body = f'{{"plan": {plan}, "parameters": {parameters}, "request_id": "exact"}}'
    service.acme.post("query", body.encode())
    assert rows_of(service.acme.end_of("exact")) == [["0.12345678901234567890123", "123456789012345678901234567"]]


def test_one_id_runs_once_however_often_it_is_sent(service, gate):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: service.acme.submit(GATED, "once"), range(8)))
    assert {(answer.status, answer.json()["created_at"]) for answer in answers} == {
        (202, answers[0].json()["created_at"])
    }
    gate.wait_for(1)
    gate.open()
    status = service.acme.end_of("once")
    again = service.acme.submit(GATED, "once")
    assert (again.status, again.json()) == (200, status)
    service.acme.run("orders", "saved", parameters={"least": 2})
    assert service.acme.submit("orders", "saved", parameters={"least": "2"}).status == 200
    for answer in (
        service.acme.submit(ORDERS, "once"),
        service.acme.submit(GATED, "ONCE"),
        service.acme.submit("orders", "saved", parameters={"least": 1}),
    ):
        assert (answer.status, codes(answer.json())) == (409, ["id_taken"])


def test_a_tenant_leaves_a_worker_free_and_its_queue_has_an_end(service, gate):
    service.configure(service={"max_waiting_per_tenant": 2})
    acme = service.acme
    acme.submit(GATED, "running")
    gate.wait_for(1)
    assert [acme.submit(GATED, name).json()["state"] for name in ("second", "third")] == ["queued", "queued"]
    refused = acme.submit(GATED, "fourth")
    assert (refused.status, refused.headers["Retry-After"], codes(refused.json())) == (429, "1", ["too_many_waiting"])
    assert acme.submit(GATED, "third").status == 202
    assert rows_of(service.globex.run(ORDERS)) == [[3]]

    assert acme.cancel("second").json()["state"] == "cancelled"
    assert acme.submit(GATED, "fourth").status == 202
    assert cli_json(service.folder, "cancel", "third", "--tenant", "acme", "--json")["state"] == "cancelled"
    assert acme.cancel("fourth").json()["nodes"] == {"rows": {"state": "skipped", "rows": None}}
    assert acme.status("running")["state"] == "running"
    acme.cancel("running")
    gate.wait_for(0)
    status = acme.end_of("running")
    assert (status["state"], codes(status)) == ("cancelled", ["cancelled"])
    assert status["nodes"]["rows"]["state"] == "stopped"


def test_those_who_wait_hold_no_thread(service, gate):
    service.acme.submit(GATED, "awaited")
    with ThreadPoolExecutor(60) as pool:
        waiting = [pool.submit(service.acme.status, "awaited", 60) for _ in range(60)]
        assert rows_of(service.globex.run(ORDERS)) == [[3]]
        assert service.acme.get("catalog").status == 200
        assert not any(each.done() for each in waiting)
        gate.open()
    assert {each.result()["state"] for each in waiting} == {"published"}


def test_check_gives_columns_or_errors_and_reads_no_row(service, gate):
    def check(plan):
        return service.acme.post("check", {"plan": plan}).json()

    columns = {"rows": [{"name": "n", "type": "int"}], "more": [{"name": "m", "type": "int"}]}
    plan = {**GATED, "combine": {"more": {"sql": "SELECT n + 1 AS m FROM rows"}}}
    assert check(plan) == {"ok": True, "errors": [], "columns": columns, "sub_queries": {}, "warnings": []}
    for plan, node_id, words in (
        (plan_of("SELECT card FROM orders"), "rows", "card"),
        ({**ORDERS, "combine": {"more": {"sql": "SELECT idd FROM rows"}}}, "more", "idd"),
        ("order", None, "Did you mean 'orders'?"),
    ):
        report = check(plan)
        assert (report["ok"], report["errors"][0]["node_id"]) == (False, node_id)
        assert words in report["errors"][0]["message"]


def test_the_catalog_has_just_what_the_tenant_may_use(service):
    catalog = service.acme.get("catalog").json()
    assert catalog["plans"] == {"orders": {"description": None, "parameters": {"least": 1}}}
    assert list(catalog["datasources"]) == ["shop"]
    orders = catalog["datasources"]["shop"]["tables"]["orders"]
    assert [column["name"] for column in orders["columns"]] == ["id", "tenant", "amount"]
    assert orders["primary_key"] == ["id"]
    assert "for_globex" in service.globex.get("catalog").json()["plans"]


@pytest.mark.parametrize(
    "plan",
    [
        "plans/orders.yaml",
        "../nl2sql",
        "for_globex",
        {},
        {"sub_queries": {"rows": {"datasource": "unguarded", "sql": "SELECT * FROM orders"}}},
        {**ORDERS, "schedule": "0 3 * * *"},
        {**ORDERS, "combine": {"all": {"union": ["rows"], "sink": {"datasource": "shop", "table": "copy"}}}},
        plan_of("DELETE FROM orders"),
        plan_of("SELECT '${env:HOME}'"),
    ],
)
def test_a_plan_that_a_tenant_may_not_run_is_422(service, plan):
    answer = service.acme.submit(plan, "refused")
    assert (answer.status, codes(answer.json())) == (422, ["invalid_plan"])
    assert service.acme.get("query/refused").status == 404


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"\xff",
        b'{"plan": 1}',
        b'{"plan": "orders", "plan": "orders"}',
        b'{"plan": "orders", "tenant": "globex"}',
        b'{"plan": "orders", "wait_seconds": -1}',
        *(
            b'{"plan": "orders", "parameters": {"least": %s}}' % value
            for value in (b"NaN", b"1e999999999", b"9" * 5000, rb'"\u0000"', rb'"\ud800"', rb'{"\udc00": 1}')
        ),
        *(b'{"plan": {"a": %s}}' % (b"[" * depth + b"]" * depth) for depth in (60, 100_000)),
    ],
    ids=lambda body: repr(body[:60]),
)
def test_a_malformed_body_is_422(service, body):
    answer = service.acme.post("query", body)
    assert (answer.status, codes(answer.json())) == (422, ["invalid_call"])


@pytest.mark.parametrize(
    ("default", "text"),
    [(1.5, "1e999999999"), ([], "[1e-999999999]"), ({}, "[" * 100_000)],
    ids=["vast", "tiny in a list", "deep"],
)
def test_a_parameters_text_cannot_hide_a_vast_value(service, default, text):
    answer = service.acme.submit({**ORDERS, "parameters": {"x": default}}, parameters={"x": text})
    assert (answer.status, codes(answer.json())) == (422, ["invalid_plan"])


@pytest.mark.parametrize("route", POSTS)
def test_a_post_needs_a_token_json_and_a_modest_size(service, route):
    call = {"plan": "orders"}
    assert codes(Asker(service.client, "wrong").post(route, call).json()) == ["unauthorized"]
    assert service.acme.post(f"{route}?tenant=globex", call).status == 404
    for content_type in (None, "text/plain", "application/x-www-form-urlencoded"):
        assert service.acme.post(route, call, content_type=content_type).status == 415
    for body in (b" " * (2 << 20), [b" " * (1 << 16)] * 17):
        assert service.acme.post(route, body).status == 413


def test_a_small_body_of_very_many_values_is_413(service):
    assert service.acme.submit("orders", parameters={"least": [1] * 30_000}).status == 413


def test_runs_are_off_or_for_saved_plans_only(service):
    service.acme.run(ORDERS, "earlier")
    service.configure(service={"runs": "saved"})
    assert [service.acme.post(route, {"plan": ORDERS}).status for route in ("query", "check")] == [403, 403]
    assert service.acme.get("catalog").json()["datasources"] == {}
    assert rows_of(service.acme.run("orders")) == [[1], [2]]
    service.configure(service={"runs": "none"})
    for answer in (*(service.acme.post(route, {"plan": "orders"}) for route in POSTS), service.acme.get("catalog")):
        assert (answer.status, codes(answer.json())) == (403, ["not_allowed"])
    assert service.acme.status("earlier")["state"] == "published"


@pytest.mark.parametrize(
    ("url", "secret", "code"),
    [
        (f"postgresql://secret_user@127.0.0.1:{free_port()}/db", "127.0.0.1", "source_unavailable"),
        ("${env:SECRET_VARIABLE}", "SECRET_VARIABLE", "internal_error"),
        ("sqlite:////secret_folder/shop.db", "secret_folder", "source_error"),
    ],
    ids=["down", "unset", "missing"],
)
def test_the_operators_faults_go_to_the_log_and_not_to_the_tenant(service, url, secret, code):
    service.configure(url)
    answers = [service.acme.submit(ORDERS, wait_seconds=60), service.acme.post("check", {"plan": ORDERS})]
    assert [codes(answer.json()) for answer in answers] == [[code], [code]]
    catalog = service.acme.get("catalog")
    assert catalog.json()["datasources"]["shop"]["error"]
    assert not any(secret in answer.text for answer in (*answers, catalog))
    assert secret in service.server.log()


@pytest.mark.parametrize(
    "plan",
    [
        {**ORDERS, "tenants": ["acme", "globx"]},
        {**ORDERS, "combine": {"all": {"union": ["rows"], "sink": {**UNSTAMPED, "datasource": "warehouse"}}}},
    ],
    ids=["misspelt tenant", "shared sink"],
)
def test_a_faulty_saved_plan_names_no_other_tenant(service, shop, plan):
    service.configure(datasources={"warehouse": {"url": shop.url, "writable": True}})
    file = service.folder / "plans" / "faulty.json"
    file.write_text(json.dumps(plan))
    answers = [service.acme.post(route, {"plan": "faulty"}) for route in ("query", "check")]
    file.unlink()
    assert not any("globex" in answer.text for answer in answers)
    assert [codes(answer.json()) for answer in answers] == [["internal_error"]] * 2
    assert "globex" in service.server.log().splitlines()[-1]


def test_only_its_own_requests_tell_a_tenant_what_the_database_said(service):
    assert "misspelt" in service.acme.run(plan_of("SELECT misspelt FROM orders"))["errors"][0]["message"]
    plan = json.dumps({"sub_queries": {"rows": {"datasource": "unguarded", "sql": "SELECT * FROM secret_table"}}})
    assert cli(service.folder, "run", "-", "--tenant", "acme", "--request-id", "theirs", input=plan).returncode == 1
    status = service.acme.status("theirs")
    assert (status["state"], codes(status), "secret_table" in str(status)) == ("failed", ["source_error"], False)
    assert "secret_table" in cli(service.folder, "status", "theirs", "--tenant", "acme").stdout


def test_a_saved_plans_api_is_not_named_in_errors_or_warnings(service):
    file = service.folder / "plans" / "calls.json"
    query = {"datasource": "api", "http": {"path": "/private/v1"}, "max_rows": 1}
    with Api() as api:
        service.configure(datasources={"api": {"base_url": api.url, "shared": True}})
        file.write_text(json.dumps({"sub_queries": {"rows": query}}))
        api.serve(Reply({}, status=403), Reply([{"id": 1}, {"id": 2}]))
        refused, cut = service.acme.submit("calls", wait_seconds=60).json(), service.acme.run("calls")
    file.unlink()
    manifest = service.acme.get(f"query/{cut['request_id']}/results").json()
    assert codes(refused) == ["source_error"]
    assert [warning["code"] for each in (cut, manifest) for warning in each["warnings"]] == ["max_rows_reached"] * 2
    assert "private" not in str([refused, cut, manifest])
    assert "/private/v1" in service.server.log()


@pytest.mark.parametrize("plan", [plan_of("SELECT id FROM orders WHERE 'The file of x' 'a' 1"), "../nl2sql.yaml: x"])
def test_a_tenants_mistake_is_its_own_whatever_words_it_holds(service, plan):
    answer = service.acme.submit(plan)
    assert (answer.status, codes(answer.json())) == (422, ["invalid_plan"])


def test_a_full_quota_is_said_plainly(service):
    service.configure(tenants={name: {"token": name, "max_bytes": 0} for name in TENANTS})
    answer = service.acme.submit(ORDERS)
    assert (answer.status, codes(answer.json())) == (422, ["quota_exceeded"])
    assert "max_bytes" not in answer.text
