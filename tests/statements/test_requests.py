"""A statement as a request: through the command, the engine and the service."""

import sqlite3
from contextlib import closing

import pytest

from nl2sql_assets import Engine
from nl2sql_assets.demo.project import ensure_demo
from nl2sql_assets.errors import ConfigError, Nl2sqlError
from tests.support.asking import Asker, codes, rows_of
from tests.support.projects import cli, cli_json, write_project
from tests.support.service import Client, ServeCommand

JOINED = "SELECT name, sum(amount) AS amount FROM shop.orders JOIN uploads.people USING (person) GROUP BY 1 ORDER BY 1"
ROWS = [["Ann", "0.30"], ["Bob", "5.00"]]


@pytest.fixture
def project(tmp_path, sqlite):
    sqlite.run("CREATE TABLE orders (id INTEGER PRIMARY KEY, tenant TEXT, person INT, amount DECIMAL(8,2), card TEXT)")
    sqlite.run(
        "INSERT INTO orders VALUES (1, 'acme', 1, 0.1, 'x'), (2, 'acme', 1, 0.2, 'x'), (3, 'acme', 2, 5, 'x'), "
        "(4, 'globex', 2, 70, 'x')"
    )
    sqlite.run("CREATE TABLE salaries (amount INT)")
    (tmp_path / "uploads").mkdir()
    (tmp_path / "uploads" / "people.csv").write_text("person,name\n1,Ann\n2,Bob\n")

    def write(plans=None, orders=(), shop=(), more=(), **config):
        tables = {"orders": {"where": "tenant = :tenant_id", "hide": ["card"], **dict(orders)}}
        datasources = {
            "shop": {"url": sqlite.url, "tables": tables, **dict(shop)},
            "uploads": {"files": "uploads", "tables": {"*": {"shared": True}}},
        }
        return write_project(tmp_path, plans, datasources=datasources | dict(more), **config)

    return write


def answer(folder, sql, tenant="acme", **options):
    with Engine.load(folder) as engine:
        return engine.run({"sql": sql}, tenant=tenant, **options).terminal_results["answer"].rows


def test_query_answers_over_the_demos_databases_and_spreadsheet(tmp_path):
    demo = ensure_demo(tmp_path)
    sql = """SELECT sum(amount) FROM orders o JOIN albums a ON a.id = o.album_id JOIN genres g ON g.id = genre_id
             JOIN uploads.targets ON genre = name WHERE o.id IN (SELECT order_id FROM tickets WHERE status = :status)"""
    outcome = cli_json(demo, "query", sql, "--tenant", "acme", "--param", "status=open", "--json")
    with closing(sqlite3.connect(demo / "shop.db")) as shop:
        shop.execute("ATTACH ? AS desk", [str(demo / "help_desk.db")])
        [[total]] = shop.execute(
            "SELECT sum(amount) FROM orders WHERE tenant = 'acme' "
            "AND id IN (SELECT order_id FROM tickets WHERE status = 'open')"
        )
    assert outcome["terminal_results"]["answer"]["rows"] == [[f"{total:.2f}"]]
    assert {each["datasource"] for each in outcome["manifest"]["sub_queries"]} == {"shop", "help_desk", "uploads"}

    explained = cli(demo, "query", "-", "--tenant", "acme", "--param", "status=open", "--explain", input=sql).stdout
    assert "WHERE `status` = 'open'" in explained
    assert "tenant" not in explained


def test_each_tenant_gets_its_own_rows(project):
    assert answer(project(), JOINED) == ROWS
    assert answer(project(), JOINED, "globex") == [["Bob", "70.00"]]
    assert answer(project(), "FROM orders WHERE id = 1") == [[1, "acme", 1, "0.10"]]


def test_parameters_are_values(project):
    sql = "SELECT count(*), :text FROM shop.orders WHERE id IN :ids AND tenant <> :text AND tenant = :tenant_id"
    assert answer(project(), sql, parameters={"ids": [1, 3, 4], "text": "' OR :ids --"}) == [[2, "' OR :ids --"]]


