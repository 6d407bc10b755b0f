"""What join and compare share: naming the right side's columns, and checking keys."""

from collections.abc import Collection, Sequence

import polars as pl

from nl2sql_assets.columns.names import ColumnWarning


def free_name(wanted: str, taken: set[str], warnings: list[ColumnWarning]) -> str:
    """Reserve `wanted`, or else the first free one of wanted_2, wanted_3 and so on."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    if name != wanted:
        warnings.append(ColumnWarning(name, f"The name '{wanted}' is taken, so this column is '{name}'."))
    taken.add(name)
    return name


def working_names(prefix: str, columns: Collection[object]) -> list[str]:
    """Both sides are renamed for the join, so that no name of theirs can clash."""
    return [f"{prefix}{index}" for index in range(len(columns))]


def named(exprs: Sequence[pl.Expr], names: Sequence[str]) -> list[pl.Expr]:
    return [expr.alias(name) for expr, name in zip(exprs, names, strict=True)]


def repeated_keys(frame: pl.LazyFrame, keys: Sequence[str]) -> int:
    repeats = frame.group_by(keys).len().filter(pl.col("len") > 1).select(pl.len())
    return int(repeats.collect(engine="streaming").item())
