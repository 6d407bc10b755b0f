"""A datasource's settings, for PostgreSQL's own row-level security."""

from datetime import date

import pytest

from nl2sql_assets import ConfigError, SourceError
from tests.support.extracting import columns

HOSTILE = "o'brien\\'; RESET ALL; -- %s"


@pytest.fixture(scope="module")
def account(postgres_server):
    postgres_server.connect().cursor().execute("CREATE ROLE restricted LOGIN PASSWORD %s", [postgres_server.password])
    return "restricted"


@pytest.fixture
def role(postgres, account):
    """A role that sees only the orders of the tenant in app.tenant."""
    postgres.run(f"""
        CREATE TABLE orders (id int, tenant text);
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON orders USING (tenant = current_setting('app.tenant', true));
        GRANT SELECT ON orders TO {account}
    """)
    postgres.run("INSERT INTO orders VALUES (1, 'acme'), (2, 'globex'), (3, %s)", [HOSTILE])
    return account


@pytest.mark.parametrize("route", ["postgres", "pgbouncer"])
def test_each_tenant_gets_its_own_rows(read, request, route, role):
    url = request.getfixturevalue(route).url.replace("tester:", f"{role}:")

    def ids(written, **tenant):
        asked = {"tenant_id": "globex", "account": "globex"}
        return read(url, "SELECT id FROM orders", asked, settings={"app.tenant": written}, **tenant).values

    assert ids(":tenant_id", tenant_id="acme") == [1]
    assert ids("globex", tenant_id="acme") == [2]
    assert ids(":account", tenant_parameters={"account": HOSTILE}) == [3]
    assert read(url, "SELECT id FROM orders").values == []


def test_nothing_stays_on_a_pooled_session(read, pgbouncer, role):
    state = "SELECT pg_backend_pid(), current_user, current_setting('TimeZone'), current_setting('statement_timeout')"
    before = pgbouncer.run(state)
    settings = {"app.tenant": "acme", "role": role}
    stored = read(pgbouncer.url, "SELECT id FROM orders", settings=settings, time_zone="Asia/Tokyo", timeout_seconds=60)
    assert stored.values == [1]
    assert pgbouncer.run(state) == before
    assert pgbouncer.run("SELECT current_setting('app.tenant', true)") == [("",)]


def test_values_are_spelled_as_postgresql_reads_them(read, postgres):
    values = {"n": -7, "b": True, "d": date(2025, 1, 31), "l": ["a,b", "c"]}
    sql = "SELECT " + ", ".join(f"current_setting('app.{name}')" for name in values)
    stored = read(postgres.url, sql, settings={f"app.{name}": f":{name}" for name in values}, tenant_parameters=values)
    assert stored.rows == [("-7", "true", "2025-01-31", '{"a,b",c}')]


def test_columns_are_described_under_the_settings(postgres, tmp_path):
    postgres.run("CREATE SCHEMA acme; CREATE TABLE acme.t (own int); CREATE TABLE public.t (shared int)")
    found = columns(tmp_path, postgres.url, "SELECT * FROM t", settings={"search_path": ":tenant_id"}, tenant_id="acme")
    assert found.names == ["own"]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"app.tenant": ":missing"}, ConfigError, "needs :missing"),
        ({"DateStyle": "German"}, ConfigError, "'DateStyle'.*Remove it"),
        ({"nodot": "1"}, SourceError, "refused a setting.*nodot"),
        ({"work_mem": ":key"}, SourceError, "refused a setting.*work_mem"),
        ({"port": "1"}, SourceError, "refused a setting.*port"),
    ],
)
def test_a_setting_that_cannot_be_made_fails_the_query(read, postgres, settings, error, message):
    with pytest.raises(error, match=message) as raised:
        read(postgres.url, "SELECT 1", {"missing": "x"}, settings=settings, tenant_parameters={"key": "hunter2"})
    assert "hunter2" not in str(raised.value)


def test_settings_are_never_ignored(read, sqlite):
    with pytest.raises(ConfigError, match="settings"):
        read(sqlite.url, "SELECT 1", settings={"app.tenant": "acme"})
