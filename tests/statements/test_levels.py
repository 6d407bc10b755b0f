"""Each level of pushdown against DuckDB over the whole tables. `make statement-trials` is the long form."""

import random
from itertools import combinations_with_replacement
from pathlib import Path

import pytest

from tests.support.awkward import AwkwardSql, write_awkward_project
from tests.support.shared_shop import new_sqlite
from tests.support.statements import Statements

SOURCES = ("postgres", "mariadb", "mysql", "sqlite", "files")
UNUSUAL = Path(__file__).with_name("unusual.sql").read_text().partition("\n")[2].split(";\n")[:-1]


@pytest.fixture(scope="module")
def statements(tmp_path_factory, postgres_server, mysql_server, oracle_mysql_server):
    folder = tmp_path_factory.mktemp("awkward")
    servers = {"postgres": postgres_server, "mariadb": mysql_server, "mysql": oracle_mysql_server}
    databases = {name: server.new_database() for name, server in servers.items()} | {"sqlite": new_sqlite(folder)}
    return Statements(write_awkward_project(folder, databases))


@pytest.mark.parametrize(("one", "other"), list(combinations_with_replacement(SOURCES, 2)))
def test_each_level_gives_the_answer_over_whole_tables(statements, one, other):
    chance = random.Random(f"{one} {other}")
    for _ in range(20):
        generator = AwkwardSql(chance, *chance.sample([one, other], 2))
        assert statements.difference(generator.statement(), generator.estimate) is None


@pytest.mark.parametrize("sql", UNUSUAL, ids=lambda sql: sql[:70])
def test_unusual_sql_gives_the_answer_over_whole_tables(statements, sql):
    refusals = statements.refusals
    assert statements.difference(sql, lambda path: 10**6 if path[-1] == "facts" else 300) is None
    assert statements.refusals == refusals
