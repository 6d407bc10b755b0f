"""Stored rows as CSV and as JSON Lines."""

import codecs
import io
import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.rows import json_rows
from nl2sql_assets.columns.spelling import as_text, json_strings
from nl2sql_assets.storage.artifacts.frames import to_frame
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.artifacts.sizes import BATCH_BYTES
from nl2sql_assets.streaming.background import read_ahead

CHUNK_ROWS = 10_000
# What a spreadsheet runs as a formula, also behind leading blanks.
_FORMULA = r"^([\t\r]|\s*[=+\-@])"


def csv_chunks(file: ParquetReader, *, raw: bool, bom: bool = False) -> Generator[bytes, None, None]:
    names = file.schema.names
    header = pa.RecordBatch.from_arrays([pa.array([name]) for name in names], names)
    first_line = _csv(pa.table(_for_csv(header, raw))) if names else b"\n"
    yield codecs.BOM_UTF8 + first_line if bom else first_line
    with closing(read_ahead(_in_chunks(_for_csv(batch, raw) for batch in file.batches()))) as chunks:
        yield from map(_csv, chunks)


def jsonl_chunks(file: ParquetReader) -> Generator[bytes, None, None]:
    names = file.schema.names
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    for batch in file.batches():
        yield "".join(encode(dict(zip(names, row, strict=True))) + "\n" for row in json_rows(batch)).encode()


def _in_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        table = pa.concat_tables(map(pa.table, [*pending, batch]), promote_options="permissive")
        while table.num_rows >= CHUNK_ROWS:
            yield table[:CHUNK_ROWS]
            table = table[CHUNK_ROWS:]
        if table.nbytes > BATCH_BYTES // 2:
            yield table
            table = table[:0]
        pending = [rest for rest in table.to_batches() if rest.num_rows]
    if pending:
        yield pa.Table.from_batches(pending)


def _csv(rows: pa.Table) -> bytes:
    out = io.BytesIO()
    # A NULL alone would be a blank line, which readers drop.
    null = '""' if rows.num_columns == 1 else ""
    to_frame(rows).write_csv(out, include_header=False, null_value=null)
    return out.getvalue()


def _for_csv(batch: pa.RecordBatch, raw: bool) -> pa.RecordBatch:
    columns = [_csv_column(from_arrow(column), raw) for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, [str(index) for index in range(len(columns))])


def _csv_column(array: pa.Array, raw: bool) -> pa.Array:
    kind = array.type
    if pa.types.is_list(kind):
        return as_text(array)
    if pa.types.is_temporal(kind):
        return json_strings(array)
    if pa.types.is_binary(kind):
        array = json_strings(array)
    if raw or not pa.types.is_string(array.type):
        return array
    # Every formula sorts before "A", which is far quicker to rule out than the pattern.
    suspects = pc.less(array, "A").fill_null(False)
    found = pc.match_substring_regex(array.filter(suspects), _FORMULA)
    if not found.true_count:
        return array
    formulas = pc.replace_with_mask(suspects, suspects, found)
    return pc.if_else(formulas, pc.binary_join_element_wise("'", array, ""), array)
