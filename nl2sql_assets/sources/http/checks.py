"""What can be found wrong with an HTTP sub-query before anything runs."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from nl2sql_assets.errors import nearest
from nl2sql_assets.project.document import KeyPath
from nl2sql_assets.project.http_spec import Action, HttpCall, Retry
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.project.sink_spec import has_template
from nl2sql_assets.sources.http.items import input_names
from nl2sql_assets.sources.http.json_path import JsonPath
from nl2sql_assets.sources.http.templates import names_read, template, values_read
from nl2sql_assets.sources.http.values import Problem

Findings = Iterator[tuple[KeyPath, str]]
# The names that a template may read, each with its keys where those are known.
Names = Mapping[str, Collection[str] | None]


def check_http(query: SubQuery, parameter_names: Collection[str]) -> Findings:
    """Each problem, with its key's path inside the sub-query."""
    findings = list(_check_parts(query, parameter_names))
    yield from findings
    # These need templates that are valid.
    if not findings:
        yield from _check_bodies(query)
        yield from _check_independence(query)
        yield from _check_table_names(query)


def sends_a_tenants_value(query: SubQuery, fixed_names: Collection[str]) -> bool:
    """Whether the first call holds tenant_id, a fixed parameter or an input, by itself or as a loop's item."""
    assert query.http is not None
    reads = values_read(_templated(query.http))
    if query.loop and any(name == query.loop.iterator for name, _ in reads):
        reads |= values_read(query.loop.items)
    own = {"tenant_id", *query.inputs}
    return any(name in own or (name == "parameters" and key in fixed_names) for name, key in reads)


def _check_parts(query: SubQuery, parameter_names: Collection[str]) -> Findings:
    assert query.http is not None
    names: Names = {"parameters": parameter_names, "tenant_id": None, "request_id": None, **dict.fromkeys(query.inputs)}
    if query.loop:
        items = query.loop.items
        yield from _check_templates(items, ("loop", "in"), names)
        if not isinstance(items, list) and not _is_lone(items):
            yield ("loop", "in"), 'must be a list, or one expression such as "{{ parameters.endpoints }}".'
        names = {**names, query.loop.iterator: None}
    actions = [action for rule in query.case for action in rule.then]
    variables = {name for action in actions for name in action.vars or ()}
    names = {**names, "vars": variables | {action.collect.into for action in actions if action.collect}}
    yield from _check_call(query.http, ("http",), names)
    yield from _check_path(query.http.records, ("http", "records"))
    for key in ("next", "has_more", "total") if query.paginate else ():
        yield from _check_path(getattr(query.paginate, key), ("paginate", key))
    names = {**names, "response": ("data", "status_code", "headers")}
    for index, rule in enumerate(query.case):
        yield from _check_templates(rule.when, ("case", index, "when"), names)
        if not _is_lone(rule.when):
            yield ("case", index, "when"), 'must be one expression, such as "{{ response.status_code == 200 }}".'
        for position, action in enumerate(rule.then):
            at = ("case", index, "then", position, action.kind)
            if action.retry and query.paginate:
                yield at, "paginate already chooses the next call. Keep one of the two."
            yield from _check_action(action, at, names)


def _check_bodies(query: SubQuery) -> Findings:
    """All calls of a sub-query have the same kind of body."""
    assert query.http is not None
    if query.http.form is None:
        wrong, problem = "form", "the call has no form. Add http.form, which may be {}."
    else:
        wrong, problem = "json", "the call's body is a form. Write form here."
    if query.paginate and query.paginate.location == wrong:
        yield ("paginate", "location"), problem
    for at, action in _actions(query):
        if action.retry and _templated(action.retry)[wrong] is not None:
            yield (*at, wrong), problem


def _check_independence(query: SubQuery) -> Findings:
    """Items can be worked on at once only if no item's calls depend on what an earlier one left in `vars`."""
    assert query.http is not None
    if query.loop is None or query.loop.concurrency == 1:
        return
    steering: dict[KeyPath, Any] = {("http",): _templated(query.http)}
    steering |= {("case", index, "when"): rule.when for index, rule in enumerate(query.case)}
    steering |= {at: _templated(action.retry) for at, action in _actions(query) if action.retry}
    for at, value in steering.items():
        if "vars" in names_read(value):
            yield (
                at,
                "this reads vars, which pass from item to item. Read the response instead, or remove loop.concurrency.",
            )


def _check_table_names(query: SubQuery) -> Findings:
    """A table's name shows in events, where the values of inputs must not."""
    if not query.inputs:
        return
    for at, action in _actions(query):
        table = action.sink.table if action.sink else ""
        if has_template(table) and template(table).may_show_rows(input_names(query)):
            yield (
                (*at, "table"),
                "beside inputs, a table cannot be named after row data. Use one table and loop.column.",
            )


def _actions(query: SubQuery) -> Iterator[tuple[KeyPath, Action]]:
    for index, rule in enumerate(query.case):
        for position, action in enumerate(rule.then):
            yield ("case", index, "then", position, action.kind), action


def _templated(call: HttpCall | Retry) -> dict[str, Any]:
    return {"path": call.path, "params": call.params, "json": call.body, "form": call.form, "headers": call.headers}


def _check_action(action: Action, at: KeyPath, names: Names) -> Findings:
    if action.retry:
        yield from _check_call(action.retry, at, names)
    elif action.collect:
        yield from _check_path(action.collect.path, (*at, "path"))
    elif action.sink:
        yield from _check_templates(action.sink.table, (*at, "table"), names)
    else:
        yield from _check_templates(action.vars or action.fail, at, names)


def _check_call(call: HttpCall | Retry, at: KeyPath, names: Names) -> Findings:
    for key, value in _templated(call).items():
        yield from _check_templates(value, (*at, key), names)


def _check_path(text: str | None, at: KeyPath) -> Findings:
    try:
        if text is not None:
            JsonPath(str(at[-1]), text)
    except Problem as problem:
        yield at, str(problem)


def _check_templates(value: Any, at: KeyPath, names: Names) -> Findings:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _check_templates(item, (*at, key), names)
    elif isinstance(value, str) and has_template(value):
        try:
            reads = template(value).unguarded
        except Problem as problem:
            yield at, str(problem)
            return
        for name, read_key in sorted(reads, key=str):
            if name not in names:
                hint = "Only case rules have a response." if name == "response" else nearest(name, names)
                yield at, f"the template uses '{name}', which is undefined here. {hint}"
            elif (keys := names[name]) is not None and read_key is not None and read_key not in keys:
                yield at, f"the template uses '{name}.{read_key}', which is undefined. {nearest(read_key, keys)}"


def _is_lone(value: Any) -> bool:
    try:
        return isinstance(value, str) and template(value).is_lone
    except Problem:
        # Its syntax is reported on its own.
        return True
