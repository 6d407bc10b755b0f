"""Whether a query fails or warns does not depend on a row that its tenant may not see."""

import random

import pytest

from nl2sql_assets.errors import SourceError
from nl2sql_assets.sources.sql import guarded as guarded_module
from nl2sql_assets.sources.sql.guarded import guarded
from tests.support import tpch
from tests.support.shared_shop import answer, datasource_of, plan_of
from tests.support.twins import RiskySql, TwinDatabases, TwinFolders

WHERES = [
    "customer_id IN (SELECT id FROM customers WHERE tenant = :tenant_id)",
    "EXISTS (SELECT 1 FROM customers WHERE customers.id = customer_id AND tenant = :tenant_id)",
    "customer_id IN :own",
]
# Each holds for acme's rows, and fails or warns on one of globex's.
CONDITIONS = {
    "postgresql": [
        "amount / qty > 1",
        "code::int > 0",
        "huge > 0.5::float8",
        "code NOT LIKE 'n\\'",
        "id = 2 AND amount / qty > 1 OR id <> 2",
    ],
    "mysql": ["amount / qty > 1", "exp(amount) > 1", "CAST(code AS SIGNED) > 0", "code > 0", "code"],
    "sqlite": ["json_extract(code, '$') > 0", "length(zeroblob(amount)) > 0"],
}


@pytest.fixture(scope="module")
def database(new_database):
    database = new_database()
    huge = "NUMERIC" if database.kind == "postgresql" else "INTEGER"
    database.run("CREATE TABLE customers (id INTEGER PRIMARY KEY, tenant VARCHAR(20))")
    database.run(
        f"""CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, amount INTEGER, qty INTEGER,
        code VARCHAR(20), huge {huge}, note VARCHAR(20))"""
    )
    tpch.insert(database, "customers", [(n, "acme" if n % 2 else "globex") for n in range(1, 401)])
    hidden = (2_000_000_000, 0, "n/a", 10**400 if database.kind == "postgresql" else 0)
    tpch.insert(
        database, "orders", [(n, n % 400 + 1, *(hidden if n % 2 else (9, 3, "7", 1)), "x") for n in range(4000)]
    )
    database.run("CREATE INDEX by_customer ON orders (customer_id)")
    database.run("CREATE VIEW ratios AS SELECT id, customer_id, " + ratio(database) + " AS ratio FROM orders")
    database.run("ANALYZE TABLE orders, customers" if database.kind == "mysql" else "ANALYZE")
    return database


def ratio(database):
    return "json_extract(code, '$')" if database.kind == "sqlite" else "amount / qty"


def shop(database, where=WHERES[0]):
    tables = {"orders": {"where": where}, "ratios": {"where": where}, "customers": {"where": "tenant = :tenant_id"}}
    return datasource_of(database, fixed={"own": list(range(1, 401, 2))}, tables=tables)


def outcome(datasource, sql):
    try:
        found = answer(datasource, sql)
    except SourceError:
        return "failed"
    return "warned" if found.warnings else found.rows


@pytest.mark.parametrize("where", WHERES)
def test_a_condition_meets_only_the_tenants_rows(database, where):
    for condition in CONDITIONS[database.kind]:
        assert outcome(shop(database, where), f"SELECT count(*) FROM orders WHERE {condition}") == [(2000,)], condition
        assert outcome(shop(database, where), f"SELECT id FROM orders WHERE id = 1 AND ({condition})") == []


def test_without_a_fence_the_same_conditions_give_the_other_rows_away(database, monkeypatch):
    monkeypatch.setattr(guarded_module, "fences_for", lambda *_: {})
    statements = [f"SELECT id FROM orders WHERE id = 1 AND ({condition})" for condition in CONDITIONS[database.kind]]
    outcomes = [outcome(shop(database, where), sql) for sql in statements for where in WHERES]
    assert "failed" in outcomes or "warned" in outcomes


