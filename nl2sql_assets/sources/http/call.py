"""One call to an API, and how the next is made from it."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode

from nl2sql_assets.sources.http.values import Problem, to_json, to_text

_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")
_BARE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


@dataclass(frozen=True, repr=False)
class Call:
    method: str
    address: str
    params: Mapping[str, Any] = field(default_factory=dict)
    body: Any = None
    # None withholds one of the datasource's.
    headers: Mapping[str, str | None] = field(default_factory=dict)
    # The body is a form's fields, and not JSON.
    is_form: bool = False

    @cached_property
    def url(self) -> str:
        """The address with the params laid over any query that it has."""
        # Given one bare %, urllib3 would escape every % again.
        address = _BARE_PERCENT.sub("%25", self.address.partition("#")[0])
        if not self.params:
            return address
        path, _, query = address.partition("?")
        kept = [pair for name, pair in query_pairs(query) if name not in self.params]
        query = "&".join(filter(None, [*kept, _encoded(self.params)]))
        return f"{path}?{query}" if query else path

    @cached_property
    def content(self) -> bytes | None:
        if self.body is None:
            return None
        return _encoded(self.body).encode() if self.is_form else to_json(self.body)

    @property
    def content_type(self) -> str | None:
        if self.body is None:
            return None
        return "application/x-www-form-urlencoded" if self.is_form else "application/json"

    @cached_property
    def digest(self) -> bytes:
        """Equal for equal calls, and small enough to keep for every call made."""
        return hashlib.blake2b(ascii((self.url, self.content, self.headers)).encode(), digest_size=12).digest()

    def overlaid(
        self, *, params: Mapping[str, Any] | None = None, body: Any = None, headers: Mapping[str, Any] | None = None
    ) -> "Call":
        return Call(
            self.method,
            self.address,
            {**self.params, **(params or {})},
            self.body if body is None else _merged(self.body, body),
            laid_over(self.headers, header_texts(headers or {})),
            self.is_form,
        )

    def at(self, url: str) -> "Call":
        """The same call to a URL that is complete as it is."""
        return replace(self, address=url, params={})


def query_pairs(query: str) -> list[tuple[str, str]]:
    """Each `name=value` as it is written, after its unescaped name."""
    return [(unquote_plus(pair.partition("=")[0]), pair) for pair in query.split("&") if pair]


def header_texts(headers: Mapping[str, Any]) -> dict[str, str | None]:
    texts = {name: None if value is None else to_text(value).strip() for name, value in headers.items()}
    for name, text in texts.items():
        if not _HEADER_VALUE.fullmatch(text or ""):
            raise Problem(
                f"the value of the header '{name}' has a line break, or a character that HTTP cannot send. Remove it."
            )
    return texts


def laid_over(*layers: Mapping[str, str | None]) -> dict[str, str | None]:
    """Headers, a later one replacing an earlier one in any case. The spelling is kept: some servers mind it."""
    return dict({name.lower(): (name, value) for layer in layers for name, value in layer.items()}.values())


def _encoded(fields: Mapping[str, Any]) -> str:
    """A list repeats its name, and None leaves it out."""
    pairs = [
        (name, to_text(item))
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return urlencode(pairs, errors="surrogatepass", quote_via=quote)


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over
