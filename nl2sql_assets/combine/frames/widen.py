"""The type rule, applied to columns whose values go into one column."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import UUID_TEXT, Origin
from nl2sql_assets.columns.rule import Decision, decide
from nl2sql_assets.combine.frames.inputs import InputColumn


class Widened(NamedTuple):
    exprs: list[pl.Expr]
    origin: Origin | None = None


def common_type(columns: Sequence[InputColumn]) -> Decision:
    """Reads the columns' values, so ask only when their types differ."""
    return decide(lambda: (array for each in columns for array in each.arrays()))


def widened(columns: Sequence[InputColumn], warnings: list[ColumnWarning]) -> Widened:
    """Each column in the one type that holds the values of all."""
    dtypes = {each.dtype for each in columns}
    if len(dtypes) > 1 and not columns[0].source.has_rows:
        return Widened([unknown(each) for each in columns])
    dtypes -= {pl.Null()}
    if dtypes == {pl.String()}:
        return _texts([each.cast(pa.string()) for each in columns])
    if len(dtypes) <= 1:
        origins = {each.origin for each in columns if each.dtype != pl.Null}
        exprs = [each.expr.cast(next(iter(dtypes), pl.Null())) for each in columns]
        return Widened(exprs, origins.pop() if len(origins) == 1 else None)
    if all(each.dtype in (pl.Boolean, pl.Null) or each.origin == Origin.BOOLEAN for each in columns):
        columns = with_booleans_alike(columns)
    decision = common_type(columns)
    if decision.warning:
        warnings.append(ColumnWarning(columns[0].name, decision.warning))
    return Widened([each.cast(decision.type).expr for each in columns])


def unknown(column: InputColumn) -> pl.Expr:
    """Stands for a column whose type only the rows can decide."""
    return pl.repeat(None, pl.len(), dtype=pl.Null).alias(column.name)


def with_booleans_alike(columns: Sequence[InputColumn]) -> list[InputColumn]:
    """Beside booleans, numbers that are all 0 or 1 become booleans. Beside other numbers, booleans become 0 and 1."""
    numbers = [each for each in columns if each.dtype.is_numeric()]
    if not numbers or not any(each.dtype == pl.Boolean for each in columns) or not columns[0].source.has_rows:
        return list(columns)
    if any(each.count((each.expr != 0) & (each.expr != 1)) for each in numbers):
        return [each.cast(pa.int64()) if each.dtype == pl.Boolean else each for each in columns]
    return [each.becoming(each.expr == 1, pl.Boolean()) if each in numbers else each for each in columns]


def _texts(columns: Sequence[InputColumn]) -> Widened:
    """A mark goes on if it is true of every value."""
    exprs = [each.expr for each in columns]
    origins = {each.origin for each in columns}
    if Origin.UUID in origins:
        others = [each for each in columns if each.origin != Origin.UUID]
        if not any(each.count(~each.expr.str.contains(UUID_TEXT)) for each in others):
            return Widened(exprs, Origin.UUID)
    if Origin.PADDED not in origins:
        return Widened(exprs)
    others = [each for each in columns if each.origin != Origin.PADDED]
    if not any(each.count(each.expr.str.ends_with(" ")) for each in others):
        return Widened(exprs, Origin.PADDED)
    # One column cannot tell padding from spaces that count, so the padding goes.
    return Widened([each.expr if each in others else each.expr.str.strip_chars_end(" ") for each in columns])
