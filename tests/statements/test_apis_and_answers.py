"""An API's tables, and earlier answers."""

import time

import pytest
from openpyxl import Workbook

from nl2sql_assets import Engine
from nl2sql_assets.errors import ConfigError, RunFailed
from tests.support.api import Api, Reply
from tests.support.asking import Asker, codes, rows_of
from tests.support.projects import cli, write_project
from tests.support.service import Client, ServeCommand

TICKETS = {
    "acme": [
        {"id": 1, "customer": 1, "status": "open", "csat": {"score": 4}, "secret": "x"},
        {"id": 2, "customer": 1, "status": "OPEN", "csat": None},
        {"id": 3, "customer": 2, "status": "closed", "csat": {"score": 2}},
    ],
    "globex": [{"id": 9, "customer": 3, "status": "open", "csat": {"score": 5}}],
}
ENTRY = {
    "http": {"path": "/v1/tickets", "params": {"org": "{{ tenant_id }}"}, "records": "data"},
    "paginate": {"type": "page", "param": "page"},
    "columns": {
        "id": {"type": "int"},
        "customer": {"type": "int"},
        "status": {"type": "text", "param": "state"},
        "score": {"type": "int", "path": "csat.score"},
    },
}


@pytest.fixture
def api():
    """Its filter ignores case, as many do."""

    def page(asked):
        found = [
            each
            for each in TICKETS[asked.query["org"]]
            if asked.query.get("state", "").lower() in ("", each["status"].lower())
        ]
        return {"data": found[2 * int(asked.query["page"]) - 2 :][:2]}

    with Api() as server:
        server.answer = page
        yield server


@pytest.fixture
def project(tmp_path, api, sqlite):
    sqlite.run("CREATE TABLE customers (id INTEGER PRIMARY KEY, tenant TEXT, plan TEXT)")
    sqlite.run("INSERT INTO customers VALUES (1, 'acme', 'gold'), (2, 'acme', 'tin'), (3, 'globex', 'gold')")

    def write(entry=(), desk=(), where="tenant = :tenant_id", **config):
        datasources = {
            "desk": {"base_url": api.url, "tables": {"tickets": ENTRY | dict(entry)}, **dict(desk)},
            "app": {"url": sqlite.url, "tables": {"customers": {"where": where}}},
            "uploads": {"files": "uploads", "tables": {"*": {"shared": True}}},
        }
        (tmp_path / "uploads").mkdir(exist_ok=True)
        return write_project(tmp_path, datasources=datasources, **config)

    return write


def answer(folder, sql, tenant="acme", **options):
    with Engine.load(folder) as engine:
        return engine.run({"sql": sql}, tenant=tenant, **options).terminal_results["answer"].rows


def test_only_the_declared_columns_exist(project):
    assert answer(project(), "FROM desk.tickets") == [[1, 1, "open", 4], [2, 1, "OPEN", None], [3, 2, "closed", 2]]
    assert answer(project(), "SELECT count(*) FROM tickets", "globex") == [[1]]
    with pytest.raises(ConfigError, match="secret"):
        answer(project(), "SELECT secret FROM desk.tickets")


@pytest.mark.parametrize(
    ("test", "sent", "ids"),
    [
        ("status = 'open'", {"state": "open"}, [1]),
        ("status IN (:org)", {"state": "{{ 7*7 }}&org=globex"}, []),
        ("status = 'open' OR id = 3", {}, [1, 3]),
        ("status <> 'open' AND id = 2", {}, [2]),
    ],
)
def test_only_an_equality_reaches_the_call_and_it_is_checked_again(project, api, test, sent, ids):
    sql = f"SELECT id FROM desk.tickets WHERE {test} AND :org IS NOT NULL"
    assert answer(project(), sql, parameters={"org": "{{ 7*7 }}&org=globex"}) == [[each] for each in ids]
    assert api.calls[0].query == {"org": "acme", "page": "1", **sent}


def test_reuse_seconds_serves_another_statement_of_the_same_tenant(project, api):
    folder = project({"reuse_seconds": 600})
    assert answer(folder, "SELECT max(score) FROM desk.tickets") == [[4]]
    calls = len(api.calls)
    assert answer(
        folder, "SELECT count(*) FROM desk.tickets WHERE id > :n AND status <> 'open'", parameters={"n": 1}
    ) == [[2]]
    assert len(api.calls) == calls
    assert answer(folder, "SELECT max(score) FROM desk.tickets", "globex") == [[5]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"http": {"path": "/v1/tickets"}}, "each would see the same records"),
        ({"columns": {"a": {"param": "ORG"}}}, "set already"),
        ({"columns": {"a": {"param": "page"}}}, "set already"),
        ({"columns": {"a": {"path": "a b"}}}, "not a JMESPath"),
        ({"columns": {}}, "needs .* columns"),
        ({"where": "id > 0"}, "takes no where"),
    ],
)
def test_a_faulty_entry_is_refused(project, entry, message):
    with pytest.raises(ConfigError, match=message):
        answer(project(entry), "SELECT count(*) FROM desk.tickets")


