"""DuckDB's result as batches for the type rule. Other types become what the same from PostgreSQL is stored as."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from nl2sql_assets.columns.intake import empty_batch, from_arrow
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.columns.spelling import as_text, iso_interval, json_text
from nl2sql_assets.columns.variants import UNFIT, variant, with_items
from nl2sql_assets.errors import CombineError

# Arrow would get these as bytes, or without their offset.
_SPELLED_BY_DUCKDB = {
    "bit": "CAST({} AS VARCHAR)",
    "bignum": "CAST({} AS VARCHAR)",
    "geometry": "CAST({} AS VARCHAR)",
    "time with time zone": "CAST({} AS VARCHAR)",
    "union": "CAST({} AS VARCHAR)",
    "variant": "CAST({} AS JSON)",
}
_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days
_MICROSECONDS_A_DAY = 86_400 * 10**6


def result_batches(
    relation: duckdb.DuckDBPyRelation, names: Sequence[str], marks: Mapping[str, Origin], rows: int = 1
) -> Iterator[pa.RecordBatch]:
    """After one empty batch that carries the types."""
    types = relation.types
    if any(kind.id in _SPELLED_BY_DUCKDB for kind in types):
        columns = [_SPELLED_BY_DUCKDB.get(kind.id, "{}").format(f"#{place}") for place, kind in enumerate(types, 1)]
        relation = relation.project(", ".join(columns))
    origins = [Origin.UUID if kind.id == "uuid" else marks.get(name) for name, kind in zip(names, types, strict=True)]

    def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = [_stored(array, kind) for array, kind in zip(batch.columns, types, strict=True)]
        columns = zip(names, arrays, origins, strict=True)
        schema = pa.schema(marked(pa.field(name, array.type), origin) for name, array, origin in columns)
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    with relation.to_arrow_reader(rows) as reader:
        yield converted(empty_batch(reader.schema))
        yield from map(converted, reader)


def _stored(array: pa.Array, kind: DuckDBPyType) -> pa.Array:
    if kind.id in ("hugeint", "uhugeint"):
        return _narrowest_integers(array)
    if kind.id in ("list", "array"):
        return with_items(array, _stored(array.flatten(), kind.children[0][1]))  # type: ignore[arg-type]
    if kind.id == "interval":
        return pa.array([None if each is None else iso_interval(*each) for each in array.to_pylist()], pa.string())
    if kind.id in ("struct", "tuple", "map"):
        rows = array.to_pylist(maps_as_pydicts="lossy")
        return pa.array([None if row is None else json_text(row) for row in rows], pa.string())
    if kind.id in ("date", "timestamp", "timestamp with time zone"):
        return _within_calendar(from_arrow(array))
    return from_arrow(array)


def _narrowest_integers(decimals: pa.Array) -> pa.Array:
    """Batches of both kinds come together as decimal(38,0) under the type rule."""
    with suppress(pa.ArrowInvalid):
        return decimals.cast(pa.int64())
    try:
        decimals.validate(full=True)
    except pa.ArrowInvalid:
        raise CombineError("an integer overflowed 38 digits. CAST the operands AS DOUBLE.") from None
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
