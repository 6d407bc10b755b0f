"""All that the viewer knows of one request, in any state, as its tenant may read it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from nl2sql_assets.errors import ConfigError, ErrorDetail, ResultNotFound, StoreError
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.project.parameters import as_json, decode_parameters
from nl2sql_assets.project.plan import CombineNode, Plan
from nl2sql_assets.runtime.fingerprints import ran_with
from nl2sql_assets.runtime.request import as_it_was_split
from nl2sql_assets.runtime.status import status_of
from nl2sql_assets.service.auth.access import Access
from nl2sql_assets.service.refusals import for_tenant
from nl2sql_assets.storage.artifacts.models import Manifest
from nl2sql_assets.storage.state.requests import NodeState, RequestRecord, State

# A machine that only reads results may have no state database, and a plan's file may no longer load.
_NOT_TO_BE_HAD = (StoreError, ConfigError)
_ASKED = {"user_id", "question", "sql"}


@dataclass
class Step:
    """A node of the plan. Of an HTTP call and of a sink it tells nothing, as their addresses are the operator's."""

    node_id: str
    state: NodeState = "done"
    inputs: list[str] = field(default_factory=list)
    datasource: str | None = None
    action: str | None = None
    sql: str | None = None
    rows: int | None = None
    seconds: float | None = None
    # Combine nodes run as one piece, so several have one time between them.
    shares_seconds: bool = False
    truncated: bool = False
    is_result: bool = False
    borrowed_from: str | None = None


@dataclass
class RequestStory:
    request_id: str
    plan_name: str | None
    state: State
    created_at: datetime | None
    parameters: Mapping[str, Any]
    steps: dict[str, Step]
    has_plan: bool
    manifest: Manifest | None = None
    errors: list[ErrorDetail] = field(default_factory=list)
    user_id: str | None = None
    question: str | None = None
    sql: str | None = None


def story_of(access: Access, request_id: str) -> RequestStory:
    try:
        return _published(access, access.whole_manifest(request_id))
    except ResultNotFound:
        with suppress(ConfigError):
            return _unpublished(access, request_id)
        raise


def inputs_of(access: Access, manifest: Manifest) -> Mapping[str, list[str]]:
    """Which nodes each node read. Older manifests do not say, so for them it is empty once the plan has changed."""
    if manifest.inputs:
        return manifest.inputs
    plan = _plan_as_it_ran(access, _record(access, manifest.request_id))
    return plan.inputs_by_node() if plan else {}


def _published(access: Access, manifest: Manifest) -> RequestStory:
    plan = _plan_as_it_ran(access, _record(access, manifest.request_id))
    steps = _steps(plan) if plan else {name: Step(name, inputs=inputs) for name, inputs in manifest.inputs.items()}
    for query in manifest.sub_queries:
        step = steps.setdefault(query.sub_query_id, Step(query.sub_query_id))
        step.datasource, step.rows, step.seconds = query.datasource, query.row_count, query.seconds
        step.truncated = query.truncated
        if query.request_id != manifest.request_id:
            step.borrowed_from = query.request_id
    for result in manifest.results:
        step = steps.setdefault(result.node_id, Step(result.node_id))
        step.rows, step.truncated, step.is_result = result.row_count, result.truncated, True
    combining = [step for step in steps.values() if step.datasource is None]
    for step in combining:
        step.seconds, step.shares_seconds = manifest.combine_seconds, len(combining) > 1
    return RequestStory(
        request_id=manifest.request_id,
        plan_name=manifest.plan,
        state="published",
        created_at=manifest.created_at,
        parameters=manifest.parameters,
        steps=steps,
        has_plan=plan is not None,
        manifest=manifest,
        **manifest.model_dump(include=_ASKED),
    )


def _unpublished(access: Access, request_id: str) -> RequestStory:
    status = status_of(access.workspace, access.tenant_id, request_id)
    if status.state == "published":
        return _published(access, access.reader.manifest(request_id))
    record = _record(access, request_id)
    if record is None:
        raise ResultNotFound
    plan = _plan_as_it_ran(access, record)
    steps = _steps(plan) if plan else {}
    finished = access.workspace.requests.artifacts_of(access.tenant_id, request_id)
    for node_id, node in status.nodes.items():
        step = steps.setdefault(node_id, Step(node_id))
        step.state, step.rows = node.state, node.rows
        if node_id in finished:
            step.seconds = finished[node_id].reference["seconds"]
    subject = f"Request {request_id} of tenant {access.tenant_id}"
    return RequestStory(
        request_id=request_id,
        plan_name=status.plan,
        state=status.state,
        created_at=status.created_at,
        parameters=as_json(decode_parameters(record.parameters)),
        steps=steps,
        has_plan=plan is not None,
        errors=[for_tenant(error, subject, is_operators=not record.is_tenants_own) for error in status.errors],
        **status.model_dump(include=_ASKED),
    )


def _record(access: Access, request_id: str) -> RequestRecord | None:
    with suppress(*_NOT_TO_BE_HAD):
        return access.workspace.requests.get(access.tenant_id, request_id)
    return None


def _plan_as_it_ran(access: Access, record: RequestRecord | None) -> Plan | None:
    if record is None:
        return None
    project = access.workspace.project
    with suppress(*_NOT_TO_BE_HAD):
        if record.adhoc_plan is not None:
            return as_it_was_split(parse_plan(record.adhoc_plan.encode()), record)
        plan = project.plan(record.plan)
        if ran_with(record, project, plan):
            return as_it_was_split(plan, record)
    return None


def _steps(plan: Plan) -> dict[str, Step]:
    steps = {}
    for node_id in plan.sub_query_order():
        query = plan.sub_queries[node_id]
        action = None if query.sql else "Calls an API."
        steps[node_id] = Step(node_id, datasource=query.datasource, action=action, sql=query.sql)
    for node_id in plan.combine_order():
        node = plan.combine[node_id]
        steps[node_id] = Step(node_id, action=_action(node), sql=plan.sql or node.sql)
    for node_id, step in steps.items():
        step.inputs = plan.inputs(node_id)
    return steps


def _action(node: CombineNode) -> str | None:
    if node.union:
        return f"Stacks the rows of {', '.join(node.union)}."
    pair = node.join or node.compare
    if pair is None:
        return None
    keys = ", ".join(left if left == right else f"{left} = {right}" for left, right in pair.keys.items())
    if node.join:
        return f"Joins {pair.left} with {pair.right} on {keys} ({node.join.how} join)."
    return f"Finds the rows that differ between {pair.left} and {pair.right}, matched on {keys}."
