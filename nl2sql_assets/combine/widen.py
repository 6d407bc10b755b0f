"""The type rule, applied to columns of lazy frames that must meet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.rule import Decision, decide
from nl2sql_assets.errors import CombineError, nearest
from nl2sql_assets.storage.artifacts.frames import frame_batches, to_frame


@dataclass(frozen=True)
class Input:
    """A node, as another node reads it."""

    name: str
    frame: pl.LazyFrame
    schema: pl.Schema

    def column(self, name: str) -> "Column":
        if name not in self.schema:
            raise CombineError(f"'{self.name}' has no column '{name}'. {nearest(name, self.schema)}")
        return Column(self, name)


@dataclass(frozen=True)
class Column:
    source: Input
    name: str

    @property
    def dtype(self) -> pl.DataType:
        return self.source.schema[self.name]

    @property
    def arrow_type(self) -> pa.DataType:
        return from_arrow(pl.Series(dtype=self.dtype).to_arrow()).type

    @property
    def expr(self) -> pl.Expr:
        return column(self.name)

    def arrays(self) -> Iterator[pa.Array]:
        return (from_arrow(batch[0]) for batch in frame_batches(self.source.frame.select(self.expr)))

    def cast(self, target: pa.DataType) -> pl.Expr:
        """The column in the target type, with NULL for any value that does not fit exactly."""
        dtype = to_frame(pa.table({"value": pa.nulls(0, target)})).dtypes[0]
        if self.dtype in (dtype, pl.Null):
            return self.expr.cast(dtype)

        def convert(values: pl.Series) -> pl.Series:
            return pl.Series(cast_exact(from_arrow(values.to_arrow()), target))

        return self.expr.map_batches(convert, dtype, is_elementwise=True)


def column(name: str) -> pl.Expr:
    """Unlike pl.col, never reads a name such as * or ^a$ as a pattern."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{pl.escape_regex(name)}$") if is_pattern else pl.col(name)


def common_type(columns: Sequence[Column]) -> Decision:
    """Reads the columns' values, so ask only when their types differ."""
    return decide(lambda: (array for each in columns for array in each.arrays()))


def widened(columns: Sequence[Column], warnings: list[ColumnWarning]) -> list[pl.Expr]:
    """Each column in the one type that holds the values of all."""
    dtypes = {each.dtype for each in columns} - {pl.Null()}
    if len(dtypes) <= 1:
        return [each.expr.cast(next(iter(dtypes), pl.Null())) for each in columns]
    decision = common_type(columns)
    if decision.warning:
        warnings.append(ColumnWarning(columns[0].name, decision.warning))
    return [each.cast(decision.type) for each in columns]
