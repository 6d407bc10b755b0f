"""What a sub-query's step hands on, and how one request gets it from another."""

import time
from typing import Any

from nl2sql_assets.errors import CombineError, ResultNotFound
from nl2sql_assets.runtime.fingerprints import sub_query_fingerprint
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.artifacts.models import ArtifactRef, Record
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


def record(request: Request, node_id: str, reference: Reference) -> None:
    """Note the sub-query as finished."""
    request.workspace.requests.save_artifact(
        ArtifactRecord(
            tenant_id=request.tenant_id,
            request_id=request.request_id,
            sub_query_id=node_id,
            plan=None if request.plan.is_adhoc else request.plan.name,
            fingerprint=_fingerprint(request, node_id),
            extracted_at=reference.extracted_at,
            reference={**reference.model_dump(mode="json"), "run_id": request.run_id},
        )
    )


def kept(request: Request, node_id: str) -> Reference | None:
    """The sub-query's artifact, if this request already has it."""
    found = request.workspace.requests.artifact(request.tenant_id, request.request_id, node_id)
    reference = _if_intact(request, found)
    if reference is not None:
        record(request, node_id, reference)
    return reference


def reused(request: Request, node_id: str) -> Reference | None:
    query = request.plan.sub_queries[node_id]
    if not query.reuse_seconds or query.sink:
        return None
    since = time.time() - query.reuse_seconds
    for found in request.workspace.requests.equal_artifacts(request.tenant_id, _fingerprint(request, node_id), since):
        if reference := _borrowed(request, node_id, found):
            return reference
    return None


def gather(request: Request, earlier_request_id: str | None) -> dict[str, Reference]:
    """Every sub-query's artifact. Those that did not run here come from the earlier request, else the latest."""
    own = request.workspace.requests.artifacts_of(request.tenant_id, request.request_id)
    references = {}
    stale = []
    for node_id in request.plan.sub_queries:
        try:
            if node_id in own:
                references[node_id] = _own(request, own[node_id])
            else:
                references[node_id] = _from_another(request, node_id, earlier_request_id)
        except _Stale as why:
            stale.append(f"'{node_id}' ({why})")
    if stale:
        raise CombineError(f"Refresh these sub-queries for tenant '{request.tenant_id}' first: {', '.join(stale)}.")
    return references


class _Stale(Exception):
    """Why a sub-query has no artifact that can be used."""


def _own(request: Request, found: ArtifactRecord) -> Reference:
    # What this very run wrote or checked need not be read again.
    if found.reference.get("run_id") == request.run_id:
        return Reference.model_validate(found.reference)
    if reference := _if_intact(request, found):
        return reference
    raise _Stale("purged or damaged")


def _from_another(request: Request, node_id: str, earlier_request_id: str | None) -> Reference:
    requests = request.workspace.requests
    found = requests.artifact(request.tenant_id, earlier_request_id or "", node_id)
    found = found or requests.latest_artifact(request.tenant_id, request.plan.name, node_id)
    if found is None:
        raise _Stale("never made, or purged")
    if found.fingerprint != _fingerprint(request, node_id):
        raise _Stale("made with other SQL, parameters or connection")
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
    record(request, node_id, borrowed)
    return borrowed


def _if_intact(request: Request, found: ArtifactRecord | None) -> Reference | None:
    """The record's reference, if its file still has the bytes that it was written with."""
    if found is None:
        return None
    reference = Reference.model_validate(found.reference)
    try:
        stored_hash = request.workspace.artifacts.files.content_hash(reference.artifact.uri)
    except ResultNotFound:
        return None
    return reference if stored_hash == reference.artifact.content_hash else None


def _fingerprint(request: Request, node_id: str) -> str:
    return sub_query_fingerprint(request.project, request.plan, node_id, request.tenant_id, request.parameters)
