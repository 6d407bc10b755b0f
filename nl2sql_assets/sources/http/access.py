"""From a datasource's settings to the API that clients call."""

from dataclasses import replace
from time import monotonic

from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.http.client import Api
from nl2sql_assets.sources.http.origin import Origin
from nl2sql_assets.sources.http.throttle import Throttle
from nl2sql_assets.sources.http.transport import SILENCE_SECONDS


def api_of(datasource: Datasource, *, concurrency: int = 1, silence: float = SILENCE_SECONDS) -> Api:
    """The datasource's timeout_seconds count from now."""
    settings = datasource.settings
    origin = Origin(datasource.name, "base_url", settings.base_url, settings.headers)
    api = Api(origin, settings, monotonic(), silence)
    if settings.oauth2 is not None:
        # authlib takes a quarter of a second to import.
        from nl2sql_assets.sources.http.oauth import OAuth2Login

        token_origin = Origin(datasource.name, "token_url", settings.oauth2.token_url, {})
        api = replace(api, login=OAuth2Login(settings.oauth2, replace(api, origin=token_origin)))
    if concurrency > 1:
        api = replace(api, throttle=Throttle(concurrency))
    return api
