"""What a PostgreSQL column of each declaration holds exactly."""

import re
from dataclasses import replace

from nl2sql_assets.databases.checks import JSONB, NO_NUL, at_most_bytes, matching, padded_to
from nl2sql_assets.databases.column_type import ColumnType, Family

MAX_NAME_BYTES = 63
_KNOWN: dict[str, tuple[Family, int | None]] = {
    "smallint": ("integer", 16),
    "integer": ("integer", 32),
    "bigint": ("integer", 64),
    "real": ("float", 32),
    "double precision": ("float", 64),
    "bytea": ("bytes", None),
    "boolean": ("bool", None),
    "date": ("date", None),
    "time": ("time", None),
    "time without time zone": ("time", None),
    "timestamp": ("timestamp", None),
    "timestamp without time zone": ("timestamp", None),
    "timestamptz": ("timestamptz", None),
    "timestamp with time zone": ("timestamptz", None),
}
_TEXT_CHECKS = {"jsonb": JSONB, "name": at_most_bytes(MAX_NAME_BYTES), '"char"': at_most_bytes(1)}
_HEX = matching(r"^\\x([0-9a-fA-F]{2})*$", "It takes only bytes")


def column_type(declaration: str) -> ColumnType:
    if declaration.endswith("[]"):
        return _array(declaration)
    name = re.sub(r"\(.*\)", "", declaration)
    numbers = [int(number) for number in re.findall(r"(?<=[(,])-?\d+", declaration)]
    if name == "money":
        return ColumnType(declaration, "decimal", 19, 2)
    if name == "numeric":
        size, scale = numbers or (None, 0)
        if scale < 0:
            # It rounds to tens or more, which no value is trusted to survive.
            size, scale = 0, 0
        return ColumnType(declaration, "decimal", size, scale, nan=True)
    if name in _KNOWN:
        return ColumnType(declaration, *_KNOWN[name], numbers[0] if numbers else 6, infinity=True, nan=True)
    # The server reads any other type, such as uuid, from text.
    text = ColumnType(declaration, "text", checks=(NO_NUL,))
    width = numbers[0] if numbers else None
    if name == "character varying":
        return replace(text, size=width)
    if name in ("character", "bpchar"):
        return replace(text, size=width, checks=(NO_NUL, padded_to(width)))
    if name in _TEXT_CHECKS:
        return replace(text, checks=(NO_NUL, _TEXT_CHECKS[name]))
    return text


def unrounded(declaration: str) -> str | None:
    """For a type that the server reads from text and then rounds, such as interval(0): the type that does not."""
    single = declaration.removesuffix("[]")
    brackets = declaration.removeprefix(single)
    if re.fullmatch(r"interval[( ].+", single):
        return f"interval{brackets}"
    if re.fullmatch(r"time\(\d\) with time zone", single):
        return f"timetz{brackets}"
    return None


def _array(declaration: str) -> ColumnType:
    item = column_type(declaration.removesuffix("[]"))
    if item.family == "bytes":
        # In a literal, bytes are text.
        item = ColumnType(item.declaration, "text", checks=(_HEX,))
    return ColumnType(declaration, "text", item=item)
