"""DuckDB, Trino, and a SQLAlchemy dialect that has no module here."""

import math
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import pytest
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from nl2sql_assets import Engine
from nl2sql_assets.errors import ConfigError, Nl2sqlError, RunFailed
from tests.support.projects import cli, write_project
from tests.support.servers import Database, free_port, new_duckdb, wait_until
from tests.support.statements import Statements
from tests.support.twins import RiskySql, TwinWarehouses

ENDLESS = {
    "duckdb": "SELECT sum(a.range * b.range) AS n FROM range(10000000) a, range(10000000) b",
    "trino": "SELECT sum(l_quantity) AS n FROM tpch.sf1000.lineitem",
}


class PlainDialect(SQLiteDialect_pysqlite):
    """SQLite, under a name that this package does not know."""

    supports_statement_cache = True


registry.impls["plainsql"] = lambda: PlainDialect


@pytest.fixture
def plain(tmp_path):
    path = tmp_path / "plain.db"
    return Database("plain", f"plainsql:///{path}", partial(sqlite3.connect, path))


@pytest.fixture(params=["duck", "trino", "plain"])
def warehouse(request):
    database = request.getfixturevalue(request.param)
    database.run("CREATE TABLE customers (id int, tenant varchar(9), org int, name varchar(9), card varchar(9))")
    database.run(
        """INSERT INTO customers
           VALUES (1, 'acme', 7, 'Ann', 'x'), (2, 'ACME', 0, 'Bob', 'y'), (3, 'acme ', 8, 'Cy', 'z')"""
    )
    database.run("CREATE TABLE orders (id int, customer int, amount decimal(8,2), day date)")
    day = "" if database.kind == "plain" else "DATE"
    database.run(
        f"""INSERT INTO orders
            VALUES (1, 1, 0.10, {day} '2025-01-01'), (2, 1, 0.20, {day} '2025-02-01'), (3, 2, 70, NULL)"""
    )
    return database


def project(folder, database, customers="tenant = :tenant_id", tenants=None, **settings):
    tables = {
        "customers": {"where": customers, "hide": ["card"]},
        "orders": {"where": "customer IN (SELECT id FROM customers)"},
    }
    datasources = {"w": {"url": database.url, "tables": tables, **settings}}
    return write_project(folder, datasources=datasources, tenants=tenants or {"acme": None, "07": None, "7": None})


def answer(folder, sql, tenant="acme"):
    with Engine.load(folder) as engine:
        return engine.run({"sql": sql}, tenant=tenant).terminal_results["answer"].rows


def test_a_statement_sees_the_tenants_rows_with_their_declared_types(tmp_path, warehouse):
    folder = project(tmp_path, warehouse)
    sql = """SELECT name, sum(amount) FROM w.orders o JOIN w.customers c ON c.id = customer
             WHERE day >= '2025-01-01' GROUP BY 1"""
    assert answer(folder, sql) == [["Ann", "0.30"]]
    assert answer(folder, "SELECT count(*) FROM orders", "7") == [[0]]
    with pytest.raises(ConfigError, match="card"):
        answer(folder, "SELECT card FROM w.customers")
    columns = Engine.load(folder).catalog("acme").datasources["w"].tables["customers"].columns
    assert [(each.name, each.sql_type, each.values) for each in columns[2:]] == [
        ("org", "BIGINT", None),
        ("name", "VARCHAR", ["Ann"]),
    ]


@pytest.mark.parametrize("where", ["org = :tenant_id", "org + 0 = CAST(:tenant_id AS int)", "org IN (:tenant_id)"])
def test_the_tenant_07_is_not_the_tenant_7(tmp_path, warehouse, where):
    folder = project(tmp_path, warehouse, where)
    assert [answer(folder, "SELECT id FROM w.customers", tenant) for tenant in ("7", "07", "acme")] == [[[1]], [], []]


