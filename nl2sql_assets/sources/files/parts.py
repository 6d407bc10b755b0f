"""In the worker: a sub-folder's files, one after the other. Columns go by name, and a file that lacks one has NULL."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.names import parse_type, unique_names
from nl2sql_assets.project.tables import folded
from nl2sql_assets.sources.files.cells import Cells
from nl2sql_assets.sources.files.choice import RowChoice
from nl2sql_assets.sources.files.conversion import stored
from nl2sql_assets.sources.files.delimited import delimited_cells
from nl2sql_assets.sources.files.job import Loading, Table, naming
from nl2sql_assets.sources.files.parquet import parquet_table


def parquet_parts(loading: Loading, folder: Path, choice: RowChoice) -> Table:
    keys = {folded(name): name for name in loading.parts[0].keys}
    spellings: dict[str, str] = {}

    def batches() -> Iterator[pa.RecordBatch]:
        for part in loading.parts:
            with naming(part.name), pq.ParquetFile(parquet_table(part.path, folder, RowChoice()).path) as file:
                own = [name for name in file.schema_arrow.names if folded(name) not in keys]
                if loading.wanted is not None:
                    own = [name for name in own if folded(name) in loading.wanted] or own[:1]
                names = [spellings.setdefault(folded(name), name) for name in unique_names(own)[0]]
                rows = file.iter_batches(columns=own) if loading.has_rows else ()
                for batch in chain([empty_batch(file.schema_arrow).select(own)], rows):
                    fields = [field.with_name(name) for field, name in zip(batch.schema, names, strict=True)]
                    batch = pa.record_batch(batch.columns, pa.schema(fields))
                    for name, text in part.keys.items():
                        value = cast_exact(pa.array([text], pa.string()), parse_type(loading.types[folded(name)]))
                        batch = batch.append_column(name, pa.repeat(value[0], len(batch)))
                    yield batch

    return stored(RowChoice(mask=choice.mask).of_batches(batches(), []), folder)


def delimited_parts(connection: duckdb.DuckDBPyConnection, loading: Loading) -> Cells:
    """As one file, so that a column gets one type."""
    keys, files = loading.parts[0].keys, []
    for part in loading.parts:
        with naming(part.name):
            cells = delimited_cells(connection, part.path, loading.options)
        given = [name or f"column{place}" for place, name in enumerate(cells.header.names, 1)]
        files.append((part, cells, unique_names(given)[0]))
    spellings: dict[str, str] = {}
    for name in (name for _, _, names in files for name in names if folded(name) not in map(folded, keys)):
        spellings.setdefault(folded(name), name)
    all_names = [*spellings.values(), *keys]

    def batches() -> Iterator[pa.RecordBatch]:
        for part, cells, names in files:
            with naming(part.name):
                for batch in cells.batches():
                    own = dict(zip(map(folded, names), batch.columns, strict=True))
                    columns = [own.get(name, pa.nulls(len(batch), pa.string())) for name in spellings]
                    columns += [pa.repeat(pa.scalar(text, pa.string()), len(batch)) for text in part.keys.values()]
                    yield pa.record_batch(columns, all_names)

    first = files[0][1]
    warning = next((cells.header.warning for _, cells, _ in files if cells.header.warning), None)
    header = replace(first.header, names=all_names, warning=warning)
    return Cells(header, batches, any(cells.suggests_decimal_comma for _, cells, _ in files), added=len(keys))