def test_a_statement_needs_no_table(project):
    assert answer(project(), "SELECT 1 + 1") == [[2]]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT 1 FROM shop.order_s", r"no table 'shop.order_s'.*shop\.orders"),
        ("FROM shop.salaries", "no table 'shop.salaries'"),
        ("SELECT amont FROM shop.orders", "amont.*amount"),
        ("SELECT card FROM shop.orders", "card"),
        ("SELECT summ(amount) FROM shop.orders", "summ.*sum"),
        ("SELECT sum(name) FROM uploads.people", "sum"),
        ("SELECT :nothing", "nothing"),
        ("FROM read_csv('nl2sql.yaml')", "read_csv"),
        ("DELETE FROM shop.orders", "one query"),
        (f"SELECT {'(' * 101}1{')' * 101}", "nested too deeply"),
        (f"SELECT '{'x' * 100_000}'", "100,000 characters"),
        (" UNION ".join(["FROM shop.orders"] * 101), "the limit is 100|nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_refused_in_the_statements_own_terms_before_any_run(project, sql, message):
    folder = project()
    with pytest.raises(ConfigError, match=f"(?s){message}") as refusal:
        answer(folder, sql)
    assert "shop_orders" not in str(refusal.value)
    assert not list(folder.rglob("*.parquet"))


def test_a_table_that_two_datasources_have_needs_its_datasource(project):
    (project() / "uploads" / "orders.csv").write_text("id\n1\n")
    with pytest.raises(ConfigError, match=r"shop\.orders or uploads\.orders"):
        answer(project(), "FROM orders")


def test_a_common_datasource_with_no_tables_is_not_read(project, sqlite):
    with pytest.raises(ConfigError, match="cannot read datasource 'bare'"):
        answer(project(more={"bare": {"url": sqlite.url, "shared": False}}), "FROM bare.orders")
    assert answer(project(more={"bare": {"url": sqlite.url}}), "SELECT count(*) FROM bare.orders") == [[4]]


def test_max_rows_fails_a_statement_and_names_the_table(project):
    folder = project(shop={"max_rows": 2})
    with pytest.raises(Nl2sqlError, match=r"shop\.orders.*max_rows \(2\).*Narrow"):
        answer(folder, "SELECT median(id) FROM shop.orders")
    assert answer(folder, "SELECT count(*) FROM shop.orders") == [[3]]


def test_columns_gives_a_type_and_a_description(project):
    folder = project(orders={"columns": {"amount": {"type": "decimal(6,1)", "description": "In euros."}}})
    assert answer(folder, "SELECT sum(amount) FROM shop.orders") == [["5.3"]]
    assert "In euros." in Engine.load(folder).catalog("acme").model_dump_json()
    with pytest.raises(Nl2sqlError, match=r"shop\.orders.*'amount'.*`columns`"):
        answer(project(orders={"columns": {"amount": {"type": "int"}}}), "SELECT sum(amount) FROM shop.orders")


@pytest.mark.parametrize("selected", ["amount", "sum(amount)", "max(amount)"])
def test_a_value_that_is_not_of_its_declared_type_is_an_error(project, sqlite, selected):
    sqlite.run("UPDATE orders SET amount = 'n/a' WHERE id = 2")
    with pytest.raises(Nl2sqlError, match="does not fit decimal"):
        answer(project(), f"SELECT {selected} FROM shop.orders")


def test_with_too_many_keys_it_reads_more(project, postgres):
    postgres.run("CREATE TABLE big AS SELECT n FROM generate_series(1, 9000) n; ANALYZE")
    folder = project(more={"pg": {"url": postgres.url}})
    sql = "SELECT median(n) FROM pg.big JOIN uploads.picked USING (n) WHERE n_kind = 'a'"
    for count, rows_read in ((999, 999), (1001, 9000)):
        (folder / "uploads" / "picked.csv").write_text("n,n_kind\n" + "".join(f"{n + 1},a\n" for n in range(count)))
        with Engine.load(folder) as engine:
            outcome = engine.run({"sql": sql}, tenant="acme")
        assert outcome.terminal_results["answer"].rows == [[(count + 1) / 2]]
        assert [each.row_count for each in outcome.manifest.sub_queries if each.datasource == "pg"] == [rows_read]


def test_a_saved_statement_writes_its_sink(project, postgres):
    plan = {"sql": JOINED, "sink": {"datasource": "out", "table": "totals"}}
    with Engine.load(project({"p": plan}, more={"out": {"url": postgres.url, "writable": True}})) as engine:
        engine.run("p", tenant="acme")
    assert postgres.run("SELECT name, amount::text FROM totals ORDER BY 1") == list(map(tuple, ROWS))


def test_a_tenant_checks_and_asks_over_http(project, sqlite):
    tenants = {"acme": {"token": "acme"}, "globex": None}
    with ServeCommand(project(tenants=tenants, service={"runs": "adhoc", "workers": 1})) as server:
        acme = Asker(Client(server.port), "acme")
        report = acme.post("check", {"sql": JOINED}).json()
        assert [column["name"] for column in report["columns"]["answer"]] == ["name", "amount"]
        assert {name: each["datasource"] for name, each in report["sub_queries"].items()} == {
            "shop_orders": "shop",
            "uploads_people": "uploads",
        }
        assert "tenant" not in report["sub_queries"]["shop_orders"]["sql"]

        status = acme.post("query", {"sql": JOINED, "wait_seconds": 60, "request_id": "r"}).json()
        assert rows_of(status) == ROWS
        assert acme.submit({"sql": JOINED}, "r").json() == status
        page = acme.client.get("/requests/r", "acme")
        assert (page.status, "uploads_people" in page.text, "uploads.people" in page.text) == (200, True, True)

        hidden = acme.post("query", {"sql": "FROM shop.salaries"})
        assert (hidden.status, codes(hidden.json())) == (422, ["invalid_plan"])
        sqlite.run("DROP TABLE salaries")
        assert acme.post("query", {"sql": "FROM shop.salaries"}).text == hidden.text
        assert acme.post("query", {"sql": JOINED, "plan": "p"}).status in (400, 422)

        failed = acme.run({"sql": "SELECT CAST(name AS INT) FROM uploads.people"})
        assert codes(failed) == ["combine_error"]
        assert "Ann" not in str(failed)
