"""join: keys meet without loss, and the left input's order is kept."""

import polars as pl

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.frames.equality import join_keys
from nl2sql_assets.combine.frames.inputs import Input, Output, column
from nl2sql_assets.combine.frames.memory import Budget
from nl2sql_assets.combine.frames.ordered_join import ordered_join
from nl2sql_assets.combine.frames.sides import Side, free_name
from nl2sql_assets.combine.frames.widen import widened, with_booleans_alike
from nl2sql_assets.project.plan import Join


def join(spec: Join, left: Input, right: Input, warnings: list[ColumnWarning], budget: Budget | None) -> Output:
    pairs = {ours: (left.column(ours), right.column(theirs)) for ours, theirs in spec.keys.items()}
    keys = [join_keys(*pair, warnings) for pair in pairs.values()]
    left_side = Side(left, "left", [key[0] for key in keys])
    right_side = Side(right, "right", [key[1] for key in keys])
    right_names = _right_names(spec, left, right, warnings)

    columns, origins = {}, {}
    for name in left.schema:
        if name in pairs and spec.how in ("right", "full"):
            # Here the key column also shows keys that only the right side has.
            (ours, theirs), origins[name] = widened(with_booleans_alike(pairs[name]), warnings)
            columns[name] = pl.coalesce(left_side.bring(ours), right_side.bring(theirs))
        else:
            columns[name], origins[name] = left_side.bring(column(name)), left.origins.get(name)
    for name, renamed in right_names.items():
        columns[renamed], origins[renamed] = right_side.bring(column(name)), right.origins.get(name)

    for side, most in zip((left_side, right_side), (spec.cardinality or "m:m").split(":"), strict=True):
        if most == "1":
            side.refuse_repeated_keys(f"validate is {spec.cardinality}, but {{}}.", count_nulls=False)
    joined = ordered_join(left_side.frame(), right_side.frame(), left_side.keys, spec.how, budget)
    return Output(joined.select(expr.alias(name) for name, expr in columns.items()), origins)


def _right_names(spec: Join, left: Input, right: Input, warnings: list[ColumnWarning]) -> dict[str, str]:
    """The right columns that the result has, and their names there."""
    if spec.how in ("semi", "anti"):
        return {}
    kept = [name for name in right.schema if name not in spec.keys.values()]
    taken = {*left.schema, *kept}
    return {name: free_name(f"{name}_right", taken, warnings) if name in left.schema else name for name in kept}
