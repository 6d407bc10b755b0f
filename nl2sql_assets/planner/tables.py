"""What the planner is told of a table."""

from dataclasses import dataclass
from math import log10
from typing import Literal

import pyarrow as pa

# How a source compares a column's values. With `other`, it is only asked for them.
Kind = Literal["int", "decimal", "float", "text", "uuid", "bool", "date", "timestamp", "instant", "other"]
EXACT_NUMBERS = ("int", "decimal")
MOMENTS = ("date", "timestamp", "instant")


@dataclass(frozen=True, eq=False)
class Column:
    # As a statement sees it. The type is null where only the values can tell.
    field: pa.Field
    # Its name in the source.
    written: str
    kind: Kind = "other"
    # An entry for a sub-query's `types`, so that a value that does not fit is an error, and changes no type.
    enforced: str | None = None
    # Whether the source holds it in another form, as SQLite does dates. It is then asked only for a wider range.
    is_loose: bool = False
    # Whether values that are one to a GROUP BY are the same, at least once the dialect has made text exact.
    can_group: bool = False
    is_required: bool = False
    # For text: how to select it as text, whether `=` tells all texts apart, and whether its bytes are UTF-8.
    as_text: str = "{}"
    collation: str | None = None
    is_exact: bool = True
    is_unicode: bool = True

    @property
    def name(self) -> str:
        return str(self.field.name)


@dataclass(frozen=True, eq=False)
class Table:
    datasource: str
    # The schema, if it needs one, and the name.
    path: tuple[str, ...]
    dialect: str
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...] = ()
    # An estimate, which changes the time and never the answer.
    rows: float = 10_000
    # Whether reading fewer rows could change a column's type.
    is_typed_by_values: bool = False

    def __str__(self) -> str:
        return ".".join((self.datasource, *self.path))

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(column.field for column in self.columns)


def roughly(rows: float) -> float:
    """For a table that may hold other tenants' rows. A split shows in `check`, and must not count them."""
    return float(10 ** round(log10(max(rows, 1))))
