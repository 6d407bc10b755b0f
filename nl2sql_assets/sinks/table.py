"""One table: creating it, changing it so that the rows fit, and writing them in one transaction."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.databases.column_type import NUMBERS, ColumnType, Unwritable, misfit, stored_type
from nl2sql_assets.databases.fitting import fit
from nl2sql_assets.databases.writer import Layout, TableName, TableWriter, Upsert
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.sinks.rows import Columns, check_key, last_of_each_key, names_beside_stamps

_TENANT = "tenant_id"
# MySQL divides an index's length among its columns. Counting this many gives a stamp the 128 characters of an id.
_STAMP_KEY_COLUMNS = 6


@dataclass
class _Change:
    """The rows as they will be written, and what the table needs first. Names are the table's."""

    values: Columns = field(default_factory=dict)
    added: dict[str, ColumnType] = field(default_factory=dict)
    widened: dict[str, ColumnType] = field(default_factory=dict)
    key: list[str] = field(default_factory=list)
    needs_index: bool = False


class Part(NamedTuple):
    """One batch of one node."""

    sink: Sink
    stamps: Mapping[str, str]
    columns: Columns
    rows: int


class _NeedsChange(Exception):
    def __init__(self, part: Part) -> None:
        self.part = part


class SinkTable:
    def __init__(self, name: TableName) -> None:
        self.name = name
        self._layout = Layout()
        # By node, the columns that it has upserted so far.
        self._written: dict[str, dict[str, None]] = defaultdict(dict)

    def delete(self, writer: TableWriter, stamps: Mapping[str, str]) -> None:
        self._check_names(writer, [])
        self._read_layout(writer)
        with writer.transaction():
            self._delete(writer, stamps)

    def write(
        self, writer: TableWriter, parts: Callable[[], Iterable[Part]], replaced: Sequence[Mapping[str, str]]
    ) -> list[str]:
        """Deletes the rows with the `replaced` stamps, and writes the parts. Returns the columns that it added.

        MySQL commits when a table is changed. So a part that needs a change ends the transaction, which starts again.
        """
        self._check_names(writer, [])
        if not self._layout.columns:
            self._read_layout(writer)
        added: list[str] = []
        while True:
            try:
                with writer.transaction():
                    for stamps in replaced:
                        self._delete(writer, stamps)
                    for part in parts():
                        self._write(writer, part)
                return added
            except _NeedsChange as needs:
                with writer.changing(self.name):
                    # Another run may have got there first.
                    self._layout = writer.layout(self.name)
                    change = self._plan(writer, needs.part)
                    self._apply(writer, change, needs.part.stamps)
                added += change.added
                self._read_layout(writer)

    def _delete(self, writer: TableWriter, stamps: Mapping[str, str]) -> None:
        known = {writer.fold(name): name for name in self._layout.columns}
        if not stamps.keys() <= known.keys():
            return
        matching = {known[name]: value for name, value in stamps.items()}
        # Else no row can be ours, and the database would take the tenant '007' for the number 7.
        if all(fit(pa.array([value]), self._layout.columns[name]).misfit is None for name, value in matching.items()):
            writer.delete(self.name, matching, self._layout)

    def _write(self, writer: TableWriter, part: Part) -> None:
        key = _key_of(part)
        if part.rows:
            check_key(part.columns, key)
        elif not all(name in part.columns and stored_type(part.columns[name]) != pa.null() for name in key):
            # Nothing says yet what type the key has.
            return
        change = self._plan(writer, part)
        if change.added or change.widened or change.needs_index:
            raise _NeedsChange(part)
        if part.rows and change.key:
            self._upsert(writer, change, part)
        elif part.rows:
            writer.append(self.name, pa.RecordBatch.from_pydict(change.values), self._layout)

    def _read_layout(self, writer: TableWriter) -> None:
        self._layout = writer.layout(self.name)
        if self._layout.needs_identity:
            with writer.changing(self.name):
                if writer.layout(self.name).needs_identity:
                    writer.identify_rows(self.name)

    def _check_names(self, writer: TableWriter, names: Sequence[str]) -> None:
        for name in (*filter(None, [self.name.schema]), self.name.name, *names):
            if not writer.holds_name(name):
                raise Unwritable(
                    f"the database cannot hold the name {name!r:.100}: "
                    "it is empty, too long or has a sign that names cannot have. Rename it."
                )
        by_folded: dict[str, str] = {}
        for name in names:
            if (other := by_folded.setdefault(writer.fold(name), name)) != name:
                raise Unwritable(
                    f"the columns {other!r:.100} and {name!r:.100} are one name to this database. Rename one."
                )

    def _plan(self, writer: TableWriter, part: Part) -> _Change:
        sink, existing = part.sink, self._layout.columns
        stamps = part.stamps if sink.stamp else {}
        renamed = names_beside_stamps(stamps, list(part.columns), writer.fold)
        columns = {renamed[name]: values for name, values in part.columns.items()}
        columns |= {name: pa.repeat(value, part.rows) for name, value in stamps.items()}
        key = [renamed[name] for name in _key_of(part)]
        if sink.stamp and sink.mode == "upsert":
            key.insert(0, _TENANT)
        self._check_names(writer, list(columns))
        if not existing and not sink.stamp:
            raise Unwritable("it does not exist, and stamp: false serves only an existing table. Create it.")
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
                in_index = len(key) if name in key else 0
                if name in stamps:
                    in_index = _STAMP_KEY_COLUMNS
                column = change.added[name] = writer.type_for(kind, in_index)
            change.values[name] = self._fitted(writer, name, values, column, change)
        return change

    def _fitted(
        self, writer: TableWriter, name: str, values: pa.Array, column: ColumnType, change: _Change
    ) -> pa.Array:
        fitted = fit(values, column)
        if fitted.misfit is None:
            return fitted.values
        wider_types = writer.wider(column, values) if column.family in NUMBERS else []
        row = fitted.misfit
        for wider in wider_types:
            fitted = fit(values, wider)
            if fitted.misfit is None:
                changed = change.added if name in change.added else change.widened
                changed[name] = wider
                return fitted.values
            row = fitted.misfit
        remedy = "Set its type in types: or in the table"
        if fitted.rule:
            remedy = f"{fitted.rule}. Change the column's type"
        raise misfit(name, row, column.declaration, remedy)

    def _apply(self, writer: TableWriter, change: _Change, stamps: Mapping[str, str]) -> None:
        if self._layout.columns:
            for name, column in change.added.items():
                writer.add_column(self.name, name, column)
        else:
            writer.create(self.name, change.added)
        for name, column in change.widened.items():
            writer.widen(self.name, name, column)
        if change.needs_index:
            writer.add_index(self.name, change.key, unique=True)
        elif not change.key and stamps.keys() <= change.added.keys():
            # Every attempt looks for its own earlier rows.
            writer.add_index(self.name, list(stamps), unique=False)

    def _upsert(self, writer: TableWriter, change: _Change, part: Part) -> None:
        # A column that this page's records leave out is NULL, just as if only some of them left it out.
        written = self._written[part.stamps["node_id"]]
        written |= dict.fromkeys(change.values)
        values = {name: change.values.get(name, pa.nulls(part.rows, pa.string())) for name in written}
        batch = last_of_each_key(pa.RecordBatch.from_pydict(values), change.key)
        loose = tuple(name for name in change.key if name in self._layout.loose)
        try:
            writer.upsert(Upsert(self.name, tuple(values), tuple(change.key), loose), batch, self._layout)
        except writer.driver_error as error:
            failure = writer.failure(error)
            if loose and failure.duplicate:
                raise self._layout.collision(loose, f"two rows clash in a unique index ({failure.reason})") from None
            raise


def _key_of(part: Part) -> list[str]:
    if part.sink.mode != "upsert":
        return []
    return [name for name in part.sink.key if name in part.columns or not (part.sink.stamp and name in part.stamps)]
