"""What the server answered."""

import codecs
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from functools import cached_property, lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import weblinking

from nl2sql_assets.columns.spelling import NumberText
from nl2sql_assets.sources.http.values import Number, Problem, parse_json, repeats_a_key

_REPORTED_HEADER = re.compile(
    r"content-type|retry-after|([a-z]+-){0,2}rate-?limit(-(limit|remaining|reset|used|policy)[a-z-]{0,20})?"
)
_MAX_REPORTED_HEADERS = 12
_COME_BACK_LATER = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
# Some servers give these for a rate limit, which they show by a Retry-After.
_MAY_BE_RATE_LIMITS = (HTTPStatus.FORBIDDEN, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
_REDIRECTS = (301, 302, 303, 307, 308)
_PHRASES = {status.value: f" {status.phrase}" for status in HTTPStatus}


@dataclass(repr=False)
class Response:
    url: str
    status: int
    # Names match in any case.
    headers: Mapping[str, str]
    body: bytes
    # An earlier attempt got no proper answer, although the server may have acted on it.
    was_resent: bool = False
    _repeats_a_key: bool = False

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_page(self) -> bool:
        return self.succeeded and self.status != HTTPStatus.NO_CONTENT

    @property
    def is_transient(self) -> bool:
        if self.status in _MAY_BE_RATE_LIMITS:
            return "retry-after" in self.headers
        return self.status in _COME_BACK_LATER or self.status >= 500

    @property
    def asks_to_slow_down(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or "retry-after" in self.headers

    @property
    def status_line(self) -> str:
        """With the standard phrase: the server's own may say anything."""
        return f"{self.status}{_PHRASES.get(self.status, '')}"

    @cached_property
    def written(self) -> Any:
        """The body with fractions as text, which is the fast way to columns."""
        document = self._document()
        keys_kept = 0

        def counted(made: dict[str, Any]) -> dict[str, Any]:
            nonlocal keys_kept
            keys_kept += len(made)
            return made

        parsed = parse_json(document, NumberText, counted)
        self._repeats_a_key = repeats_a_key(document, keys_kept)
        return parsed

    @cached_property
    def data(self) -> Any:
        """The body with numbers that compute. None if it is not a page and not JSON."""
        try:
            return parse_json(self._document(), Number)
        except Problem:
            if self.is_page:
                raise
            return None

    @property
    def fields(self) -> Mapping[str, Any]:
        """The top-level keys of a page."""
        return self.written if self.is_page and isinstance(self.written, dict) else {}

    @property
    def repeats_a_key(self) -> bool:
        return self.is_page and bool(self.written) and self._repeats_a_key

    def redirect(self) -> str | None:
        if self.status in _REDIRECTS and "location" in self.headers:
            return _escaped(self.headers["location"])
        return None

    def next_link(self) -> str | None:
        link = weblinking.find(weblinking.parse(self.headers.get("link", "")), "next")
        return None if link is None else _escaped(link.uri)

    def may_hide_next_link(self) -> bool:
        header = self.headers.get("link", "")
        try:
            weblinking.parse(header, strict=True)
        except weblinking.LinkError:
            return "next" in header.lower()
        return False

    def reported_headers(self) -> dict[str, str]:
        """The content type and rate limits. Other headers may hold cursors, cookies or keys."""
        names = sorted(name.lower() for name in self.headers if _REPORTED_HEADER.fullmatch(name.lower()))
        return {name: self.headers[name][:100] for name in names[:_MAX_REPORTED_HEADERS]}

    def _document(self) -> bytes | str:
        charset = _declared_charset(self.headers.get("content-type", ""))
        if charset is None:
            return self.body
        try:
            return self.body.decode(charset)
        except (LookupError, ValueError):
            raise Problem(
                f"the response is not in {charset}, as its Content-Type says. Have the server declare its encoding."
            ) from None


@lru_cache(maxsize=32)
def _declared_charset(content_type: str) -> str | None:
    """None for JSON's own encodings, and for a name that is no encoding's."""
    header = Message()
    header["content-type"] = content_type
    try:
        charset = codecs.lookup(header.get_content_charset("utf-8")).name
    except (LookupError, ValueError):
        return None
    return None if charset.startswith(("utf-8", "utf-16", "utf-32", "ascii")) else charset


def _escaped(url: str) -> str:
    """A header's bytes come to us as Latin-1. Escaped one by one, they go back as they came."""
    return quote(url.strip(), safe=string.punctuation, encoding="latin-1")
