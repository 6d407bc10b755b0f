"""DuckDB expressions that spell a stored value as a page does, so that a search finds what is shown."""

import pyarrow as pa

_DIGITS = "0123456789"


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def spelled(value: str, kind: pa.DataType) -> str:
    """`value` is an expression of ours, never a user's text."""
    if is_text(kind):
        return value
    if is_bytes(kind):
        return f"to_base64({value})"
    if is_list(kind):
        items = f"list_transform({value}, lambda item: coalesce({_as_json('item', kind.value_type)}, 'null'))"
        return f"'[' || array_to_string({items}, ',') || ']'"
    if pa.types.is_floating(kind):
        return _float(value, kind)
    if pa.types.is_timestamp(kind):
        return _clock(value, kind, "%Y-%m-%dT%H:%M:%S") + (" || '+00:00'" if kind.tz else "")
    if pa.types.is_time(kind):
        return _clock(value, kind, "%H:%M:%S")
    if pa.types.is_decimal(kind) and kind.precision == kind.scale:
        # DuckDB leaves out the zero of 0.5 here.
        return f"replace({value}::VARCHAR, '.', '0.')"
    return f"{value}::VARCHAR"


def may_contain(kind: pa.DataType, text: str) -> bool:
    """Spelling millions of numbers is slow, and needless when a word is looked for."""
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        alphabet = _DIGITS + "-."
    elif pa.types.is_floating(kind):
        alphabet = _DIGITS + "-.+einfinitynan"
    elif pa.types.is_temporal(kind):
        alphabet = _DIGITS + "-.+:t"
    else:
        return not pa.types.is_null(kind)
    return set(text.lower()) <= set(alphabet)


def _as_json(item: str, kind: pa.DataType) -> str:
    text = spelled(item, kind)
    quoted = f"to_json({text})::VARCHAR"
    if pa.types.is_floating(kind):
        return f"CASE WHEN isfinite({item}) THEN {text} ELSE {quoted} END"
    if is_list(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return text
    return quoted


def _float(value: str, kind: pa.DataType) -> str:
    # By way of text, so that the float32 0.1 is 0.1 and not 0.10000000149011612.
    double = f"{value}::VARCHAR::DOUBLE" if kind == pa.float32() else value
    infinity = f"if({value} > 0, 'Infinity', '-Infinity')"
    return f"CASE WHEN isnan({value}) THEN 'NaN' WHEN isinf({value}) THEN {infinity} ELSE {double}::VARCHAR END"


def _clock(value: str, kind: pa.DataType, pattern: str) -> str:
    if kind.unit == "ns":
        return f"replace(strftime(make_timestamp_ns(epoch_ns({value})), '{pattern}.%n'), '.000000000', '')"
    return f"replace(strftime(make_timestamp(epoch_us({value})), '{pattern}.%f'), '.000000', '')"
