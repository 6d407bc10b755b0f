"""compare: the rows that were added, removed or changed between two inputs."""

from typing import NamedTuple

import polars as pl

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.combine.frames.equality import Pair, comparable, is_plain
from nl2sql_assets.combine.frames.inputs import Input, InputColumn, Output, column
from nl2sql_assets.combine.frames.memory import Budget
from nl2sql_assets.combine.frames.ordered_join import ordered_join
from nl2sql_assets.combine.frames.sides import Side, free_name
from nl2sql_assets.combine.frames.widen import widened, with_booleans_alike
from nl2sql_assets.project.plan import Compare


class _Paired(NamedTuple):
    """A column of both sides as the result shows it, and as it is compared if that is otherwise."""

    shown: Pair
    origin: Origin | None
    compared: Pair | None = None


def compare(spec: Compare, left: Input, right: Input, warnings: list[ColumnWarning], budget: Budget | None) -> Output:
    keys = {ours: _paired(left.column(ours), right.column(theirs), warnings) for ours, theirs in spec.keys.items()}
    values = _values(spec, left, right, warnings)
    left_side = Side(left, "left", [(key.compared or key.shown)[0] for key in keys.values()])
    right_side = Side(right, "right", [(key.compared or key.shown)[1] for key in keys.values()])

    def brought(pair: Pair) -> Pair:
        return left_side.bring(pair[0]), right_side.bring(pair[1])

    columns, origins = {}, {}
    for (name, key), working_name in zip(keys.items(), left_side.keys, strict=True):
        columns[name] = pl.coalesce(brought(key.shown)) if key.compared else pl.col(working_name)
        origins[name] = key.origin
    taken = set(keys)
    change_name = free_name("change", taken, warnings)
    columns[change_name] = pl.col("change")
    differences = []
    for name, value in values.items():
        shown = brought(value.shown)
        ours, theirs = brought(value.compared) if value.compared else shown
        differences.append(ours.ne_missing(theirs))
        for wanted, expr in zip((name, f"{name}_right"), shown, strict=True):
            free = free_name(wanted, taken, warnings)
            columns[free], origins[free] = expr, value.origin

    in_left, in_right = brought((pl.lit(True), pl.lit(True)))
    change = (
        pl.when(in_left.is_null())
        .then(pl.lit("added"))
        .when(in_right.is_null())
        .then(pl.lit("removed"))
        .when(pl.any_horizontal(False, *differences))
        .then(pl.lit("changed"))
    )
    for side in (left_side, right_side):
        side.refuse_repeated_keys("{}, so its rows cannot be paired.", count_nulls=True)
    joined = ordered_join(left_side.frame(), right_side.frame(), left_side.keys, "full", budget, nulls_equal=True)
    changed = joined.with_columns(change=change).drop_nulls("change")
    return Output(changed.select(expr.alias(name) for name, expr in columns.items()), origins)


def _values(spec: Compare, left: Input, right: Input, warnings: list[ColumnWarning]) -> dict[str, _Paired]:
    ours = [name for name in left.schema if name not in spec.keys]
    theirs = [name for name in right.schema if name not in spec.keys.values()]
    values = {}
    for name in dict.fromkeys([*ours, *theirs]):
        if name in ours and name in theirs:
            values[name] = _paired(left.column(name), right.column(name), warnings)
            continue
        only = left if name in ours else right
        warnings.append(ColumnWarning(name, f"Only '{only.name}' has this column; it is NULL on the other side."))
        missing = pl.lit(None, only.schema[name])
        shown = (column(name), missing) if only is left else (missing, column(name))
        values[name] = _Paired(shown, only.origins.get(name))
    return values


def _paired(left: InputColumn, right: InputColumn, warnings: list[ColumnWarning]) -> _Paired:
    left, right = with_booleans_alike([left, right])
    (ours, theirs), origin = widened([left, right], warnings)
    if is_plain(left, right):
        return _Paired((ours, theirs), origin)
    return _Paired((ours, theirs), origin, comparable(left, right, warnings))
