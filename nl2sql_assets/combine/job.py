"""What passes between a request and the worker process that combines for it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.errors import CombineError, LimitExceeded
from nl2sql_assets.project.plan import CombineNode

# Writes a node's batches to its Parquet file. If it fails, it can be called again.
Store = Callable[[Iterable[pa.RecordBatch]], None]


@dataclass(frozen=True)
class Settings:
    parameters: Mapping[str, object]
    time_zone: str = "UTC"
    # Where spilling starts, and what may not be passed.
    memory_budget_mb: int | None = None
    memory_limit_mb: int | None = None
    cell_limit_mb: int | None = None


@dataclass(frozen=True)
class Step:
    """A combine node, with the names of the nodes that it reads."""

    name: str
    node: CombineNode
    inputs: list[str]
    is_statement: bool = False


@dataclass
class Combined:
    """A finished Parquet file for each terminal combine node, and every combine node's columns and warnings."""

    results: dict[str, Path] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)
    warnings: dict[str, list[ColumnWarning]] = field(default_factory=dict)


@contextmanager
def failures_of(step: Step) -> Iterator[None]:
    """Names the node in a failure."""
    try:
        yield
    except (CombineError, LimitExceeded) as error:
        named = type(error)(f"The statement: {error}" if step.is_statement else f"Combine node '{step.name}': {error}")
        named.node_id = step.name
        raise named from None


def past_memory_limit(megabytes: int) -> LimitExceeded:
    return LimitExceeded(
        f"The combine needs more than limits.memory_mb ({megabytes} MB), even with spilling to disk. "
        "Filter or aggregate in the sub-queries, or raise the limit."
    )
