"""The values that one sub-query hands to another. They are row data, and belong in no message."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.columns.spelling import as_text, shortest_floats


@dataclass(frozen=True, eq=False)
class Keys:
    """A column's distinct values, ascending and without NULL."""

    # As the plan names it: tickets.customer_id.
    source: str
    values: pa.Array = field(default_factory=lambda: pa.nulls(0), repr=False)
    origin: Origin | None = None

    def plain(self) -> pa.Array:
        """Without what is no part of the values: a char(n)'s padding, and a real's false last digits."""
        if self.origin == Origin.PADDED and self.values.type == pa.string():
            return pc.utf8_rtrim(self.values, " ").unique().sort()
        return shortest_floats(self.values)

    def as_list(self) -> list[object]:
        values = self.plain()
        if getattr(values.type, "unit", None) == "ns":
            # Python has no type for these.
            values = as_text(values)
        return list(values.to_pylist())


def with_keys_as_lists(parameters: Mapping[str, object]) -> dict[str, object]:
    return {name: value.as_list() if isinstance(value, Keys) else value for name, value in parameters.items()}
