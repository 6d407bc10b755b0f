"""What each user of a tenant gets, through the installed service."""

import json
import time
from urllib.parse import urlsplit

import pytest

from nl2sql_assets import Engine
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project
from nl2sql_assets.service.api import asking, results
from nl2sql_assets.service.viewer import pages
from tests.support.asking import Asker, codes, rows_of
from tests.support.users import TABLES

pytestmark = pytest.mark.slow

DEALS = {"sql": "FROM app.deals ORDER BY id"}
BY_REQUEST = [
    (method, route.path)
    for router in (results.router, asking.router, pages.router)
    for route in router.routes
    for method in route.methods
    if "{request_id}" in route.path
]


def call(asker, method, route, request_id, query=""):
    path = route.format(request_id=request_id, result_id="answer") + query
    return asker.client.get(path, asker.token, method=method, body=b"{}", **{"Content-Type": "application/json"})


def tool(asker, name, **arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    answer = asker.client.get("/mcp", asker.token, method="POST", body=json.dumps(message), **headers)
    return answer.json()["result"]["structuredContent"]


def listed(asker):
    return {each["request_id"] for each in asker.get("requests?state=any").json()["requests"]}


def test_a_tenant_in_no_file_gets_its_rows_by_role_and_becomes_a_partition(served):
    ann = served.user("ann")
    status = ann.run(DEALS, "first", question="Which are mine?")
    assert rows_of(status) == [[1, "newco", "ann", "anvils"]]
    assert [status[key] for key in ("user_id", "question", "sql")] == ["ann", "Which are mine?", DEALS["sql"]]
    assert [row[-1] for row in rows_of(served.user("max", roles=["rep", "manager"]).run(DEALS))] == [10, 20, 50]
    assert rows_of(served.user("ann", org="acme").run(DEALS)) == [[3, "acme", "ann", "cogs"]]
    assert rows_of(ann.run({"sql": "SELECT deal, amount FROM app.notes, app.quotas"})) == [[1, 700]]
    assert rows_of(served.user("ann' OR '1'='1").run(DEALS)) == []
    with open_instance(Project(served.folder)) as instance, Engine.load(served.folder) as engine:
        assert {"acme", "newco"} == set(instance.get_dynamic_partitions("nl2sql_tenants"))
        assert "newco" in engine.storage.usage()
    stored = (path.read_bytes() for path in (served.folder / ".nl2sql").rglob("*") if path.is_file())
    assert not any(ann.token.rpartition(".")[2].encode() in content for content in stored)


def test_a_table_with_roles_does_not_exist_for_a_user_with_none(served):
    guest = served.user("ann", "guest")
    served.write({"*": {"shared": True}})
    assert set(guest.get("catalog").json()["datasources"]["app"]["tables"]) == {"notes", "quotas", "stages"}
    for plan in (DEALS, {"sub_queries": {"a": {"datasource": "app", "sql": "SELECT * FROM deals"}}}):
        assert "no table" in guest.submit(plan, wait_seconds=60).text
    assert rows_of(guest.run({"sql": "FROM app.notes"})) == []


def test_the_catalog_and_the_values_are_the_users_own(served):
    for user, name in (("ann", "anvils"), ("bob", "bolts")):
        columns = served.user(user).get("catalog").json()["datasources"]["app"]["tables"]["deals"]["columns"]
        assert (columns[-1]["name"], columns[-1]["values"]) == ("name", [name])
        assert served.user(user).get("values?column=app.deals.name").json()["values"] == [name]


def test_a_claim_cannot_be_overridden_or_read_as_a_reference(served):
    asked = served.user("ann").submit({"sql": "SELECT :user_id"}, parameters={"user_id": "bob"})
    assert (asked.status, "fixed" in asked.text) == (422, True)
    assert rows_of(served.user("${env:PATH}").run({"sql": "SELECT :user_id"})) == [["${env:PATH}"]]
    day = {"sql": "SELECT hour(TIMESTAMPTZ '2025-01-01 00:00:00+00')"}
    assert rows_of(served.user("ann", zoneinfo="Asia/Tokyo").run(day)) == [[9]]


def test_another_users_request_is_unknown_by_every_route_tool_and_listing(served):
    ann, bob = served.user("ann"), served.user("bob", "manager")
    ann.run(DEALS, "anns")
    assert ann.run({"sql": "SELECT name::int FROM app.deals"}, "anns_failed")["state"] == "failed"
    for request_id in ("anns", "anns_failed"):
        for method, route in BY_REQUEST:
            theirs, missing = (call(bob, method, route, name) for name in (request_id, "nothing"))
            assert (theirs.status, theirs.text) == (404, missing.text), (method, route)
        for name, more in (("status", {}), ("cancel", {}), ("page", {"result_id": "answer"})):
            assert codes(tool(bob, name, request_id=request_id, **more)) == ["not_found"]
    assert "no table" in bob.submit({"sql": 'FROM results."anns"'}).text
    assert bob.submit(DEALS, "anns").status == 409
    assert {"anns", "anns_failed"} <= listed(ann) - listed(bob)
    assert "anns" not in served.client.get("/", bob.token).text
    assert rows_of(ann.run({"sql": 'SELECT id FROM results."anns"'})) == [[1]]


def test_no_artifact_is_reused_across_rights(served):
    askers = [served.user("max", "manager"), served.user("max"), served.user("ann"), served.user("bob")]
    assert [rows_of(asker.run("deals")) for asker in askers] == [[[1], [2], [5]], [], [[1]], [[2]]]


def test_a_static_token_reads_all_and_a_user_only_what_no_role_would_narrow(served):
    static, ann = Asker(served.client, "old"), served.user("ann", org="acme")
    ann.run(DEALS, "of_ann")
    assert len(rows_of(static.run(DEALS, "whole"))) == 2
    for table in ("stages", "notes"):
        static.run({"sql": f"FROM app.{table}"}, table)
    static.run({"sql": 'FROM results."of_ann"'}, "follow_up")
    ids = ["of_ann", "whole", "stages", "notes", "follow_up"]
    assert [static.get(f"query/{each}").status for each in ids] == [200] * 5
    assert [ann.get(f"query/{each}").status for each in ids] == [200, 404, 200, 404, 404]
    assert listed(ann) & set(ids) == {"of_ann", "stages"}
    assert call(ann, "DELETE", "/api/v1/query/{request_id}", "stages").status == 403
    refused = static.submit({"sql": "FROM app.quotas"})
    assert (refused.status, "only a token gives" in refused.text) == (422, True)


def test_a_result_is_withheld_once_its_user_has_other_rights(served):
    served.user("max", "manager").run(DEALS, "as_manager")
    assert served.user("max").get("query/as_manager/results/answer").status == 410
    served.write({"deals": TABLES["deals"] | {"roles": {"manager": {"hide": ["margin"]}}}})
    assert served.user("max", "manager").get("query/as_manager/results/answer").status == 410


def test_a_link_opens_one_request_and_nothing_else_until_it_ends(served):
    ann, nobody = served.user("ann"), Asker(served.client, None)
    for name in ("linked", "unlinked"):
        ann.run(DEALS, name)
    url = urlsplit(ann.post("query/linked/link", {"expires_seconds": 600}).json()["url"])
    query = f"?{url.query}"
    assert (
        "frame-ancestors https://app.example.com"
        in (served.client.get(url.path + query).headers["Content-Security-Policy"])
    )
    for method, route in BY_REQUEST:
        is_to_read = method == "GET" and route != "/api/v1/query/{request_id}"
        assert call(nobody, method, route, "linked", query).status == (200 if is_to_read else 401), route
        assert call(nobody, method, route, "unlinked", query).status == 401, route
    for path in ("/", "/api/v1/requests", "/api/v1/catalog"):
        assert served.client.get(path + query).status == 401
    assert served.client.get("/api/v1/requests", url.query.removeprefix("link=")).status == 401
    assert ann.post("query/linked/link", {"expires_seconds": 86_401}).status == 422
    brief = urlsplit(ann.post("query/linked/link", {"expires_seconds": 0.1}).json()["url"])
    time.sleep(0.2)
    assert "no longer opens" in served.client.get(f"{brief.path}?{brief.query}").text

    assert call(ann, "DELETE", "/api/v1/query/{request_id}", "linked").status == 204
    assert (ann.get("query/linked").status, "linked" in listed(ann)) == (404, False)
    assert not list(served.folder.rglob("linked"))
    served.user("bob").run(DEALS, "linked")
    assert served.client.get(url.path + query).status == 404


def test_only_listed_sites_may_call_from_a_browser(served):
    for origin, allowed in (("https://app.example.com", True), ("https://other.example.com", False)):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        answer = served.client.get("/api/v1/query", method="OPTIONS", **headers)
        assert (answer.headers["Access-Control-Allow-Origin"] == origin) == allowed
        assert "Access-Control-Allow-Credentials" not in answer.headers
