"""Inputs as PostgreSQL arrays, each of the type that it is compared with, so that an index or a hash serves it."""

import re
import uuid
from contextlib import suppress

import psycopg2
import pyarrow as pa
import pyarrow.compute as pc
from psycopg2.extensions import encodings

from nl2sql_assets.columns.key_casts import ANY_NUMBER, without_trailing_zeros
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.databases.postgres.types import field_of
from nl2sql_assets.databases.reader import Query
from nl2sql_assets.sql.statement import Placeholder

_QUANTIFIER = re.compile(r"\b(any|all|some)\s*\(\s*$", re.IGNORECASE)
_ELEMENTS = """
    SELECT CASE WHEN element.typtype = 'd' THEN element.typbasetype ELSE element.oid END,
        ARRAY(SELECT enumlabel::text FROM pg_catalog.pg_enum WHERE enumtypid = element.oid)
    FROM pg_catalog.pg_prepared_statements AS prepared
    CROSS JOIN pg_catalog.unnest(prepared.parameter_types::oid[]) WITH ORDINALITY AS parameter (type, place)
    LEFT JOIN pg_catalog.pg_type AS element ON element.typarray = parameter.type
    WHERE prepared.name = '%s' ORDER BY parameter.place
"""
# By oid: smallint, integer and oid. An array with one value beyond these would be refused whole.
_RANGES = {21: (-(2**15), 2**15 - 1), 23: (-(2**31), 2**31 - 1), 26: (0, 2**32 - 1)}
_OWN_TYPES = (
    (pa.types.is_boolean, "boolean"),
    (pa.types.is_integer, "bigint"),
    (pa.types.is_floating, "float8"),
    (pa.types.is_decimal, "numeric"),
    (pa.types.is_binary, "bytea"),
    (pa.types.is_date, "date"),
    (pa.types.is_time, "time"),
    (lambda kind: getattr(kind, "tz", None), "timestamptz"),
    (pa.types.is_timestamp, "timestamp"),
)


class KeyArrays:
    """The statement is bound with a gap for each input, and `fill` closes the gaps."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._uses = query.key_uses()
        # Also names a prepared statement, which behind a pooler shares its session with others.
        self._gap = f"nl2sql_{uuid.uuid4().hex}"

    def gaps(self) -> dict[Placeholder, str]:
        gaps = {}
        for placeholder, keys in self._uses.items():
            if placeholder.membership:
                gaps[placeholder] = f" {'<> ALL' if placeholder.negated else '= ANY'} ({self._gap})"
            elif _QUANTIFIER.search(self._query.statement.text[: placeholder.start]):
                gaps[placeholder] = self._gap
            else:
                gaps[placeholder] = f" ({self._gap}::{_own_type(keys)}[])"
        return gaps

    def fill(self, cursor: psycopg2.extensions.cursor, sql: bytes) -> bytes:
        """A fault in the SQL shows here, before any key is in it."""
        parts = sql.split(self._gap.encode())
        markers = [b"$%d" % number for number in range(1, len(parts))]
        name = self._gap.encode()
        cursor.execute(b"PREPARE %b AS %b\n; %b" % (name, _joined(parts, markers), _ELEMENTS.encode() % name))
        elements = cursor.fetchall()
        cursor.execute(b"DEALLOCATE " + name)
        arrays = []
        for keys, (oid, labels) in zip(self._uses.values(), elements, strict=True):
            text = self._spelled(keys, oid, labels)
            arrays.append(_array(_storable(text, cursor.connection)).encode(encodings[cursor.connection.encoding]))
        return _joined(parts, arrays)

    def _spelled(self, keys: Keys, oid: int, labels: list[str]) -> pa.Array:
        column = field_of(oid, ANY_NUMBER)
        values = self._query.cast_keys(keys, column)
        if oid in _RANGES and len(values):
            low, high = _RANGES[oid]
            values = values.filter(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)))
        text = as_text(values)
        if values.type == ANY_NUMBER:
            return without_trailing_zeros(text)
        if labels:
            return text.filter(pc.is_in(text, pa.array(labels)))
        return text


def _own_type(keys: Keys) -> str:
    if keys.origin == Origin.UUID:
        return "uuid"
    return next((name for is_kind, name in _OWN_TYPES if is_kind(keys.values.type)), "text")


def _storable(text: pa.Array, connection: psycopg2.extensions.connection) -> pa.Array:
    """Without the values that this database cannot hold, and so has none equal to."""
    text = text.filter(pc.invert(pc.match_substring(text, "\0")))
    stored = connection.get_parameter_status("server_encoding").replace("_", "")
    encoding = encodings[connection.encoding] if stored == "SQLASCII" else encodings.get(stored, "utf_8")
    if encoding == "utf_8":
        return text
    kept = []
    for value in text.to_pylist():
        with suppress(UnicodeEncodeError):
            value.encode(encoding)
            kept.append(value)
    return pa.array(kept, pa.string())


def _array(text: pa.Array) -> str:
    """Quoted for standard_conforming_strings, which the session has on."""
    if len(text) == 0:
        return "'{}'"
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("'", "''")):
        text = pc.replace_substring(text, special, escaped)
    items = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), '","')[0].as_py()
    return f"'{{\"{items}\"}}'"


def _joined(parts: list[bytes], fillings: list[bytes]) -> bytes:
    return b"".join(piece for pair in zip(parts, [*fillings, b""], strict=True) for piece in pair)
