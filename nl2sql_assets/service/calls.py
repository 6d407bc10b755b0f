"""What a caller sends, over HTTP or MCP: strict JSON with exact numbers, and the arguments of each call."""

import json
import re
from collections import Counter
from decimal import Decimal
from typing import Annotated, Any, Literal, NoReturn, Self, TypeVar
from urllib.parse import parse_qsl

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from starlette.requests import ClientDisconnect, Request

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.document import GENERATED, MAX_DEPTH, Document, exact_number
from nl2sql_assets.project.ids import TOKEN_PATTERN
from nl2sql_assets.project.loading import MAX_PLAN_BYTES
from nl2sql_assets.project.model import BlankIsEmpty, Count, Duration, Model, parse_model
from nl2sql_assets.project.parameters import MAX_EXPONENT
from nl2sql_assets.service.refusals import Refusal

M = TypeVar("M", bound=Model)
MAX_WAIT_SECONDS = 60
# Each value costs far more to check and to store than its few bytes suggest.
_MAX_VALUES = 20_000
_LONGEST_TEXT = 500
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def _name_or_object(plan: object) -> object:
    # Some MCP clients send an object as its JSON text.
    if isinstance(plan, str) and plan.lstrip().startswith("{"):
        return read_json(plan.encode())
    if not isinstance(plan, str | dict):
        raise ValueError("must be a saved plan's name, or an object with sql or sub_queries.")
    return plan


Question = Annotated[str, Field(max_length=10_000)] | None
WaitSeconds = Annotated[
    float, Field(ge=0, allow_inf_nan=False), AfterValidator(lambda seconds: min(seconds, MAX_WAIT_SECONDS))
]


class CatalogCall(Model):
    search: Annotated[str, Field(max_length=_LONGEST_TEXT)] = ""
    """Only the tables that have one of these words in a name, a column or a description, and those they refer to."""


class ValuesCall(Model):
    column: Annotated[str, Field(max_length=_LONGEST_TEXT)]
    """As datasource.table.column."""
    like: Annotated[str, Field(max_length=_LONGEST_TEXT)] = ""
    """Roughly the value that you want. With none, the most frequent come first."""


class QueryCall(Model):
    sql: str
    """One SELECT in DuckDB's SQL, over tables named as datasource.table."""
    parameters: Annotated[dict[str, Any], BlankIsEmpty] = {}
    """A value for each :name in it."""
    limit: Count = 100
    """How many of the answer's rows to return, cut to 1,000."""
    wait_seconds: WaitSeconds = 30
    """How long to wait for the answer, cut to 60."""
    question: Question = None
    """The user's own words, which are kept with the answer."""


class CheckCall(Model):
    plan: Annotated[str | dict[str, Any], BeforeValidator(_name_or_object)] = ""
    """A saved plan's name, or a plan as an object."""
    sql: str | None = None
    """In place of plan: one statement in DuckDB's SQL, over tables named as datasource.table."""
    parameters: Annotated[dict[str, Any], BlankIsEmpty] = {}
    """Values for the plan's parameters."""

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if len({"plan", "sql"} & self.model_fields_set) != 1 or (self.sql is None and "sql" in self.model_fields_set):
            raise ValueError("give exactly one of sql and plan.")
        return self

    @property
    def asked(self) -> str | dict[str, Any]:
        return self.plan if self.sql is None else {"sql": self.sql}


class RunCall(CheckCall):
    request_id: Annotated[str, Field(json_schema_extra={"pattern": f"^{TOKEN_PATTERN}$"})] | None = None
    """An id of your own. Sending the same call again then gives the first one's status, and runs nothing twice."""
    wait_seconds: WaitSeconds = 10
    """How long to wait for the request to end, cut to 60."""
    question: Question = None
    """The user's own words, which are kept with the request."""


class LinkCall(Model):
    expires_seconds: Annotated[Duration, Field(le=86_400)] = 3600
    """How long the link works: a day at most."""


