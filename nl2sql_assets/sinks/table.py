"""One table: creating it, changing it so that a batch fits, and writing the batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from nl2sql_assets.databases.column_type import NUMBERS, ColumnType, Refusal, stored_type
from nl2sql_assets.databases.fitting import fit
from nl2sql_assets.databases.writer import Layout, TableName, TableWriter
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.sinks.rows import Columns, check_key, clear_of, last_of_each_key, misfit

_TENANT = "tenant_id"
# As one of an index of this many columns, a stamp gets the 128 characters that an id may have.
_STAMP_KEY_COLUMNS = 6


@dataclass
class _Change:
    """The rows as they will be written, and what the table needs first. Names are the table's."""

    values: Columns = field(default_factory=dict)
    added: dict[str, ColumnType] = field(default_factory=dict)
    widened: dict[str, ColumnType] = field(default_factory=dict)
    key: list[str] = field(default_factory=list)
    needs_index: bool = False


class SinkTable:
    def __init__(self, name: TableName, stamps: Mapping[str, str]) -> None:
        self.name = name
        self._stamps = stamps
        self._layout = Layout({}, [])
        self._written: dict[str, None] = {}

    def delete_own_rows(self, writer: TableWriter) -> None:
        """Remove what an earlier attempt at this node appended."""
        self._check_names(writer, [])
        if self._stamps.keys() <= set(map(writer.fold, writer.layout(self.name).columns)):
            writer.delete(self.name, self._stamps)

    def write(self, writer: TableWriter, sink: Sink, columns: Columns, rows: int, added: list[str]) -> None:
        """One transaction for the rows, after one for any change to the table. New columns go on `added`."""
        stamps = self._stamps if sink.stamp else {}
        key = [name for name in sink.key if name in columns or name not in stamps] if sink.mode == "upsert" else []
        if rows:
            check_key(columns, key)
        elif not all(name in columns and stored_type(columns[name]) != pa.null() for name in key):
            # Nothing says yet what type the key has.
            return
        renamed = clear_of(stamps, list(columns), writer.fold)
        columns = {renamed[name]: values for name, values in columns.items()}
        columns |= {name: pa.repeat(value, rows) for name, value in stamps.items()}
        key = [_TENANT] * (sink.stamp and sink.mode == "upsert") + [renamed[name] for name in key]
        self._check_names(writer, list(columns))
        if not self._layout.columns:
            self._layout = writer.layout(self.name)
        change = self._plan(writer, sink, columns, key)
        if change.added or change.widened or change.needs_index:
            with writer.changing(self.name):
                # Another run may have got there first.
                self._layout = writer.layout(self.name)
                change = self._plan(writer, sink, columns, key)
                self._apply(writer, change)
            added += change.added
            self._layout = writer.layout(self.name)
        if rows:
            self._insert(writer, change, rows)

    def _check_names(self, writer: TableWriter, names: Sequence[str]) -> None:
        for name in (*filter(None, [self.name.schema]), self.name.name, *names):
            if not writer.holds_name(name):
                raise Refusal(
                    f"the database cannot hold the name {name!r:.100}: "
                    "it is empty, too long or has a sign that names cannot have. Rename it."
                )
        by_folded: dict[str, str] = {}
        for name in names:
            if (other := by_folded.setdefault(writer.fold(name), name)) != name:
                raise Refusal(
                    f"the columns {other!r:.100} and {name!r:.100} are one name to this database. Rename one."
                )

    def _plan(self, writer: TableWriter, sink: Sink, columns: Columns, key: Sequence[str]) -> _Change:
        existing = self._layout.columns
        if not existing and not sink.stamp:
            raise Refusal("it does not exist, and stamp: false serves only an existing table. Create it.")
        known = {writer.fold(name): name for name in existing}
        change = _Change(key=[known.get(writer.fold(name), name) for name in key])
        change.needs_index = bool(key) and frozenset(change.key) not in self._layout.unique_keys
        for given, values in columns.items():
            name = known.get(writer.fold(given), given)
            column = existing.get(name)
            if column is None:
                kind = stored_type(values)
                if pa.types.is_null(kind):
                    # The column waits for a value that shows its type.
                    continue
                is_stamp = sink.stamp and name in self._stamps
                in_index = _STAMP_KEY_COLUMNS if is_stamp else len(key) * (name in key)
                column = change.added[name] = writer.type_for(kind, in_index)
            change.values[name] = self._fitted(writer, name, values, column, change)
        return change

    def _fitted(
        self, writer: TableWriter, name: str, values: pa.Array, column: ColumnType, change: _Change
    ) -> pa.Array:
        held, row = fit(values, column)
        if row is None:
            return held
        for wider in writer.wider(column, values) if column.family in NUMBERS else ():
            held, row = fit(values, wider)
            if row is None:
                (change.added if name in change.added else change.widened)[name] = wider
                return held
        raise misfit(name, row, column.declaration, "Set its type in types: or in the table")

    def _apply(self, writer: TableWriter, change: _Change) -> None:
        if self._layout.columns:
            for name, column in change.added.items():
                writer.add_column(self.name, name, column)
        else:
            writer.create(self.name, change.added)
        for name, column in change.widened.items():
            writer.widen(self.name, name, column)
        if change.needs_index:
            writer.add_index(self.name, change.key, unique=True)
        elif not change.key and self._stamps.keys() <= change.added.keys():
            # Every attempt looks for its own earlier rows.
            writer.add_index(self.name, list(self._stamps), unique=False)

    def _insert(self, writer: TableWriter, change: _Change, rows: int) -> None:
        values = change.values
        if change.key:
            # A key that this page's records leave out is NULL, just as if only some of them left it out.
            self._written |= dict.fromkeys(values)
            values = {name: values.get(name, pa.nulls(rows, pa.string())) for name in self._written}
        batch = pa.RecordBatch.from_pydict(values)
        with writer.transaction():
            writer.insert(
                self.name, last_of_each_key(batch, change.key) if change.key else batch, change.key, self._layout
            )
