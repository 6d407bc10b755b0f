"""From a stream of batches to one Parquet file, under the type rule."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.intake import empty_batch, from_arrow
from nl2sql_assets.columns.names import ColumnWarning, parse_type, unique_names
from nl2sql_assets.columns.rule import decide, fits_float
from nl2sql_assets.columns.variants import is_settled
from nl2sql_assets.errors import SourceError, nearest
from nl2sql_assets.storage.artifacts.row_groups import RowGroupWriter
from nl2sql_assets.storage.artifacts.spool import Spool
from nl2sql_assets.streaming.background import read_ahead


class Encoder:
    """Writes Parquet straight away for as long as all batches have one storable schema.

    From the first batch that differs, batches are spooled as they came. Types are then decided once, over
    all values, so no value passes through a type that a later batch would have ruled out.
    """

    def __init__(self, folder: Path, types: Mapping[str, str]) -> None:
        self.warnings: list[ColumnWarning] = []
        self._folder = folder
        self._required = types
        self._head: RowGroupWriter | None = None
        self._head_path = folder / "head.parquet"
        self._spool = Spool(folder / "spool.arrows")
        self._seen: dict[str, set[pa.DataType]] = {}
        self._rows = 0

    def add(self, batch: pa.RecordBatch) -> None:
        names, renamed = unique_names(batch.schema.names)
        self.warnings += [warning for warning in renamed if warning not in self.warnings]
        arrays = [self._prepare(name, array) for name, array in zip(names, batch.columns, strict=True)]
        self._rows += batch.num_rows
        batch = pa.RecordBatch.from_arrays(arrays, names) if arrays else batch
        for field in batch.schema:
            self._seen.setdefault(field.name, set()).add(field.type)
        if self._head is None and not self._spool and arrays and all(map(is_settled, batch.schema.types)):
            self._head = RowGroupWriter(self._head_path, batch.schema)
        if self._head is None or self._spool or (absorbed := _absorbed(batch, self._head.schema)) is None:
            self._spool.add(batch)
        else:
            self._head.add(absorbed)

    def finish(self) -> Path:
        if self._head is not None:
            self._head.close()
        for name in self._required.keys() - self._seen.keys():
            raise SourceError(f"types: names '{name}', which is not a column. {nearest(name, self._seen)}")
        if self._head is not None and not self._spool:
            return self._head_path
        if self._rows and not self._seen:
            self.warnings.append(ColumnWarning(None, f"{self._rows} rows had no columns, so none is stored."))
        schema = pa.schema([(name, self._decide(name)) for name in self._seen])
        path = self._folder / "settled.parquet"
        settled = read_ahead(_conform(batch, schema) for batch in self._batches())
        with closing(settled), closing(RowGroupWriter(path, schema)) as writer:
            for batch in settled:
                writer.add(batch)
        return path

    def abandon(self) -> None:
        if self._head is not None:
            with suppress(OSError, ValueError):
                self._head.close()

    def _prepare(self, name: str, array: pa.Array) -> pa.Array:
        array = from_arrow(array)
        if name not in self._required:
            return array
        cast = cast_exact(array, parse_type(self._required[name]))
        row = pc.index(misfits(array, cast), True).as_py()
        if row >= 0:
            raise SourceError(
                f"Column '{name}', row {self._rows + row + 1}: the value does not fit "
                f"{self._required[name]} exactly. Widen its entry in types:, or correct the value."
            )
        return cast

    def _decide(self, name: str) -> pa.DataType:
        seen = self._seen[name] - {pa.null()}
        if len(seen) == 1 and all(map(is_settled, seen)):
            return seen.pop()
        decision = decide(partial(self._column, name))
        if decision.warning:
            self.warnings.append(ColumnWarning(name, decision.warning))
        return decision.type

    def _column(self, name: str) -> Iterator[pa.Array]:
        return (batch[name] for batch in self._batches(name) if name in batch.schema.names)

    def _batches(self, only: str | None = None) -> Iterator[pa.RecordBatch]:
        if self._head is not None:
            # Declares the head's types even if it has no rows.
            yield empty_batch(self._head.schema)
            with pq.ParquetFile(self._head_path) as head:
                leaves = [i for i, name in enumerate(self._head.schema.names) if only in (None, name)]
                for group in range(head.num_row_groups if leaves else 0):
                    yield from head.reader.read_row_group(group, column_indices=leaves).to_batches()
        yield from self._spool


def _absorbed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch | None:
    """The batch in this schema, if that takes nothing away from a later decision."""
    if batch.schema == schema:
        return batch
    if batch.schema.names != schema.names:
        return None
    for array, target in zip(batch.columns, schema.types, strict=True):
        if array.type not in (target, pa.null()) and not (target == pa.float64() and fits_float(array)):
            return None
    return _conform(batch, schema)


def _conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    present = set(batch.schema.names)
    arrays = [
        cast_exact(batch[field.name], field.type) if field.name in present else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
