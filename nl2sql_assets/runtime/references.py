"""What a sub-query's step hands on, and how one request gets it from another."""

import time
import uuid
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any

from nl2sql_assets.errors import CombineError, ResultNotFound
from nl2sql_assets.runtime.fingerprints import sinks_fingerprint, sub_query_fingerprint
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.truncation import unwanted_cut_in
from nl2sql_assets.runtime.watermarks import advances_of
from nl2sql_assets.storage.artifacts.models import ArtifactRef, Record, TableRead
from nl2sql_assets.storage.artifacts.template import sub_query_metadata
from nl2sql_assets.storage.state.requests import ArtifactRecord


class Reference(Record):
    artifact: ArtifactRef
    # The request that extracted the rows; another one than ours for a borrowed artifact.
    request_id: str
    extracted_at: float
    seconds: float
    data_references: list[dict[str, Any]] = []
    metadata: dict[str, Any] = {}
    tables: list[TableRead] = []
    # For a source that can tell when it has changed.
    source_version: str | None = None


def save_reference(request: Request, node_id: str, reference: Reference) -> None:
    """Note the sub-query as finished."""
    request.workspace.requests.save_artifact(
        ArtifactRecord(
            tenant_id=request.tenant_id,
            request_id=request.request_id,
            sub_query_id=node_id,
            plan=None if request.plan.is_adhoc else request.plan.name,
            fingerprint=_fingerprint(request, node_id),
            extracted_at=reference.extracted_at,
            reference={
                **reference.model_dump(mode="json"),
                "run_id": request.run_id,
                "sinks": sinks_fingerprint(request.project, request.plan, node_id, request.caller),
            },
        )
    )


def kept(request: Request, node_id: str) -> Reference | None:
    """The sub-query's artifact, if this request already has it."""
    found = request.workspace.requests.artifact(request.tenant_id, request.request_id, node_id)
    if found is None or _has_changed(request, found):
        return None
    reference = _if_intact(request, found)
    if reference is None or unwanted_cut_in(request, node_id, reference.artifact):
        return None
    save_reference(request, node_id, reference)
    return reference


def reused(request: Request, node_id: str, source_version: str | None) -> Reference | None:
    """An equal artifact of another request that is younger than `reuse_seconds`."""
    since = time.time() - (request.plan.sub_queries[node_id].reuse_seconds or 0)
    for found in request.workspace.requests.equal_artifacts(request.tenant_id, _fingerprint(request, node_id), since):
        if found.reference.get("source_version") == source_version and (
            reference := _borrowed(request, node_id, found)
        ):
            return reference
    return None


def gather(request: Request, node_ids: Collection[str], earlier_request_id: str | None) -> dict[str, Reference]:
    """These sub-queries' artifacts. Those that did not run here come from the earlier request, else the latest."""
    own = request.workspace.requests.artifacts_of(request.tenant_id, request.request_id)
    references = {}
    stale = []
    for node_id in request.plan.sub_query_order():
        if node_id not in node_ids:
            continue
        try:
            if node_id in own:
                references[node_id] = _own(request, own[node_id])
            else:
                references[node_id] = _borrowed_once(request, node_id, earlier_request_id)
        except _Stale as why:
            stale.append(f"'{node_id}' ({why})")
    if stale:
        raise CombineError(
            f"Refresh these sub-queries for tenant '{request.tenant_id}' first: {', '.join(stale)}. In Dagster, press "
            f"Reload definitions if the plan has changed, and then Materialize all on the job {request.plan.name}."
        )
    for node_id, reference in references.items():
        if error := unwanted_cut_in(request, node_id, reference.artifact):
            raise error
    return {node_id: references[node_id] for node_id in node_ids}


class _Stale(Exception):
    """Why a sub-query has no artifact that can be used."""


def _own(request: Request, found: ArtifactRecord) -> Reference:
    # What this very run wrote or checked need not be read again.
    if found.reference.get("run_id") == request.run_id:
        return Reference.model_validate(found.reference)
    if _has_changed(request, found):
        raise _Stale("made with other inputs, SQL or connection")
    if reference := _if_intact(request, found):
        return reference
    raise _Stale("purged or damaged")


