"""A request in Dagster's run config: what we put there, and what the Launchpad starts with."""

from collections.abc import Iterator, Mapping
from typing import Any

from nl2sql_assets.orchestration.defs.names import REQUEST_RESOURCE, Names
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import as_json, encode_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.watermarks import advances_of

RequestConfig = Mapping[str, Any]


def request_config(project_name: str | None = None, /, **config: object) -> dict[str, Any]:
    return {"resources": {Names(project_name).of(REQUEST_RESOURCE): {"config": config}}}


def config_of(project: Project, run_config: Mapping[str, Any]) -> RequestConfig:
    resource = Names(project.config.name).of(REQUEST_RESOURCE)
    return run_config.get("resources", {}).get(resource, {}).get("config") or {}


def config_for(request: Request) -> dict[str, Any]:
    """The run config under which a copy of the run asks the same."""
    plan = request.plan
    not_given = {*request.caller.parameters, *advances_of(request)}
    given = {name: value for name, value in request.parameters.items() if name not in not_given}
    # JSON keeps a value's type only where its default tells it.
    is_typed = all(_is_typed(plan.parameters.get(name), value) for name, value in given.items())
    config = {"parameters": as_json(given) if is_typed else encode_parameters(given)}
    if plan.is_adhoc:
        config["plan"] = plan.document.text
    return request_config(request.project.config.name, **config)


def offered_parameters(project: Project, plan: Plan) -> dict[str, object]:
    """The defaults for the Launchpad, but not what a tenant or watermark sets. Numbers are quoted, to stay as typed."""
    fixed = {name for tenant in project.config.tenants.values() for name in tenant.parameters}
    fixed |= {incremental.parameter for incremental in plan.incrementals().values()}
    return {name: _quoted(as_json(value)) for name, value in plan.parameters.items() if name not in fixed}


def _is_typed(default: object, value: object) -> bool:
    if default is None or isinstance(default, list | dict):
        return all(isinstance(each, str) for each in scalars(value))
    return value is not None


def _quoted(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def scalars(value: object) -> Iterator[object]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from scalars(item)
    else:
        yield value
