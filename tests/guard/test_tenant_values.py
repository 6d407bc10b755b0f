"""In a `where`, a column equals a tenant's value only as a join would match them."""

import pytest

from nl2sql_assets.errors import ConfigError
from tests.support import tpch
from tests.support.shared_shop import answer, datasource_of, plan_of

UUID = "0a0b0c0d-1111-4222-8333-444455556666"
ROWS = [
    (1, 7, 7, "7"),
    (2, 0, 0, "07"),
    (3, 8, 8, "acme"),
    (4, 9, 9, "ACME"),
    (5, 10, 10, "acmé"),
    (6, 11, 11, "acme "),
]
ROWS += [(7, None, None, None)]


@pytest.fixture(scope="module")
def database(new_database, server):
    database = new_database()
    lenient = {"sqlite": "COLLATE NOCASE", "postgresql": "COLLATE lenient"}.get(server, "")
    if server == "postgresql":
        database.run("CREATE COLLATION lenient (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    database.run(
        f"CREATE TABLE t (id INTEGER PRIMARY KEY, org INTEGER, code DECIMAL(10,0), name VARCHAR(20) {lenient})"
    )
    tpch.insert(database, "t", ROWS)
    return database


def ids(database, where, tenant="acme", table="t", **fixed):
    datasource = datasource_of(database, tenant, fixed, tables={table: {"where": where}})
    found = answer(datasource, f"SELECT id FROM {table}")
    assert found.warnings == []
    return sorted(row[0] for row in found.rows)


FORMS = [
    "{} = :tenant_id",
    ":tenant_id = t.{}",
    "({}) = (:tenant_id) AND id > 0",
    "{} IN (:tenant_id)",
    "{} IN (:tenant_id, :tenant_id)",
    "{} IN :own",
    ":tenant_id IN ({0}, {0})",
    "({}, 1) = (:tenant_id, 1)",
    "NOT {} <> :tenant_id",
    "NOT ({} NOT IN :own)",
    "id < 0 OR id BETWEEN 1 AND 9 AND {} = :tenant_id",
    "CASE WHEN {} = :tenant_id THEN 1 END = 1",
    "id IN (SELECT other.id FROM t AS other WHERE other.{} = :tenant_id)",
    ":tenant_id IN (SELECT other.{} FROM t AS other WHERE other.id = t.id)",
]


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_compare(database, form):
    expected = {
        "org": {"7": [1], "07": [], "7up": [], "acme": [], "1e1": []},
        "code": {"7": [1], "07": [], "1e1": []},
        "name": {"acme": [3], "ACME": [4], "7": [1], "07": [2]},
    }
    for column, by_tenant in expected.items():
        found = {tenant: ids(database, form.format(column), tenant, own=[tenant]) for tenant in by_tenant}
        assert found == by_tenant, column


def test_a_number_meets_text_by_its_spelling(database):
    assert ids(database, "name = :org", org=7) == [1]
    assert ids(database, "name = :org", org=0) == []
    assert ids(database, "name IN :orgs", orgs=[7, "acmé"]) == [1, 5]
    assert ids(database, "org IN :orgs", orgs=[8, "7", "09", 10.5, 10**30]) == [1, 3]


def test_what_differs_from_a_value_is_never_null(database):
    assert ids(database, "org <> :tenant_id", "07") == [1, 2, 3, 4, 5, 6]
    assert ids(database, "name <> :tenant_id") == [1, 2, 4, 5, 6]


def test_null_safe_comparisons(database):
    same = "<=>" if database.kind == "mysql" else "IS NOT DISTINCT FROM"
    assert ids(database, f"name {same} :tenant_id") == [3]
    assert ids(database, f"NOT (org {same} :tenant_id)", "07") == [1, 2, 3, 4, 5, 6, 7]
    assert ids(database, f"name {same} :region", region=None) == [7]


def test_a_cast_does_not_make_07_into_7(database):
    cast = f"org = CAST(:tenant_id AS {'SIGNED' if database.kind == 'mysql' else 'INTEGER'})"
    assert [ids(database, cast, tenant) for tenant in ("7", "07")] == [[1], []]


def test_an_expression_is_compared_by_its_text(database):
    assert [ids(database, "coalesce(org, -1) = :tenant_id", tenant) for tenant in ("7", "07")] == [[1], []]
    assert ids(database, "coalesce(name, '') = :tenant_id") == [3]
    assert ids(database, "coalesce(code, -1) = :org", org=7) == [1]


