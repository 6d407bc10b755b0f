"""Watermarks: where an incremental sub-query starts, and when that moves.

The store and the state database share no transaction. So a request notes the value that it reached before it writes
its manifest, and whoever next finds both the note and the manifest moves the watermark.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.names import type_name
from nl2sql_assets.columns.origins import Origin, origin_of
from nl2sql_assets.columns.zones import as_clock_times
from nl2sql_assets.errors import QueryError, StoreError, nearest
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.parameters import decode_parameters, encode_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.artifacts.models import ArtifactRef, ManifestWarning
from nl2sql_assets.storage.state.watermarks import Advance, Watermark, Watermarks
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.stopping import raise_if_stopped

_ORDERED_TYPES = ("int", "float", "decimal", "text", "date", "timestamp", "null")
_LONGEST_TEXT = 1000


@dataclass
class Reached:
    """How far a request's rows go."""

    # By parameter, as the state database keeps them. None leaves the watermark where it is.
    values: dict[str, str | None] = field(default_factory=dict)
    warnings: list[ManifestWarning] = field(default_factory=list)


def current_watermarks(workspace: Workspace, plan: Plan, tenant_id: str) -> dict[str, object]:
    """By parameter, for those that have one."""
    return {name: _decoded(mark.value) for name, mark in _current(workspace, plan, tenant_id).items()}


def start_from_watermarks(
    workspace: Workspace, plan: Plan, caller: Caller, request_id: str, given: Collection[str]
) -> dict[str, object]:
    """Note where a new request starts, and return the values that take the place of its defaults."""
    if not plan.incrementals():
        return {}
    left_alone = {*given, *caller.parameters}
    marks = _current(workspace, plan, caller.tenant_id)
    begun = []
    for incremental in plan.incrementals().values():
        name = incremental.parameter
        if name not in left_alone:
            start = marks[name].value if name in marks else None
            begun.append(Advance(caller.tenant_id, request_id, plan.name, name, incremental.column, start))
    Watermarks(workspace.state, caller.tenant_id).begin(request_id, begun)
    return {advance.parameter: _decoded(advance.start) for advance in begun if advance.start is not None}


def following_watermarks(request: Request) -> set[str]:
    """The parameters that the request was not given, and that came from its watermarks or their defaults."""
    names = {incremental.parameter for incremental in request.plan.incrementals().values()}
    return names & _advances(request).keys()


def parameters_as_asked(request: Request) -> dict[str, object]:
    """Its parameters with the defaults in place of the watermarks, as the same ask would bind them again."""
    return {**request.parameters, **{name: request.plan.parameters[name] for name in following_watermarks(request)}}


def measure(request: Request, artifacts: Mapping[str, ArtifactRef]) -> Reached:
    advances = _advances(request)
    reached = Reached(dict.fromkeys(advances))
    for node_id, incremental in request.plan.incrementals().items():
        advance = advances.get(incremental.parameter)
        # The plan may have been given another column before a resume.
        if advance and advance.column_name == incremental.column:
            try:
                reached.values[advance.parameter] = _reached(request, node_id, advance, artifacts)
            except _Stays as why:
                message = f"The watermark '{advance.parameter}' has not moved, as {why}."
                reached.warnings.append(
                    ManifestWarning(code="watermark_stays", node_id=node_id, column=incremental.column, message=message)
                )
    return reached


def note_reached(request: Request, reached: Reached) -> None:
    """Call it before the manifest is written, and `move_watermarks` after."""
    if reached.values:
        Watermarks(request.workspace.state, request.tenant_id).set_reached(request.request_id, reached.values)


def move_watermarks(request: Request) -> None:
    # The request is published whatever happens here, and the next one catches up.
    if request.plan.incrementals():
        with suppress(StoreError):
            _catch_up(request.workspace, request.plan, request.tenant_id)


def check_watermark_column(column: str, schema: pa.Schema) -> None:
    if column not in schema.names:
        raise QueryError(f"incremental names '{column}', which is not a column. {nearest(column, schema.names)}")
    kind = type_name(schema.field(column).type)
    if not kind.startswith(_ORDERED_TYPES):
        raise QueryError(f"incremental names '{column}', a {kind}. Name a number, a date, a timestamp or text.")


class _Stays(Exception):
    """Why moving the watermark could lose rows."""


