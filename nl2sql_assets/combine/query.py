"""sql: a SELECT over other nodes, in polars' dialect."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from nl2sql_assets.combine.integers import with_exact_integers
from nl2sql_assets.combine.widen import Input
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.statement import POLARS, Statement


def query(sql: str, inputs: Sequence[Input], parameters: Mapping[str, Any]) -> pl.LazyFrame:
    values: dict[str, Any] = {}

    def mark(value: Any) -> str:
        values[name := f"p{len(values)}"] = value
        return f" ${name}"

    def plan(text: str, frames: Mapping[str, pl.LazyFrame]) -> pl.LazyFrame:
        context = pl.SQLContext(frames, allow_file_reads=False, allow_file_writes=False)
        return context.execute(text, eager=False, params=values or None)

    def rehearse(text: str) -> None:
        empty = plan(text, {source.name: pl.LazyFrame(schema=source.schema) for source in inputs})
        # Unoptimized, so that every expression is evaluated, also one whose column is dropped later.
        empty.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())

    bound = Statement(sql, POLARS).bind(parameters, mark)
    try:
        # With no rows in play, polars' message cannot quote any, and is safe to show.
        rehearse(bound)
        exact = with_exact_integers(bound, rehearse)
        rehearse(exact)
    except (pl.exceptions.PolarsError, TypeError) as error:
        reason = " ".join(str(error).partition("\n\nIn the SQL statement")[0].split())[:400].rstrip(".")
        raise CombineError(f"polars refused the SQL: {reason}. Correct it; names are case-sensitive.") from None
    return plan(exact, {source.name: source.frame for source in inputs})
