"""A node's file and its columns, as `join`, `union` and `compare` read them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.origins import Origin, marked, origin_of
from nl2sql_assets.errors import CombineError, nearest
from nl2sql_assets.storage.artifacts.parquet import ParquetReader

Conversion = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class Input:
    name: str
    schema: pa.Schema
    # None while a plan is only checked. A column of null type is then one whose type is not known.
    path: Path | None = None

    def column(self, name: str) -> "Column":
        if name not in self.schema.names:
            raise CombineError(f"'{self.name}' has no column '{name}'. {nearest(name, self.schema.names)}")
        field = self.schema.field(name)
        return Column(self, name, field.type, origin_of(field))

    def rows(self, columns: Sequence["Column"]) -> Iterator[list[pa.Array]]:
        """The values of these columns of its own, a batch at a time."""
        if self.path is None or not columns:
            return
        with self.path.open("rb") as file:
            names = list(dict.fromkeys(column.name for column in columns))
            for batch in ParquetReader(file, f"of '{self.name}'").batches(columns=names):
                yield [column.converted(batch[column.name]) for column in columns]


@dataclass(frozen=True, eq=False)
class Column:
    """A column of an input, or values worked out from one."""

    source: Input
    name: str
    type: pa.DataType
    origin: Origin | None
    conversions: tuple[Conversion, ...] = ()

    def __str__(self) -> str:
        return f"{self.source.name}.{self.name}"

    @property
    def has_rows(self) -> bool:
        return self.source.path is not None

    def field(self, name: str) -> pa.Field:
        return marked(pa.field(name, self.type), self.origin)

    def converted(self, values: pa.Array) -> pa.Array:
        for conversion in self.conversions:
            values = conversion(values)
        return values

    def arrays(self) -> Iterator[pa.Array]:
        return (values for [values] in self.source.rows([self]))

    def count(self, test: Conversion) -> int:
        """Of how many values it is true."""
        return sum(test(values).true_count for values in self.arrays())

    def then(self, conversion: Conversion, kind: pa.DataType | None = None) -> "Column":
        return replace(self, type=self.type if kind is None else kind, conversions=(*self.conversions, conversion))

    def cast(self, target: pa.DataType) -> "Column":
        """In the target type, with NULL for any value that does not fit exactly."""
        return self if self.type == target else self.then(lambda values: cast_exact(values, target), target)

    def marked(self, origin: Origin | None) -> "Column":
        return replace(self, origin=origin)
