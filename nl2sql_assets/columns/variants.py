"""Columns whose stored type is still open.

A source never widens a value, because a later batch may call for yet another type. Where one Arrow type
cannot hold a batch as it came, the source hands on a variant: a struct with one part per kind of value, of
which each row sets at most one.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

# Parts that hold text with a meaning of its own. A part with any other name holds plain values.
NUMBER = "number"  # a decimal number of any size and scale
JSON = "json"  # a nested value
UNFIT = "unfit"  # a value that its declared type cannot hold, such as the date 'infinity'
SPELLING = "spelling"  # the source's text for every row, used if the column ends up as text

_PREFIX = "nl2sql.variant:"
Kind: TypeAlias = pa.DataType | str


def variant(parts: Mapping[str, pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(list(parts.values()), [_PREFIX + name for name in parts])


def is_variant(arrow_type: pa.DataType) -> bool:
    return pa.types.is_struct(arrow_type) and len(arrow_type) > 0 and arrow_type[0].name.startswith(_PREFIX)


def is_settled(arrow_type: pa.DataType) -> bool:
    """Whether the type can be stored as it is."""
    return is_settled(arrow_type.value_type) if pa.types.is_list(arrow_type) else not is_variant(arrow_type)


def parts(array: pa.Array) -> Iterator[tuple[Kind, pa.Array]]:
    """Each kind of value in the column, as an array of the column's length."""
    if not is_variant(array.type):
        yield array.type, array
        return
    for field, part in zip(array.type, array.flatten(), strict=True):
        name = field.name.removeprefix(_PREFIX)
        if name in (NUMBER, JSON, UNFIT):
            yield name, part
        elif name != SPELLING:
            yield from parts(part)


def spelling(array: pa.Array) -> pa.Array | None:
    name = _PREFIX + SPELLING
    return array.field(name) if is_variant(array.type) and array.type.get_field_index(name) >= 0 else None


def has_values(array: pa.Array) -> bool:
    return bool(array.null_count < len(array))


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Lists of the same shape, around a replacement for `lists.flatten()`."""
    lengths = lists.value_lengths().fill_null(0).cast(pa.int32())
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum_checked(lengths)])
    return pa.ListArray.from_arrays(offsets, items, mask=lists.is_null())
