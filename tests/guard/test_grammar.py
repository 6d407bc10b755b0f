"""What is refused without a connection."""

import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.sql.visibility import check_sql
from nl2sql_assets.sql.guard.dialects import POSTGRES
from nl2sql_assets.sql.guard.queries import parse
from nl2sql_assets.sql.guard.rewrite import rewrite
from nl2sql_assets.sql.guard.routines import Routines
from tests.support.mutations import mutated
from tests.support.random_sql import ordinary_statements

# Nothing connects to these.
URLS = {"P": "postgresql://127.0.0.1:1/shop", "M": "mysql://127.0.0.1:1/shop", "S": "sqlite:///absent.db"}


def check(letter, sql, **settings):
    config = DatasourceConfig(url=URLS[letter], **(settings or {"tables": {"orders": None}}))
    check_sql(Datasource("shop", Path.cwd(), config, "acme"), sql)


@pytest.mark.parametrize(
    ("letters", "sql", "message"),
    [
        ("PMS", "SELECT * FROM ordres", "no table 'ordres'.*Did you mean 'orders'"),
        ("PMS", "SELECT (SELECT 1 FROM orders o JOIN (orders p, secrets) ON 1 = 1)", "no table 'secrets'"),
        ("PM", "WITH secrets AS (SELECT * FROM secrets) SELECT * FROM secrets", "no table 'secrets'"),
        ("PM", "WITH a AS (SELECT * FROM secrets), secrets AS (SELECT 1) SELECT 1", "no table 'secrets'"),
        ("PMS", "SELECT * FROM (WITH secrets AS (SELECT 1) SELECT 1) a, secrets", "no table 'secrets'"),
        ("PMS", "WITH secrets AS (SELECT 1) SELECT * FROM shop.secrets", "no table 'shop.secrets'"),
        ("P", 'WITH "Secrets" AS (SELECT 1) SELECT * FROM Secrets', "no table 'secrets'"),
        ("M", "WITH Orders AS (SELECT 1) SELECT * FROM orders", "only in case"),
        ("PMS", "WITH a AS (SELECT 1), a AS (SELECT 2) SELECT 1", "twice"),
        ("PM", "SELECT * FROM information_schema.orders", "no table"),
        ("PMS", "SELECT 1 WHERE 1 IN secrets", r"expected \("),
        ("PMS", "SELECT (TABLE secrets)", "expected an expression"),
        ("PMS", "SELECT * FROM 'secrets'", "expected a name"),
        ("MS", "SELECT * FROM log()", "cannot stand in FROM"),
        ("S", "SELECT * FROM pragma_table_info('orders')", "'pragma_table_info' is not allowed"),
        ("S", "SELECT 0 AS [true] FROM orders", "cannot be an alias"),
        ("PMS", "SELECT peek()", "'peek' is not allowed.*functions"),
        ("PMS", "SELECT other.lower('a')", "'other.lower' is not allowed"),
        ("PS", "SELECT \"lower\"('a')", "not allowed"),
        ("P", "SELECT table_to_xml('secrets', true, true, '')", "not allowed"),
        ("PM", "SELECT current_user", "not allowed"),
        ("P", "SELECT current_setting('app.tenant')", "not allowed"),
        ("P", "SELECT 'secrets'::regclass", "cast to 'regclass'.*integer"),
        ("P", "SELECT CAST(NULL AS orders)", "cast to 'orders'"),
        ("P", "SELECT (o).peek FROM orders o", "expected the end"),
        ("P", "SELECT 1 OPERATOR(public.+) 2", "expected the end"),
        ("P", 'SELECT U&"c\\0061rd" FROM orders', "cannot be read"),
        ("P", "SELECT 1 /* /* */ , card FROM secrets -- */", "cannot be read"),
        ("M", "SELECT 1 /*! , (SELECT 1 FROM secrets) */", "cannot be read"),
        ("M", "SELECT 1 /*M!100000 , 2 */", "cannot be read"),
        ("M", "SELECT 1 --(SELECT 1 FROM secrets)", "no table"),
        ("P", "SELECT 1 -- \r, (SELECT 1 FROM secrets)", "no table"),
        ("P", "SELECT 'a\\', (SELECT 1 FROM secrets) -- '", "no table"),
        ("M", "SELECT CAST(1 AS CHAR CHARACTER SET `a), (b`)", "expected a character set"),
        ("M", "SELECT * FROM JSON_TABLE((SELECT 1 FROM secrets), '$' COLUMNS (a INT PATH '$')) j", "no table"),
        ("P", "SELECT * FROM json_to_record('{}') AS r (a secrets)", "cast to 'secrets'"),
        ("MS", "SELECT @x", "no variable"),
        ("M", "SELECT @@datadir", "no variable"),
        ("PMS", "SELECT $1", "parameters as :name"),
        ("PMS", "SELECT * FROM orders FOR UPDATE", "line 1.*'FOR UPDATE'"),
        ("M", "SELECT * FROM orders LOCK IN SHARE MODE", "'LOCK IN"),
        ("M", "SELECT * FROM orders\nFOR SYSTEM_TIME ALL", "line 2"),
        ("PMS", "SELECT 1 INTO t", "'INTO t'"),
        ("PMS", "SELECT 1; SELECT 2", "expected the end"),
        ("PMS", "WITH gone AS (DELETE FROM orders RETURNING *) SELECT 1", "expected SELECT"),
        ("PMS", "", "expected SELECT"),
        ("PMS", "SELECT '\0'", "NUL"),
    ],
)
def test_refusals(letters, sql, message):
    for letter in letters:
        with pytest.raises(ConfigError, match=message):
            check(letter, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT " + "(" * 10_000 + "1" + ")" * 10_000,
        "SELECT " + "CASE WHEN " * 5000,
        "SELECT ARRAY" + "[" * 10_000,
        "SELECT " + "1 + " * 100_000 + "1",
        "SELECT 1 FROM orders" + ", orders" * 64,
        "SELECT 1" + " UNION SELECT 1 FROM orders" * 1001,
    ],
    ids=["brackets", "cases", "arrays", "length", "joins", "tables"],
)
def test_huge_or_deep_sql_is_refused(sql):
    with pytest.raises(ConfigError, match=r"more than 50 deep|longer than 100,000|more than 64 tables"):
        check("P", sql)


