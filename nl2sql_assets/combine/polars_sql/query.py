"""sql: a SELECT over other nodes, in polars' dialect."""

from collections.abc import Mapping, Sequence

import polars as pl
from sqlglot import exp

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.combine.frames.inputs import Input, Output
from nl2sql_assets.combine.marks import marks_handed_on
from nl2sql_assets.combine.polars_sql.corrections import USE_DUCKDB, corrected, refuse_escaped_patterns
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.statement import Statement, combine_statement


class TypesNotKnown(Exception):
    """The SQL cannot be judged before its inputs' types are known."""


def query(sql: str, inputs: Sequence[Input], parameters: Mapping[str, object], warnings: list[ColumnWarning]) -> Output:
    values: dict[str, object] = {}

    def mark(value: object) -> str:
        name = f"p{len(values)}"
        values[name] = value
        return f" ${name}"

    def plan(text: str, frames: Mapping[str, pl.LazyFrame]) -> pl.LazyFrame:
        context = pl.SQLContext(frames, allow_file_reads=False, allow_file_writes=False)
        return context.execute(text, eager=False, params=values or None)

    def rehearse(text: str) -> pl.DataFrame:
        empty = plan(text, {source.name: pl.LazyFrame(schema=source.schema) for source in inputs})
        # Unoptimized, so that every expression is evaluated, also one whose column is dropped later.
        return empty.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())

    statement = combine_statement(sql, "polars")
    bound = statement.bind(parameters, mark)
    refuse_escaped_patterns(bound, values)
    if any(not source.has_rows and pl.Null() in source.schema.dtypes() for source in inputs):
        try:
            return Output(pl.LazyFrame(schema=dict.fromkeys(rehearse(bound).columns, pl.Null)), {})
        except pl.exceptions.ColumnNotFoundError as error:
            raise _refusal(error) from None
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError):
            raise TypesNotKnown from None
    try:
        # With no rows in play, polars' message cannot quote any, and is safe to show.
        names = rehearse(bound).columns
    except (pl.exceptions.PolarsError, TypeError) as error:
        raise _refusal(error) from None
    has_durations = any(dtype == pl.Duration for source in inputs for dtype in source.schema.dtypes())
    exact = corrected(bound, rehearse, has_durations=has_durations)
    warnings += _comparisons_by_spelling(statement, inputs)
    marks = {source.name: {name: source.origins.get(name) for name in source.schema} for source in inputs}
    frame = plan(exact, {source.name: source.frame for source in inputs})
    return Output(frame, marks_handed_on(statement, marks, names))


def _refusal(error: Exception) -> CombineError:
    reason = " ".join(str(error).partition("\n\nIn the SQL statement")[0].split())[:400].rstrip(".")
    return CombineError(f"polars refused the SQL: {reason}. Correct it; names are case-sensitive. {USE_DUCKDB}")


def _comparisons_by_spelling(statement: Statement, inputs: Sequence[Input]) -> list[ColumnWarning]:
    marked = {name for each in inputs for name, mark in each.origins.items() if mark in (Origin.PADDED, Origin.UUID)}
    if not marked or statement.tree is None:
        return []
    columns = statement.tree.find_all(exp.Column)
    compared = {column.name for column in columns if isinstance(column.parent, exp.EQ | exp.NEQ | exp.In)}
    message = f"polars compares this column as text, with its padding or letter case. {USE_DUCKDB}"
    return [ColumnWarning(name, message) for name in sorted(marked & compared)]
