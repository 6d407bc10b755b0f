"""Watermarks: which one a request starts from, and when it moves.

The store and the state database share no transaction. So a request notes the watermark that it has reached before it
writes its manifest, and whoever next finds both the note and the manifest moves the watermark.
"""

import uuid
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from nl2sql_assets.errors import CombineError, LimitExceeded, StoreError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.parameters import decode_parameters, encode_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.fingerprints import address_of
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.artifacts.models import ManifestWarning
from nl2sql_assets.storage.state.watermarks import Advance, Watermark, Watermarks
from nl2sql_assets.storage.workspace import Workspace

_TRUNCATED = "The watermark '{}' cannot move, as the request is truncated. Raise the cap, or give the parameter."


def stored_watermarks(workspace: Workspace, plan: Plan, tenant_id: str) -> dict[str, Watermark]:
    """By parameter, once they have followed all published requests."""
    watermarks = Watermarks(workspace.state, tenant_id)
    for request_id in watermarks.advancing(plan.name):
        if workspace.is_published(tenant_id, request_id):
            for advance in watermarks.advances_of(request_id).values():
                if advance.reached is not None:
                    watermarks.move(advance)
    return watermarks.of_plan(plan.name)


def holds(mark: Watermark, column: str, address: str | None) -> bool:
    """The highest value of another column, or in another database, says nothing about this one."""
    return mark.column_name == column and (None in (mark.address, address) or mark.address == address)


def current_watermarks(workspace: Workspace, plan: Plan, caller: Caller) -> dict[str, object]:
    """The values by parameter, for those that have one."""
    marks = stored_watermarks(workspace, plan, caller.tenant_id)
    values = {}
    for node_id, incremental in plan.incrementals().items():
        address = address_of(workspace.project, caller, plan.sub_queries[node_id].datasource)
        if (mark := marks.get(incremental.parameter)) and holds(mark, incremental.column, address):
            values[incremental.parameter] = decoded(mark.value)
    return values


def start_from_watermarks(
    workspace: Workspace, plan: Plan, caller: Caller, request_id: str, given: Collection[str]
) -> dict[str, object]:
    """Note which watermarks a new request follows, and return the values that take the place of its defaults."""
    followed = [each for each in plan.incrementals().values() if each.parameter not in {*given, *caller.parameters}]
    if not followed:
        return {}
    begun = [Advance(caller.tenant_id, request_id, plan.name, each.parameter, each.column, None) for each in followed]
    _catch_up_with_watermarks(workspace, plan, begun, anew=True)
    values = current_watermarks(workspace, plan, caller)
    return {each.parameter: values[each.parameter] for each in followed if each.parameter in values}


def advances_of(request: Request) -> dict[str, Advance]:
    """By parameter, for those that the request was not given, and that follow their watermarks."""
    names = {incremental.parameter for incremental in request.plan.incrementals().values()}
    if not names:
        return {}
    advances = Watermarks(request.workspace.state, request.tenant_id).advances_of(request.request_id)
    return {name: advance for name, advance in advances.items() if name in names}


def parameters_as_asked(request: Request) -> dict[str, object]:
    """Its parameters with the defaults in place of the watermarks, as the same ask would bind them again."""
    return {**request.parameters, **{name: request.plan.parameters[name] for name in advances_of(request)}}


def turn_to_publish(request: Request) -> AbstractContextManager[None]:
    """Two requests that have read the same new rows must not both deliver them."""
    pool, size = f"watermarks/{request.tenant_id}/{request.plan.name}", 1 if advances_of(request) else None
    return request.workspace.leases.slot(pool, size, str(uuid.uuid4()), lambda: None)


def is_overtaken(request: Request) -> bool:
    """Whether a watermark has moved since the request read from it. Its artifact then no longer counts."""
    return _catch_up_with_watermarks(request.workspace, request.plan, advances_of(request).values())


def note_reached(request: Request, extracted_by: Mapping[str, str], *, is_truncated: bool) -> list[ManifestWarning]:
    """Call it before the manifest is written, and `move_watermarks` after. `extracted_by` has request ids."""
    watermarks, own = Watermarks(request.workspace.state, request.tenant_id), advances_of(request)
    warnings = []
    for node_id, incremental in request.plan.incrementals().items():
        name = incremental.parameter
        if name in own and is_truncated:
            if any(sink.mode == "append" for _, sink in request.plan.sinks()):
                raise LimitExceeded(f"{_TRUNCATED.format(name)} The next request would append the same rows again.")
            watermarks.save([replace(own[name], reached=None, delivered=None)])
            message = _TRUNCATED.format(name)
            warnings.append(
                ManifestWarning(code="watermark_stays", node_id=node_id, column=incremental.column, message=message)
            )
        elif name in own and extracted_by[node_id] != request.request_id:
            theirs = watermarks.advances_of(extracted_by[node_id]).get(name)
            if theirs is None:
                raise CombineError(f"Refresh the sub-query '{node_id}' first: the request that read it was purged.")
            watermarks.save([replace(theirs, request_id=request.request_id)])
    return warnings


def move_watermarks(request: Request) -> None:
    # The request is published whatever happens here, and the next one catches up.
    if request.plan.incrementals():
        with suppress(StoreError):
            stored_watermarks(request.workspace, request.plan, request.tenant_id)


def encoded(value: object) -> str:
    return encode_parameters({"value": value})


def decoded(text: str) -> object:
    return decode_parameters(text)["value"]


def _catch_up_with_watermarks(
    workspace: Workspace, plan: Plan, advances: Collection[Advance], *, anew: bool = False
) -> bool:
    """Has the advances start from the watermarks as they are now. Returns whether any had to change."""
    if not advances:
        return False
    tenant_id = next(iter(advances)).tenant_id
    starts = {name: mark.request_id for name, mark in stored_watermarks(workspace, plan, tenant_id).items()}
    changed = [
        replace(advance, start=starts.get(advance.parameter), reached=None, delivered=None)
        for advance in advances
        if anew or advance.start != starts.get(advance.parameter)
    ]
    if changed:
        Watermarks(workspace.state, tenant_id).save(changed)
    return bool(changed)
