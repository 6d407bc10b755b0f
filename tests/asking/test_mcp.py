import json
import os
import subprocess
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from nl2sql_assets.demo.project import ensure_demo
from tests.support.asking import GATED, ORDERS, TENANTS, codes, plan_of, rows_of
from tests.support.projects import COMMAND

pytestmark = pytest.mark.slow


@asynccontextmanager
async def over_http(service, mode="auto"):
    async with (
        httpx2.AsyncClient(headers={"Authorization": "Bearer acme"}, timeout=90, trust_env=False) as http,
        Client(streamable_http_client(f"{service.client.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def over_http_with_a_handshake(service):
    return over_http(service, "legacy")


def over_stdio(service):
    arguments = ["--project", str(service.folder), "mcp", "--tenant", "acme"]
    return Client(StdioServerParameters(command=COMMAND, args=arguments, env=dict(os.environ)))


async def call(client, tool, is_error=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == is_error, result
    assert tool == "catalog" or json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


def message(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@pytest.mark.parametrize(
    "connect", [over_http, over_http_with_a_handshake, pytest.param(over_stdio, marks=pytest.mark.slow)]
)
def test_from_the_catalog_through_a_refused_check_to_a_page(service, connect):
    async def converse():
        async with connect(service) as client:
            tools = (await client.list_tools()).tools
            assert [tool.name for tool in tools] == [
                "query",
                "catalog",
                "values",
                "check",
                "run",
                "status",
                "cancel",
                "page",
            ]
            assert "orders" in (await call(client, "catalog"))["datasources"]["shop"]["tables"]
            report = await call(client, "check", plan=plan_of("SELECT id FROM order_s"))
            assert not report["ok"]
            assert "Did you mean 'orders'?" in report["errors"][0]["message"]
            assert codes(await call(client, "run", is_error=True, plan="plans/orders.yaml")) == ["invalid_plan"]
            assert codes(await call(client, "run", is_error=True, plan=ORDERS, tenant="globex")) == ["invalid_call"]
            request_id = (await call(client, "run", plan=ORDERS))["request_id"]
            assert rows_of(await call(client, "status", request_id=request_id, wait_seconds=60)) == [[1], [2]]
            assert (await call(client, "cancel", request_id=request_id))["state"] == "published"

            service.configure(service={"runs": "none"})
            assert codes(await call(client, "run", is_error=True, plan=ORDERS)) == ["not_allowed"]
            page = await call(client, "page", request_id=request_id, result_id="rows", offset=1)
            assert (page["rows"], page["next_offset"]) == ([[2]], None)
            ids, column = {"request_id": request_id, "result_id": "rows"}, page["columns"][0]
            assert (await call(client, "page", **ids, filters={column: "lt:2"}))["rows"] == [[1]]
            assert codes(await call(client, "page", is_error=True, **ids, sort="nothing")) == ["invalid_call"]

    anyio.run(converse)


def test_a_statement_values_and_a_plan_as_json_text(service):
    async def converse():
        async with over_http(service) as client:
            assert client.instructions.index("`query`") < client.instructions.index("`catalog`")
            found = await client.call_tool("catalog", {"search": "amount"})
            assert ("TABLE shop.orders" in found.content[0].text, "gated" in found.content[0].text) == (True, False)
            assert (await call(client, "values", column="shop.orders.tenant", like="AKME"))["values"] == ["acme"]
            sql = "SELECT id + 9007199254740991 FROM shop.orders WHERE id >= :n ORDER BY 1"
            status = await call(client, "query", sql=sql, parameters={"n": 1})
            assert rows_of(status) == [[2**53], [str(2**53 + 1)]]
            assert status["results"]["answer"]["types"] == ["int"]
            assert rows_of(await call(client, "query", sql=sql, parameters={"n": 1}, limit=1)) == [[2**53]]
            assert rows_of(await call(client, "run", plan=json.dumps(ORDERS), wait_seconds=60)) == [[1], [2]]

    anyio.run(converse)


@pytest.mark.parametrize(("rows", "width", "note"), [(500, 900, "call `page`"), (1, 900_000, "are cut")])
def test_an_answer_stays_under_50_kb_and_says_how_to_read_on(service, rows, width, note):
    async def converse():
        async with over_http(service) as client:
            return await client.call_tool("query", {"sql": f"SELECT repeat('ü', {width}) FROM range({rows})"})

    result = anyio.run(converse)
    assert len(result.model_dump_json().encode()) < 50_000
    page = result.structured_content["results"]["answer"]
    assert (note in page["note"], page["next_offset"]) == (True, len(page["rows"]) if rows > 1 else None)


@pytest.mark.parametrize("connect", [over_http, over_http_with_a_handshake, over_stdio])
def test_a_call_that_the_client_cancels_stops(service, gate, connect):
    async def converse():
        async with connect(service) as client:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.call_tool, "run", {"plan": GATED, "wait_seconds": 60})
                await anyio.to_thread.run_sync(gate.wait_for, 1)
                tasks.cancel_scope.cancel()
            await anyio.to_thread.run_sync(gate.wait_for, 0)

    anyio.run(converse)
    [latest] = service.acme.get("requests?state=any&limit=1").json()["requests"]
    assert service.acme.end_of(latest["request_id"])["state"] == "cancelled"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_the_typescript_sdk_reads_answers_and_refusals(service, mcp_client_in_node, version, transport):
    target = {"url": f"{service.client.url}/mcp", "token": "acme"}
    if transport == "stdio":
        target = {"command": COMMAND, "args": ["--project", str(service.folder), "mcp", "--tenant", "acme"]}
    calls = [{"name": "query", "arguments": {"sql": f"SELECT count(*) FROM {name}"}} for name in ("orders", "order_s")]
    calls.append({"name": "catalog", "arguments": {}})
    command = [*mcp_client_in_node, *map(json.dumps, (version, target, calls))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    answer, refusal, catalog = json.loads(done.stdout)
    assert rows_of(answer["structuredContent"]) == [[2]]
    assert (refusal["isError"], "Did you mean" in refusal["content"][0]["text"]) == (True, True)
    assert "CREATE TABLE shop.orders" in catalog["content"][0]["text"]


def test_mcp_has_the_services_tokens_and_host_check(service):
    listing = message("tools/list", {})
    assert [service.client.post("/mcp", listing, token).status for token in (None, "wrong")] == [401, 401]
    assert service.client.post("/mcp?tenant=globex", listing, "acme").status == 404
    assert service.client.post("/mcp", listing, "acme", content_type="text/plain").status == 415
    assert service.client.post("/mcp", b" " * (2 << 20), "acme").status == 413
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    for origin, status in (("https://other.test", 403), ("null", 403), (service.client.url, 200)):
        answer = service.client.get("/mcp", "acme", method="POST", body=json.dumps(listing), Origin=origin, **headers)
        assert answer.status == status
    service.configure(tenants=dict.fromkeys(TENANTS))
    assert service.client.get("/mcp?tenant=acme", method="POST", Host="rebound.test").status == 400


@pytest.mark.slow
def test_the_demo_runs_the_plan_that_the_tools_teach_and_keeps_numbers_exact(tmp_path):
    command = [COMMAND, "--project", ensure_demo(tmp_path), "mcp", "--tenant", "acme"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def ask(method, **params):
            line = json.dumps(message(method, params)).replace('"LONG"', "0.12345678901234567890123")
            print(line, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"]

        def run(plan):
            return ask("tools/call", name="run", arguments={"plan": plan, "wait_seconds": 60})["structuredContent"]

        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "test", "version": "1"})
        taught = json.loads(ask("tools/list")["tools"][4]["description"].split("\n\n")[3])
        assert run(taught)["results"]["totals"]["columns"] == ["subject", "amount"]
        exact = plan_of("SELECT 1 AS n", parameters={"x": "LONG"}, combine={"x": {"sql": "SELECT :x AS x FROM rows"}})
        assert rows_of(run(exact)) == [["0.12345678901234567890123"]]
        asked = {"sql": "SELECT count(*) FROM shop.genres", "wait_seconds": 60}
        assert rows_of(ask("tools/call", name="run", arguments=asked)["structuredContent"]) == [[8]]
        assert len(rows_of(run("shipping"))) == 3
        assert (server.communicate(timeout=60)[0], server.returncode) == ("", 0)
