"""What a model is told before it asks."""

from datetime import datetime
from zoneinfo import ZoneInfo

import duckdb
import pytest

from nl2sql_assets import Engine
from nl2sql_assets.catalog.ddl import as_ddl
from nl2sql_assets.errors import ConfigError
from tests.support.projects import cli, write_project

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
VIEWS = {
    "paid": {"sql": "SELECT * FROM app.orders WHERE status = 'paid'", "description": "Orders that count as revenue."},
    "revenue": {
        "sql": "SELECT segment, sum(total) AS revenue "
        "FROM views.paid JOIN app.customers c ON c.id = customer_id GROUP BY 1"
    },
}


def columns(catalog, datasource, table):
    return {each.name: each for each in catalog.datasources[datasource].tables[table].columns}


def test_it_has_types_keys_and_the_callers_own_values(shop):
    catalog = shop().catalog("acme")
    orders = columns(catalog, "app", "orders")
    assert [each.sql_type for each in orders.values()] == ["BIGINT", "VARCHAR", "BIGINT", "VARCHAR", "DECIMAL(8,2)"]
    assert (orders["status"].values, orders["total"].values) == (["canceled", "paid"], None)
    assert not any(secret in catalog.model_dump_json() for secret in ("zq7", "globex", "visa", "card"))
    assert columns(shop().catalog("globex"), "app", "orders")["status"].values == ["zq7"]
    payments = catalog.datasources["billing"].tables["payments"]
    assert (payments.primary_key, payments.foreign_keys[0].table) == (["id"], "app.orders")
    assert catalog.datasources["app"].tables["items"].foreign_keys[0].referenced_columns == ["id"]


@on_sqlite
def test_it_has_the_callers_day(shop):
    zone = "Pacific/Kiritimati"
    before = datetime.now(ZoneInfo(zone)).date()
    catalog = shop(time_zone=zone).catalog("acme")
    assert (catalog.time_zone, catalog.today in (before, datetime.now(ZoneInfo(zone)).date())) == (zone, True)


@on_sqlite
@pytest.mark.parametrize("entry", [{"sample": False}, {"columns": {"segment": {"sample": False}}}])
def test_sampling_can_be_turned_off(shop, entry):
    assert columns(shop().catalog("acme"), "app", "customers")["segment"].values == ["ENT", "SMB"]
    engine = shop(entry)
    assert columns(engine.catalog("acme"), "app", "customers")["segment"].values is None
    with pytest.raises(ConfigError, match="not sampled"):
        engine.values("app.customers.segment", tenant="acme")
    assert not engine.run({"sql": "FROM app.customers WHERE segment = 'enterprise'"}, tenant="acme").manifest.warnings


def test_an_enum_lists_its_labels_and_a_large_table_is_not_scanned_whole(tmp_path, postgres):
    postgres.run(
        """CREATE TYPE state AS ENUM ('paid', 'canceled'); CREATE TABLE empty (state state);
           CREATE VIEW endless AS SELECT (n % 20)::text AS few, (n % 21)::text AS many
           FROM (SELECT generate_series(1, 10000000000) AS n) AS numbers"""
    )
    engine = Engine.load(
        write_project(tmp_path, datasources={"db": {"url": postgres.url, "tables": {"*": {"shared": True}}}})
    )
    catalog = engine.catalog("acme")
    assert columns(catalog, "db", "empty")["state"].values == ["paid", "canceled"]
    assert [each.values and len(each.values) for each in columns(catalog, "db", "endless").values()] == [20, None]
    assert not engine.values("db.endless.many", "7", tenant="acme").complete
    [warning] = engine.run({"sql": "FROM db.empty WHERE state = 'cancelled'"}, tenant="acme").manifest.warnings
    assert (warning.code, "are 'canceled', 'paid'" in warning.message) == ("no_such_value", True)


@on_sqlite
@pytest.mark.parametrize(
    ("search", "tables"),
    [("QTY", {"items", "orders"}), ("payment segments", {"payments", "orders", "customers"}), ("card", set())],
)
def test_a_search_gives_what_matches_and_what_that_refers_to(shop, search, tables):
    assert {name for each in shop().catalog("acme", search).datasources.values() for name in each.tables} == tables


