"""JSON values on their way from a response, through templates and paths, to the next call."""

import json
from collections.abc import Callable, Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any

from nl2sql_assets.columns.spelling import NumberText, json_text


class Problem(Exception):
    """What went wrong and the remedy, free of rows and secrets. Whoever catches it adds where."""


class Number(float):
    """Computes as a float, and is passed on with every digit that the response gave it."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> "Number":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


# JMESPath's functions know the type of an argument by its class's name.
Number.__name__ = "float"


def parse_json(
    body: bytes | str,
    number: type[Number] | type[NumberText],
    see_object: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> Any:
    try:
        return json.loads(body, parse_float=number, object_hook=see_object)
    except ValueError as error:
        place = f", unreadable at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else ""
        raise Problem(
            f"the response is not JSON ({len(body)} bytes{place}). Check the path and the Accept header."
        ) from None


def repeats_a_key(document: bytes | str, keys_kept: int) -> bool:
    """Whether an object repeats a key, given how many keys all objects have after parsing."""
    # Looking at each object's pairs is slow, and counting clears most documents.
    if isinstance(document, bytes) and _most_keys_written(document) == keys_kept:
        return False
    sizes: list[int] = []
    json.loads(document, object_pairs_hook=lambda pairs: sizes.append(len(pairs)))
    return sum(sizes) > keys_kept


def _most_keys_written(document: bytes) -> int:
    """Each key ends in a quote and a colon. A text that starts with a colon is counted too."""
    if b"\\" in document:
        document = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    return document.translate(None, b" \t\r\n").count(b'":')


def as_written(value: Any) -> Any:
    """The value with each Number as its text, ready for a column or for `json_text`."""
    if isinstance(value, Number):
        return NumberText(value.text)
    if isinstance(value, Mapping):
        return {key: as_written(item) for key, item in value.items()}
    return [as_written(item) for item in value] if isinstance(value, list) else value


def to_json(value: Any) -> bytes:
    return json_text(as_written(value)).encode()


def to_text(value: Any) -> str:
    """A value as it goes into a URL, a header or a longer text."""
    if isinstance(value, str):
        return value
    return value.isoformat() if isinstance(value, date | time) else to_json(value).decode()


def kind_of(value: Any) -> str:
    """What an error may say about a value."""
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, NumberText | int | float | Decimal):
        return "a number"
    if isinstance(value, Mapping):
        return "an object"
    return "a list" if isinstance(value, list) else "text"