def test_a_value_is_bound_only_where_the_guard_saw_its_parameter(monkeypatch):
    checked = parse("SELECT ':n', :n", POSTGRES)
    assert rewrite(checked, None, {}, Routines(), is_mariadb=False).sql == "SELECT ':n' , :n"
    # A second reader that takes the string for the parameter, and so finds the same names.
    misread = SimpleNamespace(placeholders=[SimpleNamespace(name="n", start=len("SELECT '"))])
    monkeypatch.setattr("nl2sql_assets.sql.guard.rewrite.shared_statement", lambda sql, dialect: misread)
    with pytest.raises(ConfigError, match="cannot be told from its text"):
        rewrite(checked, None, {}, Routines(), is_mariadb=False)


def test_damaged_sql_is_accepted_or_refused_and_nothing_else():
    chance, refused = random.Random(5), 0
    for letter, server in (("P", "postgresql"), ("M", "mysql"), ("S", "sqlite")):
        for sql in chance.choices(ordinary_statements(server), k=700):
            try:
                check(letter, mutated(sql.replace("{schema}.", ""), chance), tables={"*": None})
            except ConfigError:
                refused += 1
    assert 1000 < refused < 2000


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT set_config('app.tenant', 'globex', true)",
        "SELECT * FROM pg_catalog.set_config('app.tenant', 'globex', true)",
        "SELECT query_to_xml('SELECT set_config(''app.tenant'', ''globex'', true)', true, true, '')",
        "WITH s AS (UPDATE pg_settings SET setting = 'x' RETURNING 1) SELECT 1",
    ],
)
def test_settings_alone_keep_a_plan_from_changing_them(sql):
    with pytest.raises(ConfigError, match=r"not allowed|expected SELECT"):
        check("P", sql, settings={"app.tenant": ":tenant_id"})
    check("P", "SELECT current_setting('app.tenant'), * FROM any_table", settings={"app.tenant": ":tenant_id"})
