"""A plan's combine nodes as lazy frames over scans of its artifacts."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.compare import compare
from nl2sql_assets.combine.join import join
from nl2sql_assets.combine.memory import Budget
from nl2sql_assets.combine.query import query
from nl2sql_assets.combine.union import union
from nl2sql_assets.combine.widen import Input
from nl2sql_assets.errors import CombineError
from nl2sql_assets.project.plan import Plan

# polars' messages quote cell values, so only these fixed words of ours go on.
_CAUSES = (
    (
        r"overflow|`decimal\[38,0\]` to `i64`",
        "a number overflowed its type. For integers beyond 64 bits, CAST the operands AS DECIMAL(38,0)",
    ),
    (
        r"conversion from|strict_cast|strptime|appropriate format",
        "a value does not fit a CAST. Correct it, or use TRY_CAST",
    ),
    (r"division by zero", "a division by zero. Divide by NULLIF(x, 0)"),
    (r"No space left|os error", "a file could not be read or written. Check the store and the scratch disk"),
    (r"parquet|thrift", "an artifact is damaged. Run the plan again"),
)


@dataclass
class Combined:
    nodes: dict[str, Input] = field(default_factory=dict)
    warnings: dict[str, list[ColumnWarning]] = field(default_factory=dict)


def combine(
    plan: Plan, scans: Mapping[str, pl.LazyFrame], parameters: Mapping[str, Any], budget: Budget | None = None
) -> Combined:
    combined = Combined({name: Input(name, scan, scan.collect_schema()) for name, scan in scans.items()})
    for node_id in plan.combine_order():
        node = plan.combine[node_id]
        inputs = [combined.nodes[name] for name in plan.inputs(node_id)]
        warnings = combined.warnings[node_id] = []
        with combine_errors(node_id):
            if node.join:
                frame = join(node.join, inputs[0], inputs[1], warnings, budget)
            elif node.compare:
                frame = compare(node.compare, inputs[0], inputs[1], warnings, budget)
            elif node.union:
                frame = union(inputs, warnings)
            else:
                frame = query(node.sql or "", inputs, parameters)
            combined.nodes[node_id] = Input(node_id, frame, frame.collect_schema())
    return combined


@contextmanager
def combine_errors(node_id: str) -> Iterator[None]:
    """Name the node in a failure, and keep polars' own words out of it."""
    try:
        yield
    except CombineError as error:
        raise CombineError(f"Combine node '{node_id}': {error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        unknown = f"polars raised {type(error).__name__}. Try the node on its inputs in polars to see the values"
        cause = next((words for pattern, words in _CAUSES if re.search(pattern, str(error))), unknown)
        raise CombineError(f"Combine node '{node_id}', or a node that it reads, failed: {cause}.") from None
