"""How the viewer words values, sizes and times. Everything here is plain text; the templates escape it."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

from nl2sql_assets.columns.spelling import json_text

MAX_CELL_CHARACTERS = 500
# Browsers drop or hide control characters; Unicode has a picture for each.
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}


class Cell(NamedTuple):
    """`note` is the viewer's own remark, set apart from the value so that NULL never looks like 'NULL'."""

    text: str
    note: str = ""


def cell(value: object) -> Cell:
    if value is None:
        return Cell("", "NULL")
    if value == "":
        return Cell("", "empty")
    text = value if isinstance(value, str) else json_text(value)
    hidden = len(text) - MAX_CELL_CHARACTERS
    note = f"… {counted(hidden, 'more character')}" if hidden > 0 else ""
    return Cell(text[:MAX_CELL_CHARACTERS].translate(_PICTURES), note)


def in_words(value: object) -> str:
    """A parameter's value, with no JSON."""
    if isinstance(value, dict):
        return "; ".join(f"{name}: {in_words(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(in_words, value))
    if value is None:
        return "NULL"
    return value if isinstance(value, str) else json_text(value)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def is_numeric(type_name: str) -> bool:
    return type_name in ("int", "float", "float32") or type_name.startswith("decimal")


def number(value: int) -> str:
    return f"{value:,}"


def short_number(value: Decimal) -> str:
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if size <= abs(value) < 1e12:
            return f"{float(value) / size:.4g}{suffix}"
    return f"{float(value):.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def seconds(count: float) -> str:
    return f"{count:.2f} s" if count < 10 else f"{count:,.0f} s"


def days(count: float) -> str:
    return f"{count:,g} day{'' if count == 1 else 's'}"


def moment(when: datetime, zone: str | None) -> str:
    return f"{_zoned(when).astimezone(ZoneInfo(zone) if zone else UTC):%Y-%m-%d %H:%M %Z}"


def time_left(until: datetime) -> str:
    seconds = (_zoned(until) - datetime.now(UTC)).total_seconds()
    if seconds <= 0:
        return "at the next purge"
    for unit, length in (("day", 86_400), ("hour", 3_600)):
        if seconds >= 2 * length:
            return f"in {counted(round(seconds / length), unit)}"
    return f"in {counted(max(round(seconds / 60), 1), 'minute')}"


def _zoned(when: datetime) -> datetime:
    return when if when.tzinfo else when.replace(tzinfo=UTC)