def _advances(request: Request) -> dict[str, Advance]:
    if not request.plan.incrementals() and not request.is_resumed:
        return {}
    return Watermarks(request.workspace.state, request.tenant_id).advances_of(request.request_id)


def _reached(request: Request, node_id: str, advance: Advance, artifacts: Mapping[str, ArtifactRef]) -> str | None:
    artifact, column = artifacts[node_id], advance.column_name
    if any(each.truncated for each in artifacts.values()):
        raise _Stays("the request is truncated. Raise the cap, or load the rows in parts by giving the parameter")
    if artifact.row_count == 0:
        return None
    if any(warning.column == column and warning.code == "stored_as_text" for warning in artifact.warnings):
        raise _Stays("the column's values are not of one type. Leave the odd ones out in the query")
    datasource = request.project.written_datasource(request.caller, request.plan.sub_queries[node_id].datasource)
    highest = _highest(request, artifact, column, datasource.settings.stored_time_zone)
    if highest is None:
        return None
    if isinstance(highest, str) and len(highest) > _LONGEST_TEXT:
        raise _Stays(f"the highest value has more than {_LONGEST_TEXT} characters. Name another column")
    if advance.start is not None and _is_above(highest, _decoded(advance.start)) is None:
        raise _Stays("the column's type has changed. Start again with 'nl2sql-assets watermarks --reset'")
    return encode_parameters({"value": highest})


def _highest(request: Request, artifact: ArtifactRef, column: str, stored_zone: str | None) -> object:
    peaks = []
    with request.workspace.artifacts.files.parquet(artifact.uri, artifact.bytes) as file:
        for batch in file.batches(columns=[column]):
            raise_if_stopped()
            values = batch.column(column).drop_null()
            if origin_of(batch.schema.field(column)) == Origin.STORED_TIME and stored_zone:
                # The database will compare it with the clock times that it holds.
                values = as_clock_times(values, stored_zone)
            if pa.types.is_floating(values.type):
                values = values.filter(pc.is_finite(values))
            if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
                # A parameter has no nanoseconds. Rounding down reads a row twice, where rounding up could skip one.
                values = pc.floor_temporal(values, unit="microsecond").cast(pa.timestamp("us", values.type.tz))
            if len(values):
                peaks.append(pc.max(values).as_py())
    return max(peaks, default=None)


def _current(workspace: Workspace, plan: Plan, tenant_id: str) -> dict[str, Watermark]:
    _catch_up(workspace, plan, tenant_id)
    columns = {incremental.parameter: incremental.column for incremental in plan.incrementals().values()}
    marks = Watermarks(workspace.state, tenant_id).of_plan(plan.name)
    # The highest value of another column says nothing about this one.
    return {name: mark for name, mark in marks.items() if mark.column_name == columns.get(name)}


def _catch_up(workspace: Workspace, plan: Plan, tenant_id: str) -> None:
    watermarks = Watermarks(workspace.state, tenant_id)
    for advance in watermarks.reached_advances(plan.name):
        if workspace.is_published(tenant_id, advance.request_id):
            _move(watermarks, advance)
            watermarks.set_reached(advance.request_id, {advance.parameter: None})


def _move(watermarks: Watermarks, advance: Advance) -> None:
    assert advance.reached is not None
    new = Watermark(
        advance.tenant_id, advance.plan, advance.parameter, advance.column_name, advance.reached, advance.request_id
    )
    while True:
        old = watermarks.of_plan(advance.plan).get(advance.parameter)
        if not _carries_on(old, advance.start, new) or watermarks.replace(old, new):
            return


def _carries_on(old: Watermark | None, start: str | None, new: Watermark) -> bool:
    """Whether rows from `start` to `new` go further than `old`, and leave no gap after it, as a reset can cause."""
    if old is None or old.column_name != new.column_name:
        return start is None
    value = _decoded(old.value)
    leaves_a_gap = start is not None and _is_above(_decoded(start), value) is not False
    return not leaves_a_gap and bool(_is_above(_decoded(new.value), value))


def _is_above(value: Any, other: Any) -> bool | None:
    """None where the two have no order."""
    try:
        return bool(value > other)
    except TypeError:
        return None


def _decoded(text: str) -> object:
    return decode_parameters(text)["value"]
