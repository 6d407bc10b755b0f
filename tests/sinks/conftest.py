import traceback

import pyarrow as pa
import pytest

from nl2sql_assets.columns.spelling import NumberText
from nl2sql_assets.errors import SinkError
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.sinks.tables import TableSinks
from nl2sql_assets.sources.http.records import to_batch
from nl2sql_assets.sources.http.values import parse_json
from tests.support.api import MARKER, Events, datasource


class Writer:
    """Writes batches to the table t, as one attempt at one node. A batch may be a page: records, or their JSON."""

    def __init__(self, folder):
        self.folder = folder

    def attempt(self, database, *, tenant="acme", request="r1", node="n", types=None, timeout=None, **keys):
        sink = Sink(**{"datasource": "warehouse", "table": "t", **keys})
        self.events = Events()
        return sink, TableSinks(
            [sink],
            lambda name: datasource(name, self.folder, url=database.url, writable=True, timeout_seconds=timeout),
            tenant_id=tenant,
            request_id=request,
            node_id=node,
            events=self.events,
            types=types or {},
        )

    def __call__(self, database, *batches, **keys):
        sink, sinks = self.attempt(database, **keys)
        with sinks:
            for batch in batches:
                batch = parse_json(batch.encode(), NumberText) if isinstance(batch, str) else batch
                sinks.write(sink, batch if isinstance(batch, pa.RecordBatch) else to_batch(batch))
        return sinks.references()

    def refused(self, database, *batches, **keys):
        with pytest.raises(SinkError) as raised:
            self(database, *batches, **keys)
        assert MARKER not in "".join(traceback.format_exception(raised.value)) + str(self.events)
        assert self.events[-1][0] == "sink.error"
        return str(raised.value)


@pytest.fixture
def write(tmp_path):
    return Writer(tmp_path)
