"""What every source hands to the artifact writer."""

from collections.abc import Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.project.tables import TableId

Batches = Generator[pa.RecordBatch, None, None]


@dataclass
class SourceReport:
    """What a source found out while it was read. Complete once its batches are exhausted."""

    truncated: bool = False
    warnings: list[ColumnWarning] = field(default_factory=list)
    # For HTTP: url, status_code, elapsed, pages and headers.
    metadata: dict[str, Any] = field(default_factory=dict)
    # The listed tables that the SQL reads, and those that only a `where` does.
    tables: list[TableId] = field(default_factory=list)
    tables_of_rules: list[TableId] = field(default_factory=list)


def lowest_cap(*caps: int | None) -> int | None:
    return min((cap for cap in caps if cap is not None), default=None)


def capped(batches: Iterable[pa.RecordBatch], cap: int | None, report: SourceReport) -> Batches:
    """Stop reading at the cap. The result is truncated only if a further row exists."""
    with ExitStack() as stack:
        if close := getattr(batches, "close", None):
            stack.callback(close)
        room = cap
        for batch in batches:
            if room is not None and batch.num_rows > room:
                report.truncated = True
                yield batch[:room]
                return
            room = None if room is None else room - batch.num_rows
            yield batch
