"""MCP at /mcp, behind the service's tokens and host check."""

from contextlib import AbstractAsyncContextManager

from anyio import to_thread
from mcp.server import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from nl2sql_assets.service.auth.access import Access, identify
from nl2sql_assets.service.calls import read_body
from nl2sql_assets.service.gateway import Gateway
from nl2sql_assets.service.mcp.tools import mcp_server

_SENDER = "nl2sql_assets.sender"


class McpEndpoint:
    """It keeps no sessions, so each call shows its own token, and any service of several can answer it."""

    def __init__(self, gateway: Gateway) -> None:
        server = mcp_server(gateway, _sender_of)
        self._manager = StreamableHTTPSessionManager(server, stateless=True, json_response=True)

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        access = await to_thread.run_sync(identify, request, request.query_params.get("tenant"))
        body = await read_body(request)
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._manager.handle_request({**scope, _SENDER: (access, body)}, receive_again, send)


async def _sender_of(context: ServerRequestContext) -> tuple[Access, bytes]:
    assert context.request is not None
    return context.request.scope[_SENDER]
