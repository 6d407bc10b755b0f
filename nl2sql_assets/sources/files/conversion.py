"""A file's rows as a typed Parquet file."""

import json
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.names import ColumnWarning, unique_names
from nl2sql_assets.columns.spelling import NumberText
from nl2sql_assets.combine.node_files import write_rows
from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.sources.files.choice import RowChoice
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


def typed_table(cells: Cells, options: FileOptions, folder: Path, choice: RowChoice) -> Table:
    """One pass finds how each column is spelt, and a second converts it."""
    candidates = spellings(options)
    columns = [TextColumn(candidates, cells.suggests_decimal_comma and not options.decimal) for _ in cells.names]
    last_row = []
    raised: set[tuple[int, str]] = set()
    for batch in choice.of_batches(cells.batches(), cells.names):
        texts, marks = batch.columns[: len(columns)], batch.columns[len(columns) :]
        for column, text in zip(columns, texts, strict=True):
            column.see(text)
        raised |= {doubt for doubt, mark in zip(cells.cell_doubts, marks, strict=True) if mark.null_count < len(mark)}
        if batch.num_rows:
            last_row = [text[-1].as_py() for text in texts]
    kept = [place for place, name in enumerate(cells.names) if name or columns[place].has_values]
    names, warnings = unique_names([cells.names[place] or f"column{place + 1}" for place in kept])
    for place, name in zip(kept, names, strict=True):
        if not cells.names[place]:
            warnings.append(
                ColumnWarning("file_doubt", name, "It has values, but no name in the header. Check that row.")
            )
        doubts = [*sorted(doubt for at, doubt in raised if at == place), columns[place].doubt()]
        warnings += [ColumnWarning("file_doubt", name, doubt) for doubt in doubts if doubt]

    def converted() -> Iterator[pa.RecordBatch]:
        yield empty_batch(pa.schema((name, pa.null()) for name in names))
        for batch in choice.of_batches(cells.batches(), cells.names):
            yield pa.record_batch([columns[place].convert(batch[place]) for place in kept], names)

    table = stored(converted(), folder)
    of_file = [ColumnWarning("file_doubt", None, doubt) for doubt in [*cells.doubts, *doubts_about_last_row(last_row)]]
    return Table(table.path, table.schema, [*of_file, *warnings, *table.warnings])


def jsonl_keys(path: Path) -> tuple[list[str], list[str]]:
    """Those that any record has, and those that all have."""
    of_any: dict[str, object] = {}
    of_all: set[str] | None = None
    for [record], _ in _json_lines(path):
        of_any |= record
        of_all = set(record) if of_all is None else of_all & record.keys()
    return list(of_any), [key for key in of_any if key in (of_all or ())]


def jsonl_table(path: Path, options: FileOptions, folder: Path, choice: RowChoice, keys: Collection[str]) -> Table:
    """Read as an API's records are. Then text is typed, as JSON has no dates and often quotes its decimals.

    `keys` are columns even if no chosen record has them.
    """
    no_rows = empty_batch(pa.schema((key, pa.null()) for key in keys))
    chosen = _chosen_records(gathered(_json_lines(path), _JSON_BATCH_ROWS), choice)
    records = stored(chain(map(to_batch, chosen), [no_rows] if keys else []), folder)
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
        if not reader.row_count:
            return records
        table = stored((_with_converted(batch, columns) for batch in reader.batches()), folder)
    warnings = [warning for warning in records.warnings if table.schema.field(warning.column).type == pa.string()]
    warned = {warning.column for warning in warnings}
    for name, column in columns.items():
        if name not in warned and (doubt := column.doubt()):
            warnings.append(ColumnWarning("file_doubt", name, doubt))
    return Table(table.path, table.schema, warnings + table.warnings)


def parquet_table(path: Path, folder: Path, choice: RowChoice) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            # DuckDB would round these to floats.
            if choice.mask is not None or any(pa.types.is_decimal256(kind) for kind in schema.types):
                return stored(chain([empty_batch(schema)], choice.of_batches(file.iter_batches(), [])), folder)
    except (pa.ArrowException, OSError):
        raise Unreadable("it is not valid Parquet, or is cut short. Write it again.") from None
    return Table(path, schema.remove_metadata())


def _chosen_records(batches: Iterable[list[Any]], choice: RowChoice) -> Iterator[list[Any]]:
    pick = choice.picker()
    for records in batches:
        places = pick(len(records), partial(_as_text, records))
        if len(places):
            yield records if choice.picks_all else [records[place] for place in places.to_pylist()]


def _as_text(records: list[dict[str, Any]], key: str) -> pa.Array:
    return pa.array([str(record.get(key)).encode(errors="replace") for record in records], pa.string())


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
