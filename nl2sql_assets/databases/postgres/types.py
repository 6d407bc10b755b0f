"""From PostgreSQL's text for a value to Arrow. Both ways of reading end here."""

import binascii
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeAlias

import psycopg2
import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.intake import from_text
from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.columns.variants import NUMBER, SPELLING, UNFIT, variant, with_items
from nl2sql_assets.project.type_names import MAX_DIGITS

# An array as nested lists of its elements' texts.
Elements: TypeAlias = "list[str | Elements | None]"

_NUMERIC = 1700
_BY_OID = {
    16: pa.bool_(),
    17: pa.binary(),
    **dict.fromkeys((20, 21, 23, 26), pa.int64()),
    700: pa.float32(),
    701: pa.float64(),
    **dict.fromkeys((25, 1042, 1043, 2950), pa.string()),
    1082: pa.date32(),
    1083: pa.time64("us"),
    1114: TIMESTAMP,
    1184: TIMESTAMPTZ,
}
_ORIGINS = {1042: Origin.PADDED, 2950: Origin.UUID}
_ARRAY_ELEMENTS = """
    SELECT typarray, CASE WHEN typtype = 'd' THEN typbasetype ELSE oid END
    FROM pg_catalog.pg_type WHERE typarray = ANY (%s::oid[]) AND typdelim = ','
"""
_ARRAY_TOKEN = re.compile(r'[{}]|"(?:[^"\\]|\\.)*"|[^{},]+', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
# An offset with seconds, as zones had before 1900 or so, or a date that its offset may carry over the calendar's ends.
_UNREADABLE_INSTANT = r"[+-]\d\d:\d\d:\d\d$|BC$|^\d{5}|^9999-12-31|^0001-01-01"
_CALENDAR_CYCLE_YEARS = 400


@dataclass(frozen=True)
class PostgresColumn:
    name: str
    # None for a numeric whose values must settle its scale.
    declared: pa.DataType | None
    is_array: bool
    # Whether it holds instants, spelled in another zone than UTC.
    has_local_times: bool
    origin: Origin | None

    @property
    def known_type(self) -> pa.DataType:
        """Null where the values decide: a bare numeric's scale, or an array's depth."""
        return pa.null() if self.is_array or self.declared is None else self.declared

    def decode(self, text: pa.Array) -> pa.Array:
        return self._arrays(text) if self.is_array else self._scalars(text)

    def _scalars(self, text: pa.Array) -> pa.Array:
        if self.declared is None:
            return variant({NUMBER: text})
        if self.has_local_times:
            text = _with_readable_instants(text)
        if self.declared == pa.bool_():
            return pc.equal(text, "t")
        return _from_hex(text) if self.declared == pa.binary() else from_text(text, self.declared)

    def _arrays(self, text: pa.Array) -> pa.Array:
        by_depth: dict[int, Elements] = {}
        # An array that does not start at index 1 is written [0:1]={…}, which no list can say.
        odd_bounds = pc.starts_with(text, "[")
        for row, written in enumerate(text.to_pylist()):
            if written is not None and written.startswith("{"):
                depth = len(written) - len(written.lstrip("{"))
                if depth not in by_depth:
                    by_depth[depth] = [None] * len(text)
                by_depth[depth][row] = _parse_array(written)
        lists = {f"depth{depth}": self._lists(rows, depth) for depth, rows in by_depth.items()}
        return variant(
            {
                **(lists or {"depth1": self._lists([None] * len(text), 1)}),
                UNFIT: pc.if_else(odd_bounds, text, None),
                SPELLING: text,
            }
        )

    def _lists(self, rows: Elements, depth: int) -> pa.Array:
        kind = pa.string()
        for _ in range(depth):
            kind = pa.list_(kind)
        return self._decode_items(pa.array(rows, kind))

    def _decode_items(self, array: pa.Array) -> pa.Array:
        if pa.types.is_list(array.type):
            return with_items(array, self._decode_items(array.flatten()))
        return self._scalars(array)


def describe(cursor: psycopg2.extensions.cursor, zone: str) -> list[PostgresColumn]:
    """The columns of the cursor's last result."""
    description = list(cursor.description)
    elements = {}
    if unknown := [column.type_code for column in description if column.type_code not in (*_BY_OID, _NUMERIC)]:
        cursor.execute(_ARRAY_ELEMENTS, [unknown])
        elements = dict(cursor.fetchall())
    columns = []
    for column in description:
        oid = elements.get(column.type_code, column.type_code)
        is_array = column.type_code in elements
        declared = _BY_OID.get(oid, pa.string())
        if oid == _NUMERIC:
            # For an array, the driver leaves the element's precision and scale packed in its size.
            packed = divmod(column.internal_size or 0, 1 << 16) if is_array else (column.precision, column.scale)
            precision, scale = (number or 0 for number in packed)
            fits = 0 < precision <= MAX_DIGITS and scale <= precision
            declared = pa.decimal128(precision, scale) if fits else None
        has_local_times = declared == TIMESTAMPTZ and zone != "UTC"
        columns.append(PostgresColumn(column.name, declared, is_array, has_local_times, _ORIGINS.get(column.type_code)))
    return columns


def field_of(oid: int, numeric: pa.DataType) -> pa.Field:
    """A column of this type, of which no more is known."""
    kind = numeric if oid == _NUMERIC else _BY_OID.get(oid, pa.string())
    return marked(pa.field("value", kind), _ORIGINS.get(oid))


def _with_readable_instants(text: pa.Array) -> pa.Array:
    unreadable = pc.match_substring_regex(text, _UNREADABLE_INSTANT).fill_null(False)
    if not unreadable.true_count:
        return text
    spellings = text.filter(unreadable).dictionary_encode()
    in_utc = pa.array(map(_spelled_in_utc, spellings.dictionary.to_pylist()), pa.string())
    return pc.replace_with_mask(text, unreadable, in_utc.take(spellings.indices))


def _spelled_in_utc(written: str) -> str:
    """As the server would have written it in UTC, for any year."""
    digits, _, rest = written.removesuffix(" BC").partition("-")
    year = 1 - int(digits) if written.endswith("BC") else int(digits)
    # A year that Python knows, and that has the same calendar.
    stand_in = 2000 + year % _CALENDAR_CYCLE_YEARS
    instant = datetime.fromisoformat(f"{stand_in}-{rest}").astimezone(UTC)
    year += instant.year - stand_in
    rest = f"{instant:%m-%d %H:%M:%S.%f}".rstrip("0").removesuffix(".")
    return f"{year:04}-{rest}+00" if year > 0 else f"{1 - year:04}-{rest}+00 BC"


def _from_hex(text: pa.Array) -> pa.Array:
    digits = pc.binary_replace_slice(text, 0, len("\\x"), "")
    validity, offsets, data = digits.buffers()
    offsets = pa.Array.from_buffers(pa.int32(), len(digits) + 1, [None, offsets])
    content = binascii.unhexlify(data[: offsets[-1].as_py()]) if data else b""
    halved = pc.shift_right(offsets, pa.scalar(1, pa.int32()))
    return pa.Array.from_buffers(pa.binary(), len(digits), [validity, halved.buffers()[1], pa.py_buffer(content)])


def _parse_array(written: str) -> Elements:
    outermost: Elements = []
    open_lists = [outermost]
    for token in _ARRAY_TOKEN.findall(written[1:-1]):
        if token == "{":
            inner: Elements = []
            open_lists[-1].append(inner)
            open_lists.append(inner)
        elif token == "}":
            open_lists.pop()
        elif token.startswith('"'):
            open_lists[-1].append(_ESCAPE.sub(r"\1", token[1:-1]))
        else:
            open_lists[-1].append(None if token == "NULL" else token)
    return outermost
