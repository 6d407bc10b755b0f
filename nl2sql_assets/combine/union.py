"""union: inputs one after another, columns by name."""

from collections.abc import Sequence

import polars as pl

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.widen import Input, widened


def union(inputs: Sequence[Input], warnings: list[ColumnWarning]) -> pl.LazyFrame:
    names = dict.fromkeys(name for source in inputs for name in source.schema)
    selections: list[list[pl.Expr]] = [[] for _ in inputs]
    for name in names:
        having = [index for index, source in enumerate(inputs) if name in source.schema]
        for index, expr in zip(having, widened([inputs[i].column(name) for i in having], warnings), strict=True):
            selections[index].append(expr)
    frames = [source.frame.select(exprs) for source, exprs in zip(inputs, selections, strict=True) if exprs]
    if not frames:
        return inputs[0].frame
    return pl.concat(frames, how="diagonal").select(pl.nth(range(len(names))))
