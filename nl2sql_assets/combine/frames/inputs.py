"""A node and its columns, as another node reads them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.errors import CombineError, nearest
from nl2sql_assets.storage.artifacts.frames import frame_batches, to_frame


class Output(NamedTuple):
    frame: pl.LazyFrame
    origins: Mapping[str, Origin | None]


@dataclass(frozen=True)
class Input:
    name: str
    frame: pl.LazyFrame
    schema: pl.Schema
    origins: Mapping[str, Origin | None]
    # False while a plan is only checked. A column of null type is then one whose type is not known.
    has_rows: bool = True

    def column(self, name: str) -> "InputColumn":
        if name not in self.schema:
            raise CombineError(f"'{self.name}' has no column '{name}'. {nearest(name, self.schema)}")
        return InputColumn(self, name, column(name), self.schema[name], self.origins.get(name))


@dataclass(frozen=True, eq=False)
class InputColumn:
    """A column of an input, or values worked out from one."""

    source: Input
    name: str
    expr: pl.Expr
    dtype: pl.DataType
    origin: Origin | None

    @property
    def arrow_type(self) -> pa.DataType:
        return from_arrow(pl.Series(dtype=self.dtype).to_arrow()).type

    def arrays(self) -> Iterator[pa.Array]:
        return (from_arrow(batch[0]) for batch in frame_batches(self.source.frame.select(self.expr)))

    def count(self, condition: pl.Expr) -> int:
        """In how many rows it holds."""
        return int(self.source.frame.select(condition.sum()).collect(engine="streaming").item())

    def becoming(self, expr: pl.Expr, dtype: pl.DataType | None = None) -> "InputColumn":
        return replace(self, expr=expr.alias(self.name), dtype=dtype or self.dtype)

    def cast(self, target: pa.DataType) -> "InputColumn":
        """In the target type, with NULL for any value that does not fit exactly."""
        dtype = to_frame(pa.table({"value": pa.nulls(0, target)})).dtypes[0]
        if self.dtype in (dtype, pl.Null):
            return self.becoming(self.expr.cast(dtype), dtype)

        def convert(values: pl.Series) -> pl.Series:
            return pl.Series(cast_exact(from_arrow(values.to_arrow()), target))

        return self.becoming(self.expr.map_batches(convert, dtype, is_elementwise=True), dtype)


def column(name: str) -> pl.Expr:
    """Unlike pl.col, never reads a name such as * or ^a$ as a pattern."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{pl.escape_regex(name)}$") if is_pattern else pl.col(name)
