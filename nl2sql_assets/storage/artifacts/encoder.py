"""From a stream of batches to one Parquet file, under the type rule."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.doubts import in_doubt, may_be_matched
from nl2sql_assets.columns.intake import empty_batch, from_arrow, from_python
from nl2sql_assets.columns.names import ColumnWarning, parse_type, type_name, unique_names
from nl2sql_assets.columns.origins import Origin, marked, origin_of
from nl2sql_assets.columns.rule import decide, fits_float
from nl2sql_assets.columns.variants import is_settled
from nl2sql_assets.columns.zones import has_no_zone, is_instant
from nl2sql_assets.errors import Misfit, QueryError, nearest
from nl2sql_assets.storage.artifacts.row_groups import RowGroupWriter
from nl2sql_assets.storage.artifacts.sizes import bounded
from nl2sql_assets.storage.artifacts.spool import Spool
from nl2sql_assets.streaming.background import read_ahead
from nl2sql_assets.streaming.stopping import raise_if_stopped

# With these keys, libraries describe their own types, which we do not store.
_LIBRARY_METADATA = (b"ARROW:", b"PARQUET:", b"_PL_")


class Encoder:
    """Writes Parquet straight away for as long as all batches have one storable schema.

    From the first batch that differs, batches are spooled as they came. Types are then decided once, over
    all values, so no value passes through a type that a later batch would have ruled out.

    A field's metadata says what the column was in its database. It is stored unless the column's type changes.
    """

    def __init__(self, folder: Path, types: Mapping[str, str]) -> None:
        self.warnings: list[ColumnWarning] = []
        self._folder = folder
        self._required = types
        self._head: RowGroupWriter | None = None
        self._head_path = folder / "head.parquet"
        self._spool = Spool(folder / "spool.arrows")
        self._seen: dict[str, set[pa.DataType]] = {}
        self._source_fields: dict[str, pa.Field] = {}
        self._declared_decimals: set[str] = set()
        self._rows = 0

    def add(self, batch: pa.RecordBatch) -> None:
        raise_if_stopped()
        batch = self._prepared(batch)
        self._rows += batch.num_rows
        if self._head is None and not self._spool and batch.num_columns and all(map(is_settled, batch.schema.types)):
            self._head = RowGroupWriter(self._head_path, self._schema(batch.schema.types))
        if self._head is None or self._spool or (absorbed := _absorbed(batch, self._head.schema)) is None:
            self._spool.add(batch)
        else:
            self._head.add(absorbed)

    def finish(self) -> Path:
        if self._head is not None:
            self._head.close()
        for name in self._required.keys() - self._seen.keys():
            raise QueryError(f"types: names '{name}', which is not a column. {nearest(name, self._seen)}")
        if self._head is not None and not self._spool:
            schema = self._schema(self._head.schema.types)
            if schema.equals(self._head.schema, check_metadata=True):
                return self._head_path
        if self._rows and not self._seen:
            self.warnings.append(
                ColumnWarning("empty_rows", None, f"{self._rows} rows had no columns, so none is stored.")
            )
        schema = self._schema([self._decide(name) for name in self._seen])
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

    def _prepared(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with unique names, in storable types or variants."""
        if not batch.num_columns:
            return batch
        names, renamed = unique_names(batch.schema.names)
        self.warnings += [warning for warning in renamed if warning not in self.warnings]
        arrays = []
        for name, field, column in zip(names, batch.schema, batch.columns, strict=True):
            array = from_arrow(column)
            if origin_of(field) == Origin.DECLARED_DECIMAL:
                field = field.remove_metadata()
                self._declared_decimals.add(name)
                is_other = self._required.get(name, type_name(array.type)) != type_name(array.type)
                array = _as_sqlite_holds(array) if is_other else array
            if self._required.get(name, "text") != "text" and not may_be_matched(origin_of(field)):
                raise QueryError(in_doubt(name, origin_of(field)))
            self._note_source(pa.field(name, array.type, metadata=_own_metadata(field)))
            array = self._as_required(name, array)
            self._seen.setdefault(name, set()).add(array.type)
            arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, names)

    def _note_source(self, field: pa.Field) -> None:
        """Keeps a column's metadata for as long as all its batches with a type agree on type and metadata."""
        known = self._source_fields.get(field.name)
        if known is None or known.type == pa.null():
            self._source_fields[field.name] = field
        elif field.type != pa.null() and not field.equals(known, check_metadata=True):
            self._source_fields[field.name] = known.remove_metadata()

    def _schema(self, types: list[pa.DataType]) -> pa.Schema:
        fields = []
        for source, stored_type in zip(self._source_fields.values(), types, strict=True):
            field = source if source.type == stored_type else pa.field(source.name, stored_type)
            # Its source will compare a watermark with the clock times.
            fields.append(
                marked(field, Origin.STORED_TIME) if has_no_zone(source.type) and is_instant(stored_type) else field
            )
        return pa.schema(fields)

    def _as_required(self, name: str, array: pa.Array) -> pa.Array:
        if name not in self._required:
            return array
        cast = cast_exact(array, parse_type(self._required[name]))
        row = pc.index(misfits(array, cast), True).as_py()
        if row >= 0:
            misfit = Misfit(
                f"Column '{name}', row {self._rows + row + 1}: the value does not fit "
                f"{self._required[name]} exactly. Widen its entry in types:, or correct the value."
            )
            misfit.column, misfit.wanted = name, self._required[name]
            raise misfit
        return cast

    def _decide(self, name: str) -> pa.DataType:
        seen = self._seen[name] - {pa.null()}
        if len(seen) == 1 and all(map(is_settled, seen)):
            return seen.pop()
        decision = decide(partial(self._column, name))
        if decision.warning:
            self.warnings.append(ColumnWarning("stored_as_text", name, decision.warning))
        if decision.loses_order:
            self._source_fields[name] = marked(pa.field(name, decision.type), Origin.NOT_IN_ORDER)
        return decision.type

    def _column(self, name: str) -> Iterator[pa.Array]:
        return (batch[name] for batch in self._batches(name) if name in batch.schema.names)

    def _batches(self, only: str | None = None) -> Iterator[pa.RecordBatch]:
        """If a value does not fit a column's declared decimal, the declaration counts for none."""
        undeclared = [name for name in self._declared_decimals if len(self._seen[name]) > 1]
        for batch in self._as_added(only):
            for name in set(undeclared) & set(batch.schema.names):
                batch = batch.set_column(batch.schema.get_field_index(name), name, _as_sqlite_holds(batch[name]))
            yield batch

    def _as_added(self, only: str | None) -> Iterator[pa.RecordBatch]:
        if self._head is not None:
            # Declares the head's types even if it has no rows.
            yield empty_batch(self._head.schema)
            with pq.ParquetFile(self._head_path) as head:
                leaves = [i for i, name in enumerate(self._head.schema.names) if only in (None, name)]
                for group in range(head.num_row_groups if leaves else 0):
                    raise_if_stopped()
                    for batch in head.reader.read_row_group(group, column_indices=leaves).to_batches():
                        yield from bounded(batch)
        yield from self._spool


def _as_sqlite_holds(values: pa.Array) -> pa.Array:
    if not pa.types.is_decimal(values.type):
        return values
    return from_python(
        [each if each is None else int(each) if each == int(each) else float(each) for each in values.to_pylist()]
    )


def _own_metadata(field: pa.Field) -> dict[bytes, bytes] | None:
    metadata = field.metadata or {}
    return {key: value for key, value in metadata.items() if not key.startswith(_LIBRARY_METADATA)} or None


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
