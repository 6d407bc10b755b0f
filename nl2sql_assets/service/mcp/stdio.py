"""MCP for one tenant, over standard input and output."""

import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread
from mcp.server import ServerRequestContext
from mcp.server.stdio import stdio_server

from nl2sql_assets.service.auth.access import Access
from nl2sql_assets.service.gateway import Gateway
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.mcp.tools import Sender, mcp_server
from nl2sql_assets.service.refusals import Refusal


def serve_stdio(folder: Path, tenant_id: str) -> None:
    """Returns when the client closes the input. Requests that have not ended by then are stopped."""
    anyio.run(_Session(LiveProject(folder, uses_tokens=False), tenant_id).serve)


class _Session:
    def __init__(self, project: LiveProject, tenant_id: str) -> None:
        self._project = project
        self._tenant_id = tenant_id
        # Each call of a tool as it was sent, by its id, until the tool takes it.
        self._calls: dict[object, bytes] = {}

    async def serve(self) -> None:
        gateway = Gateway(self._project, has_one_tenant=True)
        server = mcp_server(gateway, self._sender_of)
        # The SDK asks for a file, and only iterates over it.
        lines: Any = self._lines()
        async with gateway.running.kept(), stdio_server(stdin=lines) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _lines(self) -> AsyncIterator[str]:
        # Not sys.stdin itself: after a signal, Python aborts at exit if a thread is still reading that.
        stdin = os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
        while line := await to_thread.run_sync(stdin.readline, abandon_on_cancel=True):
            text = line.decode(errors="replace")
            # The SDK answers whatever is malformed.
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                message = json.loads(text)
                if message["method"] == "tools/call":
                    self._calls[message["id"]] = line
            yield text

    async def _sender_of(self, context: ServerRequestContext) -> Sender:
        message = self._calls.pop(context.request_id, None)
        if message is None:
            raise Refusal(422, "invalid_call", "Two calls have the same id. Give each its own.")
        workspace = self._project.current().workspace
        if not workspace.project.has_tenant(self._tenant_id):
            raise Refusal(401, "unauthorized", "The operator has removed this tenant.")
        # Here the SDK itself cancels a call that is given up.
        return Sender(Access.of_tenant(self._tenant_id, workspace, has_token=False), message, anyio.CancelScope())
