"""In the worker: rows to a Parquet file in the scratch folder, and what an engine must know to read one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.storage.artifacts.encoder import Encoder
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.artifacts.row_groups import ROW_GROUP_ROWS

_FEW_ROWS = 64


@dataclass(frozen=True)
class NodeFile:
    path: Path
    schema: pa.Schema
    has_large_rows: bool


def node_file(name: str, path: Path) -> NodeFile:
    with path.open("rb") as file:
        reader = ParquetReader(file, f"of '{name}'")
        return NodeFile(path, reader.schema, reader.has_large_rows())


def batch_rows(files: Iterable[NodeFile]) -> int:
    """How many rows of a query over these files to fetch at once."""
    return _FEW_ROWS if any(file.has_large_rows for file in files) else ROW_GROUP_ROWS


def write_rows(
    batches: Iterable[pa.RecordBatch], folder: Path, types: Mapping[str, str] | None = None
) -> tuple[Path, list[ColumnWarning]]:
    """To a new file somewhere in the folder, under the type rule."""
    encoder = Encoder(Path(mkdtemp(dir=folder)), types or {})
    try:
        for batch in batches:
            encoder.add(batch)
        path = encoder.finish()
    finally:
        encoder.abandon()
    # The encoder's spool can be many times the size of its result.
    for other in set(path.parent.iterdir()) - {path}:
        other.unlink()
    return path, encoder.warnings
