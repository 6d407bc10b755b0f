"""A request's parameters: the plan's defaults, the caller's values and the tenant's fixed ones."""

import csv
import json
import math
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML

from nl2sql_assets.errors import ConfigError, PlanError, nearest
from nl2sql_assets.project.document import Document, KeyPath, dump_yaml, exact_number, parse_document
from nl2sql_assets.project.plan import Plan

RESERVED = "tenant_id"
# Past any float's. A number is spelled out in full in a manifest.
MAX_EXPONENT = 400
_MAX_BYTES = 1 << 20


def check_spelling(name: str, document: Document, at: KeyPath) -> None:
    """Of a parameter or an input, which SQL names as :name."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise document.error(at, "use letters, digits and '_' in a name, and no digit first.")


def check_declared(parameters: Mapping[str, Any], document: Document, at: KeyPath) -> None:
    for name in parameters:
        if name == RESERVED:
            raise document.error((*at, name), "this name is reserved for the request's tenant. Remove it.")
        check_spelling(name, document, (*at, name))
    for path in document.dates_as_text:
        if tuple(path[: len(at)]) == tuple(at):
            raise document.error(
                path, "this looks like a date. Write it as 2025-01-31 or 2025-01-31T09:30:00, or quote it as text."
            )
    for path in document.codes_as_numbers:
        if path[: len(at)] == tuple(at):
            raise document.error(path, "as a number, this would lose how it starts. Quote it, or write a plain number.")


def resolve_parameters(plan: Plan, given: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a request runs with. Given text is read as the type of its default."""
    defaults = plan.parameters
    values = dict(defaults)
    for name, value in given.items():
        if name == RESERVED:
            raise PlanError(f"The parameter '{RESERVED}' is always the request's tenant. Leave it out.")
        if name in fixed:
            raise PlanError(f"The parameter '{name}' is fixed for this tenant in nl2sql.yaml. Leave it out.")
        if name not in defaults and not re.search(rf"(:|parameters\W+){re.escape(name)}\b", plan.document.text):
            raise PlanError(f"The plan has no parameter '{name}'. {nearest(name, defaults)}")
        values[name] = _as_type_of(defaults.get(name), value, name)
        if _has_a_vast_number(values[name]):
            raise PlanError(f"The parameter '{name}' has an exponent past {MAX_EXPONENT}. Correct the number.")
    return values | dict(fixed)


def as_typed(text: str) -> object:
    """For a parameter with no default: a plain number, date, boolean or [list] is one, and all else is text."""
    if not re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?|\d{4}-\d\d-\d\d(T[\d:.+Z-]+)?|true|false|\[.*\]|'.*'", text):
        return text
    return decode_parameters(f"value: {text}")["value"]


def encode_parameters(values: Mapping[str, Any]) -> str:
    """Text that keeps each value's type, unlike JSON."""
    return dump_yaml(dict(values))


def decode_parameters(text: str) -> dict[str, Any]:
    return dict(parse_document(text.encode(), "The list of parameters", _MAX_BYTES, PlanError).data)


def as_json(value: Any) -> Any:
    """The value as manifests and the Launchpad show it."""
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _as_type_of(default: Any, value: Any, name: str) -> Any:
    if default is None or value is None:
        return value
    expected, read = _READERS[type(default)]
    try:
        if isinstance(default, list):
            uniform = len({type(item) for item in default}) == 1
            items = _items(value, as_text=uniform) if isinstance(value, str) else value
            items = items if isinstance(items, list | tuple) else [items]
            return [_as_type_of(default[0] if uniform else None, item, name) for item in items]
        if type(value) is type(default) or (isinstance(default, float) and isinstance(value, Decimal)):
            return value
        if isinstance(value, list | tuple | Mapping):
            raise ValueError
        if isinstance(default, datetime) and type(value) is date:
            return datetime.combine(value, time(), default.tzinfo)
        return read(value if isinstance(value, str) else str(as_json(value)))
    except ConfigError:
        # An item of the list is at fault, and its error says so.
        raise
    except (ValueError, ArithmeticError, KeyError, RecursionError, csv.Error):
        raise PlanError(f"The parameter '{name}' must be {expected}, not {as_json(value)!r:.80}.") from None


def _has_a_vast_number(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_a_vast_number, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_has_a_vast_number, value))
    return isinstance(value, Decimal) and abs(value.adjusted()) > MAX_EXPONENT


def _date(text: str) -> date:
    # Only a leading year makes the order of month and day certain.
    if parts := re.fullmatch(r"\s*(\d{4})[-/.](\d\d?)[-/.](\d\d?)\s*", text):
        return date(*map(int, parts.groups()))
    return date.fromisoformat(text.strip())


def _items(text: str, *, as_text: bool = False) -> Any:
    """With `as_text`, [007] is not yet a number, so that the default's type can decide."""
    if not text.lstrip().startswith("["):
        return next(csv.reader([text], skipinitialspace=True), [])
    try:
        typed = parse_document(text.encode(), "", _MAX_BYTES).data
    except ConfigError:
        raise ValueError from None
    written = YAML(typ="base", pure=True).load(text)
    return [
        spelled if as_text and not isinstance(item, str | None) else item
        for item, spelled in zip(typed, written, strict=True)
    ]


def _mapping(text: str) -> dict[str, object]:
    return dict(json.loads(text))


_READERS: dict[type, tuple[str, Callable[[str], Any]]] = {
    str: ("text", str),
    bool: ("true or false", lambda text: {"true": True, "false": False}[text.strip().lower()]),
    int: ("a whole number, as its default is", int),
    float: ("a number such as 19.99", exact_number),
    Decimal: ("a number such as 19.99", Decimal),
    date: ("a date written year first, such as 2025-01-31", _date),
    datetime: ("a time such as 2025-01-31T09:30:00", lambda text: datetime.fromisoformat(text.strip())),
    list: ("a list, such as a,b or [a, b]", _items),
    dict: ('a JSON object, such as {"a": 1}', _mapping),
}
