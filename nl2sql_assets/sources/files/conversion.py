"""A file's rows as a typed Parquet file."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.names import ColumnWarning, unique_names
from nl2sql_assets.columns.spelling import NumberText
from nl2sql_assets.combine.node_files import write_rows
from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.sources.files.grid import Cells, doubts_about_last_row
from nl2sql_assets.sources.files.job import Table, Unreadable
from nl2sql_assets.sources.files.text_types import TextColumn, spellings
from nl2sql_assets.sources.records import gathered, to_batch
from nl2sql_assets.storage.artifacts.parquet import ParquetReader

_JSON_BATCH_ROWS = 10_000
_MOST_LINE_BYTES = 16 << 20
_MOST_JSON_KEYS = 2000


def stored(batches: Iterable[pa.RecordBatch], folder: Path) -> Table:
    path, warnings = write_rows(batches, folder)
    return Table(path, pq.read_schema(path), warnings)


def typed_table(cells: Cells, options: FileOptions, folder: Path) -> Table:
    """One pass finds how each column is spelt, and a second converts it."""
    candidates = spellings(options)
    columns = [TextColumn(candidates, cells.suggests_decimal_comma and not options.decimal) for _ in cells.names]
    last_row = []
    for batch in cells.batches():
        for column, text in zip(columns, batch.columns, strict=True):
            column.see(text)
        if batch.num_rows:
            last_row = [text[-1].as_py() for text in batch.columns]
    kept = [place for place, name in enumerate(cells.names) if name or columns[place].has_values]
    names, warnings = unique_names([cells.names[place] or f"column{place + 1}" for place in kept])
    for place, name in zip(kept, names, strict=True):
        if not cells.names[place]:
            warnings.append(ColumnWarning(name, "It has values, but no name in the header. Check that row."))
        doubts = [*cells.column_doubts.get(place, []), columns[place].doubt()]
        warnings += [ColumnWarning(name, doubt) for doubt in doubts if doubt]

    def converted() -> Iterator[pa.RecordBatch]:
        yield empty_batch(pa.schema((name, pa.null()) for name in names))
        for batch in cells.batches():
            yield pa.record_batch([columns[place].convert(batch[place]) for place in kept], names)

    table = stored(converted(), folder)
    of_file = [ColumnWarning(None, doubt) for doubt in [*cells.doubts, *doubts_about_last_row(last_row)]]
    return Table(table.path, table.schema, [*of_file, *warnings, *table.warnings])


def jsonl_table(path: Path, options: FileOptions, folder: Path) -> Table:
    """Read as an API's records are. Then text is typed, as JSON has no dates and often quotes its decimals."""
    records = stored(map(to_batch, gathered(_json_lines(path), _JSON_BATCH_ROWS)), folder)
    if not records.schema.names:
        raise Unreadable("it has no records, so its columns are not known. Add one, or remove the file.")
    # Whoever quotes a whole number in JSON means it as an id.
    candidates = spellings(options, whole_numbers=False)
    columns = {field.name: TextColumn(candidates) for field in records.schema if field.type == pa.string()}
    with records.path.open("rb") as file:
        reader = ParquetReader(file, "of the records")
        for batch in reader.batches():
            for name, column in columns.items():
                column.see(batch[name])
        table = stored((_with_converted(batch, columns) for batch in reader.batches()), folder)
    warnings = [warning for warning in records.warnings if table.schema.field(warning.column).type == pa.string()]
    warned = {warning.column for warning in warnings}
    for name, column in columns.items():
        if name not in warned and (doubt := column.doubt()):
            warnings.append(ColumnWarning(name, doubt))
    return Table(table.path, table.schema, warnings + table.warnings)


def parquet_table(path: Path, folder: Path) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            # DuckDB would round these to floats.
            if any(pa.types.is_decimal256(kind) for kind in schema.types):
                return stored([empty_batch(schema)] if not file.metadata.num_rows else file.iter_batches(), folder)
    except (pa.ArrowException, OSError):
        raise Unreadable("it is not valid Parquet, or is cut short. Write it again.") from None
    return Table(path, schema.remove_metadata())


def _with_converted(batch: pa.RecordBatch, columns: dict[str, TextColumn]) -> pa.RecordBatch:
    for name, column in columns.items():
        if not column.is_text:
            batch = batch.set_column(batch.schema.get_field_index(name), name, column.convert(batch[name]))
    return batch


def _json_lines(path: Path) -> Iterator[tuple[list[Any], int]]:
    """Not DuckDB's reader, which takes every fraction for a float."""
    decoder = json.JSONDecoder(parse_float=NumberText)
    keys: set[str] = set()
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MOST_LINE_BYTES), b""), 1):
            if not line.strip():
                continue
            try:
                record = decoder.decode(line.decode())
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise Unreadable(
                    f"line {number} is not a JSON object of up to {_MOST_LINE_BYTES >> 20} MiB. Write one a line."
                )
            keys.update(record)
            if len(keys) > _MOST_JSON_KEYS:
                raise Unreadable(f"its records have over {_MOST_JSON_KEYS} different keys. Nest them under one.")
            yield [record], len(line)