def turn_at(request: Request, node_id: str) -> AbstractContextManager[None]:
    """Steps that run side by side may need the same artifact, and must all get the same rows."""
    pool = f"turn/{request.tenant_id}/{request.request_id}/{node_id}"
    return request.workspace.leases.slot(pool, 1, str(uuid.uuid4()), lambda: None)


def is_from_this_run(request: Request, node_id: str) -> bool:
    found = request.workspace.requests.artifact(request.tenant_id, request.request_id, node_id)
    if found is None or found.reference.get("run_id") != request.run_id:
        return False
    # Another request may have moved a watermark meanwhile.
    return not (request.plan.incrementals() and _has_changed(request, found))


def _borrowed_once(request: Request, node_id: str, earlier_request_id: str | None) -> Reference:
    with turn_at(request, node_id):
        if found := request.workspace.requests.artifact(request.tenant_id, request.request_id, node_id):
            return _own(request, found)
        return _from_another(request, node_id, earlier_request_id)


def _from_another(request: Request, node_id: str, earlier_request_id: str | None) -> Reference:
    requests = request.workspace.requests
    found = requests.artifact(request.tenant_id, earlier_request_id or "", node_id)
    found = found or requests.latest_artifact(request.tenant_id, request.plan.name, node_id)
    if found is None:
        raise _Stale("never made, or purged")
    if found.fingerprint != _fingerprint(request, node_id):
        inputs = "inputs, " if request.plan.inputs(node_id) else ""
        raise _Stale(f"made with other {inputs}SQL, parameters or connection")
    if reference := _borrowed(request, node_id, found):
        return reference
    raise _Stale("purged or damaged")


def _borrowed(request: Request, node_id: str, found: ArtifactRecord) -> Reference | None:
    reference = _if_intact(request, found)
    if reference is None:
        return None
    request.ensure_still_ours()
    metadata = sub_query_metadata(request.tenant_id, request.request_id, request.plan, node_id)
    artifact = request.workspace.artifacts.writer.link(reference.artifact, metadata)
    artifact.warnings = [warning.model_copy(update={"node_id": node_id}) for warning in artifact.warnings]
    borrowed = reference.model_copy(update={"artifact": artifact})
    save_reference(request, node_id, borrowed)
    return borrowed


def _if_intact(request: Request, found: ArtifactRecord) -> Reference | None:
    """The record's reference, if its file still has the bytes that it was written with."""
    reference = Reference.model_validate(found.reference)
    try:
        stored_hash = request.workspace.artifacts.files.content_hash(reference.artifact.uri)
    except ResultNotFound:
        return None
    return reference if stored_hash == reference.artifact.content_hash else None


def _has_changed(request: Request, found: ArtifactRecord) -> bool:
    """Whether the sub-query would now read other rows, or put them somewhere else."""
    node_id = found.sub_query_id
    metadata = sub_query_metadata(request.tenant_id, request.request_id, request.plan, node_id)
    return (
        found.fingerprint != _fingerprint(request, node_id)
        or found.reference["artifact"]["uri"] != request.workspace.artifacts.template.render(metadata)
        or found.reference.get("sinks") != sinks_fingerprint(request.project, request.plan, node_id, request.caller)
    )


def _fingerprint(request: Request, node_id: str) -> str:
    upstream = {}
    for name in request.plan.inputs(node_id):
        if found := request.workspace.requests.artifact(request.tenant_id, request.request_id, name):
            artifact = Reference.model_validate(found.reference).artifact
            upstream[name] = artifact.content_hash, artifact.truncated
    project, plan = request.project, request.plan
    incremental = plan.sub_queries[node_id].incremental
    advance = advances_of(request).get(incremental.parameter) if incremental else None
    watermark = f"after {advance.start}" if advance else None
    return sub_query_fingerprint(project, plan, node_id, request.caller, request.parameters, upstream, watermark)
