"""Rows for a user's own asset, in the type that its annotation asks for."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_args, get_origin

import dagster as dg
import pyarrow as pa

from nl2sql_assets.errors import ConfigError, ResultNotFound, nearest
from nl2sql_assets.orchestration.defs.names import RESULT
from nl2sql_assets.orchestration.defs.request_ids import request_of
from nl2sql_assets.runtime.references import Reference
from nl2sql_assets.runtime.validation import eligible_tenants
from nl2sql_assets.storage.workspace import Workspace


class _Upstream(NamedTuple):
    tenant_id: str
    plan_name: str
    node_id: str


class _File(NamedTuple):
    key: str
    size: int | None
    truncated: bool


def load_rows(workspace: Workspace, context: dg.InputContext) -> object:
    """One tenant's rows; for an input that spans tenants, a dict of them by tenant."""
    plan_name, node_id = context.asset_key.path[-2:]
    annotation = context.dagster_type.typing_type
    wants_dict = (get_origin(annotation) or annotation) in (dict, Mapping)
    if wants_dict:
        annotation = (get_args(annotation) or [Any])[-1]

    def load(tenant_id: str) -> object:
        file = _find(workspace, context, _Upstream(tenant_id, plan_name, node_id))
        if file.truncated:
            context.log.warning(f"{plan_name}/{node_id} of tenant '{tenant_id}' is truncated: it lacks some rows.")
        return _read(workspace, file, annotation)

    tenants = context.asset_partition_keys
    if not wants_dict and context.has_partition_key and list(tenants) == [context.partition_key]:
        return load(context.partition_key)
    eligible = eligible_tenants(workspace.project, workspace.project.plan(plan_name), tenants)
    return {tenant_id: load(tenant_id) for tenant_id in tenants if tenant_id in eligible}


def _find(workspace: Workspace, context: dg.InputContext, upstream: _Upstream) -> _File:
    # Read anew, as the tag that names the request may have been added since this step's run was loaded.
    run = context.instance.get_run_by_id(context.step_context.run_id)
    own_id = request_of(workspace, run, upstream.tenant_id, upstream.plan_name) if run else None
    if upstream.node_id == RESULT:
        file = _result(workspace, upstream, own_id, (context.definition_metadata or {}).get("result"))
    else:
        file = _artifact(workspace, upstream, own_id)
    if file is None or not workspace.artifacts.files.exists(file.key):
        raise ResultNotFound(
            f"Tenant '{upstream.tenant_id}' has no rows of {upstream.plan_name}/{upstream.node_id}: they were never "
            "made, or are purged. Open that asset, press Materialize, and choose this tenant."
        )
    return file


def _artifact(workspace: Workspace, upstream: _Upstream, own_id: str | None) -> _File | None:
    requests = workspace.requests
    found = requests.artifact(upstream.tenant_id, own_id or "", upstream.node_id) or requests.latest_artifact(*upstream)
    if found is None:
        return None
    artifact = Reference.model_validate(found.reference).artifact
    return _File(artifact.uri, artifact.bytes, artifact.truncated)


def _result(workspace: Workspace, upstream: _Upstream, own_id: str | None, chosen: str | None) -> _File | None:
    tenant_id = upstream.tenant_id
    candidates = workspace.requests.maybe_published(tenant_id, upstream.plan_name)
    if own_id is not None:
        candidates = [own_id, *candidates]
    request_id = next((each for each in candidates if workspace.is_published(tenant_id, each)), None)
    if request_id is None:
        return None
    results = {result.node_id: result for result in workspace.reader(tenant_id).manifest(request_id).results}
    if chosen is None and len(results) == 1:
        [chosen] = results
    if chosen not in results:
        raise ConfigError(
            f"Say which result of plan '{upstream.plan_name}' to load, with "
            f"AssetIn(..., metadata={{'result': NAME}}). {nearest(chosen or '', results)}"
        )
    key = workspace.artifacts.template.result_key(tenant_id, request_id, chosen)
    return _File(key, results[chosen].bytes, results[chosen].truncated)


def _read(workspace: Workspace, file: _File, annotation: object) -> object:
    import polars as pl

    files = workspace.artifacts.files
    if annotation in (Any, pl.LazyFrame):
        return files.scan(file.key, file.size)
    if annotation not in (pl.DataFrame, pa.Table):
        raise ConfigError(
            f"Rows cannot be loaded as {getattr(annotation, '__name__', annotation)}. "
            "Annotate the input as pl.LazyFrame, pl.DataFrame or pa.Table."
        )
    with files.parquet(file.key, file.size) as rows:
        table = pa.Table.from_batches(rows.batches(), rows.schema)
    return pl.from_arrow(table) if annotation is pl.DataFrame else table
