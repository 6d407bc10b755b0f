"""What every kind of source is given, and what it does."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.names import parse_type
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.errors import QueryError, nearest
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.batches import Batches, SourceReport, lowest_cap
from nl2sql_assets.streaming.events import EventLog


@dataclass(frozen=True)
class Reading:
    """One sub-query, as one request asks it."""

    node_id: str
    query: SubQuery
    datasource: Datasource
    tenant_id: str
    request_id: str
    # With tenant_id.
    parameters: Mapping[str, object]
    batch_size: int
    # Row data, by the names in the sub-query's `inputs`. Each is empty while a plan is only checked.
    inputs: Mapping[str, Keys] = field(default_factory=dict)
    # The names of the parameters that the plan's `incremental` sub-queries start from.
    watermarks: Collection[str] = ()
    # For a source that computes on this machine.
    scratch: Path | None = None
    memory_budget_mb: int | None = None
    memory_limit_mb: int | None = None

    @property
    def cap(self) -> int | None:
        return lowest_cap(self.query.max_rows, self.datasource.settings.max_rows)

    def with_types(self, schema: pa.Schema) -> pa.Schema:
        """The columns with the sub-query's `types` laid over them."""
        for name, type_name in self.query.types.items():
            if name not in schema.names:
                raise QueryError(f"types: names '{name}', which is not a column. {nearest(name, schema.names)}")
            schema = schema.set(schema.get_field_index(name), pa.field(name, parse_type(type_name)))
        return schema


class Asked(NamedTuple):
    """A statement that is being split. A sub-folder has the columns of the files that it may get rows from."""

    sql: str | None
    settings: Settings
    now: datetime


class PageSinks(Protocol):
    def write(self, sink: Sink, batch: pa.RecordBatch, case_index: int | None = None) -> None:
        """Commit one page's records to the sink's table."""


class VariableStore(Protocol):
    def reset(self) -> None:
        """Forget every variable of this sub-query."""

    def save(self, values: Mapping[str, str]) -> None:
        """Set these variables, each to a JSON text."""


@dataclass(frozen=True)
class Outlets:
    """Where a source puts what is not its rows."""

    report: SourceReport
    # None where the rows are only sampled, which no rule sees.
    events: EventLog | None
    sinks: PageSinks | None
    variables: VariableStore | None
    # Keeps the refresh tokens that a server replaces.
    workspace: Workspace


class Source(Protocol):
    def columns(self) -> pa.Schema | None:
        """The result's columns, if they can be known without reading a row.

        A column whose type only its values can tell has the null type. SQL that the source refuses is a SourceError.
        """

    def read(self, outlets: Outlets) -> Batches:
        """The rows, up to the cap."""
