"""What the operator left out is refused, and a `where` sees the other tables as its tenant does."""

from dataclasses import replace

import pytest

from nl2sql_assets import Engine
from nl2sql_assets.errors import ConfigError, RunFailed
from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime.isolation import check_isolation
from nl2sql_assets.sources.sql.visibility import visible_tables
from tests.support import tpch
from tests.support.projects import cli, write_project
from tests.support.shared_shop import answer, datasource_of, schema_of

OWN = {"where": "tenant = :tenant_id"}
URL = "sqlite:///shop.db"


def problems(folder, datasource, query=None, tenant="acme", **config):
    query = {"datasource": "shop", **(query or {"sql": "SELECT * FROM orders"})}
    plan = {"sub_queries": {"first": {"datasource": "shop", "shared": True, "sql": "SELECT 1 AS id"}, "rows": query}}
    project = Project(
        write_project(folder, {"p": plan}, datasources={"shop": {"shared": False, **datasource}}, **config)
    )
    try:
        check_isolation(project, project.plan("p"), project.caller(tenant))
    except ConfigError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    "rule",
    [
        None,
        {"hide": ["card"]},
        {"where": "1 = 1"},
        {"where": "note = ':tenant_id' -- :tenant_id"},
        {"where": "genre IN (SELECT id FROM genres)"},
        {"where": "id IN (SELECT id FROM orders)"},
    ],
)
@pytest.mark.parametrize("location", [{"url": URL}, {"url": "${env:NOT_SET_HERE}"}, {"files": "shop"}])
def test_an_entry_that_shows_each_tenant_the_same_rows_is_refused(tmp_path, location, rule):
    told = problems(tmp_path, location | {"tables": {"orders": rule, "genres": {"shared": True}}})
    assert 'Write orders: {where: "tenant = :tenant_id"}' in told
    assert "orders: {shared: true}" in told
    assert problems(tmp_path, location | {"tables": {"orders": (rule or {}) | {"shared": True}}}) == ""


@pytest.mark.parametrize(
    ("tenants", "shop"),
    [
        ({"acme": None}, {"url": URL}),
        ({"acme": None, "globex": None}, {"url": URL, "tenants": ["acme"]}),
        ({"acme": None, "globex": {"datasources": {"shop": {"url": "sqlite:///globex.db"}}}}, {"url": URL}),
        ({"acme": {"datasources": {"shop": {"url": "sqlite:///acme.db"}}}, "b": None, "c": None}, {"url": URL}),
        ({"acme": None, "globex": None}, {"files": "uploads/<tenant_id>"}),
    ],
)
def test_a_datasource_that_one_tenant_reaches_needs_nothing(tmp_path, tenants, shop):
    assert problems(tmp_path, shop, tenants=tenants) == ""
    assert problems(tmp_path, shop | {"tables": {"*": None}}, tenants=tenants) == ""


@pytest.mark.parametrize("own", [{"url": URL}, {"max_rows": 5}])
def test_an_override_that_leads_to_the_same_address_is_still_common(tmp_path, own):
    tenants = {"acme": {"datasources": {"shop": own}}, "globex": None}
    assert "tenants share datasource 'shop'" in problems(tmp_path, {"url": URL}, tenants=tenants)


def test_a_tenants_own_entries_are_its_own(tmp_path):
    shop = {"url": URL, "tables": {"orders": OWN, "genres": None}}
    tenants = {"acme": {"datasources": {"shop": {"tables": {"orders": {"where": "1 = 1"}}}}}, "globex": None}
    assert problems(tmp_path, shop, tenants=tenants) == ""
    assert "tables.genres" in problems(tmp_path, shop, tenant="globex", tenants=tenants)


@pytest.mark.parametrize(
    ("query", "is_refused"),
    [
        ({"sql": "SELECT * FROM orders"}, True),
        ({"sql": "SELECT * FROM orders WHERE region = :region_of_the_plan -- :tenant_id"}, True),
        ({"sql": "SELECT * FROM orders", "inputs": {"ids": "first.id"}}, True),
        ({"sql": "SELECT * FROM orders", "shared": True}, False),
        ({"sql": "SELECT * FROM orders WHERE tenant = :tenant_id"}, False),
        ({"sql": "SELECT * FROM orders WHERE org = :org"}, False),
        ({"sql": "SELECT * FROM orders WHERE id IN :ids", "inputs": {"ids": "first.id"}}, False),
        ({"http": {"path": "/orders", "params": {"at": "{{ request_id }}", "p": "{{ parameters.other }}"}}}, True),
        ({"http": {"path": "/orders"}, "loop": {"in": ["{{ tenant_id }}"]}}, True),
        ({"http": {"path": "/orders/{{ tenant_id }}"}}, False),
        ({"http": {"path": "/orders", "headers": {"X-Org": "{{ parameters.org }}"}}}, False),
        ({"http": {"path": "/orders/{{ item }}"}, "loop": {"in": "{{ ids }}"}, "inputs": {"ids": "first.id"}}, False),
    ],
)
def test_a_sub_query_must_say_who_asks(tmp_path, query, is_refused):
    shop = {"url": URL} if "sql" in query else {"base_url": "http://127.0.0.1:1"}
    tenants = {"acme": {"parameters": {"org": 7}}, "globex": None}
    assert ("write shared: true" in problems(tmp_path, shop, query, tenants=tenants)) == is_refused
    assert problems(tmp_path, shop | {"shared": True}, query, tenants=tenants) == ""


