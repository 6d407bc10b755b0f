"""The shape of `auth`, and the user that a signed token names."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from nl2sql_assets.project.model import BlankIsEmpty, Model

# The fixed parameter that holds the user's id.
USER_ID = "user_id"


def checked_url(url: str) -> str:
    """Keys that travel in the clear could be replaced on their way."""
    parts = urlsplit(url)
    is_loopback = parts.hostname == "localhost"
    with suppress(ValueError):
        is_loopback = is_loopback or ipaddress.ip_address(parts.hostname or "").is_loopback
    if not parts.hostname or parts.scheme not in ("https", "http" if is_loopback else "https"):
        raise ValueError("must be an https:// address. Plain http is taken only on loopback.")
    return url


class Claims(Model):
    """For each of ours, the token's claim. Dots lead into a claim that is an object."""

    tenant: str
    user: str = "sub"
    roles: str | None = None
    time_zone: str | None = None
    parameters: Annotated[dict[str, str], BlankIsEmpty] = {}
    """Fixed parameters, which each token must have."""


class AuthConfig(Model):
    """How the service checks a signed token (a JWT)."""

    issuer: str | None = None
    audience: str | None = None
    jwks_url: Annotated[str, AfterValidator(checked_url)] | None = None
    """The issuer's keys. Default: from its discovery document."""
    secret: str | None = Field(None, repr=False)
    """In place of the issuer's keys, for HS256."""
    scopes: list[str] = ["openid"]
    """What an MCP client is told to ask the issuer for."""
    claims: Claims

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.secret is not None and self.jwks_url is not None:
            raise ValueError("give one of secret and jwks_url.")
        if self.secret is None and not (self.issuer and self.audience):
            raise ValueError("needs issuer and audience, or tokens that were made for others would be taken. Add them.")
        if self.issuer and ((self.secret is None and self.jwks_url is None) or self.issuer.startswith("http:")):
            checked_url(self.issuer)
        return self

    @property
    def parameter_names(self) -> set[str]:
        return {USER_ID, *self.claims.parameters}


@dataclass(frozen=True)
class User:
    """What a token said. The token itself is never kept."""

    id: str
    # With None, tables have their own rules.
    roles: tuple[str, ...] | None = ()
    # Values, in which no reference is filled in.
    parameters: Mapping[str, Any] = field(default_factory=dict, repr=False)
    time_zone: str | None = None

    @property
    def fixed_parameters(self) -> dict[str, Any]:
        return {**self.parameters, USER_ID: self.id}
