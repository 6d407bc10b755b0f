"""An HTTP sub-query as a stream of batches."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import Any

import pyarrow as pa

from nl2sql_assets.errors import ConnectionLost, SourceError, StoreError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.sources.http.client import Client
from nl2sql_assets.sources.http.records import gathered
from nl2sql_assets.sources.http.rules import PageSinks, Rules
from nl2sql_assets.sources.http.transport import Unreachable
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.sources.http.variables import VariableStore, Vars
from nl2sql_assets.sources.http.walk import Walk
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.streaming.batches import Batches, SourceReport, lowest_cap
from nl2sql_assets.streaming.events import EventLog


class HttpSource:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def columns(self) -> None:
        """Only its records show an API's columns."""

    def read(self, outlets: Outlets) -> Batches:
        reading = self._reading
        return read_http(
            reading.node_id,
            reading.query,
            reading.datasource,
            tenant_id=reading.tenant_id,
            request_id=reading.request_id,
            parameters={name: value for name, value in reading.parameters.items() if name != "tenant_id"},
            batch_size=reading.batch_size,
            events=outlets.events,
            variables=outlets.variables,
            sinks=outlets.sinks,
            report=outlets.report,
        )


def read_http(
    node_id: str,
    query: SubQuery,
    datasource: Datasource,
    *,
    tenant_id: str,
    request_id: str,
    parameters: Mapping[str, Any],
    batch_size: int,
    events: EventLog,
    variables: VariableStore,
    sinks: PageSinks,
    report: SourceReport,
) -> Batches:
    """Every successful page's records. The query must have passed `check_http`."""
    assert query.http is not None
    started = monotonic()
    cap = lowest_cap(query.max_rows, datasource.settings.max_rows)
    with _saved(Vars(variables)) as held, closing(Client(datasource)) as client:
        rules = Rules(node_id, query.case, client.origin, held, sinks, events)
        walk = Walk(query, query.http, client, rules, cap, report)
        scope = {"parameters": parameters, "tenant_id": tenant_id, "request_id": request_id, "vars": held.values}
        try:
            yield from _batches(walk, scope, batch_size, query.types)
        except (Problem, RecursionError) as problem:
            too_deep = "the response is nested too deeply to read. Ask for flatter records."
            error = ConnectionLost if isinstance(problem, Unreachable) else SourceError
            reason = problem if isinstance(problem, Problem) else too_deep
            raise error(f"Datasource '{datasource.name}', {walk.place}: {reason}") from None
        report.metadata.update(walk.summary(), elapsed=round(monotonic() - started, 4))


def _batches(walk: Walk, scope: Mapping[str, Any], batch_size: int, types: Mapping[str, str]) -> Batches:
    unseen = dict.fromkeys(types)
    for batch in gathered(((turn.records, len(turn.response.body)) for turn in walk.turns(scope)), batch_size):
        unseen = {name: None for name in unseen if name not in batch.schema.names}
        yield batch
    # An API may leave out a key that has no value. Its column still exists where `types:` declares it.
    if unseen:
        yield pa.RecordBatch.from_pydict({name: pa.nulls(0) for name in unseen})


@contextmanager
def _saved(variables: Vars) -> Iterator[Vars]:
    try:
        yield variables
    except BaseException:
        # The first failure is the one to report.
        with suppress(StoreError):
            variables.save()
        raise
    variables.save()
