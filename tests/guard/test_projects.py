"""`tables`, `functions` and `settings` as a project writes them."""

import pyarrow as pa
import pytest

from nl2sql_assets import Engine
from nl2sql_assets.errors import ConfigError, SourceError
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.sources.protocol import Reading
from nl2sql_assets.sources.sql.source import SqlSource
from nl2sql_assets.sources.sql.visibility import check_sql
from tests.support.projects import datasource_of_tenant, write_project
from tests.support.shared_shop import TABLES, datasource_of

RULE = {"where": "tenant = :tenant_id", "hide": ["card"]}
SHARED = {"url": "postgresql://db/shop", "tables": {"orders": RULE, "genres": None}, "settings": {"app.tenant": "t"}}


def settings_with(folder, own, shared=SHARED):
    write_project(folder, tenants={"acme": {"datasources": {"shop": own}}}, datasources={"shop": shared})
    return datasource_of_tenant(Project(folder), "acme", "shop").settings


@pytest.mark.parametrize(
    ("own", "tables"),
    [
        ({"max_rows": 5}, {"orders": RULE, "genres": {}}),
        ({"url": "postgresql://db/acme"}, {"orders": RULE, "genres": {}}),
        ({"tables": None}, {}),
        ({"tables": {"orders": None}}, {"orders": RULE}),
        ({"tables": {"Orders": {"hide": ["note"]}}}, {"Orders": RULE | {"hide": ["note"]}}),
        ({"tables": {"public.orders": None}}, {"public.orders": RULE}),
        ({"tables": {"orders": {"where": "1 = 1"}}}, {"orders": RULE | {"where": "1 = 1"}}),
        ({"tables": {"*": None}}, {"*": {}, "orders": RULE, "genres": {}}),
        ({"tables": {"*": None}, "url": "postgresql://db/acme"}, {"*": {}}),
    ],
)
def test_a_tenant_drops_no_rule_by_accident(tmp_path, own, tables):
    assert settings_with(tmp_path, own).model_dump(exclude_defaults=True)["tables"] == tables


def test_a_table_that_a_tenant_names_keeps_the_rule_of_the_star(tmp_path):
    settings = settings_with(tmp_path, {"tables": {"orders": None}}, SHARED | {"tables": {"*": RULE}})
    assert settings.tables["orders"].where == RULE["where"]


def test_a_tenants_settings_are_added_to_the_shared_ones(tmp_path):
    assert settings_with(tmp_path, {"settings": {"work_mem": "8MB"}}).settings == {"app.tenant": "t", "work_mem": "8MB"}


@pytest.mark.parametrize(
    ("shop", "message"),
    [
        ({"base_url": "http://127.0.0.1", "tables": {"*": None}}, "needs a name of its own"),
        ({"adapter": "a:B", "tables": {"*": None}}, "cannot be enforced on an adapter"),
        ({"url": "mysql://db/shop", "settings": {"a.b": "c"}}, "settings.*only to PostgreSQL"),
        ({"url": "sqlite:///a.db", "tables": {"a": {"were": "1"}}}, "Did you mean 'where'"),
        ({"url": "sqlite:///a.db", "tables": {"a": {"where": " "}}}, "is empty"),
        ({"url": "sqlite:///a.db", "tables": {"a": {"where": None}}}, "is empty"),
        ({"url": "postgresql://db/shop", "functions": ["pg_catalog.SET_CONFIG"]}, "change the session's settings"),
        ({"url": "postgresql://db/shop", "functions": ["f(1)"]}, "must be a function's name"),
    ],
)
def test_config_errors(tmp_path, shop, message):
    with pytest.raises(ConfigError, match=message):
        Project(write_project(tmp_path, datasources={"shop": shop}))


def test_a_url_from_the_environment_is_checked_on_use(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "duckdb:///a.db")
    project = Project(write_project(tmp_path, datasources={"shop": {"url": "${env:SHOP_URL}", "tables": {}}}))
    with pytest.raises(ConfigError, match="only a statement can read"):
        check_sql(datasource_of_tenant(project, "acme", "shop"), "SELECT 1")


def test_columns_are_the_visible_ones_with_types_laid_over(shop):
    def columns(**types):
        query = SubQuery(datasource="shop", sql="SELECT * FROM customers", types=types)
        return SqlSource(Reading("q", query, datasource_of(shop.shared, tables=TABLES), "acme", "r", {}, 10)).columns()

    assert columns(id="float").names == ["id", "name", "city"]
    assert columns(id="float").field("id").type == pa.float64()
    with pytest.raises(SourceError, match="'tenant', which is not a column"):
        columns(tenant="text")


def test_a_run_sees_its_tenants_rows_and_a_refused_plan_never_starts(tmp_path, sqlite):
    sqlite.run("CREATE TABLE orders AS SELECT 1 AS id, 'acme' AS tenant, 'x' AS card UNION SELECT 2, 'globex', 'y'")
    plans = {
        name: {"sub_queries": {"rows": {"datasource": "shop", "sql": f"SELECT * FROM {name}"}}}
        for name in ("orders", "sqlite_master")
    }
    write_project(tmp_path, plans, datasources={"shop": {"url": sqlite.url, "tables": {"orders": RULE}}})
    with Engine.load(tmp_path) as engine:
        result = engine.run("orders", tenant="globex")
        assert engine.results("globex").scan(result.request_id, "rows").collect().rows() == [(2, "globex")]
        with pytest.raises(ConfigError, match=r"sub_queries\.rows\.sql.*no table 'sqlite_master'"):
            engine.run("sqlite_master", tenant="acme")
