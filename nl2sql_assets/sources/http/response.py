"""What the server answered."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any

import weblinking

from nl2sql_assets.columns.spelling import NumberText
from nl2sql_assets.sources.http.values import Number, Problem, parse_json

_REPORTED_HEADER = re.compile(
    r"content-type|retry-after|([a-z]+-){0,2}rate-?limit(-(limit|remaining|reset|used|policy)[a-z-]{0,20})?"
)
_MAX_REPORTED_HEADERS = 12
_PHRASES = {status.value: f" {status.phrase}" for status in HTTPStatus}


@dataclass(repr=False)
class Response:
    url: str
    status: int
    # Names match in any case.
    headers: Mapping[str, str]
    body: bytes

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_page(self) -> bool:
        return self.succeeded and self.status != HTTPStatus.NO_CONTENT

    @property
    def is_transient(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= 500

    @property
    def status_line(self) -> str:
        """With the standard phrase: the server's own may say anything."""
        return f"{self.status}{_PHRASES.get(self.status, '')}"

    @cached_property
    def written(self) -> Any:
        """The body with fractions as text, which is the fast way to columns."""
        return parse_json(self.body, NumberText)

    @cached_property
    def data(self) -> Any:
        """The body with numbers that compute. None if it is not a page and not JSON."""
        try:
            return parse_json(self.body, Number)
        except Problem:
            if self.is_page:
                raise
            return None

    def next_link(self) -> str | None:
        link = weblinking.find(weblinking.parse(self.headers.get("link", "")), "next")
        return None if link is None else link.uri

    def reported_headers(self) -> dict[str, str]:
        """The content type and rate limits. Other headers may hold cursors, cookies or keys."""
        names = sorted(name.lower() for name in self.headers if _REPORTED_HEADER.fullmatch(name.lower()))
        return {name: self.headers[name][:100] for name in names[:_MAX_REPORTED_HEADERS]}