def test_a_computed_value_is_compared_exactly_too(database):
    assert ids(database, "name = lower(:tenant_id)", "ACME") == [3]


@pytest.mark.parametrize("where", ["name = :tenant_id IS TRUE", ":tenant_id IN (SELECT lower(name) FROM t)"])
def test_a_comparison_that_cannot_be_made_exact_is_refused(database, where):
    with pytest.raises(ConfigError, match=r"entry 't'.*(brackets|EXISTS)"):
        ids(database, where)


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
def test_postgres_types(new_database):
    database = new_database()
    database.run(f"""
        CREATE EXTENSION citext; CREATE DOMAIN number AS int; CREATE DOMAIN org_number AS number;
        CREATE TABLE t (id int, name citext, padded char(8), org org_number, key uuid, orgs int[], names text[]);
        INSERT INTO t VALUES (1, 'ACME', 'acme', 7, '{UUID}', '{{7}}', '{{acme}}');
        CREATE FUNCTION "Own"(text) RETURNS boolean LANGUAGE sql AS $$ SELECT $1 = 'acme' $$;
    """)
    for where, own, other in [
        ("name = :tenant_id", "ACME", "acme"),
        ("padded = :tenant_id", "acme", "ACME"),
        ("org = :tenant_id", "7", "07"),
        ("org = :tenant_id::int", "7", "07"),
        ("org = ANY (ARRAY[:tenant_id])", "7", "07"),
        ("key = :tenant_id", UUID.upper(), "acme"),
        (":tenant_id = ANY (orgs)", "7", "07"),
        (":tenant_id = ANY (names)", "acme", "ACME"),
        ('public."Own"(:tenant_id)', "acme", "ACME"),
    ]:
        assert (ids(database, where, own), ids(database, where, other)) == ([1], []), where
    assert ids(database, "org = ANY (:orgs)", orgs=["07", "x"]) == []


@pytest.mark.parametrize("server", ["mariadb", "mysql"], indirect=True)
def test_mysql_types(new_database):
    database = new_database()
    database.run("""CREATE TABLE t (id INT, old VARCHAR(9) CHARSET latin1, kind ENUM('acme', '7'), raw VARBINARY(9),
        big BIGINT UNSIGNED, doc JSON)""")
    database.run("""INSERT INTO t VALUES (1, 'acmé', 'acme', '07', 18446744073709551615, '{"t": "acme"}')""")
    for where, own, other in [
        ("old = :value", "acmé", "acme"),
        ("kind = :value", "acme", 1),
        ("raw = :value", "07", 7),
        ("big = :value", "18446744073709551615", "18446744073709551614"),
        ("json_extract(doc, '$.t') = :value", "acme", "ACME"),
    ]:
        assert (ids(database, where, value=own), ids(database, where, value=other)) == ([1], []), where


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_a_sqlite_column_holds_values_of_any_kind(new_database):
    database = new_database()
    database.run("CREATE TABLE t (id, untyped, whole INTEGER)")
    tpch.insert(database, "t", [(1, 7, "acme"), (2, "7", 7), (3, "07", 0)])
    assert [ids(database, "untyped = :tenant_id", tenant) for tenant in ("7", "07")] == [[1, 2], [3]]
    assert [ids(database, "whole = :tenant_id", tenant) for tenant in ("acme", "7", "07")] == [[1], [2], []]


@pytest.mark.parametrize(("column", "tenant"), [("org", "7"), ("name", "t7")])
def test_the_columns_index_still_serves(new_database, server, column, tenant):
    database = new_database()
    lenient = "COLLATE NOCASE" if server == "sqlite" else ""
    database.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, org INTEGER, name VARCHAR(20) {lenient}, note VARCHAR(20))")
    tpch.insert(database, "t", [(n, n % 200, f"t{n % 200}", "x") for n in range(4000)])
    database.run(f"CREATE INDEX by_tenant ON t ({column})")
    database.run("ANALYZE TABLE t" if database.kind == "mysql" else "ANALYZE")
    datasource = datasource_of(database, tenant, tables={"t": {"where": f"{column} = :tenant_id"}})
    assert "by_tenant" in plan_of(database, server, datasource, "SELECT note FROM t")
