"""OAuth2 tokens. authlib speaks the protocol, through our own client; access tokens stay in this process's memory."""

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote

from authlib.oauth2 import ClientAuth, OAuth2Client, OAuth2Error

from nl2sql_assets.project.config import OAuth2Config
from nl2sql_assets.sources.http.call import Call, header_texts
from nl2sql_assets.sources.http.client import Api, Client
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.storage.state.refresh_tokens import RefreshToken
from nl2sql_assets.storage.workspace import Workspace

_POLL_SECONDS = 0.05
# A token is renewed this long before it expires, or after three quarters of a short life.
_MARGIN_SECONDS = 60
_CHECK_CLIENT = "Check client_id and client_secret."
# The standard's codes, the most telling first. Whatever else a server says may quote a secret.
_REMEDIES = {
    "invalid_scope": "Check scope.",
    "invalid_grant": "Get a new refresh_token: this one has expired, or another program has used it.",
    "unsupported_grant_type": "Check whether this server needs a refresh_token.",
    "unauthorized_client": "Allow this client the grant, on the server.",
    "invalid_client": _CHECK_CLIENT,
    "invalid_request": _CHECK_CLIENT,
}


class _Style(NamedTuple):
    """A way to present the client's id and secret."""

    method: str
    is_escaped: bool = True


@dataclass(frozen=True, repr=False)
class _Token:
    header: str
    renew_at: float


@dataclass(repr=False)
class _Grant:
    """What one set of credentials has been given."""

    # Those that the server may accept. One is left once it has.
    styles: list[_Style]
    by_scope: dict[str | None, _Token] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


# For the whole process.
_grants: dict[tuple[str | None, ...], _Grant] = {}


class OAuth2Login:
    """One sub-query's way to the token of its credentials, for all its threads."""

    def __init__(self, config: OAuth2Config, token_api: Api, workspace: Workspace) -> None:
        self._config, self._token_api = config, token_api
        credentials = (config.token_url, config.client_id, config.client_secret, config.refresh_token)
        self._grant = _grants.setdefault((*credentials, repr(config.parameters)), _Grant(_styles(config)))
        # Without the secret, which may be changed while the refresh token stays.
        self._kept = RefreshToken(workspace, (config.token_url, config.client_id, config.refresh_token))
        self._failure: Problem | None = None

    def header(self, check: Callable[[], object], refused: str | None = None) -> str:
        while not self._grant.lock.acquire(timeout=_POLL_SECONDS):
            check()
        try:
            token = self._grant.by_scope.get(self._config.scope)
            # By identity, as a server may issue the same text again.
            if token is None or token.header is refused or monotonic() >= token.renew_at:
                token = self._grant.by_scope[self._config.scope] = self._renewed()
            return token.header
        finally:
            self._grant.lock.release()

    def _renewed(self) -> _Token:
        """After one thread has failed, the others do not each spend their attempts too."""
        if self._failure is None:
            try:
                with closing(Client(self._token_api)) as client:
                    if self._config.refresh_token is None:
                        return self._fetch(_Session(client, self._config.parameters), None)
                    with self._kept.turn():
                        return self._fetch(
                            _Session(client, self._config.parameters), self._kept.latest() or self._config.refresh_token
                        )
            except Problem as problem:
                self._failure = problem
        raise type(self._failure)(f"no OAuth2 token could be had from token_url: {self._failure}")

    def _fetch(self, session: "_Session", refresh_token: str | None) -> _Token:
        codes = []
        for style in self._grant.styles:
            asked_at = monotonic()
            try:
                answer = self._ask(session, style, refresh_token)
            except OAuth2Error as refusal:
                codes.append(refusal.error)
                continue
            self._grant.styles = [style]
            if refresh_token and answer.get("refresh_token") not in (None, "", refresh_token):
                self._kept.replace(str(answer["refresh_token"]))
            return _token(answer, asked_at)
        for code, remedy in _REMEDIES.items():
            if code in codes:
                raise Problem(f"the server answered {code}. {remedy}")
        raise Problem(f"the server refused, with {session.status_line}. Check token_url, client_id and client_secret.")

    def _ask(self, session: "_Session", style: _Style, refresh_token: str | None) -> Mapping[str, Any]:
        config = self._config
        oauth: OAuth2Client[Mapping[str, Any], _Answer] = OAuth2Client(
            session,
            config.client_id,
            config.client_secret,
            token_endpoint_auth_method=style.method,
            scope=config.scope,
            encode_client_credentials=style.is_escaped,
        )
        url = self._token_api.origin.address("")
        try:
            if refresh_token:
                return oauth.refresh_token(url, refresh_token)
            return oauth.fetch_token(url, grant_type="client_credentials")
        except (ValueError, TypeError, OverflowError):
            raise Problem("the answer is not a token as OAuth2 defines it. Check token_url.") from None


class _Answer:
    """A response as authlib reads one."""

    def __init__(self, response: Response) -> None:
        self._response = response
        self.status_code = response.status

    def json(self) -> object:
        document = self._response.data
        if isinstance(document, dict) and document.get("error"):
            return document
        self.raise_for_status()
        # authlib takes the key for a refusal, even if it is null.
        return (
            {key: value for key, value in document.items() if key != "error"}
            if isinstance(document, dict)
            else document
        )

    def raise_for_status(self) -> None:
        if not self._response.succeeded:
            raise OAuth2Error(error="unknown")


class _Session:
    """Gives authlib's calls the timeouts, retries, proxy and limits of all others."""

    def __init__(self, client: Client, parameters: Mapping[str, str]) -> None:
        self._parameters = parameters
        self._client = client
        self.status_line = ""

    def post(self, url: str, data: Mapping[str, str], headers: Mapping[str, str], auth: ClientAuth) -> _Answer:
        _, signed_headers, login = auth.prepare("POST", url, dict(headers), "")
        form = {**data, **self._parameters, **dict(parse_qsl(login))}
        response = self._client.send(Call("POST", url, body=form, headers=signed_headers, is_form=True))
        if response.is_transient:
            raise self._client.refusal(response)
        self.status_line = response.status_line
        return _Answer(response)


def _styles(config: OAuth2Config) -> list[_Style]:
    if not config.client_secret:
        return [_Style("none")]
    styles = [_Style("client_secret_basic"), _Style("client_secret_post")]
    # The standard has Basic credentials URL-escaped, and many servers do not undo that.
    credentials = f"{config.client_id}{config.client_secret}"
    if credentials.isascii() and quote(credentials, safe="") != credentials:
        styles.append(_Style("client_secret_basic", is_escaped=False))
    return styles


def _token(answer: Mapping[str, Any], asked_at: float) -> _Token:
    access_token = answer.get("access_token")
    if not access_token or not isinstance(access_token, str):
        raise Problem("the answer has no access_token. Check token_url.")
    header = header_texts({"Authorization": f"Bearer {access_token}"})["Authorization"]
    try:
        life = float(answer.get("expires_in") or math.inf)
    except (ValueError, TypeError, OverflowError):
        raise Problem("the answer's expires_in is not a number. Check token_url.") from None
    return _Token(str(header), asked_at + life - min(_MARGIN_SECONDS, life / 4))
