"""From MySQL's and MariaDB's bytes for a value to Arrow. Both ways of reading end here."""

import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.protocol import FieldDescriptorPacket

from nl2sql_assets.columns.intake import from_arrow, from_text
from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.columns.variants import NUMBER, is_variant, variant
from nl2sql_assets.project.type_names import MAX_DIGITS

_BINARY_CHARSET = 63
# 36 characters of up to 4 bytes.
_UUID_LENGTH = 144
_INTEGERS = (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.YEAR)
_BY_CODE = {
    **dict.fromkeys(_INTEGERS, pa.int64()),
    FIELD_TYPE.FLOAT: pa.float32(),
    FIELD_TYPE.DOUBLE: pa.float64(),
    FIELD_TYPE.DATE: pa.date32(),
    FIELD_TYPE.NEWDATE: pa.date32(),
    FIELD_TYPE.DATETIME: TIMESTAMP,
    FIELD_TYPE.TIME: pa.string(),
    FIELD_TYPE.JSON: pa.string(),
}


def decode(field: FieldDescriptorPacket, raw: pa.Array) -> pa.Array:
    """`field` is the driver's column descriptor, and `raw` a binary array."""
    code = field.type_code
    if code == FIELD_TYPE.NULL:
        return pa.nulls(len(raw))
    if code in _BY_CODE:
        return from_text(raw.cast(pa.string()), _BY_CODE[code])
    if code == FIELD_TYPE.LONGLONG:
        return from_arrow(raw.cast(pa.string()).cast(pa.uint64() if field.flags & FLAG.UNSIGNED else pa.int64()))
    if code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        return _decimals(field, raw.cast(pa.string()))
    if code == FIELD_TYPE.TIMESTAMP:
        return _instants(raw.cast(pa.string()))
    return raw if field.charsetnr == _BINARY_CHARSET else raw.cast(pa.string())


def known_type(field: FieldDescriptorPacket) -> pa.DataType:
    """Null where the values decide: for a very wide decimal, and for an unsigned BIGINT, which may not fit."""
    kind = decode(field, pa.array([], pa.binary())).type
    if is_variant(kind) or (field.type_code == FIELD_TYPE.LONGLONG and field.flags & FLAG.UNSIGNED):
        return pa.null()
    return kind


def origin(field: FieldDescriptorPacket) -> Origin | None:
    if field.type_code == FIELD_TYPE.TINY and field.length == 1:
        return Origin.BOOLEAN
    if field.type_code != FIELD_TYPE.STRING or field.charsetnr == _BINARY_CHARSET:
        return None
    # MariaDB sends its own types, such as UUID and INET6, as unsigned text.
    if field.flags & FLAG.UNSIGNED:
        return Origin.UUID if field.length == _UUID_LENGTH else None
    return None if field.flags & (FLAG.ENUM | FLAG.SET) else Origin.PADDED


def is_instant(field: FieldDescriptorPacket) -> bool:
    return bool(field.type_code == FIELD_TYPE.TIMESTAMP)


def _decimals(field: FieldDescriptorPacket, text: pa.Array) -> pa.Array:
    # The declared length counts the point and the sign.
    precision = field.length - bool(field.scale) - (not field.flags & FLAG.UNSIGNED)
    if field.scale <= precision <= MAX_DIGITS and precision > 0:
        return from_text(text, pa.decimal128(precision, field.scale))
    return variant({NUMBER: text})


def _instants(text: pa.Array) -> pa.Array:
    """The text is in UTC, and does not say so."""
    parsed = from_text(text, TIMESTAMP)
    if not is_variant(parsed.type):
        return parsed.cast(TIMESTAMPTZ)
    values, unfit = parsed.flatten()
    return pa.StructArray.from_arrays([values.cast(TIMESTAMPTZ), unfit], parsed.type.names)
