"""Warnings on answers that were probably not meant, and none on those that were."""

import duckdb
import pytest

from nl2sql_assets import Engine
from tests.support import tpch
from tests.support.projects import write_project

JOINED = "FROM app.orders o JOIN app.items i ON i.order_id = o.id"
REPEATED = [
    f"SELECT sum(o.total) {JOINED}",
    "SELECT avg(total) FROM app.orders o LEFT JOIN billing.payments p ON p.order_id = o.id",
    f"SELECT sum(CASE WHEN status = 'paid' THEN total END) {JOINED}",
    f"WITH j AS (SELECT o.id, qty {JOINED}) SELECT count(id) FROM j",
    f"SELECT segment, sum(2 * total) {JOINED} JOIN app.customers c ON c.id = customer_id GROUP BY ALL",
]
RIGHT = [
    f"SELECT sum(i.qty), count(DISTINCT o.id), max(total), count(*), sum(qty * total) {JOINED}",
    f"SELECT sum(CASE WHEN status = 'paid' THEN 1 ELSE 0 END) {JOINED}",
    "SELECT sum(o.total) FROM app.orders o JOIN app.customers c ON c.id = o.customer_id",
    "SELECT sum(o.total) FROM app.orders o JOIN app.invoices v ON v.order_id = o.id",
    "SELECT sum(total) FROM app.orders JOIN (SELECT order_id, sum(qty) FROM app.items GROUP BY 1) ON order_id = id",
    "SELECT sum(total) FROM app.orders o WHERE EXISTS (FROM app.items WHERE order_id = o.id)",
    f"SELECT sum(total) FROM (SELECT DISTINCT o.id, total {JOINED})",
    "SELECT p.id, sum(total) FROM app.orders o JOIN billing.payments p ON p.order_id = o.id GROUP BY p.id",
    "SELECT sum(total) FROM app.orders o JOIN billing.payments p ON p.order_id = o.id AND p.id = 1",
]


def warnings_of(engine, sql, **options):
    return engine.run({"sql": sql}, tenant="acme", **options).manifest.warnings


def test_a_sum_over_repeated_rows_is_told_from_the_keys(shop):
    engine = shop()
    found = {
        sql: [each.code for each in engine.check({"sql": sql}, tenant="acme").warnings] for sql in REPEATED + RIGHT
    }
    assert found == {sql: ["repeated_rows"] * (sql in REPEATED) for sql in found}
    [warning] = warnings_of(engine, REPEATED[0])
    assert "Group app.items by order_id" in warning.message


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("sql", "told"),
    [
        ("FROM app.orders WHERE status = 'cancelled'", "no value 'cancelled'. Its nearest are 'canceled', 'paid'"),
        ("SELECT count(*) FROM app.customers WHERE segment IN ('enterprise', 'SMB')", "nearest are 'ENT', 'SMB'"),
        ("SELECT count(*) FILTER (status <> 'PAID') FROM app.orders", "nearest are 'paid'"),
        ("FROM app.orders WHERE status = 'zq7'", "no value 'zq7'"),
        ("FROM app.orders WHERE status = 'paid' AND total > 99", None),
        ("FROM app.orders WHERE upper(status) = 'PAID'", None),
        (
            "SELECT count(*) FROM app.customers c JOIN billing.payments ON customer = c.id::text",
            "No value of billing.payments.customer met",
        ),
        ("SELECT count(*) FROM app.customers c JOIN billing.payments ON right(customer, 1) = c.id::text", None),
        ("SELECT count(*) FROM app.orders o JOIN billing.payments ON order_id = o.id WHERE total > 99", None),
    ],
)
def test_a_text_or_a_join_that_finds_nothing_says_why(shop, sql, told):
    messages = [each.message for each in warnings_of(shop(), sql)]
    assert len(messages) == bool(told), messages
    assert all(told in each for each in messages)


def test_values_reach_no_event_and_a_new_value_raises_no_alarm(shop, database, tmp_path):
    engine, sql = shop(), "SELECT count(*) FROM app.orders WHERE status IN ('refunded', 'paid')"
    assert [each.code for each in warnings_of(engine, sql)] == ["no_such_value"]
    database.run("UPDATE orders SET status = 'refunded' WHERE id = 1")
    assert warnings_of(engine, sql) == []
    engine.close()
    kept = [path for path in (tmp_path / ".nl2sql").rglob("*") if path.is_file() and b"canceled" in path.read_bytes()]
    assert [path.name for path in kept] == ["manifest.json"]


@pytest.mark.slow
def test_none_fires_on_tpch(tmp_path, duck):
    with duckdb.connect(duck.url.removeprefix("duckdb:///")) as connection:
        for table, columns in tpch.SCHEMA.items():
            connection.execute(f"CREATE TABLE {table} ({columns}); INSERT INTO {table} FROM '{tpch.file_of(table)}'")
        expected = [len(connection.execute(sql).fetchall()) for sql in tpch.QUERIES.values()]
    with Engine.load(write_project(tmp_path, datasources={"w": {"url": duck.url}})) as engine:
        manifests = [engine.run({"sql": sql}, tenant="acme").manifest for sql in tpch.QUERIES.values()]
    assert [each.warnings for each in manifests] == [[]] * 22
    # Each runs in the warehouse whole.
    assert [len(each.sub_queries) for each in manifests] == [1] * 22
    assert [each.results[0].row_count for each in manifests] == expected
