"""A request in Dagster's run config: what we put there, and how we read what a person typed.

The Launchpad reads YAML 1.1, where NO is false and 01234 is 668, and it hands us only the values. YAML text in place
of a mapping reaches us as it was typed, so that is the safe form.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Any

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration.names import REQUEST_RESOURCE
from nl2sql_assets.project.datasource import allows_adhoc
from nl2sql_assets.project.document import DATE_LIKE, dump_yaml, parse_document
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.from_mapping import plan_from_mapping
from nl2sql_assets.project.loading import MAX_PLAN_BYTES, parse_plan
from nl2sql_assets.project.parameters import as_json, check_declared, encode_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.watermarks import following_watermarks

RequestConfig = Mapping[str, Any]
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_AS_TEXT = "Or give the whole value as YAML text: put | after its key."


def request_config(**config: object) -> dict[str, Any]:
    return {"resources": {REQUEST_RESOURCE: {"config": config}}}


def config_of(run_config: Mapping[str, Any]) -> RequestConfig:
    return run_config.get("resources", {}).get(REQUEST_RESOURCE, {}).get("config") or {}


def config_for(request: Request) -> dict[str, Any]:
    """The run config under which a copy of the run asks the same."""
    plan = request.plan
    not_given = {*request.project.tenant(request.tenant_id).parameters, *following_watermarks(request)}
    given = {name: value for name, value in request.parameters.items() if name not in not_given}
    # JSON keeps a value's type only where its default tells it.
    is_typed = all(_is_typed(plan.parameters.get(name), value) for name, value in given.items())
    config = {"parameters": as_json(given) if is_typed else encode_parameters(given)}
    if plan.is_adhoc:
        config["plan"] = plan.document.text
    return request_config(**config)


def offered_parameters(project: Project, plan: Plan) -> dict[str, object]:
    """The defaults for the Launchpad, but not what a tenant or watermark sets. Numbers are quoted, to stay as typed."""
    fixed = {name for tenant in project.config.tenants.values() for name in tenant.parameters}
    fixed |= {incremental.parameter for incremental in plan.incrementals().values()}
    return {name: _quoted(as_json(value)) for name, value in plan.parameters.items() if name not in fixed}


def offered_plan(project: Project) -> str:
    usable = (name for name, settings in project.config.datasources.items() if settings.url and allows_adhoc(settings))
    query = {"datasource": next(usable, "my_database"), "sql": "SELECT :tenant_id AS tenant"}
    return dump_yaml({"dialect": "duckdb", "sub_queries": {"example": query}})


def read_plan(config: RequestConfig) -> Plan:
    written = config.get("plan")
    if not written:
        raise ConfigError("The adhoc job needs a plan. Put one under resources.request.config.plan.")
    if isinstance(written, str):
        return parse_plan(written.encode())
    if isinstance(written, Mapping) and isinstance(written.get("parameters"), Mapping):
        defaults = {name: _as_typed(name, value) for name, value in written["parameters"].items()}
        written = {**written, "parameters": defaults}
    plan = plan_from_mapping(written)
    for node_id, query in plan.sub_queries.items():
        sent = query.model_dump(include={"loop": True, "http": {"params", "headers"}})
        _refuse_booleans(f"A value that sub-query '{node_id}' sends", sent)
    return plan


def read_parameters(config: RequestConfig, plan: Plan) -> Mapping[str, object]:
    if config.get("plan") and not plan.is_adhoc:
        raise ConfigError(f"This job runs the saved plan '{plan.name}'. Remove plan:, or use the adhoc job.")
    written = config.get("parameters") or {}
    if isinstance(written, str):
        document = parse_document(written.encode(), "parameters", MAX_PLAN_BYTES)
        if not isinstance(document.data, dict):
            raise document.error((), "this must be a mapping of names to values.")
        check_declared(document.data, document, ())
        _refuse_unquoted_numbers(document.data, plan)
        return document.data
    if not isinstance(written, Mapping):
        raise ConfigError("parameters must be a mapping of names to values, or YAML text.")
    for name, value in written.items():
        default = plan.parameters.get(name)
        if value is None and default is not None:
            raise ConfigError(
                f"The parameter '{name}' is empty. Give it a value, or remove it to use its default. "
                "For NULL, write null and put | after 'parameters:'."
            )
        if not any(isinstance(each, bool) for each in _scalars(default)):
            _refuse_booleans(f"The parameter '{name}'", value)
    _refuse_unquoted_numbers(written, plan)
    return written


def _refuse_unquoted_numbers(given: Mapping[str, object], plan: Plan) -> None:
    for name, value in given.items():
        defaults = list(_scalars(plan.parameters.get(name)))
        is_text = bool(defaults) and all(isinstance(each, str) for each in defaults)
        if is_text and not all(isinstance(each, str | None) for each in _scalars(value)):
            raise ConfigError(
                f"The parameter '{name}' is text, but YAML read its value as {as_json(value)!r:.80}, "
                "which may not be what you typed. Put it in quotes."
            )


def _refuse_booleans(subject: str, value: object) -> None:
    if any(isinstance(each, bool) for each in _scalars(value)):
        raise ConfigError(
            f"{subject} was read as true or false, as the Launchpad also reads NO, yes, on and off. "
            f"Put it in quotes. {_AS_TEXT}"
        )


def _as_typed(name: str, default: object) -> object:
    """A default in a plan that came as a mapping, where Dagster has turned dates into text."""
    if isinstance(default, list):
        return [_as_typed(name, item) for item in default]
    _refuse_booleans(f"The default of '{name}'", default)
    if not isinstance(default, str) or not DATE_LIKE.fullmatch(default):
        return default
    try:
        return date.fromisoformat(default) if _ISO_DATE.fullmatch(default) else datetime.fromisoformat(default)
    except ValueError:
        raise ConfigError(f"The default of '{name}' looks like a date. Write it as 2025-01-31. {_AS_TEXT}") from None


def _is_typed(default: object, value: object) -> bool:
    if default is None or isinstance(default, list | dict):
        return all(isinstance(each, str) for each in _scalars(value))
    return value is not None


def _quoted(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def _scalars(value: object) -> Iterator[object]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _scalars(item)
    else:
        yield value
