"""Each level of pushdown against DuckDB over the whole tables. `make statement-trials` is the long form."""

import random
from itertools import combinations_with_replacement, product
from pathlib import Path

import pytest

from tests.support.awkward import AwkwardSql, write_awkward_project
from tests.support.servers import new_duckdb
from tests.support.shared_shop import new_sqlite
from tests.support.statements import Statements

SOURCES = ("postgres", "mariadb", "mysql", "sqlite", "duckdb", "files")
UNUSUAL = Path(__file__).with_name("unusual.sql").read_text().partition("\n")[2].split(";\n")[:-1]


@pytest.fixture(scope="module")
def statements(tmp_path_factory, postgres_server, mysql_server, oracle_mysql_server, trino_server):
    folder = tmp_path_factory.mktemp("awkward")
    servers = {"postgres": postgres_server, "mariadb": mysql_server, "mysql": oracle_mysql_server}
    databases = {name: server.new_database() for name, server in servers.items()} | {"sqlite": new_sqlite(folder)}
    databases |= {"duckdb": new_duckdb(folder), "trino": trino_server.new_database()}
    return Statements(write_awkward_project(folder, databases))


@pytest.mark.parametrize(
    ("one", "other"), [*combinations_with_replacement(SOURCES, 2), ("trino", "trino"), ("trino", "postgres")]
)
def test_each_level_gives_the_answer_over_whole_tables(statements, one, other):
    chance = random.Random(f"{one} {other}")
    for _ in range(15):
        generator = AwkwardSql(chance, *chance.sample([one, other], 2))
        assert statements.difference(generator.statement(), generator.estimate) is None


@pytest.mark.parametrize("sql", UNUSUAL, ids=lambda sql: sql[:70])
def test_unusual_sql_gives_the_answer_over_whole_tables(statements, sql):
    refusals = statements.refusals
    assert statements.difference(sql, lambda path: 10**6 if path[-1] == "facts" else 300) is None
    assert statements.refusals == refusals


# `w` stands for the warehouse.
WHOLE = [
    "SELECT date_trunc('month', day), year(stamp), count(*), round(avg(d), 2) FROM w.facts GROUP BY ALL",
    "SELECT s, sum(d * (1 - n) * big) / 3, max(instant) FROM w.facts GROUP BY s ORDER BY s DESC LIMIT 3",
    "SELECT a.id, b.e FROM w.facts a LEFT JOIN w.kinds b USING (n) WHERE a.d >= 0.005 ORDER BY ALL LIMIT 4 OFFSET 2",
    "SELECT id FROM w.facts a WHERE d >= (SELECT avg(d) FROM w.facts z WHERE z.c = a.c)",
    "SELECT count(*) FROM w.facts a WHERE NOT EXISTS (FROM w.kinds z WHERE z.s = a.s AND z.id <> a.id)",
    "SELECT id FROM w.facts WHERE n NOT IN (SELECT n FROM w.kinds GROUP BY n HAVING sum(d) > 0.001)",
    "WITH t AS (SELECT e, sum(d) AS x FROM w.facts GROUP BY e) SELECT * FROM t WHERE x = (SELECT max(x) FROM t)",
    "SELECT k, count(*), rank() OVER (ORDER BY count(*)) FROM (SELECT substring(v, 1, 1) AS k FROM w.facts) GROUP BY k",
    "SELECT e, sum(CASE WHEN s LIKE 'o%' THEN d ELSE 1 END) FROM w.facts GROUP BY 1 HAVING count(DISTINCT v) > 1",
    "SELECT DISTINCT coalesce(c, 'none') FROM w.facts FULL JOIN (SELECT id AS other FROM w.kinds) ON other = n",
    "SELECT * FROM w.kinds",
]


@pytest.mark.parametrize(
    ("warehouse", "sql"),
    [*product(["duckdb", "trino"], WHOLE), ("trino", "SELECT count(*) FROM w.facts WHERE s LIKE 'o_'")],
    ids=lambda text: text[:70],
)
def test_a_query_on_one_warehouse_runs_there_whole(statements, warehouse, sql):
    sql, refusals = sql.replace(" w.", f" {warehouse}."), statements.refusals
    [query] = statements.split(sql, 3).sub_queries.values()
    assert all(name.startswith("nl2sql_") for name in query.columns)
    assert (statements.difference(sql), statements.refusals) == (None, refusals)
