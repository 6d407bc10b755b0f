"""A loop's items, and the column that `loop.column` makes of them."""

import re
from collections.abc import Callable, Collection
from itertools import chain, count
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.origins import marked
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.sources.http.templates import Scope, names_read, render, values_read
from nl2sql_assets.sources.http.values import Problem, as_written, kind_of
from nl2sql_assets.sources.protocol import Reading
from nl2sql_assets.sources.records import as_objects, to_batch

_TESTS_A_VALUE = re.compile(r"\{[{%][^}]*\b(if|or|default)\b")


def input_names(query: SubQuery) -> set[str]:
    """The names under which templates see the values of inputs."""
    names = set(query.inputs)
    if query.loop and names & names_read(query.loop.items):
        names.add(query.loop.iterator)
    return names


def loop_items(query: SubQuery, scope: Scope) -> list[Any]:
    """A sub-query without a loop has one item, which nothing can read."""
    if query.loop is None:
        return [None]
    items = render(query.loop.items, scope)
    if not isinstance(items, list):
        raise Problem(f"loop.in gave {kind_of(items)}, not a list. Correct it.")
    return items


def sends_an_empty_list(reading: Reading) -> bool:
    """Whether the call filters by an input or a fixed parameter that has no values. An API would then give all it has.

    A template that tests the list has seen to that itself.
    """
    http = reading.query.http
    assert http is not None
    empty: set[tuple[str, str | None]] = {(name, None) for name, keys in reading.inputs.items() if not len(keys.values)}
    empty |= {("parameters", name) for name, value in reading.datasource.tenant_parameters.items() if value == []}
    parts = [http.path, *http.params.values(), *http.headers.values(), http.content] if empty else []
    return any(values_read(part) & empty and not _TESTS_A_VALUE.search(str(part)) for part in parts)


class ItemColumn:
    """Adds the item to records, and makes batches of them. Without `loop.column`, it adds nothing."""

    def __init__(self, reading: Reading, scope: Scope, items: list[Any]) -> None:
        loop = reading.query.loop
        self._name = loop.column if loop else None
        self.names = [self._name] if self._name else []
        self._first_item = items[0] if items else None
        self._field = _input_field(reading, scope, items)
        # The column of each key that a record has had.
        self._columns: dict[str, str] = {}

    def added(self, item: Any, records: list[Any], warn: Callable[[str], None]) -> list[Any]:
        if self._name is None:
            return records
        records = as_objects(records)
        keys = dict.fromkeys(chain.from_iterable(records))
        self._name_columns(keys, warn)
        if any(self._columns[key] != key for key in keys):
            records = [{self._columns[key]: value for key, value in record.items()} for record in records]
        own = {self._name: as_written(item)}
        return [own | record for record in records]

    def to_batch(self, records: list[Any]) -> pa.RecordBatch:
        return to_batch(records, self._field)

    def empty_batch(self, names: Collection[str]) -> pa.RecordBatch:
        """Columns with no rows. The item's has its type even so."""
        if self._name not in names:
            return pa.RecordBatch.from_pydict({name: pa.nulls(0) for name in names})
        return self.to_batch([dict.fromkeys(names) | {self._name: as_written(self._first_item)}])[:0]

    def _name_columns(self, keys: Collection[str], warn: Callable[[str], None]) -> None:
        """A key keeps its name, unless the item or a key that was moved earlier has it."""
        new_keys = [key for key in keys if key not in self._columns]
        if not new_keys:
            return
        taken = {self._name, *self._columns.values()}
        for key in new_keys:
            column = key
            if key in taken:
                spares = (f"{key}_{number}" for number in count(2))
                column = next(spare for spare in spares if spare not in taken and spare not in keys)
                warn(f"because of loop.column, the records' own '{key}' is in the column '{column}'.")
            self._columns[key] = column


def _input_field(reading: Reading, scope: Scope, items: list[Any]) -> pa.Field | None:
    """The item's column with an input's type, if all items are values of that input."""
    loop = reading.query.loop
    if loop is None or loop.column is None:
        return None
    for name in sorted(names_read(loop.items) & reading.inputs.keys()):
        if _are_among(items, scope[name]):
            keys = reading.inputs[name]
            return marked(pa.field(loop.column, keys.plain().type), keys.origin)
    return None


def _are_among(items: list[Any], values: list[Any]) -> bool:
    # By identity: an equal value that a template has computed may be of another type.
    return set(map(id, items)) <= set(map(id, values))
