"""A datasource's `tables` as they hold for one caller: with the user's role laid over each entry."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from nl2sql_assets.project.config import DeniedRule, TableRule
from nl2sql_assets.project.tables import folded


def tables_for(
    tables: Mapping[str, TableRule], roles: Collection[str] | None, missing: Collection[str]
) -> dict[str, TableRule]:
    """With `roles` of None, each has its own rules. `missing` are the token's values that this caller has not."""
    rules = {entry: _under_roles(rule, roles) for entry, rule in tables.items()}
    needs = {entry: name for entry, rule in rules.items() for name in missing if name in _parameters(rule)}
    reads = {
        entry: set(re.findall(r"(?:from|join|,)\s+(?:\S+\.)?\W?(\w+)", folded(rule.where or "")))
        for entry, rule in rules.items()
        if needs
    }
    pending = list(needs)
    while pending:
        read = pending.pop()
        readers = [
            entry for entry, names in reads.items() if folded(read.rpartition(".")[2]) in names and entry not in needs
        ]
        needs |= dict.fromkeys(readers, needs[read])
        pending += readers
    return rules | {entry: _denied(rules[entry], needs=name) for entry, name in needs.items()}


def _under_roles(rule: TableRule, roles: Collection[str] | None) -> TableRule:
    if rule.roles is None or roles is None:
        return rule
    role = next((each for name, each in rule.roles.items() if name in roles), None)
    # Another table's `where` may read this one, and must then find no row.
    wheres = list(filter(None, [rule.where, role.where if role else None if rule.http else "1 = 0"]))
    where = " AND ".join(f"({each}\n)" for each in wheres) if len(wheres) > 1 else next(iter(wheres), None)
    if role is None:
        return _denied(rule, where=where)
    return rule.model_copy(update={"where": where, "hide": [*rule.hide, *role.hide]})


def _denied(rule: TableRule, **changes: Any) -> DeniedRule:
    return DeniedRule.model_construct(**dict(rule) | changes)


def _parameters(rule: TableRule) -> list[str]:
    return (
        re.findall(r"parameters\W+(\w+)", repr(rule.http))
        if rule.http
        else re.findall(r"(?<!:):(\w+)", rule.where or "")
    )
