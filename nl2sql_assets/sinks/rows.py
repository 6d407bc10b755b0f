"""Getting a batch ready for a table: its types, its stamps and its keys."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.names import parse_type
from nl2sql_assets.columns.spelling import json_values
from nl2sql_assets.databases.column_type import NUMBERS, Unwritable, family_of, misfit, stored_type
from nl2sql_assets.errors import nearest

Columns = dict[str, pa.Array]


def with_types(batch: pa.RecordBatch, types: Mapping[str, str]) -> pa.RecordBatch:
    columns = {}
    for name, given in zip(batch.schema.names, batch.columns, strict=True):
        columns[name] = values = from_arrow(given)
        if name in types:
            columns[name] = cast_exact(values, parse_type(types[name]))
            if (row := pc.index(misfits(values, columns[name]), True).as_py()) >= 0:
                raise misfit(name, row, types[name], "Widen its entry in types:")
    return pa.RecordBatch.from_pydict(columns) if columns else batch


def check_key(columns: Columns, key: Sequence[str]) -> None:
    for name in key:
        if name not in columns:
            raise Unwritable(f"the key '{name}' is not a column of the rows. {nearest(name, columns):.500}")
        if (row := pc.index(cast_exact(columns[name], pa.string()).is_null(), True).as_py()) >= 0:
            raise Unwritable(
                f"the key '{name}' is NULL in row {row + 1} of this page or batch, so no upsert can find that row. "
                "Choose a key that every row has."
            )


def names_beside_stamps(stamps: Mapping[str, str], names: Sequence[str], fold: Callable[[str], str]) -> dict[str, str]:
    """Each column's name in the table. One that is called like a stamp gives way, as node_id_2."""
    taken = set(map(fold, names))
    renamed = {}
    for name in names:
        renamed[name] = name
        number = 1
        while fold(name) in stamps and fold(renamed[name]) in taken:
            number += 1
            renamed[name] = f"{name}_{number}"
    return renamed


def last_of_each_key(rows: pa.RecordBatch, key: Sequence[str]) -> pa.RecordBatch:
    """What writing the rows one by one would leave."""
    if len(rows[key[-1]].unique()) == len(rows):
        return rows
    keys = pa.table({f"key{index}": rows[name] for index, name in enumerate(key)})
    grouped = keys.append_column("row", pa.arange(0, len(rows))).group_by(keys.column_names, use_threads=False)
    last = grouped.aggregate([("row", "max")])["row_max"]
    return rows if len(last) == len(rows) else rows.take(last.combine_chunks().sort())


class KeyRange:
    """The least and greatest value of each key that is a number or a date. Text keys are row data, and stay out."""

    def __init__(self) -> None:
        self._ends: dict[str, list[pa.Scalar]] = {}
        self._left_out: set[str] = set()

    def add(self, name: str, values: pa.Array) -> None:
        kind = stored_type(values)
        if pa.types.is_null(kind) or name in self._left_out:
            return
        ends = self._ends.pop(name, [])
        if not _is_reported(kind):
            self._left_out.add(name)
            return
        ends += [end for end in pc.min_max(cast_exact(values, kind)).values() if end.is_valid]
        if len({_comparable(end.type) for end in ends}) > 1:
            self._left_out.add(name)
        elif ends:
            self._ends[name] = [pick(ends, key=lambda end: end.as_py()) for pick in (min, max)]

    def as_json(self) -> dict[str, Any]:
        return {
            f"{prefix}_{name}": json_values(pa.array([end]))[0]
            for name, ends in self._ends.items()
            for prefix, end in zip(("min", "max"), ends, strict=True)
        }


def _is_reported(kind: pa.DataType) -> bool:
    return family_of(kind) in (*NUMBERS, "date", "timestamp", "timestamptz")


def _comparable(kind: pa.DataType) -> str:
    return "number" if family_of(kind) in NUMBERS else family_of(kind)
