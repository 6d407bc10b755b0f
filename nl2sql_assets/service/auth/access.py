"""Who is calling: the tenant that a token selects or, on a service with no tokens, the one asked for."""

import base64
import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated, Self
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Query, Request

from nl2sql_assets.errors import ResultNotFound
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.service.live import Snapshot
from nl2sql_assets.service.refusals import Refusal
from nl2sql_assets.storage.artifacts.models import Manifest
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.withholding import refuse_if_withheld
from nl2sql_assets.storage.workspace import Workspace

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:]+)\]|(?P<name>[a-z0-9.]+))(?::\d+)?")


class Unauthorized(Exception):
    """The call has no token, or a wrong one."""


class SignedOut(Unauthorized):
    """The token is refused because its holder asked for that."""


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

    @classmethod
    def of_tenant(cls, tenant_id: str, workspace: Workspace, *, has_token: bool) -> Self:
        return cls(workspace.project.caller(tenant_id, untrusted=True), workspace, has_token)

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
    if snapshot.tokens.required:
        owner = snapshot.tokens.tenant_of(_offered_token(request.headers.get("authorization", "")))
        if owner is None:
            raise Unauthorized
        access = Access.of_tenant(owner, snapshot.workspace, has_token=True)
        # Two tenants may use one request id. A link to one's result must not give the other's in its place.
        if any(named != owner for named in request.query_params.getlist("tenant")):
            raise OtherTenant(access)
        return access
    tenants = snapshot.workspace.project.tenant_ids
    if tenant is None:
        if len(tenants) != 1:
            raise TenantNotNamed(sorted(tenants))
        (tenant,) = tenants
    if tenant not in tenants:
        raise ResultNotFound
    return Access.of_tenant(tenant, snapshot.workspace, has_token=False)


Identified = Annotated[Access, Depends(identify)]


def refuse_another_site(request: Request) -> None:
    """A browser names the site whose page makes a call."""
    origin = request.headers.get("origin")
    if origin is not None and urlsplit(origin).netloc.lower() != request.headers.get("host", "").lower():
        raise Refusal(403, "not_allowed", "A page of another site may not make this call.")


def _offered_token(authorization: str) -> bytes:
    # FastAPI's HTTPBasic takes ASCII only, and a token may be any text.
    scheme, _, value = authorization.encode("latin-1").partition(b" ")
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
