"""Stored rows as CSV and as JSON Lines."""

import codecs
import io
import json
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.rows import json_rows
from nl2sql_assets.columns.spelling import as_text, json_strings
from nl2sql_assets.storage.artifacts.parquet import ParquetReader

_THREADS = 2
# From 0001-01-01 to 9999-12-31.
_PLAIN_DAYS = range(-719_162, 2_932_897)
# What a spreadsheet runs as a formula, also behind leading blanks.
_FORMULA = r"^([\t\r]|\s*[=+\-@])"


def csv_chunks(file: ParquetReader, *, raw: bool, bom: bool = False) -> Generator[bytes, None, None]:
    names = file.schema.names
    header = pa.RecordBatch.from_arrays([pa.array([name]) for name in names], names)
    first_line = _csv(header, raw) if names else b"\n"
    yield codecs.BOM_UTF8 + first_line if bom else first_line
    # Arrow and polars let go of the interpreter, so a few batches are spelled side by side.
    with ThreadPoolExecutor(_THREADS, "nl2sql-producer") as pool:
        pending: deque[Future[bytes]] = deque()
        for batch in file.encoded_batches():
            pending.append(pool.submit(_csv, batch, raw))
            if len(pending) > _THREADS:
                yield pending.popleft().result()
        yield from (chunk.result() for chunk in pending)


def jsonl_chunks(file: ParquetReader) -> Generator[bytes, None, None]:
    names = file.schema.names
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    for batch in file.batches():
        yield "".join(encode(dict(zip(names, row, strict=True))) + "\n" for row in json_rows(batch)).encode()


def _csv(batch: pa.RecordBatch, raw: bool) -> bytes:
    rows = pl.DataFrame({str(place): _series(column, raw) for place, column in enumerate(batch.columns)})
    out = io.BytesIO()
    # A NULL alone would be a blank line, which readers drop.
    null = '""' if rows.width == 1 else ""
    rows.write_csv(out, include_header=False, null_value=null, batch_size=max(rows.height, 1))
    return out.getvalue()


def _series(column: pa.Array, raw: bool) -> pl.Series:
    if pa.types.is_dictionary(column.type):
        return _series(column.dictionary, raw).gather(pl.Series(column.indices))
    array = from_arrow(column)
    series = pl.Series(_spelled(array))
    is_text = pa.types.is_string(array.type) or pa.types.is_binary(array.type)
    if is_text and not raw and len(formulas := series.str.contains(_FORMULA).arg_true()):
        return series.scatter(formulas, "'" + series.gather(formulas))
    return series


def _spelled(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_list(kind):
        return as_text(array)
    if pa.types.is_date(kind) and _has_plain_years(array):
        return array
    return json_strings(array) if pa.types.is_temporal(kind) or pa.types.is_binary(kind) else array


def _has_plain_years(dates: pa.Array) -> bool:
    """Polars spells only these as a page does."""
    first, last = (each.as_py() or 0 for each in pc.min_max(dates.view(pa.int32())).values())
    return first in _PLAIN_DAYS and last in _PLAIN_DAYS
