"""An API's address and standing headers, and keeping calls to that address."""

import re
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes, urljoin

from urllib3.util import Url, parse_url

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.http_spec import HEADER_NAME
from nl2sql_assets.sources.http.call import header_texts, laid_over, query_pairs
from nl2sql_assets.sources.http.values import Problem

_PORTS = {"http": 80, "https": 443}
_ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_DEFAULT_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip, deflate", "User-Agent": "nl2sql-assets"}


class Origin:
    def __init__(self, datasource_name: str, key: str, url: str | None, headers: Mapping[str, str]) -> None:
        """`key` is the setting that the URL comes from."""
        self.key = key
        base = _parsed((url or "").strip())
        if base is None or base.scheme not in _PORTS or not base.host:
            raise ConfigError(
                f"The {key} of datasource '{datasource_name}' is not valid. Write it as https://host or "
                "https://host:port/prefix."
            )
        self._base = base
        self.root = f"{base.scheme}://{base.netloc}"
        self._prefix = self.root + (base.path or "")
        try:
            if not all(map(HEADER_NAME.fullmatch, headers)):
                raise Problem("a header's name is not valid. Use letters, digits and '-'.")
            login = {"Authorization": basic_login(base.auth)} if base.auth else {}
            self.headers = laid_over(_DEFAULT_HEADERS, login, header_texts(headers))
        except Problem as problem:
            raise ConfigError(f"In datasource '{datasource_name}', {problem}") from None

    def address(self, path: str) -> str:
        """The URL of a plan's path."""
        if _ABSOLUTE.match(path):
            url = path
        else:
            url = f"{self._prefix.rstrip('/')}/{path.lstrip('/')}" if path.partition("?")[0] else self._prefix + path
        return _with_query(url, self._base.query or "")

    def follow(self, link: str, current: str) -> str:
        """The URL that a link leads to from the current one. A key in base_url's query goes along, if it lacks it."""
        try:
            url = urljoin(current, link.strip()).partition("#")[0]
        except ValueError:
            raise Problem("the server gave a link that is not a URL. Check which value is taken for it.") from None
        missing = dict(query_pairs(self._base.query or "")).keys() - dict(query_pairs(url.partition("?")[2])).keys()
        carried = [pair for name, pair in query_pairs(current.partition("?")[2]) if name in missing]
        return _with_query(url, "&".join(carried))

    def target(self, url: str, what: str = "the call") -> str:
        """The path and query to ask this origin for."""
        if url.startswith(self.root + "/"):
            return url[len(self.root) :]
        parsed = _parsed(url)
        if parsed is None or _origin(parsed) != _origin(self._base):
            raise Problem(
                f"{what} leads away from the datasource's scheme, host and port, where its headers must not go. "
                f"Set {self.key} to the address that the API itself uses."
            )
        return parsed.request_uri


def basic_login(user_and_password: str) -> str:
    login = user_and_password if ":" in user_and_password else user_and_password + ":"
    return "Basic " + b64encode(unquote_to_bytes(login)).decode()


def _with_query(url: str, query: str) -> str:
    if not query:
        return url
    return f"{url}&{query}" if "?" in url else f"{url}?{query}"


def _parsed(url: str) -> Url | None:
    try:
        return parse_url(url)
    except ValueError:
        return None


def _origin(url: Url) -> tuple[object, ...]:
    return url.scheme, url.host, url.port or _PORTS.get(url.scheme or "")