def test_a_views_computed_column_is_worked_out_only_for_the_tenants_rows(database):
    assert outcome(shop(database), "SELECT count(*) FROM ratios WHERE ratio > 1") == [(2000,)]
    assert outcome(shop(database), "SELECT id FROM ratios WHERE id = 1 AND ratio > 1") == []


def test_a_key_look_up_beside_a_condition_that_can_fail_uses_its_index(database, server):
    risky = CONDITIONS[database.kind][0]
    for sql in (
        f"SELECT note FROM orders WHERE customer_id = 7 AND {risky}",
        f"SELECT note FROM orders o JOIN customers c ON c.id = o.customer_id WHERE c.id = 7 AND {risky}",
    ):
        datasource = shop(database, "note <> :tenant_id AND qty > 0")
        assert "by_customer" in plan_of(database, server, datasource, sql)
        assert len(answer(datasource, sql).rows) == 10


@pytest.mark.parametrize(
    ("sql", "is_fenced"),
    [
        ("SELECT * FROM orders WHERE id = 5", False),
        ("SELECT code, count(*), sum(amount) FROM orders GROUP BY code HAVING count(*) > 1 ORDER BY 2 LIMIT :n", False),
        (
            "SELECT o.id FROM orders o LEFT JOIN customers c ON c.id = customer_id WHERE code LIKE 'a%' OR qty IS NULL",
            False,
        ),
        (
            "SELECT id FROM orders WHERE NOT qty BETWEEN -1 AND 2.5 AND id IN (SELECT id FROM customers) OR id IN :ids",
            False,
        ),
        ("SELECT id FROM orders o WHERE EXISTS (SELECT 1 FROM customers c WHERE c.id = o.customer_id)", False),
        ("SELECT id FROM orders WHERE qty + 1 = 2", True),
        ("SELECT id FROM orders ORDER BY amount / qty", True),
        ("SELECT id FROM orders WHERE qty = (SELECT id FROM customers)", True),
        ("SELECT id FROM orders WHERE id IN (SELECT sum(id) FROM customers)", True),
        ("SELECT id FROM orders WHERE id IN (SELECT id FROM customers LIMIT -1)", True),
        ("SELECT id FROM orders WHERE code LIKE 'a\\\\'", True),
        ("SELECT id FROM (SELECT id, amount / qty AS qty FROM orders) o WHERE qty = 1", True),
        ("SELECT code AS id FROM orders GROUP BY code HAVING id = 1", True),
    ],
)
def test_only_a_statement_that_can_fail_is_fenced(database, sql, is_fenced):
    with guarded(shop(database), sql, {"n": 3, "ids": [1, 2]}) as query:
        assert ("OFFSET 0)" in query.sql or "18446744073709551615)" in query.sql) == is_fenced


def same_outcomes(twins, generator, count):
    """The kind of each statement's outcome, which must be the same on both twins."""
    kinds = []
    for sql in (generator.statement() for _ in range(count)):
        mild, harsh = twins.outcomes(sql)
        assert mild == harsh, sql
        kinds.append(mild[0])
    return kinds


@pytest.mark.parametrize("by_role", [False, True])
def test_generated_sql_on_twins(new_database, server, by_role):
    twins = TwinDatabases(new_database(), new_database(), by_role=by_role)
    generator = RiskySql(random.Random(19 + by_role), server)
    assert same_outcomes(twins, generator, 80).count("answered") >= 60


def test_the_twins_differ_without_fences(new_database, server, monkeypatch):
    monkeypatch.setattr(guarded_module, "fences_for", lambda *_: {})
    twins, generator = TwinDatabases(new_database(), new_database()), RiskySql(random.Random(19), server)
    assert any(len(set(twins.outcomes(generator.statement()))) == 2 for _ in range(200))


@pytest.mark.slow
def test_generated_sql_on_twin_folders(tmp_path):
    twins, generator = TwinFolders(tmp_path), RiskySql(random.Random(19), "files")
    assert same_outcomes(twins, generator, 30).count("answered") >= 15