@on_sqlite
def test_the_ddl_is_sql_whatever_a_description_says(shop):
    about = "It's */ here;\nDROP TABLE x /*"
    ddl = as_ddl(shop({"description": about, "columns": {"name": {"description": about}}}, views=VIEWS).catalog("acme"))
    assert [each.type for each in duckdb.extract_statements(ddl)] == [duckdb.StatementType.CREATE] * 7
    assert "status VARCHAR /* 'canceled', 'paid' */" in ddl
    assert "order_id BIGINT REFERENCES app.orders(id)" in ddl.partition("billing.payments")[2]
    assert "CREATE TABLE views.revenue (segment VARCHAR, revenue DECIMAL(38,2));" in ddl


def test_values_are_found_whatever_their_case_accents_or_spelling(shop):
    engine = shop()
    for like in ("Mueller", "MULLER gmbh", "müler"):
        assert engine.values("app.customers.name", like, tenant="acme").values == ["Müller GmbH"]
    assert engine.values("app.customers.name", tenant="globex").values == ["Mueller"]
    for name in ("app.customers.card", "app.secrets.name", "name"):
        with pytest.raises(ConfigError, match=r"no column 'card'|no table|datasource\.table\.column"):
            engine.values(name, tenant="acme")


def test_a_view_has_its_callers_rights_and_the_same_pushdown(shop):
    engine = shop(views=VIEWS, plans={"saved": {"sql": "FROM views.revenue"}})
    assert engine.run("saved", tenant="acme").terminal_results["answer"].rows == [["SMB", "5.00"]]
    assert engine.run({"sql": "FROM views.revenue"}, tenant="globex").terminal_results["answer"].rows == []
    report = engine.check(
        {"sql": "WITH paid AS (SELECT 1) SELECT views.paid.total FROM views.paid WHERE id = 2"}, tenant="acme"
    )
    [query] = report.sub_queries.values()
    assert ("'paid'" in query.sql, "= 2" in query.sql) == (True, True)


@on_sqlite
@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELEC 1", "cannot parse"),
        ("FROM orders", "names each table's datasource"),
        ("FROM app.order", "Did you mean 'orders'"),
        ("SELECT card FROM app.customers", "card"),
        ("FROM views.broken", "reads itself"),
        ("SELECT :since", "no fixed parameter"),
    ],
)
def test_check_finds_a_broken_view_which_stops_only_what_uses_it(shop, tmp_path, sql, message):
    engine = shop(views={**VIEWS, "broken": {"sql": sql}})
    lines = enumerate((tmp_path / "nl2sql.yaml").read_text().splitlines(), 1)
    [line] = [number for number, text in lines if text.rstrip("'\"").endswith(sql)]
    checked = cli(tmp_path, "check")
    assert (checked.returncode != 0, message in checked.stderr) == (True, True)
    assert f"nl2sql.yaml, line {line}: views.broken.sql" in checked.stderr
    assert list(engine.catalog("acme").datasources["views"].tables) == list(VIEWS)
    assert engine.check({"sql": "FROM views.revenue"}, tenant="acme").ok
    assert not engine.check({"sql": "FROM views.broken"}, tenant="acme").ok


@on_sqlite
@pytest.mark.parametrize("target", ["orders", "shop.orders.id", "app.order.id", "app.orders.key"])
def test_check_finds_a_broken_reference_which_stops_nothing(shop, tmp_path, target):
    engine = shop(payments={"columns": {"order_id": {"references": target}}})
    checked = cli(tmp_path, "check")
    assert (checked.returncode != 0, "columns.order_id.references: " in checked.stderr) == (True, True)
    assert engine.catalog("acme").datasources["billing"].tables["payments"].foreign_keys == []
    assert engine.check({"sql": "FROM billing.payments"}, tenant="acme").ok


def test_a_key_shows_only_with_all_of_its_columns_and_its_table(shop):
    tables = shop({"hide": ["id"]}).catalog("acme").datasources["app"].tables
    assert (tables["customers"].primary_key, tables["orders"].foreign_keys) == ([], [])
