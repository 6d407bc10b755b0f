"""`case` rules: which one a response matches, and what its actions do."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from nl2sql_assets.project.http_spec import Action, Collect, Retry, Rule
from nl2sql_assets.project.sink_spec import Sink, has_template
from nl2sql_assets.sources.http.call import Call
from nl2sql_assets.sources.http.items import ItemColumn, input_names
from nl2sql_assets.sources.http.json_path import JsonPath
from nl2sql_assets.sources.http.origin import Origin
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.templates import Scope, render, render_path, template
from nl2sql_assets.sources.http.values import Problem, kind_of, to_text
from nl2sql_assets.sources.http.variables import Vars
from nl2sql_assets.sources.protocol import Outlets, Reading

_MAX_QUOTED = 500


@dataclass
class Turn:
    """One call with its response, and what the rules made of it."""

    call: Call
    response: Response
    records: list[Any]
    matched: bool = False
    sunk: bool = False
    retry: Call | None = None
    # Why the response is no page, or no whole one, though its status says so. It fails unless a rule takes it.
    fault: str | None = None
    # A rule that was written for good pages must not swallow it, so only those are tried that name one of these keys.
    telling_keys: Collection[str] = ()


@dataclass(frozen=True)
class Effects:
    """Where a walk leaves its traces. A rehearsal has none."""

    outlets: Outlets
    variables: Vars
    column: ItemColumn

    def run(self, action: Action, case_index: int, turn: Turn, scope: Scope) -> None:
        if action.sink is not None:
            assert self.outlets.sinks is not None
            self.outlets.sinks.write(_named(action.sink, scope), self.column.to_batch(turn.records), case_index)
            turn.sunk = True
        elif action.vars is not None:
            for name, value in action.vars.items():
                self.variables.set(name, render(value, scope))
        elif action.collect is not None:
            _collect(action.collect, scope["response"], self.variables)


@dataclass
class Rules:
    reading: Reading
    origin: Origin
    effects: Effects | None

    def apply(self, turn: Turn, scope: Scope) -> None:
        if not self.reading.query.case:
            return
        scope = _with_response(scope, turn.response)
        for index, rule in enumerate(self.reading.query.case):
            if turn.fault and not _names_any(rule, turn.telling_keys):
                continue
            try:
                turn.matched = self._matches(index, rule, turn.response, scope)
                if turn.matched:
                    for action in rule.then:
                        self._run(action, index, turn, scope)
                    return
            except Problem as problem:
                status = "" if turn.response.succeeded else f" (status {turn.response.status})"
                raise Problem(f"rule case.{index}{status}: {problem}") from None

    def _matches(self, index: int, rule: Rule, response: Response, scope: Scope) -> bool:
        condition = template(rule.when)
        # A rule that was written for pages must neither swallow an error nor trip over its body.
        if not response.succeeded and ("response", "status_code") not in condition.reads:
            return False
        matched = bool(condition.render(scope))
        result = {
            "case_index": index,
            "condition": rule.when[:_MAX_QUOTED],
            "matched": matched,
            "actions": [action.kind for action in rule.then] if matched else [],
        }
        if self.effects and self.effects.outlets.events is not None:
            self.effects.outlets.events.emit("case.evaluated", f"{self.reading.node_id}.case.{index}", result)
        return matched

    def _run(self, action: Action, index: int, turn: Turn, scope: Scope) -> None:
        if action.retry is not None:
            turn.retry = self._retried(turn.retry or turn.call, action.retry, scope)
        elif action.fail is not None:
            raise Problem(self._shown(action.fail, scope))
        elif self.effects is not None:
            self.effects.run(action, index, turn, scope)

    def _retried(self, call: Call, retry: Retry, scope: Scope) -> Call:
        if retry.path is not None:
            call = replace(call, address=self.origin.address(render_path(retry.path, scope)))
        return call.overlaid(
            params=render(retry.params, scope), body=render(retry.content, scope), headers=render(retry.headers, scope)
        )

    def _shown(self, message: str, scope: Scope) -> str:
        """It goes to the event log, so a message that would quote row data stays as it was written."""
        if not template(message).may_show_rows(input_names(self.reading.query)):
            message = to_text(render(message, scope))
        return message[:_MAX_QUOTED]


def _collect(collect: Collect, response: dict[str, Any], variables: Vars) -> None:
    path = JsonPath("collect", collect.path)
    value = path.search({**response, "response": response})
    if collect.strategy == "replace":
        variables.set(collect.into, value)
    elif collect.strategy == "append":
        variables.extend(collect.into, [value])
    elif isinstance(value, list):
        variables.extend(collect.into, value)
    else:
        raise Problem(
            f"{path.label} gave {kind_of(value)}, and extend needs a list. "
            "Correct the path, which starts at the response: data.items."
        )


def _names_any(rule: Rule, keys: Collection[str]) -> bool:
    """A rule that fails swallows nothing."""
    texts = [rule.when, *(action.collect.path for action in rule.then if action.collect)]
    texts += [str(value) for action in rule.then for value in (action.vars or {}).values()]
    words = set(re.findall(r"\w+", " ".join(texts).replace("response.data", "")))
    return not words.isdisjoint(keys) or any(action.fail is not None for action in rule.then)


def _with_response(scope: Scope, response: Response) -> Scope:
    return {**scope, "response": {"data": response.data, "status_code": response.status, "headers": response.headers}}


def _named(sink: Sink, scope: Scope) -> Sink:
    if not has_template(sink.table):
        return sink
    name = render(sink.table, scope)
    if not isinstance(name, str | int):
        raise Problem(f"the sink's table gave {kind_of(name)}, not a name. Correct its template.")
    return sink.model_copy(update={"table": str(name)})