def test_a_column_that_ignores_case_lets_no_other_tenant_through(tmp_path, duck, plain):
    for database in (duck, plain):
        database.run("CREATE TABLE customers (id int, tenant varchar(9) COLLATE NOCASE, card text)")
        database.run("INSERT INTO customers VALUES (1, 'acme', ''), (2, 'ACME', '')")
    assert answer(project(tmp_path, duck), "SELECT id FROM w.customers") == [[1]]
    with pytest.raises(RunFailed, match="Add a COLLATE"):
        answer(project(tmp_path, plain), "SELECT id FROM w.customers")
    assert answer(project(tmp_path, plain, "tenant = :tenant_id COLLATE BINARY"), "SELECT id FROM w.customers") == [[1]]


def test_a_name_in_a_where_is_never_taken_for_the_statements(tmp_path, warehouse):
    folder = project(tmp_path, warehouse, "amount > 0 OR tenant = :tenant_id")
    with pytest.raises(RunFailed, match="names a column that its table does not have"):
        answer(folder, "SELECT id FROM w.customers")


def test_only_a_statement_reads_its_tables_and_an_open_entry_is_refused(tmp_path, duck):
    plan = {"sub_queries": {"a": {"datasource": "w", "sql": "SELECT * FROM customers"}}}
    with pytest.raises(ConfigError, match="only a statement"):
        Engine.load(project(tmp_path, duck)).run(plan, tenant="acme")
    assert "each would see the same rows" in cli(project(tmp_path, duck, "id > 0"), "check").stderr


def test_an_unknown_dialect_is_sent_only_what_is_safe_anywhere(tmp_path, plain):
    plain.run("CREATE TABLE t (n int, s varchar(9), day date, f float)")
    statements = Statements(write_project(tmp_path, datasources={"w": {"url": plain.url}}))
    sql = """SELECT count(*) FROM w.t
             WHERE n > 1.5 AND s = 'a' AND s LIKE 'a%' AND s < 'b' AND s <> '' AND f = 1 AND year(day) = 2025"""
    [query] = statements.split(sql, 3).sub_queries.values()
    assert query.sql.partition("WHERE ")[2] == (
        """"n" > 1 AND "s" = 'a' AND "day" >= :nl2sql_date_20250101 AND "day" < :nl2sql_date_20260101"""
    )


@pytest.mark.parametrize("kind", ["duck", "trino"])
def test_no_answer_or_error_depends_on_another_tenants_row(tmp_path, request, kind):
    """The others' rows would overflow, divide by zero or fail a cast."""
    database = request.getfixturevalue(kind)
    database.run("CREATE TABLE owners (id int, tenant varchar)")
    database.run("INSERT INTO owners VALUES (1, 'acme'), (2, 'globex')")
    database.run("CREATE TABLE t (owner int, big bigint, wide decimal(38,0), code varchar)")
    database.run(
        f"""INSERT INTO t
            VALUES (1, 2, 2, '2'), (2, {2**63 - 1}, CAST('{"9" * 38}' AS decimal(38,0)), 'x'), (2, 0, 0, '')"""
    )
    database.run("CREATE VIEW v AS SELECT owner, CAST(code AS int) AS n FROM t")
    owned = {"where": "owner IN (SELECT id FROM owners)"}
    tables = {"owners": {"where": "tenant = :tenant_id"}, "t": owned}
    statements = Statements(write_project(tmp_path, datasources={"w": {"url": database.url, "tables": tables}}))
    tests = [
        "big * big * big > 1",
        "wide > 0.5",
        "wide + 1 > 1",
        "wide * 2 > big",
        "1 / big > 0",
        "CAST(code AS int) = 2",
    ]
    for test in [*tests, "big + 1 > 1", "wide > big * 0.5"]:
        assert statements.answer(statements.split(f"SELECT count(*) FROM w.t WHERE {test}", 3)).rows == [(1,)], test


