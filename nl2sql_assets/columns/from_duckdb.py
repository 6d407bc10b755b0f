"""DuckDB's result as batches for the type rule. Other types become what the same from PostgreSQL is stored as."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from nl2sql_assets.columns.intake import empty_batch, from_arrow
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.columns.spelling import as_text, iso_interval, json_text
from nl2sql_assets.columns.variants import NUMBER, UNFIT, variant, with_items
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.duckdb_tree import quoted

# Arrow would get these as bytes, without their offset, or wrapped around.
_SPELLED_BY_DUCKDB = {
    **dict.fromkeys(("bit", "bignum", "geometry", "time with time zone", "uhugeint", "union"), "VARCHAR"),
    "variant": "JSON",
}
_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days
_MICROSECONDS_A_DAY = 86_400 * 10**6


def result_batches(
    relation: duckdb.DuckDBPyRelation, names: Sequence[str], marks: Mapping[str, Origin], rows: int = 1
) -> Iterator[pa.RecordBatch]:
    """After one empty batch that carries the types."""
    types = relation.types
    readable = list(map(_readable, types))
    if readable != list(map(str, types)):
        relation = relation.project(", ".join(f"CAST(#{place} AS {kind})" for place, kind in enumerate(readable, 1)))
    origins = [Origin.UUID if kind.id == "uuid" else marks.get(name) for name, kind in zip(names, types, strict=True)]

    def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = [_column(*each) for each in zip(names, batch.columns, types, strict=True)]
        columns = zip(names, arrays, origins, strict=True)
        schema = pa.schema(marked(pa.field(name, array.type), origin) for name, array, origin in columns)
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    with relation.to_arrow_reader(rows) as reader:
        yield converted(empty_batch(reader.schema))
        yield from map(converted, reader)


def _readable(kind: DuckDBPyType) -> str:
    """The type with text in place of each part that Arrow cannot take."""
    parts: list[tuple[str, Any]] = kind.children if kind.id in ("list", "array", "map", "struct", "tuple") else []
    inner = [_readable(part) for _, part in parts if isinstance(part, DuckDBPyType)]
    if inner == [str(part) for _, part in parts[: len(inner)]]:
        return _SPELLED_BY_DUCKDB.get(kind.id, str(kind))
    if kind.id == "struct":
        inner = [f"{quoted(name)} {each}" for (name, _), each in zip(parts, inner, strict=True)]
    return f"{inner[0]}[]" if kind.id in ("list", "array") else f"{kind.id}({', '.join(inner)})"


def _column(name: str, array: pa.Array, kind: DuckDBPyType) -> pa.Array:
    try:
        return _stored(array, kind)
    except _Unfit as unfit:
        raise CombineError(f"the column '{name}' holds {unfit}.") from None


class _Unfit(Exception):
    """A value that cannot be stored, and the remedy."""


def _stored(array: pa.Array, kind: DuckDBPyType) -> pa.Array:
    if kind.id == "hugeint":
        return _narrowest_integers(array)
    if kind.id == "uhugeint":
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.int64())
        return variant({NUMBER: array})
    if kind.id in ("time", "time_ns"):
        return _within_a_day(from_arrow(array))
    if kind.id in ("list", "array"):
        return with_items(array, _stored(array.flatten(), kind.children[0][1]))  # type: ignore[arg-type]
    if kind.id == "interval":
        return pa.array([None if each is None else iso_interval(*each) for each in array.to_pylist()], pa.string())
    if kind.id in ("struct", "tuple", "map"):
        return _as_json(array)
    if kind.id in ("date", "timestamp", "timestamp with time zone"):
        return _within_calendar(from_arrow(array))
    return from_arrow(array)


def _as_json(nested: pa.Array) -> pa.Array:
    try:
        if any(map(_is_end_of_day, _leaves(nested))):
            raise OverflowError
        rows = nested.to_pylist(maps_as_pydicts="lossy")
    except (OverflowError, ValueError):
        raise _Unfit("a date or time that JSON cannot spell, such as infinity. CAST that part AS VARCHAR") from None
    return pa.array([None if row is None else json_text(row) for row in rows], pa.string())


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(array.type):
        for part in array.flatten():
            yield from _leaves(part)
    elif pa.types.is_nested(array.type):
        yield from _leaves(array.values)
    else:
        yield array


def _is_end_of_day(values: pa.Array) -> bool:
    return pa.types.is_time(values.type) and bool(_at_end_of_day(values).true_count)


def _at_end_of_day(times: pa.Array) -> pa.Array:
    return pc.equal(times.view(pa.int64()), _MICROSECONDS_A_DAY * (1000 if times.type.unit == "ns" else 1))


def _within_a_day(times: pa.Array) -> pa.Array:
    """24:00:00 is kept as text."""
    unfit = _at_end_of_day(times)
    if not unfit.true_count:
        return times
    return variant({"value": pc.if_else(unfit, None, times), UNFIT: pc.if_else(unfit, "24:00:00", None)})


def _narrowest_integers(decimals: pa.Array) -> pa.Array:
    """Batches of both kinds come together as decimal(38,0) under the type rule."""
    with suppress(pa.ArrowInvalid):
        return decimals.cast(pa.int64())
    try:
        decimals.validate(full=True)
    except pa.ArrowInvalid:
        raise _Unfit("an integer that overflowed 38 digits. CAST the operands AS DOUBLE") from None
    return decimals


def _within_calendar(moments: pa.Array) -> pa.Array:
    """Infinity, and years before 1 or after 9999, are kept as text."""
    is_date = pa.types.is_date(moments.type)
    ticks = moments.view(pa.int32() if is_date else pa.int64())
    a_day = 1 if is_date else _MICROSECONDS_A_DAY
    unfit = pc.or_(pc.less(ticks, _FIRST_DAY * a_day), pc.greater_equal(ticks, (_LAST_DAY + 1) * a_day))
    if not unfit.true_count:
        return moments
    infinity = 2 ** (ticks.type.bit_width - 1) - 1
    text = pc.if_else(pc.equal(ticks, infinity), "infinity", as_text(moments))
    text = pc.if_else(pc.equal(ticks, -infinity), "-infinity", text)
    return variant({"value": pc.if_else(unfit, None, moments), UNFIT: pc.if_else(unfit, text, None)})
