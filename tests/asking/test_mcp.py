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
from tests.support.asking import ORDERS, TENANTS, codes, plan_of, rows_of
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
    assert (result.is_error, json.loads(result.content[0].text)) == (is_error, result.structured_content)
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
            assert [tool.name for tool in tools] == ["catalog", "check", "run", "status", "cancel", "page"]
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


def test_mcp_has_the_services_tokens_and_host_check(service):
    listing = message("tools/list", {})
    assert [service.client.post("/mcp", listing, token).status for token in (None, "wrong")] == [401, 401]
    assert service.client.post("/mcp?tenant=globex", listing, "acme").status == 404
    assert service.client.post("/mcp", listing, "acme", content_type="text/plain").status == 415
    assert service.client.post("/mcp", b" " * (2 << 20), "acme").status == 413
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
        taught = json.loads(ask("tools/list")["tools"][2]["description"].split("\n\n")[3])
        assert run(taught)["results"]["totals"]["columns"] == ["subject", "amount"]
        exact = plan_of("SELECT 1 AS n", parameters={"x": "LONG"}, combine={"x": {"sql": "SELECT :x AS x FROM rows"}})
        assert rows_of(run(exact)) == [["0.12345678901234567890123"]]
        asked = {"sql": "SELECT count(*) FROM shop.genres", "wait_seconds": 60}
        assert rows_of(ask("tools/call", name="run", arguments=asked)["structuredContent"]) == [[8]]
        assert len(rows_of(run("shipping"))) == 3
        assert (server.communicate(timeout=60)[0], server.returncode) == ("", 0)
