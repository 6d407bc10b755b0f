"""A table column's type, in terms that all three databases share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pyarrow as pa

from nl2sql_assets.columns.rule import decide

Family = Literal[
    "integer",
    "decimal",
    "float",
    "text",
    "bytes",
    "bool",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    # SQLite's: any number; any value; any value, but text that looks like a number turns into one.
    "int_or_float",
    "any",
    "loose",
]
NUMBERS = ("integer", "decimal", "float", "int_or_float")


class Unwritable(Exception):
    """Why rows cannot be written, and the remedy, free of row data. Whoever catches it adds the table."""


def misfit(name: str, row: int, declaration: str, remedy: str) -> Unwritable:
    return Unwritable(
        f"column {name!r:.200}, row {row + 1} of this page or batch, does not fit {declaration:.100} exactly. "
        f"{remedy}, or correct the value."
    )


class Check(NamedTuple):
    """A further demand that a type makes of its values."""

    rule: str
    passes: Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class ColumnType:
    declaration: str
    family: Family
    # Bits of an integer or float, digits of a decimal, characters of a text. None: no limit.
    size: int | None = None
    # Digits after the point, of a decimal or of seconds.
    scale: int = 6
    unsigned: bool = False
    # Whether it holds infinity, and NaN.
    infinity: bool = False
    nan: bool = False
    checks: tuple[Check, ...] = ()
    # Of a PostgreSQL array.
    item: "ColumnType | None" = None


def stored_type(values: pa.Array) -> pa.DataType:
    """What the type rule makes of one batch's column."""
    return decide(lambda: [values]).type


def family_of(kind: pa.DataType) -> Family:
    """Where values of a stored type belong. Lists are JSON text."""
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    tests: dict[Family, object] = {
        "integer": pa.types.is_integer(kind),
        "decimal": pa.types.is_decimal(kind),
        "float": pa.types.is_floating(kind),
        "bytes": pa.types.is_binary(kind),
        "bool": pa.types.is_boolean(kind),
        "date": pa.types.is_date(kind),
        "time": pa.types.is_time(kind),
    }
    return next((family for family, holds in tests.items() if holds), "text")
