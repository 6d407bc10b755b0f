"""What each kind of source can be trusted to compute just as DuckDB does, and how it is asked."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Dialect:
    quote: str = '"'
    # Text that compares, sorts and groups by its bytes.
    as_bytes: str = "{}"
    # Whether min, max and ORDER BY give such text back as text.
    orders_text: bool = False
    # `bytes` is exact on `as_bytes`, but for `_`. `any case` finds more than it should.
    like: Literal["exact", "bytes", "any case"] = "exact"
    # Whether it is given keys, joins, aggregates and limits. For files, that would only move work within this machine.
    computes: bool = True
    # An integer that cannot overflow in arithmetic. None if its arithmetic is not exact.
    as_number: str | None = None
    as_double: str = "{}"
    has_nulls_last: bool = False
    # Lets the values through that are not of their column's type, so that they are refused and not lost.
    is_no_date: str | None = None

    def quoted(self, name: str) -> str:
        return self.quote + name.replace(self.quote, self.quote * 2) + self.quote


DIALECTS = {
    "postgresql": Dialect(
        as_bytes='{} COLLATE "C"',
        orders_text=True,
        as_number="CAST({} AS numeric)",
        as_double="CAST({} AS double precision)",
        has_nulls_last=True,
    ),
    "mysql": Dialect(quote="`", as_bytes="CAST({} AS BINARY)", like="bytes", as_number="CAST({} AS DECIMAL(20,0))"),
    "sqlite": Dialect(
        quote="`",
        as_bytes="{} COLLATE BINARY",
        like="any case",
        is_no_date="{} NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'",
    ),
    "files": Dialect(computes=False),
}
