"""compare: the rows that were added, removed or changed between two inputs."""

import polars as pl

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.memory import Budget
from nl2sql_assets.combine.ordered_join import ordered_join
from nl2sql_assets.combine.pairs import free_name, named, repeated_keys, working_names
from nl2sql_assets.combine.widen import Input, column, widened
from nl2sql_assets.errors import CombineError
from nl2sql_assets.project.plan import Compare


def compare(
    spec: Compare, left: Input, right: Input, warnings: list[ColumnWarning], budget: Budget | None
) -> pl.LazyFrame:
    key_pairs = [widened([left.column(ours), right.column(theirs)], warnings) for ours, theirs in spec.keys.items()]
    ours = [name for name in left.schema if name not in spec.keys]
    theirs = [name for name in right.schema if name not in spec.keys.values()]
    others = list(dict.fromkeys([*ours, *theirs]))
    value_pairs = []
    for name in others:
        if name in ours and name in theirs:
            value_pairs.append(widened([left.column(name), right.column(name)], warnings))
            continue
        only = left if name in ours else right
        warnings.append(ColumnWarning(name, f"Only '{only.name}' has this column; it is NULL on the other side."))
        missing = pl.lit(None, only.schema[name])
        value_pairs.append([column(name), missing] if only is left else [missing, column(name)])

    keys = working_names("key", key_pairs)
    values = working_names("left", others), working_names("right", others)
    frames = []
    for side, (source, marker) in enumerate(((left, "in_left"), (right, "in_right"))):
        frame = source.frame.select(
            *named([pair[side] for pair in key_pairs], keys),
            *named([pair[side] for pair in value_pairs], values[side]),
            pl.lit(True).alias(marker),
        )
        if repeats := repeated_keys(frame, keys):
            raise CombineError(
                f"'{source.name}' has {repeats} duplicate key(s), so its rows cannot be paired. "
                "Add a key column, or remove the duplicates first."
            )
        frames.append(frame)

    joined = ordered_join(frames[0], frames[1], keys, "full", budget, nulls_equal=True)
    differs = pl.any_horizontal(False, *(pl.col(a).ne_missing(pl.col(b)) for a, b in zip(*values, strict=True)))
    change = (
        pl.when(pl.col("in_left").is_null())
        .then(pl.lit("added"))
        .when(pl.col("in_right").is_null())
        .then(pl.lit("removed"))
        .when(differs)
        .then(pl.lit("changed"))
    )
    taken = set(spec.keys)
    output = dict(zip(keys, spec.keys, strict=True)) | {"change": free_name("change", taken, warnings)}
    for name, left_name, right_name in zip(others, *values, strict=True):
        output[left_name] = free_name(name, taken, warnings)
        output[right_name] = free_name(f"{name}_right", taken, warnings)
    changed = joined.with_columns(change=change).drop_nulls("change")
    return changed.select(pl.col(working).alias(name) for working, name in output.items())