def test_a_plans_own_call_is_held_to_no_entry_so_it_must_say_who_asks(project):
    plan = {"sub_queries": {"a": {"datasource": "desk", "http": {"path": "/v1/tickets"}}}}
    with Engine.load(project()) as engine:
        with pytest.raises(ConfigError, match="all of its rows"):
            engine.run(plan, tenant="acme")
        with pytest.raises(ConfigError, match="cannot call an API"):
            engine.submit(plan, tenant="acme")


@pytest.mark.parametrize(
    ("reply", "code", "message"),
    [
        (lambda _: {"data": [{"id": "seven"}]}, "source_error", "'id'.*does not fit int"),
        (lambda _: Reply(status=503), "source_unavailable", "503"),
        (lambda _: Reply(status=429, headers={"Retry-After": "600"}), "source_unavailable", "429"),
        (lambda _: time.sleep(5), "source_error", "timeout_seconds"),
    ],
)
def test_a_failing_api_fails_the_request_and_publishes_nothing(project, api, reply, code, message):
    api.answer = reply
    folder = project({"paginate": None}, {"timeout_seconds": 2, "max_attempts": 2})
    with pytest.raises(RunFailed, match=message) as failure:
        answer(folder, "SELECT sum(id) FROM desk.tickets")
    assert [error.code for error in failure.value.errors] == [code]
    assert not list(folder.rglob("manifest.json"))


def test_too_many_pages_fail_the_statement(project):
    with pytest.raises(RunFailed, match=r"desk\.tickets has more pages"):
        answer(project({"max_pages": 1}), "SELECT count(*) FROM desk.tickets")


def test_a_follow_up_asks_no_source(project, api, sqlite):
    folder = project()
    answer(
        folder,
        "SELECT t.id, score, plan FROM desk.tickets t JOIN app.customers c ON c.id = customer ORDER BY 1 DESC",
        request_id="first",
    )
    sqlite.run("DROP TABLE customers")
    calls = len(api.calls)
    assert answer(folder, 'SELECT id, plan FROM results."first" LIMIT 2', request_id="second") == [
        [3, "tin"],
        [2, "gold"],
    ]
    assert answer(folder, 'SELECT count(*) FROM results."second/answer"') == [[2]]
    assert len(api.calls) == calls


def test_an_answer_that_is_truncated_unclear_or_missing_is_refused(project):
    folder, rows = project(), {"datasource": "app", "sql": "SELECT id FROM customers"}
    Engine.load(folder).run(
        {"sub_queries": {"all": rows, "cut": rows | {"max_rows": 1}}}, tenant="acme", request_id="r"
    )
    assert answer(folder, 'SELECT sum(id) FROM results."r/all"') == [[3]]
    for name, message in {
        "r": 'results."r/all" or',
        "r/cut": "is truncated",
        "R/all": "no table",
        "../r": "no table",
    }.items():
        with pytest.raises(ConfigError, match=message):
            answer(folder, f'FROM results."{name}"')


def test_a_datasource_called_results_keeps_its_name(tmp_path, sqlite):
    sqlite.run("CREATE TABLE r AS SELECT 7 AS n")
    assert answer(write_project(tmp_path, datasources={"results": {"url": sqlite.url}}), "FROM results.r") == [[7]]


def test_one_statement_over_http_joins_a_database_an_api_a_spreadsheet_and_an_answer(project, api):
    config = {"tenants": {name: {"token": name} for name in TICKETS}, "service": {"runs": "adhoc", "workers": 1}}
    folder, book = project(**config), Workbook()
    for row in (("plan", "price"), ("gold", 10), ("tin", 1)):
        book.active.append(row)
    book.save(folder / "uploads" / "prices.xlsx")
    sql = """SELECT t.id, price FROM app.customers c JOIN desk.tickets t ON t.customer = c.id
             JOIN uploads.prices USING (plan) JOIN results."{}" r ON r.id = c.id ORDER BY 1"""
    with ServeCommand(folder) as server:
        acme, globex = (Asker(Client(server.port), name) for name in TICKETS)
        for asker in (acme, globex):
            asker.run({"sql": "SELECT id FROM app.customers WHERE plan = 'gold'"}, f"of_{asker.token}")
        assert rows_of(acme.run({"sql": sql.format("of_acme")}, "joined")) == [[1, 10], [2, 10]]
        assert rows_of(globex.run({"sql": sql.format("of_globex")})) == [[9, 10]]
        theirs, missing = (globex.submit({"sql": sql.format(name)}) for name in ("of_acme", "of_none"))
        assert (theirs.status, theirs.text.replace("of_acme", "of_none")) == (422, missing.text)

        acme.run({"sql": 'FROM results."of_acme"'}, "follow_up")
        api.answer = lambda _: Reply(status=403)
        failed = acme.run({"sql": "FROM desk.tickets"})
        assert (codes(failed), "/v1/tickets" in str(failed)) == (["source_error"], False)
        project(where="tenant = :tenant_id AND id > 1", **config)
        assert acme.get("query/follow_up/results/answer").status == 410
        assert acme.submit({"sql": 'FROM results."follow_up"'}).status == 410
    assert cli(folder, "check").returncode == 0
