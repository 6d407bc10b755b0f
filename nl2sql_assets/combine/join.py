"""join: keys meet without loss, and the left input's order is kept."""

import polars as pl
import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning, type_name
from nl2sql_assets.combine.memory import Budget
from nl2sql_assets.combine.ordered_join import ordered_join
from nl2sql_assets.combine.pairs import free_name, named, repeated_keys, working_names
from nl2sql_assets.combine.widen import Column, Input, column, common_type, widened
from nl2sql_assets.errors import CombineError
from nl2sql_assets.project.plan import Join


def join(spec: Join, left: Input, right: Input, warnings: list[ColumnWarning], budget: Budget | None) -> pl.LazyFrame:
    pairs = [(left.column(ours), right.column(theirs)) for ours, theirs in spec.keys.items()]
    met = [_meet(ours, theirs, warnings) for ours, theirs in pairs]
    keys = working_names("key", pairs)
    ours = {name: column(name) for name in left.schema}
    theirs = {} if spec.how in ("semi", "anti") else _right_columns(spec, left, right, warnings)
    shared = {}
    if spec.how in ("right", "full"):
        # Here the key column also shows keys that only the right side has.
        for pair in pairs:
            ours[pair[0].name], shared[pair[0].name] = widened(pair, warnings)
    left_names, right_names = working_names("left", ours), working_names("right", theirs)
    shared_names = dict(zip(shared, working_names("shared", shared), strict=True))
    left_frame = left.frame.select(*named([pair[0] for pair in met], keys), *named(list(ours.values()), left_names))
    right_frame = right.frame.select(
        *named([pair[1] for pair in met], keys),
        *named([*theirs.values(), *shared.values()], [*right_names, *shared_names.values()]),
    )
    for side, source, frame in zip(
        (spec.cardinality or "m:m").split(":"), (left, right), (left_frame, right_frame), strict=True
    ):
        if side == "1" and (repeats := repeated_keys(frame.drop_nulls(keys), keys)):
            raise CombineError(
                f"validate is {spec.cardinality}, but '{source.name}' has {repeats} duplicate key(s). "
                "Add a key column, or remove the duplicates first."
            )
    joined = ordered_join(left_frame, right_frame, keys, spec.how, budget)
    return joined.select(
        *(
            (pl.coalesce(working, shared_names[name]) if name in shared else pl.col(working)).alias(name)
            for name, working in zip(ours, left_names, strict=True)
        ),
        *named(list(map(pl.col, right_names)), list(theirs)),
    )


def _right_columns(spec: Join, left: Input, right: Input, warnings: list[ColumnWarning]) -> dict[str, pl.Expr]:
    kept = [name for name in right.schema if name not in spec.keys.values()]
    taken = {*left.schema, *kept}
    return {free_name(f"{name}_right", taken, warnings) if name in left.schema else name: column(name) for name in kept}


def _meet(left: Column, right: Column, warnings: list[ColumnWarning]) -> tuple[pl.Expr, pl.Expr]:
    if left.dtype == right.dtype:
        return left.expr, right.expr
    decision = common_type([left, right])
    if not decision.warning:
        return left.cast(decision.type), right.cast(decision.type)
    # No type holds both sides. The stricter one wins, and the other's values join where they fit it.
    left_type, right_type = left.arrow_type, right.arrow_type
    strict_is_left = _strictness(left_type) >= _strictness(right_type)
    target, loose = (left_type, right) if strict_is_left else (right_type, left)
    converted = loose.cast(target)
    if pa.types.is_integer(target) and loose.dtype == pl.String:
        # '007' and '7' are two keys, so only the second is the number.
        converted = pl.when(converted.cast(pl.String) == loose.expr).then(converted)
    unmet = loose.source.frame.select((loose.expr.is_not_null() & converted.is_null()).sum())
    if count := unmet.collect(engine="streaming").item():
        values = "1 value" if count == 1 else f"{count} values"
        message = (
            f"{values} of the key {loose.source.name}.{loose.name} cannot be {type_name(target)}, so matched nothing."
        )
        warnings.append(ColumnWarning(left.name, message))
    elif getattr(target, "tz", None) and loose.dtype != pl.String:
        message = f"The key {loose.source.name}.{loose.name} has no time zone, and was taken as UTC."
        warnings.append(ColumnWarning(left.name, message))
    return (left.cast(target), converted) if strict_is_left else (converted, right.cast(target))


def _strictness(kind: pa.DataType) -> int:
    if pa.types.is_string(kind):
        return 0
    if pa.types.is_floating(kind):
        return 1
    return 3 if getattr(kind, "tz", None) or pa.types.is_boolean(kind) else 2
