"""Signed tokens (JWTs): checking one, and signing one where the project has the secret."""

import json
import logging
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import urllib3
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet, OctKey

from nl2sql_assets.project.auth import AuthConfig, User, checked_url
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.time_zone import check_time_zone

log = logging.getLogger(__name__)

MAX_TOKEN_BYTES = 8192
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519")
_LEAST_SECRET = 16
# For an issuer whose clock is ahead. A token's end gets none.
_LEEWAY_SECONDS = 30
_REFRESH_SECONDS = 600
# Unknown key ids cause this many fetches at once, and then one in so many seconds.
_FETCHES_AT_ONCE = 3
_SECONDS_A_FETCH = 10
_FETCH_SECONDS = 5
_MOST_WAITING = 10
_MOST_DOCUMENT_BYTES = 1 << 20


class Verified(NamedTuple):
    tenant_id: str
    user: User
    expires_at: float


def verified(project: Project, token: bytes) -> Verified | None:
    """None for any token that is not taken, whatever the reason."""
    auth = project.config.auth
    if auth is None or len(token) > MAX_TOKEN_BYTES:
        return None
    expected: dict[str, Any] = {"exp": {"essential": True}}
    expected |= {
        name: {"essential": True, "value": value}
        for name, value in (("iss", auth.issuer), ("aud", auth.audience))
        if value
    }
    try:
        if auth.secret is None:
            keys = _issuer(str(auth.issuer), auth.jwks_url)
            registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
            claims = jwt.decode(token, lambda signed: keys.key(signed.headers().get("kid")), registry=registry).claims
        else:
            claims = jwt.decode(token, secret_of(project), ["HS256"]).claims
        jwt.JWTClaimsRegistry(leeway=_LEEWAY_SECONDS, **expected).validate(claims)
        return _caller_in(claims, auth) if claims["exp"] > time.time() else None
    except (JoseError, ValueError, TypeError, AttributeError, RecursionError):
        return None


def signed(project: Project, tenant_id: str, user: User, seconds: int) -> str:
    auth = project.config.auth
    if auth is None or auth.secret is None:
        raise project.document.error(
            ("auth",), "signing a token needs auth.secret. Set it, or ask your issuer for one."
        )
    names = auth.claims
    if wrong := names.parameters.keys() ^ user.parameters.keys():
        raise project.document.error(
            ("auth", "claims"), f"a token has just these parameters. Add or remove '{min(wrong)}'."
        )
    if user.roles and not names.roles:
        raise project.document.error(
            ("auth", "claims"), "a token with roles needs the claim that holds them. Add roles."
        )
    claims: dict[str, Any] = {
        "iss": auth.issuer,
        "aud": auth.audience,
        "exp": int(time.time()) + seconds,
        names.user: user.id,
    }
    claims |= {names.tenant: tenant_id, names.roles or "roles": list(user.roles or ()) or None}
    claims |= {claim: user.parameters[name] for name, claim in names.parameters.items()}
    return jwt.encode(
        {"alg": "HS256"}, {key: each for key, each in claims.items() if each is not None}, secret_of(project)
    )


def secret_of(project: Project) -> OctKey:
    at = ("auth", "secret")
    secret = project.environment.resolve(project.config.auth and project.config.auth.secret, at)
    if len(secret.strip()) < _LEAST_SECRET:
        raise project.document.error(at, "it is so short that any token gives it away. Use: openssl rand -hex 32")
    return OctKey.import_key(secret)


def _caller_in(claims: Mapping[str, Any], auth: AuthConfig) -> Verified:
    """Raises ValueError for a claim that is missing, or is no plain value."""

    def claim(name: str | None) -> Any:
        value: Any = claims
        for part in [name] if name in claims or name is None else name.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        return value

    names = auth.claims
    roles, zone = claim(names.roles) or [], claim(names.time_zone)
    user = User(
        _name(claim(names.user)),
        tuple(map(_name, roles if isinstance(roles, list) else [roles])),
        {name: _value(claim(each)) for name, each in names.parameters.items()},
        check_time_zone(zone) if zone else None,
    )
    return Verified(_name(claim(names.tenant)), user, claims["exp"])


def _name(claim: object) -> str:
    if type(claim) not in (str, int) or not str(claim).strip() or len(str(claim)) > 255 or not str(claim).isprintable():
        raise ValueError
    return str(claim)


def _value(claim: Any) -> object:
    items = claim if isinstance(claim, list) else [claim]
    if not all(isinstance(each, str | int | float) and str(each).isprintable() for each in items):
        raise ValueError
    return claim


class _Issuer:
    """An issuer's keys. While it is down, those that it last gave hold."""

    def __init__(self, issuer: str, jwks_url: str | None) -> None:
        self._issuer, self._jwks_url = issuer, jwks_url
        self._keys = KeySet([])
        self._tried_at = self._busy_until = float("-inf")
        self._waiting = threading.BoundedSemaphore(_MOST_WAITING)
        self._fetching = threading.Lock()

    def key(self, key_id: object) -> Any:
        if not self._has(key_id) and self._waiting.acquire(blocking=False):
            try:
                self._refresh(time.monotonic())
            finally:
                self._waiting.release()
        elif time.monotonic() - self._tried_at > _REFRESH_SECONDS and not self._fetching.locked():
            # So that a key that was withdrawn stops working. No call waits for this.
            threading.Thread(target=self._refresh, args=[time.monotonic()], daemon=True).start()
        return self._keys.get_by_kid(None if key_id is None else str(key_id))

    def _has(self, key_id: object) -> bool:
        return any(key_id in (None, key.kid) for key in self._keys)

    def _refresh(self, wanted_at: float) -> None:
        with self._fetching:
            now = time.monotonic()
            if self._tried_at > wanted_at or self._busy_until - now > (_FETCHES_AT_ONCE - 1) * _SECONDS_A_FETCH:
                return
            self._busy_until = max(self._busy_until, now) + _SECONDS_A_FETCH
            try:
                self._keys = KeySet.import_key_set(_fetched(self._jwks_url or self._discovered()))
            except (urllib3.exceptions.HTTPError, JoseError, ValueError, LookupError, TypeError) as error:
                log.error("The keys of issuer %s cannot be fetched: %s", self._issuer, error)
            self._tried_at = time.monotonic()

    def _discovered(self) -> str:
        document = _fetched(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
        if document["issuer"] != self._issuer:
            raise ValueError(f"it calls itself {document['issuer']!r:.200}. Write auth.issuer just so.")
        return checked_url(document["jwks_uri"])


# They outlive a reload of the config.
_issuer = lru_cache(maxsize=4)(_Issuer)


def _fetched(url: str) -> Any:
    with urllib3.request("GET", url, timeout=_FETCH_SECONDS, retries=False, preload_content=False) as response:
        if response.status != 200:
            raise ValueError(f"{url} answered {response.status}")
        return json.loads(response.read(_MOST_DOCUMENT_BYTES))
