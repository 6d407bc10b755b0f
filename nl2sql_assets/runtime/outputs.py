"""A node's rows on their way out: first a file in the scratch folder and any table sink, then the store."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.artifacts.writer import Metadata
from nl2sql_assets.streaming.events import EventLog, sink_events

if TYPE_CHECKING:
    from nl2sql_assets.sinks.tables import TableSinks


def artifact_events(
    request: Request, node_id: str, metadata: Metadata, events: EventLog
) -> AbstractContextManager[dict[str, Any]]:
    uri = request.workspace.artifacts.template.render(metadata)
    return sink_events(events, node_id, {"sink_type": "parquet", "uri": uri})


def table_sinks(
    request: Request, node_id: str, sinks: Sequence[Sink], events: EventLog, types: Mapping[str, str]
) -> "TableSinks":
    from nl2sql_assets.sinks.tables import TableSinks

    return TableSinks(
        sinks,
        request.datasource,
        tenant_id=request.tenant_id,
        request_id=request.request_id,
        node_id=node_id,
        events=events,
        types=types,
    )


def write_table(tables: "TableSinks", sink: Sink, rows: ParquetReader) -> None:
    """From the finished file, so that the table gets the final types."""
    if rows.row_count == 0:
        tables.write(sink, empty_batch(rows.schema))
    for batch in rows.batches():
        tables.write(sink, batch)
