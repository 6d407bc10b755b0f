"""union: inputs one after another, columns by name."""

from collections.abc import Sequence

import polars as pl

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.frames.inputs import Input, Output
from nl2sql_assets.combine.frames.widen import widened


def union(inputs: Sequence[Input], warnings: list[ColumnWarning]) -> Output:
    names = dict.fromkeys(name for source in inputs for name in source.schema)
    selections: list[list[pl.Expr]] = [[] for _ in inputs]
    origins = {}
    for name in names:
        having = [index for index, source in enumerate(inputs) if name in source.schema]
        exprs, origins[name] = widened([inputs[index].column(name) for index in having], warnings)
        for index, expr in zip(having, exprs, strict=True):
            selections[index].append(expr)
    frames = [source.frame.select(exprs) for source, exprs in zip(inputs, selections, strict=True) if exprs]
    if not frames:
        return Output(inputs[0].frame, {})
    return Output(pl.concat(frames, how="diagonal").select(pl.nth(range(len(names)))), origins)
