"""What a kind of source can be trusted to compute just as DuckDB does, and how it is asked."""

from dataclasses import dataclass
from typing import Literal

# How a source compares a column's values. With `other`, it is only asked for them.
Kind = Literal["int", "decimal", "float", "text", "uuid", "bool", "date", "timestamp", "instant", "other"]
# A pattern for the start of a type's name, the stored type as types.md names it, and its kind. The first match holds.
Types = tuple[tuple[str, str, Kind], ...]
# Starts the name of a parameter that stands for the date in the rest of its name.
DATE_PARAMETER = "nl2sql_date_"


@dataclass(frozen=True)
class Dialect:
    # What opens a name, and what closes it.
    quotes: str = '""'
    # `wider` are those that are safe in any database, and `equalities` are an API's. Both are checked again here.
    filters: Literal["exact", "wider", "equalities", "none"] = "exact"
    # Text that compares, sorts and groups by its bytes.
    as_bytes: str = "{}"
    # Whether min, max and ORDER BY give such text back as text.
    orders_text: bool = False
    # `bytes` is exact on `as_bytes`, but for `_`. `any case` finds more than it should.
    like: Literal["exact", "bytes", "any case"] = "exact"
    # Whether it is given keys, joins, aggregates and limits. For files, that would only move work within this machine.
    computes: bool = True
    # Whether it is also given whole queries, with their sub-queries and outer joins, in standard SQL.
    takes_queries: bool = False
    most_keys: int = 100_000
    # An integer that cannot overflow in arithmetic. None if its arithmetic is not exact.
    as_number: str | None = None
    as_double: str = "{}"
    # Whether its decimals end at 38 digits, past which it may round them.
    has_38_digits: bool = False
    # Arithmetic on decimals of fewer digits than this stays that narrow, and overflows.
    wide_digits: int = 0
    has_nulls_last: bool = False
    # Whether a date is written DATE '…', and so on.
    has_typed_literals: bool = False
    instant_type: str = "TIMESTAMP"
    # An instant that is sent with its offset.
    as_utc: str = "{}"
    # Finds NaN, where that is not the largest float, as it is in DuckDB.
    is_nan: str | None = None
    # Lets the values through that are not of their column's type, so that they are refused and not lost.
    is_no_date: str | None = None

    def quoted(self, *path: str) -> str:
        opening, closing = self.quotes[0], self.quotes[1]
        return ".".join(opening + name.replace(closing, closing * 2) + closing for name in path)


# For rows that are there already.
READ_AS_IT_IS = Dialect(filters="none", computes=False)
