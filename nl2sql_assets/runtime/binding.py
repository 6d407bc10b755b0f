"""Finding a plan's columns, and so its misspelt names, without reading a row."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from weakref import WeakSet

import pyarrow as pa

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.run import bind_combine
from nl2sql_assets.errors import CombineError, Nl2sqlError, Stopped
from nl2sql_assets.project.split import TableQuery
from nl2sql_assets.runtime.increments import check_watermark_column
from nl2sql_assets.runtime.inputs import check_input_column, empty_inputs
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.supervision import Supervisor
from nl2sql_assets.sources.choice import source_for
from nl2sql_assets.sources.protocol import Reading
from nl2sql_assets.streaming.stopping import stoppable

# An extraction that ends sooner than this is not worth a second call to its database.
_PATIENCE_SECONDS = 0.5
# A request's sub-queries run side by side, and only the first slow one binds.
_bound: WeakSet[Supervisor] = WeakSet()


def reading_of(request: Request, node_id: str, inputs: Mapping[str, Keys]) -> Reading:
    query = request.plan.sub_queries[node_id]
    if isinstance(query, TableQuery) and query.inputs and not inputs:
        query = query.without_keys()
    return Reading(
        node_id=node_id,
        query=query,
        datasource=request.datasource(query.datasource),
        tenant_id=request.tenant_id,
        request_id=request.request_id,
        parameters=request.sql_parameters,
        batch_size=request.project.config.results.fetch_batch_size,
        scratch=request.workspace.scratch,
        memory_budget_mb=request.project.config.results.memory_budget_mb,
        memory_limit_mb=request.caller.limits.memory_mb,
        inputs=inputs,
        watermarks={incremental.parameter for incremental in request.plan.incrementals().values()},
    )


def combine_settings(request: Request) -> Settings:
    return Settings(
        parameters=request.sql_parameters,
        time_zone=request.caller.time_zone or "UTC",
        memory_budget_mb=request.project.config.results.memory_budget_mb,
        memory_limit_mb=request.caller.limits.memory_mb,
        cell_limit_mb=request.caller.limits.cell_mb,
    )


def known_columns(request: Request) -> tuple[dict[str, pa.Schema], list[Nl2sqlError]]:
    """The columns of each node where they can be known, and what was refused on the way."""
    schemas: dict[str, pa.Schema | None] = {}
    errors: list[Nl2sqlError] = []
    for node_id in request.plan.sub_query_order():
        try:
            schemas[node_id] = _columns_of(request, node_id, schemas)
        except Stopped:
            raise
        except Nl2sqlError as error:
            error.node_id = node_id
            errors.append(error)
            schemas[node_id] = None
    known = {node_id: schema for node_id in request.plan.sub_queries if (schema := schemas[node_id]) is not None}
    try:
        if request.plan.combine:
            known |= bind_combine(request.plan, schemas, combine_settings(request))
    except CombineError as error:
        errors.append(error)
    return known, errors


@contextmanager
def binding_meanwhile(supervisor: Supervisor) -> Iterator[None]:
    """If the block takes long, bind the combine beside it, so that a misspelt name does not wait for the rows."""
    plan = supervisor.request.plan
    timer = threading.Timer(_PATIENCE_SECONDS, _bind_once, [supervisor])
    timer.daemon = True
    # A resumed request leaves the sources of its finished sub-queries alone.
    # A statement was bound when it was split.
    if plan.combine and not (supervisor.request.is_resumed or plan.is_statement):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _columns_of(request: Request, node_id: str, upstream: Mapping[str, pa.Schema | None]) -> pa.Schema | None:
    query = request.plan.sub_queries[node_id]
    for source in query.input_columns().values():
        if (theirs := upstream[source.node_id]) is not None:
            check_input_column(source, theirs.names)
    schema = source_for(reading_of(request, node_id, empty_inputs(query))).columns()
    if query.incremental and schema is not None:
        check_watermark_column(query.incremental.column, schema)
    return schema


def _bind_once(supervisor: Supervisor) -> None:
    if supervisor in _bound:
        return
    _bound.add(supervisor)
    # Any other failure shows when its own step runs.
    with suppress(Exception), stoppable(supervisor.stop):
        _, errors = known_columns(supervisor.request)
        for error in errors:
            if isinstance(error, CombineError):
                supervisor.halt(error)
