"""What join and compare share: two sides whose columns cannot clash, free names, and the check of keys."""

from collections.abc import Sequence

import polars as pl

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.frames.inputs import Input
from nl2sql_assets.errors import CombineError


class Side:
    """The columns that one input brings to a join, under working names."""

    def __init__(self, source: Input, prefix: str, keys: Sequence[pl.Expr]) -> None:
        self.keys = [f"key{index}" for index in range(len(keys))]
        self._source = source
        self._prefix = prefix
        self._columns = dict(zip(self.keys, keys, strict=True))

    def bring(self, expr: pl.Expr) -> pl.Expr:
        """Returns the same values after the join."""
        name = f"{self._prefix}{len(self._columns)}"
        self._columns[name] = expr
        return pl.col(name)

    def frame(self) -> pl.LazyFrame:
        return self._source.frame.select(expr.alias(name) for name, expr in self._columns.items())

    def refuse_repeated_keys(self, reason: str, *, count_nulls: bool) -> None:
        """`reason` is a sentence, with {} for what was found."""
        if not self._source.has_rows:
            return
        rows = self.frame() if count_nulls else self.frame().drop_nulls(self.keys)
        repeated = rows.group_by(self.keys).len().filter(pl.col("len") > 1)
        if count := repeated.select(pl.len()).collect(engine="streaming").item():
            found = f"'{self._source.name}' has {count} duplicate key(s)"
            raise CombineError(f"{reason.format(found)} Add a key column, or remove the duplicates first.")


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
