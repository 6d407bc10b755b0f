"""Who is calling: the tenant that a token selects or, on a service with no tokens, the one asked for."""

import base64
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated, Self
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Query, Request

from nl2sql_assets.errors import ResultNotFound
from nl2sql_assets.project.auth import User
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.service.auth.cookies import token_in
from nl2sql_assets.service.auth.links import opened_link
from nl2sql_assets.service.auth.signed import verified
from nl2sql_assets.service.live import Snapshot
from nl2sql_assets.service.refusals import Refusal
from nl2sql_assets.storage.artifacts.models import Manifest
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.withholding import CallersWorkspace, refuse_if_withheld
from nl2sql_assets.storage.workspace import Workspace

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:]+)\]|(?P<name>[a-z0-9.]+))(?::\d+)?")


class Unauthorized(Exception):
    """The call has no token, or a wrong one."""


class LinkExpired(Unauthorized):
    """The call has a link that is not ours, is too old, or is for something else."""


class TenantNotNamed(Exception):
    """The service has no tokens and several tenants, and the call names none."""

    def __init__(self, tenants: list[str]) -> None:
        self.tenants = tenants


@dataclass(frozen=True)
class Access:
    """A caller, with the project as it was when the call came."""

    caller: Caller
    workspace: Workspace
    has_token: bool
    # What the call came with, if that opens one request and nothing else.
    link: str | None = None
    # Of a signed token.
    expires_at: float | None = None

    @classmethod
    def of_tenant(cls, tenant_id: str, workspace: Workspace, *, has_token: bool, user: User | None = None) -> Self:
        caller = workspace.project.caller(tenant_id, untrusted=True, user=user)
        return cls(caller, CallersWorkspace(workspace, caller), has_token)

    @property
    def tenant_id(self) -> str:
        return self.caller.tenant_id

    @property
    def reader(self) -> ResultReader:
        return self.workspace.reader(self.tenant_id)

    def whole_manifest(self, request_id: str) -> Manifest:
        """For what tells of all the request's results, none of which may then be withheld."""
        manifest = self.reader.manifest(request_id)
        refuse_if_withheld(self.workspace.project, self.caller, manifest)
        return manifest


class OtherTenant(ResultNotFound):
    """The call names a tenant that is not its token's."""

    def __init__(self, access: Access) -> None:
        super().__init__()
        self.access = access


def admitted(request: Request) -> Snapshot:
    """The current project, for a call that may reach it at all."""
    snapshot: Snapshot = request.app.state.project.current()
    if not snapshot.tokens.required:
        # The last token can be removed while the service listens on a public address.
        if not request.app.state.loopback_only:
            raise Unauthorized
        # Any web page can point a name of its own at 127.0.0.1; the Host header gives it away.
        if not _is_loopback_host(request.headers.get("host", "")):
            raise HTTPException(400, "With no tokens, this service answers only at localhost. Give tenants tokens.")
        # A proxy on this machine would otherwise open every tenant to whoever reaches it.
        if any(name in request.headers for name in ("forwarded", "x-forwarded-for")):
            raise HTTPException(
                400, "With no tokens, this service answers no call through a proxy. Give tenants tokens."
            )
    return snapshot


def identify(
    request: Request,
    tenant: Annotated[
        str | None, Query(description="The tenant. With a token it is optional, and must be its own.")
    ] = None,
) -> Access:
    snapshot = admitted(request)
    if "link" in request.query_params:
        return _by_link(request, snapshot.workspace)
    if snapshot.tokens.required:
        access = holder_of(snapshot, _offered_token(request))
        if access is None:
            raise Unauthorized
        # Two tenants may use one request id. A link to one's result must not give the other's in its place.
        if any(named != access.tenant_id for named in request.query_params.getlist("tenant")):
            raise OtherTenant(access)
        return access
    project = snapshot.workspace.project
    if tenant is None:
        if len(project.tenant_ids) != 1 or project.takes_any_tenant:
            raise TenantNotNamed(sorted(snapshot.workspace.tenant_ids()))
        (tenant,) = project.tenant_ids
    if not project.has_tenant(tenant):
        raise ResultNotFound
    return Access.of_tenant(tenant, snapshot.workspace, has_token=False)


Identified = Annotated[Access, Depends(identify)]


def holder_of(snapshot: Snapshot, token: bytes) -> Access | None:
    """None for a token that is wrong, or whose tenant is shut out."""
    workspace, owner = snapshot.workspace, snapshot.tokens.tenant_of(token)
    found = None if owner else verified(workspace.project, token.strip())
    tenant_id = found.tenant_id if found else owner
    if tenant_id is None or not workspace.project.has_tenant(tenant_id):
        return None
    access = Access.of_tenant(tenant_id, workspace, has_token=True, user=found.user if found else None)
    return replace(access, expires_at=found.expires_at if found else None)


def is_of_the_viewer(request: Request) -> bool:
    return not request.scope["path"].startswith(
        ("/api/", "/mcp", "/health", "/ready", "/metrics", "/openapi.json", "/.well")
    )


def service_address(request: Request) -> str:
    """As callers reach it, with no slash at its end."""
    configured = request.app.state.project.current().workspace.project.config.results.service_url
    return str(configured or request.base_url).rstrip("/")


def refuse_another_site(request: Request, allowed: Collection[str] = ()) -> None:
    """A browser names the site whose page makes a call."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if site == "same-origin" or (origin is None and site in (None, "none")) or str(origin).lower() in allowed:
        return
    own_hosts = (request.headers.get("host", ""), urlsplit(service_address(request)).netloc)
    if site is not None or str(origin).lower().partition("://")[2] not in map(str.lower, own_hosts):
        raise Refusal(403, "not_allowed", "A page of another site may not make this call. See service.origins.")


def _by_link(request: Request, workspace: Workspace) -> Access:
    text = request.query_params["link"]
    link = opened_link(workspace, text)
    is_to_read = request.method == "GET" and (
        is_of_the_viewer(request) or "/results" in getattr(request.scope.get("route"), "path", "")
    )
    if not (
        link
        and is_to_read
        and request.path_params.get("request_id") == link.request_id
        and workspace.project.has_tenant(link.tenant_id)
    ):
        raise LinkExpired
    access = Access.of_tenant(link.tenant_id, workspace, has_token=False)
    if str(access.reader.manifest(link.request_id).created_at) != link.published_at:
        raise ResultNotFound
    return replace(access, link=text)


def _offered_token(request: Request) -> bytes:
    # FastAPI's HTTPBasic takes ASCII only, and a token may be any text.
    scheme, _, value = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
    # A browser repeats a password for as long as it runs, so its pages go by the cookie. The API never does.
    is_a_browser = "text/html" in request.headers.get("accept", "") or "sec-fetch-dest" in request.headers
    if is_of_the_viewer(request) and (not scheme or (is_a_browser and scheme.lower() == b"basic")):
        return token_in(request.cookies)
    if scheme.lower() == b"bearer":
        return value
    if scheme.lower() != b"basic":
        return b""
    try:
        user, _, password = base64.b64decode(value).partition(b":")
    except ValueError:
        return b""
    return password or user


def _is_loopback_host(header: str) -> bool:
    if not (host := _HOST.fullmatch(header.lower())):
        return False
    try:
        return host["name"] == "localhost" or ipaddress.ip_address(host["v6"] or host["name"]).is_loopback
    except ValueError:
        return False