def test_trinos_values_keep_their_digits_and_offsets(tmp_path, trino):
    trino.run(
        """CREATE TABLE t AS SELECT DECIMAL '12345678901234567890.123456789' AS d, nan() AS f, X'00ff' AS b,
           at_timezone(TIMESTAMP '2024-10-27 01:30:00.000001 UTC', 'Europe/Zurich') AS z, TIME '10:00:00' AS c,
           UUID '12151fd2-7586-11e9-8f9e-2a86e4085a59' AS u, TIMESTAMP '2024-01-01 00:00:00.123456789' AS fine"""
    )
    statements = Statements(write_project(tmp_path, datasources={"w": {"url": trino.url}}))
    for level in (1, 3):
        sql = "SELECT d, f, b, epoch_us(z), c::text FROM w.t WHERE f > 1 AND u = '12151fd2-7586-11e9-8f9e-2a86e4085a59'"
        [(number, nan, *others)] = statements.answer(statements.split(sql, level)).rows
        assert (number, math.isnan(nan)) == (Decimal("12345678901234567890.123456789"), True)
        assert others == [b"\0\xff", 1729992600000001, "10:00:00"]
    with pytest.raises(Nl2sqlError, match=r"'fine'.*does not fit"):
        statements.answer(statements.split("SELECT fine FROM w.t", 1))


@pytest.mark.parametrize("kind", ["duck", "trino"])
def test_a_slow_query_times_out_and_publishes_nothing(tmp_path, request, kind):
    database = request.getfixturevalue(kind)
    database.run(f"CREATE VIEW slow AS {ENDLESS[database.kind]}")
    folder = write_project(tmp_path, datasources={"w": {"url": database.url, "timeout_seconds": 5}})
    with pytest.raises(RunFailed, match="timed out after 5 s") as failure:
        answer(folder, "FROM w.slow")
    assert [error.code for error in failure.value.errors] == ["source_error"]
    assert not list(folder.rglob("manifest.json"))


def test_a_cancel_ends_the_query_on_the_cluster(tmp_path, trino, trino_server):
    trino.run(f"CREATE VIEW cancelled AS {ENDLESS['trino']}")

    def states():
        return trino_server.rows("SELECT state FROM system.runtime.queries WHERE query LIKE '%\"cancel' || 'led\"%'")

    with (
        Engine.load(write_project(tmp_path, datasources={"w": {"url": trino.url}})) as engine,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(engine.run, {"sql": "FROM w.cancelled"}, tenant="acme", request_id="r")
        wait_until(lambda: states() == [["RUNNING"]], "the query", pause=0.5)
        engine.cancel("r", tenant="acme")
        assert [error.code for error in running.exception().errors] == ["cancelled"]
    wait_until(lambda: states() == [["FAILED"]], "its end on the cluster", 20, pause=0.5)


def test_a_cluster_that_is_down_is_unavailable(tmp_path):
    folder = write_project(tmp_path, datasources={"w": {"url": f"trino://me@127.0.0.1:{free_port()}/memory/default"}})
    with pytest.raises(Nl2sqlError) as failure:
        answer(folder, "FROM w.t")
    assert failure.value.code == "source_unavailable"


@pytest.mark.parametrize("kind", ["duckdb", "trino"])
def test_generated_statements_on_twins(tmp_path, request, kind):
    new = partial(new_duckdb, tmp_path) if kind == "duckdb" else request.getfixturevalue("trino_server").new_database
    twins, generator = TwinWarehouses(new(), new(), tmp_path), RiskySql(random.Random(19), "files")
    outcomes = {sql: twins.outcomes(sql) for sql in (generator.statement() for _ in range(20))}
    assert [sql for sql, (mild, harsh) in outcomes.items() if mild != harsh] == []
    assert sum(mild[0] == "answered" for mild, _ in outcomes.values()) >= 8


def test_like_on_duckdb_does_not_take_a_columns_collation(tmp_path, duck):
    duck.run("CREATE TABLE words (word varchar COLLATE NOCASE.NOACCENT)")
    duck.run("INSERT INTO words VALUES ('e'), ('E'), ('é')")
    folder = write_project(tmp_path, datasources={"w": {"url": duck.url}}, tenants={"acme": None})
    assert answer(folder, "FROM w.words WHERE word LIKE '%e%'") == [["e"]]
    assert answer(folder, "FROM w.words WHERE word NOT LIKE 'e' ORDER BY 1") == [["E"], ["é"]]
