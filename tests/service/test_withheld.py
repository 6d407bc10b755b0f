"""A stricter rule also holds for results that are already stored."""

import pytest

from nl2sql_assets import Engine
from tests.support.projects import cli_json, write_project
from tests.support.service import serving

OWN = {"where": "tenant = :tenant_id AND region IN :regions"}
TABLES = {"customers": OWN, "orders": {"where": "customer_id IN (SELECT id FROM customers)"}, "*": {"shared": True}}
PLAN = {
    "sub_queries": {name: {"datasource": "shop", "sql": f"SELECT id FROM {name}"} for name in ("orders", "genres")},
    "combine": {"counted": {"sql": "SELECT count(*) AS n FROM orders"}},
}
ROUTES = [
    *(f"/api/v1/query/r1{rest}" for rest in ("", "/results", "/results/counted", "/results/counted?sort=n")),
    *(f"/api/v1/query/r1/results/counted.{extension}" for extension in ("csv", "jsonl", "xlsx", "parquet")),
]
PAGES = ["/requests/r1", "/requests/r1/counted", "/requests/r1/counted.csv"]


@pytest.fixture
def configure(tmp_path, sqlite):
    sqlite.run("CREATE TABLE customers AS SELECT 1 AS id, 'acme' AS tenant, 'north' AS region")
    sqlite.run("CREATE TABLE orders AS SELECT 5 AS id, 1 AS customer_id")
    sqlite.run("CREATE TABLE genres AS SELECT 9 AS id")

    def configure(tables=TABLES, regions=("north", "west"), **parameters):
        shop = {"url": sqlite.url, **({"tables": tables} if tables else {})}
        tenants = {"acme": {"parameters": {"regions": list(regions), **parameters}}, "globex": None}
        return write_project(tmp_path, {"p": PLAN}, datasources={"shop": shop}, tenants=tenants)

    return configure


def publish(folder):
    with Engine.load(folder) as engine:
        engine.run("p", tenant="acme", request_id="r1")
    return folder


def get(client, route):
    return client.get(f"{route}{'&' if '?' in route else '?'}tenant=acme")


def statuses(client):
    return tuple(get(client, f"/api/v1/query/r1/results/{name}").status for name in ("counted", "genres"))


def test_every_way_to_a_withheld_result_answers_410(configure):
    with serving(publish(configure())) as client:
        assert {get(client, route).status for route in ROUTES + PAGES} == {200}
        assert "rules" not in get(client, "/api/v1/query/r1/results").text
        folder = configure(TABLES | {"orders": OWN})
        for route in ROUTES:
            answer = get(client, route)
            assert (answer.status, answer.json()["errors"][0]["code"]) == (410, "withheld"), route
        for page in PAGES:
            answer = get(client, page)
            assert (answer.status, "This result is withheld" in answer.text) == (410, True), page
        assert client.get("/api/v1/query/r1/results/counted?tenant=globex").status == 404
        assert get(client, "/requests/r1/genres").status == 200
    assert cli_json(folder, "results", "page", "r1", "counted", "--tenant", "acme", "--json")["rows"] == [[1]]


def test_only_a_change_to_what_a_result_read_withholds_it(configure):
    with serving(publish(configure())) as client:
        for change, expected in [
            ({"tables": TABLES | {"orders": TABLES["orders"] | {"hide": ["customer_id"]}}}, (410, 200)),
            ({"tables": TABLES | {"customers": {"where": "tenant = :tenant_id"}}}, (410, 200)),
            ({"regions": ["north"]}, (410, 200)),
            ({"tables": {name: TABLES[name] for name in ("customers", "orders")}}, (200, 410)),
            ({"tables": TABLES | {"genres": {"shared": True, "hide": ["id"]}}}, (200, 410)),
            ({"tables": TABLES | {"customers": OWN | {"hide": ["region"]}}}, (200, 200)),
            ({"tables": TABLES | {"GENRES": {"shared": True, "description": "New."}}, "unused": 1}, (200, 200)),
            ({}, (200, 200)),
        ]:
            configure(**change)
            assert statuses(client) == expected, change


def test_a_first_where_withholds_what_was_read_without_one(configure):
    with serving(publish(configure(tables=None))) as client:
        assert statuses(client) == (200, 200)
        configure()
        assert statuses(client) == (410, 200)
