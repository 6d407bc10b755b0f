"""What a MySQL or MariaDB column of each declaration holds exactly."""

import re
from dataclasses import replace

import pyarrow as pa

from nl2sql_assets.databases import checks
from nl2sql_assets.databases.column_type import Check, ColumnType, Family
from nl2sql_assets.databases.fitting import held_values

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_FLOAT_BITS = {"float": 32, "double": 64}
_CLOCKS: dict[str, Family] = {"date": "date", "time": "time", "datetime": "timestamptz", "timestamp": "timestamptz"}
_TEXT_BYTES = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1}
_MEMBER_ESCAPES = {"''": "'", "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\0": "\0"}
_YEAR = checks.one_of([str(year) for year in range(1901, 2156)])._replace(rule="It takes the years 1901 to 2155")


def column_type(declaration: str, collation: str | None = None) -> ColumnType:
    name = re.split(r"[( ]", declaration)[0]
    limits = re.match(r"\w+\((\d+)(?:,(\d+))?\)", declaration)
    size, scale = (int(limits[1]), limits[2]) if limits else (None, None)
    unsigned = " unsigned" in declaration
    if declaration == "tinyint(1)":
        return ColumnType(declaration, "bool")
    if name == "bit":
        return ColumnType(declaration, "integer", size, unsigned=True)
    if name in _INTEGER_BITS:
        return ColumnType(declaration, "integer", _INTEGER_BITS[name], unsigned=unsigned)
    if scale is not None:
        fixed_point = ColumnType(declaration, "decimal", size, int(scale), unsigned)
        if name in _FLOAT_BITS:
            return _float_with_places(fixed_point, _FLOAT_BITS[name])
        return fixed_point
    if name in _FLOAT_BITS:
        return ColumnType(declaration, "float", _FLOAT_BITS[name])
    if name in _CLOCKS:
        return ColumnType(declaration, _CLOCKS[name], scale=size or 0)
    if name == "binary":
        return ColumnType(declaration, "bytes", checks=(checks.exactly_bytes(size or 0),))
    if name.endswith(("blob", "binary")):
        return ColumnType(declaration, "bytes")
    return _text(declaration, name, size, collation or "utf8mb4")


def is_exact(collation: str | None) -> bool:
    """Whether texts that differ stay different. Even utf8mb4_bin ignores spaces at the end."""
    return collation is None or collation.endswith(("_nopad_bin", "_0900_bin", "binary"))


def _text(declaration: str, name: str, size: int | None, collation: str) -> ColumnType:
    if name == "varchar":
        return ColumnType(declaration, "text", size)
    if name == "char":
        return ColumnType(declaration, "text", size, checks=(checks.padded_to(size),))
    # Even in strict mode, the server drops spaces that pass the limit.
    if name in _TEXT_BYTES and collation.startswith("utf8"):
        return ColumnType(declaration, "text", checks=(checks.at_most_bytes(_TEXT_BYTES[name]),))
    if name in _TEXT_BYTES:
        return ColumnType(declaration, "text", _TEXT_BYTES[name])
    # The server takes a number for a member's position, and '69' for 2069.
    if name == "enum":
        return ColumnType(declaration, "text", checks=(checks.one_of(_members(declaration)),))
    if name == "set":
        return ColumnType(declaration, "text", checks=(checks.some_of(_members(declaration)),))
    if name == "year":
        return ColumnType(declaration, "text", checks=(_YEAR,))
    if name == "json":
        return ColumnType(declaration, "text", checks=(checks.MYSQL_JSON,))
    return ColumnType(declaration, "text")


def _members(declaration: str) -> list[str]:
    quoted = re.findall(r"'((?:[^']|'')*)'", declaration)
    return [re.sub(r"''|\\[\\nr0]", lambda escape: _MEMBER_ESCAPES[escape[0]], member) for member in quoted]


def _float_with_places(fixed_point: ColumnType, bits: int) -> ColumnType:
    """float(10,2) rounds twice: to its places, and to a float."""
    floating = ColumnType(fixed_point.declaration, "float", bits)

    def passes(values: pa.Array) -> pa.Array:
        return held_values(values, floating).is_valid()

    return replace(fixed_point, checks=(Check("It would round the number to a float", passes),))
