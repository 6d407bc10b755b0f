"""From a datasource's settings to the API that clients call, and whether it answers."""

from contextlib import closing
from dataclasses import replace
from time import monotonic

from nl2sql_assets.errors import ConnectionLost, SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.http.client import Api
from nl2sql_assets.sources.http.origin import Origin
from nl2sql_assets.sources.http.throttle import Throttle
from nl2sql_assets.sources.http.transport import CONNECT_SECONDS, SILENCE_SECONDS, Transport, Unreachable
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.stopping import raise_if_stopped


def api_of(
    datasource: Datasource, workspace: Workspace, *, concurrency: int = 1, silence: float = SILENCE_SECONDS
) -> Api:
    """The datasource's timeout_seconds count from now."""
    settings = datasource.settings
    origin = Origin(datasource.name, "base_url", settings.base_url, settings.headers)
    api = Api(origin, settings, monotonic(), silence)
    if settings.oauth2 is not None:
        # authlib takes a quarter of a second to import.
        from nl2sql_assets.sources.http.oauth import OAuth2Login

        token_origin = Origin(datasource.name, "token_url", settings.oauth2.token_url, {})
        api = replace(api, login=OAuth2Login(settings.oauth2, replace(api, origin=token_origin), workspace))
    if concurrency > 1:
        api = replace(api, throttle=Throttle(concurrency))
    return api


def check_datasource(datasource: Datasource, workspace: Workspace, *, connect: bool) -> None:
    """With `connect`, any answer to a HEAD request will do: an API's root need not be one of its routes."""
    settings = datasource.settings.model_copy(update={"max_attempts": 1, "timeout_seconds": None})
    api = api_of(replace(datasource, settings=settings), workspace, silence=CONNECT_SECONDS)
    if not connect:
        return
    origin = api.origin
    try:
        transport = Transport(origin.root, started=api.started, timeout=None, max_bytes=1, silence=api.silence)
        with closing(transport):
            transport.exchange("HEAD", origin.target(origin.address("")), {}, None)
    except Problem as problem:
        raise ConnectionLost(
            f"Cannot connect to datasource '{datasource.name}': {str(problem).rstrip('.')}. "
            "Check that the server is up and that its base_url is right."
        ) from None
    try:
        if api.login is not None:
            api.login.header(raise_if_stopped)
    except Problem as problem:
        error = ConnectionLost if isinstance(problem, Unreachable) else SourceError
        raise error(f"For datasource '{datasource.name}', {problem}") from None
