"""Lists as PostgreSQL's array literals. They may come as Arrow lists, as JSON text, or as such literals."""

import json
import re
from collections.abc import Callable
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.spelling import NumberText, as_text, json_text

# A row's shape is its literal with this in place of each item, as in {{%s,%s},{%s,%s}}.
_SLOT = "%s"
_LITERAL = re.compile(r"\s*((?:\[-?\d+:-?\d+\])+=)?(\{.*\})\s*", re.DOTALL)
_LITERAL_ITEM = re.compile(r'"((?:[^"\\]|\\.)*+)"|((?:[^{},"\\\s]|\\.)(?:[^{},"\\]|\\.)*+)', re.DOTALL)


def array_literals(values: pa.Array, held_items: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """NULL where a value is no array, or has an item for which `held_items` gives NULL."""
    shapes, items = _shapes_and_items(values)
    held = held_items(items)
    escaped = pc.replace_substring_regex(as_text(held), r'["\\]', r"\\\0")
    quoted = pc.binary_join_element_wise('"', escaped, '"', "").fill_null("NULL")
    spelled = iter(pc.if_else(misfits(items, held), None, quoted).to_pylist())
    literals: list[str | None] = []
    for shape in shapes:
        own_items = tuple(islice(spelled, (shape or "").count(_SLOT)))
        if shape is None or None in own_items:
            literals.append(None)
        else:
            literals.append(shape % own_items)
    return pa.array(literals, pa.string())


def _shapes_and_items(values: pa.Array) -> tuple[list[str | None], pa.Array]:
    shapes: list[str | None] = []
    if pa.types.is_list(values.type):
        for length in values.value_lengths().to_pylist():
            shapes.append(None if length is None else _braced([_SLOT] * length))
        return shapes, values.flatten()
    items: list[str | None] = []
    for text in cast_exact(values, pa.string()).to_pylist():
        own_items: list[str | None] = []
        shapes.append(_text_shape(text, own_items))
        if shapes[-1] is not None:
            items += own_items
    return shapes, pa.array(items, pa.string())


def _text_shape(text: str | None, items: list[str | None]) -> str | None:
    """Appends the items that it finds. None: the text is no array."""
    if text is None:
        return None
    if literal := _LITERAL.fullmatch(text):
        shape = _LITERAL_ITEM.sub(lambda found: _take_literal_item(found, items), literal[2])
        is_whole = re.fullmatch(rf"([{{}},\s]|{_SLOT})*+", shape) and shape.count(_SLOT) == len(items)
        return (literal[1] or "") + shape if is_whole else None
    try:
        parsed = json.loads(text, parse_int=NumberText, parse_float=NumberText)
        return _list_shape(parsed, items) if isinstance(parsed, list) else None
    except (ValueError, RecursionError):
        return None


def _take_literal_item(found: re.Match[str], items: list[str | None]) -> str:
    text, unquoted = found.groups()
    if unquoted is not None:
        text = unquoted.rstrip()
    is_null = unquoted is not None and text.upper() == "NULL"
    items.append(None if is_null else re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL))
    return _SLOT


def _list_shape(value: object, items: list[str | None]) -> str:
    if isinstance(value, list):
        parts = [_list_shape(part, items) for part in value]
        if len(set(parts)) > 1 or "{}" in parts:
            raise ValueError("An array is rectangular, and has no empty array inside.")
        return _braced(parts)
    if value is None:
        items.append(None)
    elif isinstance(value, str):
        # Raises for half a surrogate pair.
        items.append(value.encode().decode())
    else:
        items.append(json_text(value))
    return _SLOT


def _braced(parts: list[str]) -> str:
    return "{" + ",".join(parts) + "}"