class CancelCall(Model):
    request_id: str


class StatusCall(CancelCall):
    wait_seconds: WaitSeconds = 0
    """How long to wait for the request to end, cut to 60."""


class PageCall(Model):
    request_id: str
    result_id: str
    """A key of the status's results."""
    offset: Count = 0
    """How many rows to skip."""
    limit: Count = 100
    """How many rows to return, cut to 1,000."""
    search: str = ""
    """Only rows in which some column contains this text, in any letter case."""
    filters: dict[str, str | list[str]] = {}
    """By column, "OP:VALUE" or a list of those. OP is eq, ne, lt, lte, gt, gte, contains, null or notnull."""
    sort: str | None = None
    """The column to sort by."""
    order: Literal["asc", "desc"] = "asc"


async def read_body(request: Request, content_type: str = "application/json") -> bytes:
    # Another site's form can send a browser's stored password along, but cannot send this type.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != content_type:
        raise Refusal(415, "invalid_call", f"A POST must have the header 'Content-Type: {content_type}'.")
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
    except ClientDisconnect:
        raise _invalid("The body was cut off. Send it again.") from None
    return bytes(body)


async def read_form(request: Request) -> dict[str, str]:
    body = await read_body(request, "application/x-www-form-urlencoded")
    # A browser sends each line break as two characters.
    fields = {name: text.replace("\r\n", "\n") for name, text in parse_qsl(body.decode(errors="replace"))}
    _check_values(fields)
    return fields


def read_json(content: bytes) -> Any:
    _check_size(len(content))
    try:
        data = json.loads(content.decode(), parse_float=_number, parse_constant=_no_constant, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise _invalid(f"This is not valid JSON: {error}.") from None
    except UnicodeDecodeError:
        raise _invalid("This is not UTF-8 text. Send JSON as UTF-8.") from None
    except (ValueError, ArithmeticError):
        raise _invalid("A number is too large or too small. Send it as text.") from None
    except RecursionError:
        raise _too_deep() from None
    _check_values(data)
    return data


def parse_call(model: type[M], arguments: object) -> M:
    if not isinstance(arguments, dict):
        raise _invalid(f"Send a JSON object, with the keys {', '.join(model.model_fields)}.")
    try:
        return parse_model(model, arguments, Document("The call", GENERATED))
    except ConfigError as error:
        raise _invalid(str(error)) from None


def _check_size(size: int) -> None:
    if size > MAX_PLAN_BYTES:
        raise Refusal(413, "too_large", f"The call is over {MAX_PLAN_BYTES >> 20} MiB. Send a smaller plan.")


def _check_values(data: object) -> None:
    level, count = [data], 0
    for _ in range(MAX_DEPTH):
        count += len(level)
        if count > _MAX_VALUES:
            raise Refusal(413, "too_large", f"The call has over {_MAX_VALUES:,} keys and values. Send fewer.")
        below: list[object] = []
        for value in level:
            if isinstance(value, dict):
                below += [*value, *value.values()]
            elif isinstance(value, list):
                below += value
            elif isinstance(value, str) and _NOT_TEXT.search(value):
                raise _invalid("Text holds \\u0000, or half of a surrogate pair. Remove it.")
        level = below
    if level:
        raise _too_deep()


def _number(text: str) -> float | Decimal:
    if abs(Decimal(text).adjusted()) > MAX_EXPONENT:
        raise OverflowError
    return exact_number(text)


def _no_constant(name: str) -> NoReturn:
    raise _invalid(f"{name} is not valid JSON. Send a number, or text.")


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    built = dict(pairs)
    if len(built) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _invalid(f"The key {repeated!r:.140} is given twice in one object. Keep one.")
    return built


def _too_deep() -> Refusal:
    return _invalid(f"Nesting is over {MAX_DEPTH} deep. Flatten it.")


def _invalid(message: str) -> Refusal:
    return Refusal(422, "invalid_call", message)
