"""MCP at /mcp, behind the service's tokens and host check."""

import json
import uuid
from contextlib import AbstractAsyncContextManager, suppress

from anyio import CancelScope, Event, create_task_group, to_thread
from mcp.server import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from nl2sql_assets.service.auth.access import identify, refuse_another_site
from nl2sql_assets.service.calls import read_body
from nl2sql_assets.service.gateway import Gateway
from nl2sql_assets.service.mcp.tools import Sender, mcp_server

_SESSION = "mcp-session-id"
_SENDER = "nl2sql_assets.sender"


class McpEndpoint:
    """It keeps no sessions, so each call shows its own token, and any service of several can answer it.

    A client is still given a session id, which only tells its calls from those of others when it cancels one.
    """

    def __init__(self, gateway: Gateway) -> None:
        server = mcp_server(gateway, _sender_of)
        self._manager = StreamableHTTPSessionManager(server, stateless=True, json_response=True)
        self._under_way: dict[str, CancelScope] = {}

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._manager.run()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        access = await to_thread.run_sync(identify, request, request.query_params.get("tenant"))
        refuse_another_site(request, access.workspace.project.config.service.origins)
        sender = Sender(access, await read_body(request), CancelScope())
        method, call_id = _method_and_id(sender.message)
        key = repr((access.tenant_id, access.caller.user_id, request.headers.get(_SESSION), call_id))
        if method == "notifications/cancelled" and key in self._under_way:
            self._under_way[key].cancel()
        unread, left = [{"type": "http.request", "body": sender.message}], Event()

        async def receive_again() -> Message:
            if not unread:
                await left.wait()
            return unread.pop() if unread else {"type": "http.disconnect"}

        async def send_with_session(message: Message) -> None:
            if method == "initialize" and message["type"] == "http.response.start":
                MutableHeaders(scope=message)[_SESSION] = uuid.uuid4().hex
            await send(message)

        async def notice_leaving() -> None:
            await receive()
            sender.scope.cancel()
            left.set()

        self._under_way[key] = sender.scope
        try:
            async with create_task_group() as tasks:
                tasks.start_soon(notice_leaving)
                await self._manager.handle_request({**scope, _SENDER: sender}, receive_again, send_with_session)
                tasks.cancel_scope.cancel()
        finally:
            self._under_way.pop(key, None)


def _method_and_id(body: bytes) -> tuple[object, object]:
    """The SDK answers whatever is malformed."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        message = json.loads(body)
        return message["method"], message["id"] if "id" in message else message["params"]["requestId"]
    return None, None


async def _sender_of(context: ServerRequestContext) -> Sender:
    assert context.request is not None
    return context.request.scope[_SENDER]
