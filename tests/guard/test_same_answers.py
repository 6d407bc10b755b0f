"""A guarded query gives what it would give on a database with only the tenant's rows and columns."""

import random

import pytest

from tests.support import tpch
from tests.support.random_sql import RandomSql, ordinary_statements
from tests.support.shared_shop import Answer, answer, datasource_of


def test_ordinary_sql(shop, server):
    faults = []
    for sql in ordinary_statements(server):
        got, expected = shop.ask(sql), shop.expected(sql)
        if not isinstance(got, Answer) or not shop.agree(got, expected):
            faults.append(f"{sql}\n  gave {got}\n  not  {expected}")
    assert not faults, "\n".join(faults)


def test_generated_sql(shop, server):
    generator = RandomSql(random.Random(13), server)
    statements = [generator.statement() for _ in range(60)]
    answers = []
    for sql in statements:
        got = shop.ask(sql)
        assert not shop.leaks(got), sql
        if isinstance(got, Answer):
            assert shop.agree(got, shop.expected(sql)), sql
            answers.append(got)
    assert len(answers) >= 0.95 * len(statements)
    assert sum(bool(got.rows) for got in answers) >= 0.6 * len(statements)


def test_a_computed_columns_name_shows_a_parameter_and_not_its_value(shop, server):
    sql = "SELECT coalesce(note, :tenant_id) FROM orders"
    got = shop.ask(sql)
    assert got.names == ["coalesce" if server == "postgresql" else "coalesce(note, :tenant_id)"]
    assert shop.agree(got, shop.expected(sql))


def test_the_comparison_notices_a_missing_filter(shop):
    unguarded = answer(datasource_of(shop.shared), "SELECT id, note FROM orders")
    assert shop.leaks(unguarded)
    assert not shop.agree(unguarded, shop.expected("SELECT id, note FROM orders"))


@pytest.mark.slow
def test_tpch(new_database):
    database = new_database()
    tpch.load(database)
    tables = dict.fromkeys(tpch.SCHEMA) | {
        "customer": {"where": "c_custkey % 7 <> :left_out"},
        "orders": {"where": "o_custkey % 7 <> :left_out", "hide": ["o_clerk"]},
        "lineitem": {"where": "l_orderkey IN (SELECT o_orderkey FROM orders WHERE o_custkey % 7 <> :left_out)"},
    }
    queries = {number: tpch.query(number, database.kind) for number in range(1, 23)}
    guarded = datasource_of(database, tables=tables, fixed={"left_out": 3})
    got = {number: answer(guarded, sql) for number, sql in queries.items()}

    database.run("DELETE FROM lineitem WHERE l_orderkey IN (SELECT o_orderkey FROM orders WHERE o_custkey % 7 = 3)")
    database.run("DELETE FROM orders WHERE o_custkey % 7 = 3")
    database.run("DELETE FROM customer WHERE c_custkey % 7 = 3")
    for number, sql in queries.items():
        expected = answer(datasource_of(database), sql)
        assert (got[number].names, got[number].types) == (expected.names, expected.types), number
        # SQLite adds floats, in whichever order it reads them.
        rows = [pytest.approx(row) for row in expected.rows] if database.kind == "sqlite" else expected.rows
        assert got[number].rows == rows, number
    assert sum(bool(each.rows) for each in got.values()) >= 15


@pytest.mark.parametrize("cast", ["'hello'::char varying", "'101'::bit varying", "'hello'::character varying(4)"])
def test_a_types_second_word_is_no_alias(postgres, cast):
    guarded = datasource_of(postgres, tables={})
    assert answer(guarded, f"SELECT {cast}").rows == postgres.run(f"SELECT {cast}")
