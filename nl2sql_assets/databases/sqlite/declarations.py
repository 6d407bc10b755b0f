"""What a column's declared type says of its values."""

import re

import pyarrow as pa

from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.project.type_names import MAX_DIGITS

# What a column's values would be stored as, by the first word that its declaration holds.
_STORED_TYPES = (
    ("INT|BOOL", pa.int64()),
    ("CHAR|CLOB|TEXT|DATE|TIME|JSON|UUID|STRING", pa.string()),
    ("BLOB", pa.binary()),
    (".", pa.float64()),
)
_ORIGINS = {
    **dict.fromkeys(("BOOL", "BOOLEAN"), Origin.BOOLEAN),
    **dict.fromkeys(("UUID", "GUID"), Origin.UUID),
    **dict.fromkeys(("DATETIME", "TIMESTAMP"), Origin.TIMESTAMP_TEXT),
}


def stored_type(declaration: str) -> pa.DataType | None:
    return next((kind for words, kind in _STORED_TYPES if re.search(words, declaration, re.IGNORECASE)), None)


def declared_decimal(declaration: str) -> pa.DataType | None:
    if numbers := re.fullmatch(r"(?:DECIMAL|NUMERIC)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", declaration, re.IGNORECASE):
        precision, scale = int(numbers[1]), int(numbers[2] or 0)
        if 0 < precision <= MAX_DIGITS and scale <= precision:
            return pa.decimal128(precision, scale)
    return None


def declared_origin(declaration: str) -> Origin | None:
    # SQLite pads no CHAR(n), so trailing spaces there are the value's own.
    return _ORIGINS.get(declaration.upper())
