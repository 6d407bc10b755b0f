"""An HTTP sub-query as a stream of batches."""

from contextlib import closing
from time import monotonic

import pyarrow as pa

from nl2sql_assets.errors import ConnectionLost, SourceError
from nl2sql_assets.sources.http.client import Client
from nl2sql_assets.sources.http.records import gathered
from nl2sql_assets.sources.http.transport import Unreachable
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.sources.http.variables import Vars
from nl2sql_assets.sources.http.walk import Walk
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.streaming.batches import Batches

_TOO_DEEP = "the response is nested too deeply to read. Ask for flatter records."


class HttpSource:
    """Its sub-query must have passed `check_http`."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def columns(self) -> None:
        """Only its records show an API's columns."""

    def read(self, outlets: Outlets) -> Batches:
        started = monotonic()
        datasource = self._reading.datasource
        with Vars(outlets.variables) as variables, closing(Client(datasource)) as client:
            walk = Walk(self._reading, outlets, client, variables)
            try:
                yield from self._batches(walk)
            except Problem as problem:
                error = ConnectionLost if isinstance(problem, Unreachable) else SourceError
                raise error(f"Datasource '{datasource.name}', {walk.place}: {problem}") from None
            except RecursionError:
                raise SourceError(f"Datasource '{datasource.name}', {walk.place}: {_TOO_DEEP}") from None
            outlets.report.metadata.update(walk.summary(), elapsed=round(monotonic() - started, 4))

    def _batches(self, walk: Walk) -> Batches:
        unseen = list(self._reading.query.types)
        pages = ((turn.records, len(turn.response.body)) for turn in walk.turns())
        for batch in gathered(pages, self._reading.batch_size):
            unseen = [name for name in unseen if name not in batch.schema.names]
            yield batch
        # An API may leave out a key that has no value. Its column still exists where `types:` declares it.
        if unseen:
            yield pa.RecordBatch.from_pydict({name: pa.nulls(0) for name in unseen})