def test_an_adapter_is_exempt_and_settings_that_are_the_same_for_all_are_not(tmp_path):
    assert problems(tmp_path, {"adapter": "a:B"}) == ""
    shop = {"url": "postgresql://db/shop", "settings": {"work_mem": "8MB"}}
    assert "write shared: true" in problems(tmp_path, shop)
    assert "tables.orders" in problems(tmp_path, shop | {"tables": {"orders": None}})


def test_a_circle_of_conditions_is_a_config_error(tmp_path):
    tables = {
        "orders": {"where": "tenant = :tenant_id AND id IN (SELECT order_id FROM items)"},
        "items": {"where": "order_id IN (SELECT id FROM main.orders)"},
    }
    assert "orders -> items -> orders" in problems(tmp_path, {"url": URL, "tables": tables})


def test_check_names_all_that_is_open_at_once_and_run_refuses(tmp_path):
    tables = {"orders": None, "customers": OWN, "*": None, "items": {"where": "tenant = ("}}
    queries = {name: {"datasource": "plain", "sql": "SELECT * FROM orders"} for name in ("a", "b")}
    plans = {
        "forgot": {"sub_queries": queries},
        "listed": {"sub_queries": {"c": queries["a"] | {"datasource": "shop"}}},
    }
    datasources = {"shop": {"url": URL, "tables": tables}, "plain": {"url": URL, "shared": False}}
    checked = cli(write_project(tmp_path, plans, datasources=datasources), "check")
    assert checked.returncode == 2
    for place in ("sub_queries.a:", "sub_queries.b:", "tables.orders:", '"*": {shared: true}', "tables.items: in its"):
        assert checked.stderr.count(place) == 1
    assert "tables.customers" not in checked.stderr
    with Engine.load(tmp_path) as engine:
        for plan in plans:
            with pytest.raises(ConfigError, match="shared: true"):
                engine.run(plan, tenant="acme")
        assert "shared: true" in engine.catalog(tenant="acme").datasources["shop"].error


@pytest.mark.parametrize("written", ["${NEWCO}", " ${NEWCO:-x}", "${ENV:NEWCO}", "${env.NEWCO}"])
def test_a_variable_written_as_in_a_shell_is_a_config_error(tmp_path, written):
    write_project(tmp_path, tenants={"newco": {"token": written}}, datasources={"shop": {"url": "${SHOP}"}})
    with pytest.raises(ConfigError, match=r'(?s)newco\.token: .*Write "\$\{env:NEWCO\}".*\$\{env:SHOP\}'):
        Project(tmp_path)


@pytest.fixture(scope="module")
def crm(new_database):
    database = new_database()
    database.run("CREATE TABLE customers (id INTEGER, tenant VARCHAR(20), secret INTEGER)")
    database.run("CREATE TABLE contacts (id INTEGER, customer_id INTEGER)")
    database.run("CREATE TABLE calls (id INTEGER, contact_id INTEGER)")
    database.run("CREATE VIEW all_customers AS SELECT * FROM customers")
    tpch.insert(database, "customers", [(1, "acme", 5), (2, "globex", 5), (3, "acme", 6)])
    tpch.insert(database, "contacts", [(10, 1), (20, 2), (30, 3)])
    tpch.insert(database, "calls", [(100, 10), (200, 20), (300, 30)])
    return database


def ids(database, table, **tables):
    datasource = replace(datasource_of(database, tables=tables), is_common=True)
    return sorted(row[0] for row in answer(datasource, f"SELECT id FROM {table}").rows)


@pytest.mark.parametrize(
    "where",
    [
        "customer_id IN (SELECT id FROM customers)",
        "EXISTS (SELECT 1 FROM {schema}.customers WHERE customers.id = contacts.customer_id AND secret > 0)",
        "customer_id IN (WITH own AS (SELECT * FROM customers c) SELECT id FROM own)",
        "id IN (SELECT k.id FROM contacts k JOIN customers c ON c.id = k.customer_id)",
    ],
)
def test_a_where_reads_a_listed_table_through_that_ones_where(crm, where):
    tables = {
        "customers": OWN | {"hide": ["secret", "tenant"]},
        "contacts": {"where": where.replace("{schema}", schema_of(crm))},
        "calls": {"where": "contact_id IN (SELECT id FROM contacts)"},
    }
    assert ids(crm, "contacts", **tables) == [10, 30]
    assert ids(crm, "calls", **tables) == [100, 300]


