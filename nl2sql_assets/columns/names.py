"""Names of columns and of stored types."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.columns.origins import Origin, origin_of

TIMESTAMP = pa.timestamp("us")
TIMESTAMPTZ = pa.timestamp("us", "UTC")
_TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "float32": pa.float32(),
    "text": pa.string(),
    "bool": pa.bool_(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": TIMESTAMP,
    "timestamptz": TIMESTAMPTZ,
    "null": pa.null(),
}
_SQL_TYPES = {
    **{"int": "BIGINT", "float": "DOUBLE", "float32": "FLOAT", "text": "VARCHAR", "bool": "BOOLEAN", "bytes": "BLOB"},
    **{"null": "UNKNOWN", "timestamp[ns]": "TIMESTAMP_NS"},
}
_NAMES = {arrow_type: name for name, arrow_type in _TYPES.items()}


class ColumnWarning(NamedTuple):
    code: str
    column: str | None
    message: str


def parse_type(name: str) -> pa.DataType:
    """The Arrow type of a name that a plan's `types:` has accepted."""
    if name.startswith("decimal("):
        return pa.decimal128(*map(int, name[len("decimal(") : -1].split(",")))
    return _TYPES[name]


def type_name(arrow_type: pa.DataType) -> str:
    if pa.types.is_decimal(arrow_type):
        return f"decimal({arrow_type.precision},{arrow_type.scale})"
    if pa.types.is_list(arrow_type):
        return f"list<{type_name(arrow_type.value_type)}>"
    return _NAMES.get(arrow_type, str(arrow_type))


def sql_type(field: pa.Field) -> str:
    """What a statement sees the column as."""
    if pa.types.is_list(field.type):
        return f"{sql_type(field.type.value_field)}[]"
    marked = {Origin.UUID: "UUID", Origin.DURATION: "INTERVAL", None: None}.get(origin_of(field))
    name = type_name(field.type)
    return marked or _SQL_TYPES.get(name, name.upper())


def unique_names(names: Sequence[str]) -> tuple[list[str], list[ColumnWarning]]:
    """Repeated names become id, id_2, skipping any name that is already in use."""
    taken, seen = set(names), set()
    unique, warnings = [], []
    for name in names:
        renamed, number = name, 1
        while name in seen and renamed in taken:
            number += 1
            renamed = f"{name}_{number}"
        if renamed != name:
            warnings.append(
                ColumnWarning("renamed", renamed, f"The name '{name}' is repeated, so this one is '{renamed}'.")
            )
        seen.add(name)
        taken.add(renamed)
        unique.append(renamed)
    return unique, warnings
