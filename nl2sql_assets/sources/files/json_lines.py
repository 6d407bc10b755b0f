"""JSON Lines as a typed Parquet file."""

import json
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.spelling import NumberText
from nl2sql_assets.project.tables import folded
from nl2sql_assets.sources.files.choice import RowChoice
from nl2sql_assets.sources.files.conversion import stored
from nl2sql_assets.sources.files.job import Loading, Table, Unreadable
from nl2sql_assets.sources.files.text_types import TextColumn
from nl2sql_assets.sources.records import gathered, to_batch
from nl2sql_assets.storage.artifacts.parquet import ParquetReader

_JSON_BATCH_ROWS = 10_000
_MOST_LINE_BYTES = 16 << 20
_MOST_JSON_KEYS = 2000


def jsonl_keys(path: Path) -> tuple[list[str], list[str]]:
    """Those that any record has, and those that all have."""
    of_any: dict[str, object] = {}
    of_all: set[str] | None = None
    for [record], _ in _json_lines(path):
        of_any |= record
        of_all = set(record) if of_all is None else of_all & record.keys()
    return list(of_any), [key for key in of_any if key in (of_all or ())]


def jsonl_table(loading: Loading, folder: Path, choice: RowChoice, keys: Collection[str]) -> Table:
    """Read as an API's records are. Then text is typed, as JSON has no dates and often quotes its decimals.

    `keys` are columns even if no chosen record has them.
    """
    no_rows = empty_batch(pa.schema((key, pa.null()) for key in keys))
    chosen = _chosen_records(gathered(_json_lines(loading.path), _JSON_BATCH_ROWS), choice)
    records = stored(chain(map(to_batch, chosen), [no_rows] if keys else []), folder)
    if not records.schema.names:
        raise Unreadable("it has no records, so its columns are not known. Add one, or remove the file.")
    columns = {field.name: TextColumn(loading.options) for field in records.schema if field.type == pa.string()}
    with records.path.open("rb") as file:
        reader = ParquetReader(file, "of the records")
        for batch in reader.batches():
            for name, column in columns.items():
                column.see(batch[name])
        if not reader.row_count:
            return records
        for name, column in columns.items():
            # Whoever quotes a whole number in JSON means it as an id.
            are_ids = column.is_numbers and column.numbers.are_plain_wholes
            column.settle(keeps_its_text=are_ids or loading.types.get(folded(name)) == "text")
        table = stored((_with_converted(batch, columns) for batch in reader.batches()), folder)
    warnings = [warning for warning in records.warnings if table.schema.field(warning.column).type == pa.string()]
    warned = {warning.column for warning in warnings}
    for name, column in columns.items():
        warnings += [] if name in warned else column.warnings(name)
    return Table(table.path, table.schema, warnings + table.warnings)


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
        batch = batch.set_column(batch.schema.get_field_index(name), column.field(name), column.convert(batch[name]))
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