def test_a_where_that_reads_its_parent_by_another_way_is_refused(crm):
    with pytest.raises(ConfigError, match="every tenant the same rows of 'contacts'"):
        ids(crm, "contacts", customers=OWN, contacts={"where": "customer_id IN (SELECT id FROM all_customers)"})


def test_a_circle_is_refused_where_the_query_runs_too(crm):
    tables = {
        "customers": {"where": "id IN (SELECT customer_id FROM contacts)"},
        "contacts": {"where": "customer_id IN (SELECT id FROM customers WHERE tenant = :tenant_id)"},
    }
    with pytest.raises(ConfigError, match="leads back to itself"):
        ids(crm, "contacts", **tables)


@pytest.mark.parametrize("rule", [OWN, {"hide": ["secret"], "shared": True}])
def test_the_star_covers_no_view_beside_a_restricted_table(crm, rule):
    tables = {"customers": rule, "*": {"shared": True}}
    assert [table.path[0] for table in visible_tables(datasource_of(crm, tables=tables))] == [
        "calls",
        "contacts",
        "customers",
    ]
    with pytest.raises(ConfigError, match="no table 'all_customers'"):
        ids(crm, "all_customers", **tables)
    assert ids(crm, "all_customers", **tables, all_customers=OWN) == [1, 3]


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
def test_nor_a_materialized_view_or_a_restricted_partitions_parent(new_database):
    database = new_database()
    database.run("""
        CREATE TABLE orders (id int, tenant text) PARTITION BY RANGE (id); CREATE TABLE genres (id int);
        CREATE TABLE recent PARTITION OF orders DEFAULT; CREATE MATERIALIZED VIEW copied AS SELECT * FROM recent;
    """)
    assert [table.path[0] for table in visible_tables(datasource_of(database, tables={"recent": OWN, "*": None}))] == [
        "genres",
        "recent",
    ]


@pytest.fixture
def secured(postgres, tmp_path):
    """Writes a project on a database with row security, as an account that it applies to or as the tables' owner."""
    role = f"asker_{postgres.url[-12:]}"
    postgres.run(f"""
        CREATE TABLE orders (id int, tenant text); INSERT INTO orders VALUES (1, 'acme'), (2, 'globex');
        CREATE TABLE forgotten AS TABLE orders; CREATE TABLE wide_open AS TABLE orders;
        CREATE TABLE items AS SELECT id FROM orders;
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY; ALTER TABLE wide_open ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON orders USING (tenant = current_setting('app.tenant'));
        CREATE POLICY all_rows ON wide_open USING (true);
        CREATE VIEW as_owner AS TABLE orders; CREATE VIEW as_caller WITH (security_invoker) AS TABLE orders;
        CREATE VIEW barrier WITH (security_barrier) AS
            SELECT * FROM forgotten WHERE tenant = current_setting('app.tenant');
        CREATE ROLE {role}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role};
    """)

    def write(table, *, is_owner=False, **keys):
        settings = {"app.tenant": ":tenant_id"} | ({} if is_owner else {"role": role})
        plan = {"sub_queries": {"rows": {"datasource": "shop", "sql": f"SELECT id FROM {table}"}}}
        shop = {"url": postgres.url, "settings": settings, "shared": False, **keys}
        return write_project(tmp_path, {"p": plan}, datasources={"shop": shop})

    return write


def run(folder):
    with Engine.load(folder) as engine:
        return engine.run("p", tenant="acme").terminal_results["rows"].rows


@pytest.mark.parametrize("is_listed", [True, False])
def test_row_security_counts_only_where_it_is_in_force(secured, is_listed):
    def project(table, **options):
        return secured(table, **options, **({"tables": {table: None}} if is_listed else {}))

    for table in ("orders", "as_caller", "barrier"):
        assert run(project(table)) == [[1]]
    assert cli(project("orders"), "check", "--connect").returncode == 0
    for table, is_owner in [("forgotten", False), ("wide_open", False), ("as_owner", False), ("orders", True)]:
        with pytest.raises(RunFailed, match="applies no policy to this account"):
            run(project(table, is_owner=is_owner))
    checked = cli(project("orders", is_owner=True), "check", "--connect")
    assert checked.returncode == 2
    assert "applies no policy to this account" in checked.stderr


def test_a_where_may_rest_on_a_setting_or_on_another_tables_policy(secured):
    assert run(secured("items", tables={"items": {"where": "id IN (SELECT id FROM orders)"}})) == [[1]]
    by_setting = {"forgotten": {"where": "tenant = current_setting('app.tenant')"}}
    assert run(secured("forgotten", is_owner=True, tables=by_setting)) == [[1]]
