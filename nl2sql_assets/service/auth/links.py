"""Links that open one request's pages and downloads with no token."""

import time
from typing import NamedTuple

from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import OctKey

from nl2sql_assets.storage.artifacts.models import Manifest
from nl2sql_assets.storage.state.tenants import signing_key
from nl2sql_assets.storage.workspace import Workspace


class Link(NamedTuple):
    tenant_id: str
    request_id: str
    # A request that is removed leaves its id to another.
    published_at: str


def link_to_request(workspace: Workspace, tenant_id: str, manifest: Manifest, seconds: float) -> str:
    claims = {"link": [tenant_id, manifest.request_id, str(manifest.created_at)], "exp": time.time() + seconds}
    return jwt.encode({"alg": "HS256"}, claims, OctKey.import_key(signing_key(workspace.state)), default_type=None)


def opened_link(workspace: Workspace, text: str) -> Link | None:
    """None if it is not ours, or has expired."""
    try:
        claims = jwt.decode(text, OctKey.import_key(signing_key(workspace.state)), ["HS256"]).claims
    except (JoseError, ValueError, TypeError, AttributeError, RecursionError):
        return None
    return Link(*claims["link"]) if claims["exp"] > time.time() else None
