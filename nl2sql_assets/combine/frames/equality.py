"""When values of two columns are the same value, however their databases spell them."""

import polars as pl
import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning, type_name
from nl2sql_assets.columns.origins import UUID_TEXT, Origin
from nl2sql_assets.combine.frames.inputs import InputColumn
from nl2sql_assets.combine.frames.widen import common_type, unknown

Pair = tuple[pl.Expr, pl.Expr]


def is_plain(left: InputColumn, right: InputColumn) -> bool:
    """Whether the stored values can be compared as they are."""
    return left.dtype == right.dtype and not {left.origin, right.origin} & {Origin.PADDED, Origin.UUID}


def join_keys(left: InputColumn, right: InputColumn, warnings: list[ColumnWarning]) -> Pair:
    """Both in one type. A value that cannot equal any of the other side's is NULL."""
    if not left.source.has_rows:
        return unknown(left).cast(pl.Boolean), unknown(right).cast(pl.Boolean)
    left, right = _by_value(left, right), _by_value(right, left)
    if alike := _in_common_type(left, right):
        return alike
    strict, loose = _strict_first(left, right)
    target = strict.arrow_type
    fitted = _fitted(loose, target)
    if count := loose.count(loose.expr.is_not_null() & fitted.expr.is_null()):
        values = "1 value" if count == 1 else f"{count} values"
        message = (
            f"{values} of the key {loose.source.name}.{loose.name} cannot be {type_name(target)}, so matched nothing."
        )
        warnings.append(ColumnWarning(left.name, message))
    elif _gains_zone(loose, target):
        message = f"The key {loose.source.name}.{loose.name} has no time zone, and was taken as UTC."
        warnings.append(ColumnWarning(left.name, message))
    kept = strict.cast(target).expr
    return (kept, fitted.expr) if strict is left else (fitted.expr, kept)


def comparable(left: InputColumn, right: InputColumn, warnings: list[ColumnWarning]) -> Pair:
    """Both in one type, equal where a join would match them, and NULL only where they were."""
    if not left.source.has_rows:
        return join_keys(left, right, warnings)
    left, right = _by_value(left, right), _by_value(right, left)
    if alike := _in_common_type(left, right):
        return alike
    strict, loose = _strict_first(left, right)
    if _gains_zone(loose, strict.arrow_type):
        message = f"{loose.source.name}.{loose.name} has no time zone, and was taken as UTC."
        warnings.append(ColumnWarning(left.name, message))
    kept = strict.cast(pa.string()).expr
    fitted = pl.coalesce(_fitted(loose, strict.arrow_type).cast(pa.string()).expr, loose.cast(pa.string()).expr)
    return (kept, fitted) if strict is left else (fitted, kept)


def _by_value(column: InputColumn, other: InputColumn) -> InputColumn:
    """Without what is no part of its values: padding, a uuid's spelling, and a real's false last digits."""
    if column.dtype == pl.Float32 and other.dtype != pl.Float32:
        return column.cast(pa.float64())
    if column.dtype == pl.Binary and other.origin == Origin.UUID:
        column = column.becoming(column.expr.bin.encode("hex"), pl.String())
    if column.dtype != pl.String:
        return column
    text = column.expr
    if column.origin == Origin.PADDED:
        text = text.str.strip_chars_end(" ")
    elif other.origin == Origin.PADDED and other.dtype == pl.String:
        # Text of just the padded width is a copy of such a column, perhaps from before columns were marked.
        text = pl.when(text.str.len_chars().is_in(_widths(other))).then(text.str.strip_chars_end(" ")).otherwise(text)
    if Origin.UUID in (column.origin, other.origin):
        usual = text.str.replace(UUID_TEXT, "${1}-${2}-${3}-${4}-${5}").str.to_lowercase()
        text = pl.when(text.str.contains(UUID_TEXT)).then(usual).otherwise(text)
    return column.becoming(text)


def _widths(padded: InputColumn) -> list[int]:
    widths = padded.source.frame.filter(padded.expr.str.ends_with(" ")).select(padded.expr.str.len_chars())
    return widths.unique().collect(engine="streaming").to_series().to_list()


def _in_common_type(left: InputColumn, right: InputColumn) -> Pair | None:
    if left.dtype == right.dtype:
        return left.expr, right.expr
    decision = common_type([left, right])
    if decision.warning:
        return None
    return left.cast(decision.type).expr, right.cast(decision.type).expr


def _strict_first(left: InputColumn, right: InputColumn) -> tuple[InputColumn, InputColumn]:
    """Where no type holds both sides, the stricter one wins, and the other's values count where they fit it."""
    if _strictness(left.arrow_type) >= _strictness(right.arrow_type):
        return left, right
    return right, left


def _strictness(kind: pa.DataType) -> int:
    if pa.types.is_string(kind):
        return 0
    if pa.types.is_floating(kind):
        return 1
    return 3 if getattr(kind, "tz", None) or pa.types.is_boolean(kind) else 2


def _fitted(loose: InputColumn, target: pa.DataType) -> InputColumn:
    fitted = loose.cast(target)
    if pa.types.is_integer(target) and loose.dtype == pl.String:
        # '007' and '7' are two keys, so only the second is the number.
        return fitted.becoming(pl.when(fitted.expr.cast(pl.String) == loose.expr).then(fitted.expr))
    return fitted


def _gains_zone(loose: InputColumn, target: pa.DataType) -> bool:
    return bool(getattr(target, "tz", None)) and loose.dtype != pl.String
