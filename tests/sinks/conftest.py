import traceback
from dataclasses import replace

import pyarrow as pa
import pytest

from nl2sql_assets.columns.spelling import NumberText
from nl2sql_assets.errors import SinkError
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.sources.http.values import parse_json
from nl2sql_assets.sources.records import to_batch
from tests.support.api import MARKER, Events, NodeSinks, datasource


class Writer:
    """Writes batches to the table t, as one attempt at one node. A batch may be a page: records, or their JSON."""

    def __init__(self, folder):
        self.folder = folder

    def attempt(
        self, database, *, tenant="acme", request="r1", node="n", types=None, timeout=None, settings=None, **keys
    ):
        sink = Sink(**{"datasource": "warehouse", "table": "t", **keys})
        self.events = Events()
        options = {"url": database.url, "writable": True, "timeout_seconds": timeout, "settings": settings or {}}
        return sink, NodeSinks(
            lambda name: replace(datasource(name, self.folder, **options), tenant_id=tenant),
            self.events,
            tenant=tenant,
            request=request,
            node=node,
            types=types or {},
        )

    def __call__(self, database, *batches, **keys):
        sink, sinks = self.attempt(database, **keys)
        with sinks:
            for batch in batches:
                sinks.write(sink, self.as_batch(batch))
        return sinks.references()

    def as_batch(self, page):
        if isinstance(page, str):
            page = parse_json(page.encode(), NumberText)
        return page if isinstance(page, pa.RecordBatch) else to_batch(page)

    def refused(self, database, *batches, **keys):
        with pytest.raises(SinkError) as raised:
            self(database, *batches, **keys)
        assert MARKER not in "".join(traceback.format_exception(raised.value)) + str(self.events)
        assert self.events[-1][0] == "sink.error"
        return str(raised.value)


@pytest.fixture
def database(any_database):
    return any_database


@pytest.fixture
def write(tmp_path):
    return Writer(tmp_path)
