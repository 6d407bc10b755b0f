"""SQL that a source would answer otherwise than DuckDB, and what each level leaves to the sources."""

from decimal import Decimal

import pytest
from pytest import approx

from tests.support import tpch
from tests.support.projects import write_project
from tests.support.statements import LEVELS, Statements


def statements_on(folder, **databases):
    tables = {"*": {"shared": True}}
    datasources = {name: {"url": each.url, "tables": tables} for name, each in databases.items()}
    return Statements(write_project(folder, datasources=datasources))


def table(database, column, values, name="t"):
    database.run(f"CREATE TABLE {name} ({column})")
    database.run(f"INSERT INTO {name} VALUES {values}")


def assert_rows(statements, sql, rows):
    for level in LEVELS:
        # As if each table were large, so that keys are passed.
        pieces = statements.split(sql, level, lambda path: 10**6 if path[-1] == "t" else 500)
        assert statements.answer(pieces).rows == rows, pieces


ANIMALS = ("s varchar(9)", "('ox'), ('OX'), ('elk')")
PADDED = ("s varchar(9) COLLATE utf8mb4_bin", "('ox'), ('ox ')")
ICU = ('s text COLLATE "und-x-icu"', "('ant'), ('Bee')")


@pytest.mark.parametrize(
    ("stored", "sql", "rows"),
    [
        (ANIMALS, "SELECT count(*) FROM db.t WHERE s <> 'ox'", [(2,)]),
        (ANIMALS, "SELECT count(DISTINCT s) FROM db.t", [(3,)]),
        (ANIMALS, "SELECT s, count(*) FROM db.t GROUP BY s ORDER BY s", [("OX", 1), ("elk", 1), ("ox", 1)]),
        (PADDED, "SELECT s FROM db.t WHERE s = 'ox'", [("ox",)]),
        (PADDED, "SELECT count(*) FROM db.t a JOIN db.t b ON a.s = b.s WHERE a.s = 'ox'", [(1,)]),
        (("n int", "(NULL), (4), (7)"), "SELECT n FROM db.t ORDER BY n LIMIT 2", [(4,), (7,)]),
        (("x decimal(4,2)", "(0.01), (0.00), (0.00)"), "SELECT avg(x) FROM db.t", [(approx(0.01 / 3, rel=1e-12),)]),
        (("e enum('low', 'high')", "('low'), ('high')"), "SELECT e FROM db.t ORDER BY e LIMIT 1", [("high",)]),
    ],
)
def test_mysqls_own_meaning_does_not_count(tmp_path, any_mysql, stored, sql, rows):
    table(any_mysql, *stored)
    assert_rows(statements_on(tmp_path, db=any_mysql), sql, rows)


@pytest.mark.parametrize(
    ("stored", "sql", "rows"),
    [
        (ICU, "SELECT min(s) FROM db.t", [("Bee",)]),
        (ICU, "SELECT s FROM db.t WHERE s < 'a'", [("Bee",)]),
        (("a int, b int", "(7, 2)"), "SELECT a FROM db.t WHERE a / b > 3", [(7,)]),
        (("x real", "(0.1)"), "SELECT count(*) FROM db.t WHERE x = 0.1", [(1,)]),
        (("s text", r"('c\d'), ('c%')"), r"SELECT s FROM db.t WHERE s LIKE 'c\%'", [(r"c\d",)]),
        (("s text", "(':a'), ('%s'), ('x')"), "SELECT count(*) FROM db.t WHERE s IN (':a', '%s')", [(2,)]),
        (("x numeric", "(1.5), (2.25)"), "SELECT sum(x) FROM db.t WHERE x > 1", [(Decimal("3.75"),)]),
    ],
)
def test_postgresqls_own_meaning_does_not_count(tmp_path, postgres, stored, sql, rows):
    table(postgres, *stored)
    assert_rows(statements_on(tmp_path, db=postgres), sql, rows)


def test_no_row_is_lost_or_invented_between_two_sources(tmp_path, database, mysql_server):
    other = mysql_server.new_database()
    table(database, "id int PRIMARY KEY, name varchar(9)", "(1, 'a'), (2, 'b'), (3, 'c')")
    table(other, "id int, state varchar(9)", "(2, 'open'), (3, 'shut'), (NULL, 'open')", "u")
    statements = statements_on(tmp_path, db=database, other=other)
    outer = "FROM db.t LEFT JOIN other.u ON t.id = u.id"
    for sql, rows in {
        f"SELECT t.id, state {outer} AND state = 'open' ORDER BY 1": [(1, None), (2, "open"), (3, None)],
        f"SELECT t.id, state {outer} AND name = 'c' ORDER BY 1": [(1, None), (2, None), (3, "shut")],
        f"SELECT t.id {outer} WHERE state IS NULL": [(1,)],
        f"SELECT count(*), count(state) {outer}": [(3, 2)],
        "SELECT id FROM db.t JOIN other.u USING (id) ORDER BY id LIMIT 1": [(2,)],
        "SELECT id FROM db.t WHERE reverse(name) > 'a' ORDER BY id LIMIT 1": [(2,)],
        "SELECT id FROM db.t WHERE id NOT IN (SELECT id FROM other.u WHERE state = 'open')": [],
        "SELECT count(*), sum(id), min(name) FROM db.t WHERE id > 3": [(0, None, None)],
        "SELECT name, count(*) FROM db.t WHERE id > 3 GROUP BY name": [],
        "SELECT count(*) FROM db.t, other.u WHERE t.id > 3": [(0,)],
    }.items():
        assert_rows(statements, sql, rows)


def test_each_level_reads_less(tmp_path, postgres, mysql):
    postgres.run(
        """CREATE TABLE sales AS SELECT n AS id, n % 100 AS shop, n % 3 AS kind, 1 AS amount
           FROM generate_series(1, 3000) n; ANALYZE"""
    )
    table(mysql, "id int, town varchar(9)", "(1, 'Ely'), (2, 'ELY'), (3, 'Rye')", "shops")
    statements = statements_on(tmp_path, db=postgres, other=mysql)
    sql = "SELECT sum(amount) FROM db.sales JOIN other.shops ON shop = shops.id WHERE town = 'Ely' AND kind = 0"
    read = [statements.rows_read(statements.split(sql, level)) for level in LEVELS]
    assert read == [3000 + 3, 1000 + 1, 10 + 1, 1 + 1]
    assert_rows(statements, sql, [(10,)])


@pytest.mark.slow
def test_tpch_over_two_databases(tmp_path, postgres, mysql):
    tpch.load(postgres)
    tpch.load(mysql)
    statements = statements_on(tmp_path, sales=postgres, parts=mysql)
    for number in tpch.QUERIES:
        sql = tpch.qualified(number, lambda name: "sales" if name in ("lineitem", "orders") else "parts", "duckdb")
        assert statements.difference(sql) is None


def test_a_split_does_not_count_other_tenants_rows(tmp_path, postgres):
    postgres.run("CREATE TABLE t (n int, tenant text); CREATE TABLE u AS SELECT 1 AS n, 'acme' AS tenant")
    tables = {"*": {"where": "tenant = :tenant_id"}}
    write_project(tmp_path, datasources={"db": {"url": postgres.url, "tables": tables}})
    splits = []
    for _ in range(2):
        postgres.run("INSERT INTO t SELECT generate_series(1, 40000), 'globex'; ANALYZE")
        splits.append(Statements(tmp_path).split("SELECT t.* FROM db.t JOIN db.u USING (n)", 3))
    assert splits[0] == splits[1]
    assert splits[0].sub_queries["db_t"].inputs
