"""Reading a run config that a person may have typed.

The Launchpad reads YAML 1.1, where NO is false and 01234 is 668, and it hands us only the values. YAML text in place
of a mapping reaches us as it was typed, so that is the safe form.
"""

import re
from collections.abc import Mapping
from datetime import date, datetime
from functools import reduce
from operator import getitem

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration.defs.run_config import RequestConfig, scalars
from nl2sql_assets.project.document import DATE_LIKE, parse_document
from nl2sql_assets.project.loading import MAX_PLAN_BYTES, parse_plan, plan_from_mapping
from nl2sql_assets.project.parameters import as_json, check_declared
from nl2sql_assets.project.plan import Plan

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_AS_TEXT = "Or give the whole value as YAML text: put | after its key."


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


def read_request_id(config: RequestConfig) -> str | None:
    written = config.get("request_id") or None
    if not isinstance(written, str | None):
        raise ConfigError("request_id must be text, and YAML read it as something else. Put it in quotes.")
    return written


def read_parameters(config: RequestConfig, plan: Plan) -> Mapping[str, object]:
    if config.get("plan") and not plan.is_adhoc:
        raise ConfigError(f"This job runs the saved plan '{plan.name}'. Remove plan:, or use the adhoc job.")
    written = config.get("parameters") or {}
    if isinstance(written, str):
        given = _parsed(written)
    elif isinstance(written, Mapping):
        given = written
        for name in given.keys() - {name for name, default in plan.parameters.items() if default is not None}:
            _refuse_whole_numbers(f"The parameter '{name}'", given[name])
        _refuse_empty_and_boolean(given, plan)
    else:
        raise ConfigError("parameters must be a mapping of names to values, or YAML text.")
    _refuse_unquoted_numbers(given, plan)
    return given


def _parsed(text: str) -> Mapping[str, object]:
    document = parse_document(text.encode(), "parameters", MAX_PLAN_BYTES)
    if not isinstance(document.data, dict):
        raise document.error((), "this must be a mapping of names to values.")
    while document.codes_as_numbers:
        (*parents, key), typed = document.codes_as_numbers.popitem()
        reduce(getitem, parents, document.data)[key] = typed
    check_declared(document.data, document, ())
    return document.data


def _refuse_empty_and_boolean(given: Mapping[str, object], plan: Plan) -> None:
    for name, value in given.items():
        default = plan.parameters.get(name)
        if value is None and default is not None:
            raise ConfigError(
                f"The parameter '{name}' is empty. Give it a value, or remove it to use its default. "
                "For NULL, write null and put | after 'parameters:'."
            )
        if not any(isinstance(each, bool) for each in scalars(default)):
            _refuse_booleans(f"The parameter '{name}'", value)


def _refuse_unquoted_numbers(given: Mapping[str, object], plan: Plan) -> None:
    for name, value in given.items():
        defaults = list(scalars(plan.parameters.get(name)))
        is_text = bool(defaults) and all(isinstance(each, str) for each in defaults)
        if is_text and not all(isinstance(each, str | None) for each in scalars(value)):
            raise ConfigError(
                f"The parameter '{name}' is text, but YAML read its value as {as_json(value)!r:.80}, "
                "which may not be what you typed. Put it in quotes."
            )


def _refuse_booleans(subject: str, value: object) -> None:
    if any(isinstance(each, bool) for each in scalars(value)):
        raise ConfigError(
            f"{subject} was read as true or false, as the Launchpad also reads NO, yes, on and off. "
            f"Put it in quotes. {_AS_TEXT}"
        )


def _refuse_whole_numbers(subject: str, value: object) -> None:
    """Where no default says that a number is meant."""
    if any(type(each) is int for each in scalars(value)):
        raise ConfigError(
            f"{subject} was read as {as_json(value)!r:.80}, and the Launchpad reads 01234 as 668. "
            f"If it is text, put it in quotes. {_AS_TEXT}"
        )


def _as_typed(name: str, default: object) -> object:
    """A default in a plan that came as a mapping, where Dagster has turned dates into text."""
    if isinstance(default, list):
        return [_as_typed(name, item) for item in default]
    _refuse_booleans(f"The default of '{name}'", default)
    _refuse_whole_numbers(f"The default of '{name}'", default)
    if not isinstance(default, str) or not DATE_LIKE.fullmatch(default):
        return default
    try:
        return date.fromisoformat(default) if _ISO_DATE.fullmatch(default) else datetime.fromisoformat(default)
    except ValueError:
        raise ConfigError(f"The default of '{name}' looks like a date. Write it as 2025-01-31. {_AS_TEXT}") from None
