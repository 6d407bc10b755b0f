"""The shape of an HTTP sub-query in a plan."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nl2sql_assets.project.model import BlankIsEmpty, Count, Model, Positive
from nl2sql_assets.project.sink_spec import Name, PageSink

TEMPLATE_NAMES = ("parameters", "tenant_id", "request_id", "vars", "response")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
MAX_CONCURRENCY = 32
_CLIENT_HEADERS = ("host", "content-length", "transfer-encoding")
_PAGINATE_KEYS = {
    "page": {"param", "location", "start"},
    "offset": {"param", "location", "start"},
    "cursor": {"param", "location", "next", "header"},
    "next_url": {"next"},
    "link": set(),
}


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,127}", name, re.ASCII):
        raise ValueError(f"{name!r:.140} cannot be used in a template. Use letters, digits and '_', no digit first.")
    return name


def _iterator(name: str) -> str:
    if name in TEMPLATE_NAMES:
        raise ValueError(f"templates already have '{name}'. Choose another name.")
    return _identifier(name)


def _variable_names(variables: dict[str, Any]) -> dict[str, Any]:
    return {_identifier(name): value for name, value in variables.items()}


def _header_names(headers: dict[str, Any]) -> dict[str, Any]:
    for name in headers:
        if not HEADER_NAME.fullmatch(name):
            raise ValueError(f"{name!r:.80} is not a header's name. Use letters, digits and '-'.")
        if name.lower() in _CLIENT_HEADERS:
            raise ValueError(f"the {name} header follows from the call. Remove it.")
    return headers


def _concurrency(items: int) -> int:
    if items > MAX_CONCURRENCY:
        raise ValueError(f"at most {MAX_CONCURRENCY} items can be worked on at once. Lower it.")
    return items


def _upper(method: object) -> object:
    return method.upper() if isinstance(method, str) else method


def _condition(when: object) -> object:
    if isinstance(when, bool):
        return "{{ true }}" if when else "{{ false }}"
    return when


Params = Annotated[dict[str, Any], BlankIsEmpty]
Headers = Annotated[dict[str, Any], BlankIsEmpty, AfterValidator(_header_names)]


class Loop(Model):
    """Make the call, with all its pages, once for each item."""

    items: Any = Field(alias="in")
    """A list, or a template that gives one."""
    iterator: Annotated[str, AfterValidator(_iterator)] = "item"
    """The name that templates know the item by."""
    column: Name | None = None
    """A column to add to each record, holding the item."""
    concurrency: Annotated[Positive, AfterValidator(_concurrency)] = 1
    """How many items are worked on at once, up to 32. The rows keep the items' order."""


class _WithBody(Model):
    body: Any = Field(None, alias="json")
    """A body, sent as JSON."""
    form: dict[str, Any] | None = None
    """A body, sent as a form. A list repeats its name, and null leaves it out."""

    @property
    def content(self) -> Any:
        return self.body if self.form is None else self.form

    @model_validator(mode="after")
    def _check_one_body(self) -> Self:
        if self.body is not None and self.form is not None:
            raise ValueError("a call has one body. Keep one of json and form.")
        return self


class HttpCall(_WithBody):
    """The first call. Text in path, params, json, form and headers may hold templates."""

    path: str
    """Added to the datasource's base_url. Values put in it are URL-escaped."""
    method: Annotated[Literal["GET", "POST"], BeforeValidator(_upper)] = "GET"
    params: Params = {}
    """The query string. A list repeats its name, and null leaves it out."""
    headers: Headers = {}
    """Laid over the datasource's headers."""
    records: str | None = None
    """A JMESPath to the page's list of records. Default: the body."""

    @model_validator(mode="before")
    @classmethod
    def _post_forms(cls, keys: object) -> object:
        if isinstance(keys, dict) and keys.get("form") is not None:
            return {"method": "POST", **keys}
        return keys

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if self.form is not None and self.method == "GET":
            raise ValueError("servers ignore a form that comes with GET. Use method: POST, or params.")
        return self


class Paginate(Model):
    """How to get from one page to the next."""

    type: Literal["page", "offset", "cursor", "next_url", "link"]
    param: Name | None = None
    """The parameter that takes the page number, the offset or the cursor."""
    location: Literal["params", "json", "form"] = "params"
    """Where param goes. In json, dots lead into nested objects."""
    start: Count | None = None
    """The first page number (default 1) or offset (default 0)."""
    next: str | None = None
    """A JMESPath to the next cursor or URL."""
    header: Name | None = None
    """The response header that holds the next cursor."""
    has_more: str | None = None
    """A JMESPath to a boolean. Paging stops when it is false."""
    total: str | None = None
    """A JMESPath to the number of records on all pages together."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        own = _PAGINATE_KEYS[self.type]
        if others := self.model_fields_set - own - {"type", "has_more", "total"}:
            raise ValueError(f"{min(others)} does not apply to type: {self.type}. Remove it.")
        if "param" in own and self.param is None:
            raise ValueError(f"type: {self.type} needs param, the name to send it under. Add it.")
        if self.type == "cursor" and (self.next is None) == (self.header is None):
            raise ValueError("type: cursor needs exactly one of next and header, to find the cursor in.")
        if self.type == "next_url" and self.next is None:
            raise ValueError("type: next_url needs next, a JMESPath to the URL. Add it.")
        return self


class Retry(_WithBody):
    """Make another call: the last one, with these laid over it."""

    path: str | None = None
    params: Params = {}
    headers: Headers = {}

    @model_validator(mode="after")
    def _check_change(self) -> Self:
        if self.path is None and self.body is None and not self.form and not self.params and not self.headers:
            raise ValueError("this would repeat the same call. Give params, json, form, headers or path.")
        return self


class Collect(Model):
    """Keep a part of the response in a variable."""

    path: str
    """A JMESPath that starts at the response, such as data.items."""
    into: Annotated[str, AfterValidator(_identifier)]
    """The variable's name."""
    strategy: Literal["append", "extend", "replace"] = "append"
    """Add the value as one item, add each of its items, or overwrite."""


class Action(Model):
    """Exactly one of sink, vars, retry, collect and fail."""

    sink: PageSink | None = None
    vars: Annotated[dict[str, Any], AfterValidator(_variable_names)] | None = None
    """Variables to set, in order."""
    retry: Retry | None = None
    collect: Collect | None = None
    fail: str | None = None
    """Fail the sub-query with this message."""

    @property
    def kind(self) -> str:
        return next(name for name, value in self if value is not None)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give exactly one of sink, vars, retry, collect and fail. Start each action with '- '.")
        return self


class Rule(Model):
    """What to do with a response."""

    when: Annotated[str, BeforeValidator(_condition, json_schema_input_type=str | bool)]
    """A lone {{ … }} expression, or true."""
    then: list[Action]
    """The actions, run in order."""
