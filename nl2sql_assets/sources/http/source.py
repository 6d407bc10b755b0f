"""An HTTP sub-query as a stream of batches."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from time import monotonic
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.keys import with_keys_as_lists
from nl2sql_assets.errors import ConnectionLost, SourceError
from nl2sql_assets.sources.http.access import api_of
from nl2sql_assets.sources.http.client import Client, Send
from nl2sql_assets.sources.http.items import ItemColumn, loop_items, sends_an_empty_list
from nl2sql_assets.sources.http.lookahead import Lookahead
from nl2sql_assets.sources.http.rules import Effects, Turn
from nl2sql_assets.sources.http.templates import Scope
from nl2sql_assets.sources.http.transport import Unreachable
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.sources.http.variables import Vars
from nl2sql_assets.sources.http.walk import Walk
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.sources.records import gathered
from nl2sql_assets.streaming.batches import Batches

_TOO_DEEP = "the response is nested too deeply to read. Ask for flatter records."


class HttpSource:
    """Its sub-query must have passed `check_http`."""

    def __init__(self, reading: Reading, to_batch: Callable[[list[Any]], pa.RecordBatch] | None = None) -> None:
        """With no `to_batch`, the records' keys are the columns."""
        self._to_batch = to_batch
        self._reading, self._query = reading, reading.query
        self._concurrency = reading.query.loop.concurrency if reading.query.loop else 1

    def columns(self) -> None:
        """Only its records show an API's columns."""

    def read(self, outlets: Outlets) -> Batches:
        api = api_of(self._reading.datasource, outlets.workspace, concurrency=self._concurrency)
        # Any variable may be made of an input's values, which must not reach the state database.
        store = None if self._query.inputs else outlets.variables
        with Vars(store) as variables, closing(Client(api)) as client:
            scope = self._scope(variables)
            with self._failing_at(lambda: Walk(self._reading, scope, client).place):
                items = loop_items(self._query, scope) if not sends_an_empty_list(self._reading) else []
            column = ItemColumn(self._reading, scope, items)
            walk = Walk(self._reading, scope, client, Effects(outlets, variables, column))
            with self._failing_at(lambda: walk.place), self._sender(client, scope, items) as sender:
                yield from self._batches(walk.turns(items, sender), column)
            outlets.report.metadata.update(walk.summary(), elapsed=round(monotonic() - api.started, 4))

    def _scope(self, variables: Vars) -> Scope:
        reading = self._reading
        return {
            **with_keys_as_lists(reading.inputs),
            "parameters": {name: value for name, value in reading.parameters.items() if name != "tenant_id"},
            "tenant_id": reading.tenant_id,
            "request_id": reading.request_id,
            "vars": variables.values,
        }

    @contextmanager
    def _failing_at(self, place: Callable[[], str]) -> Iterator[None]:
        name = self._reading.datasource.name
        try:
            yield
        except Problem as problem:
            error = ConnectionLost if isinstance(problem, Unreachable) else SourceError
            raise error(f"Datasource '{name}', {place()}: {problem}") from None
        except RecursionError:
            raise SourceError(f"Datasource '{name}', {place()}: {_TOO_DEEP}") from None

    @contextmanager
    def _sender(self, client: Client, scope: Scope, items: list[Any]) -> Iterator[Callable[[int], Send]]:
        """Gives the way to send the calls of the item at an index."""
        if self._concurrency == 1:
            yield lambda _: client.send
            return

        def rehearse(index: int, send: Send) -> None:
            for _ in Walk(self._reading, scope, client).item_turns(items[index], send):
                pass

        with closing(Lookahead(client, len(items), rehearse)) as lookahead:
            lookahead.start(self._concurrency)
            yield lambda index: partial(lookahead.send, index)

    def _batches(self, turns: Iterator[Turn], column: ItemColumn) -> Batches:
        # An API may leave out a key that has no value. Its column still exists where the plan declares it.
        unseen = dict.fromkeys([*column.names, *self._query.types])
        pages = ((turn.records, len(turn.response.body)) for turn in turns)
        for batch in map(self._to_batch or column.to_batch, gathered(pages, self._reading.batch_size)):
            for name in batch.schema.names:
                unseen.pop(name, None)
            yield batch
        if unseen:
            yield column.empty_batch(unseen)
