"""The results service as an ASGI application."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nl2sql_assets.service.api import asking, results
from nl2sql_assets.service.auth.access import admitted, service_address
from nl2sql_assets.service.gateway import Gateway
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.server import watching
from nl2sql_assets.service.server.problems import handle_problems
from nl2sql_assets.service.viewer import ask_page, pages, signing_in
from nl2sql_assets.service.viewer.rendering import render

# One address answers differently for each tenant, so nothing may be kept by a cache.
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A tenant's token."},
    "basic": {"type": "http", "scheme": "basic", "description": "Any user name, and a tenant's token as password."},
}
_public = APIRouter(dependencies=[Depends(admitted)])


@_public.get("/openapi.json", include_in_schema=False)
def get_openapi(request: Request) -> dict[str, Any]:
    document = request.app.openapi()
    components = {**document["components"], "securitySchemes": _SCHEMES}
    return {**document, "components": components, "security": [{name: []} for name in _SCHEMES]}


@_public.get("/.well-known/oauth-protected-resource/mcp", include_in_schema=False)
@_public.get("/.well-known/oauth-protected-resource", include_in_schema=False)
def get_resource_metadata(request: Request) -> Response:
    """Tells an MCP client where to sign in."""
    auth = admitted(request).workspace.project.config.auth
    if auth is None or auth.issuer is None:
        return JSONResponse({"detail": "This service has no issuer."}, 404)
    resource = f"{service_address(request)}/mcp"
    return JSONResponse({"resource": resource, "authorization_servers": [auth.issuer], "scopes_supported": auth.scopes})


# FastAPI's own page loads its scripts from a CDN.
@_public.get("/docs", include_in_schema=False)
def docs_page(request: Request) -> Response:
    return render(request, "docs.html", None, paths=request.app.openapi()["paths"])


def create_app(project: LiveProject, *, loopback_only: bool) -> FastAPI:
    app = FastAPI(
        title="nl2sql-assets results",
        description="Runs one tenant's plans, and reads its published results.",
        version=version("nl2sql-assets"),
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
    )
    app.state.project = project
    app.state.loopback_only = loopback_only
    app.state.gateway = Gateway(project)
    app.state.watching = watching.Watching(project, app.state.gateway.running)
    app.state.mcp = None
    for router in (
        results.router,
        asking.router,
        pages.router,
        ask_page.router,
        signing_in.router,
        watching.router,
        _public,
    ):
        app.include_router(router)
    if find_spec("mcp"):
        from nl2sql_assets.service.mcp.http import McpEndpoint

        app.state.mcp = McpEndpoint(app.state.gateway)
        app.add_route("/mcp", app.state.mcp, methods=["POST"], include_in_schema=False)
    handle_problems(app)
    app.add_middleware(_Cors, project=project)
    app.add_middleware(_WithHeaders)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(app.state.gateway.running.kept())
        if app.state.mcp:
            await stack.enter_async_context(app.state.mcp.running())
        yield


class _Cors(CORSMiddleware):
    """Another site's page must send a token of its own: it is never lent the viewer's cookie."""

    def __init__(self, app: ASGIApp, project: LiveProject) -> None:
        exposed = ["Content-Disposition", "Mcp-Session-Id", "Retry-After", "WWW-Authenticate", "X-Truncated"]
        super().__init__(app, allow_methods=["GET", "POST", "DELETE"], allow_headers=["*"], expose_headers=exposed)
        self._project = project

    def is_allowed_origin(self, origin: str) -> bool:
        return origin.lower() in self._project.current().workspace.project.config.service.origins


class _WithHeaders:
    """Plain ASGI, because Starlette's BaseHTTPMiddleware would end a broken-off download as if it were whole."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
                scope["app"].state.watching.responses.labels(message["status"]).inc()
            await send(message)

        await self._app(scope, receive, send_with_headers)
