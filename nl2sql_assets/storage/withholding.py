"""What a caller may read of a tenant's requests: its own, and only while the rules for their tables still hold."""

import hashlib
import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from nl2sql_assets.errors import Withheld
from nl2sql_assets.project.auth import User
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import TableRule
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import upstream_nodes
from nl2sql_assets.project.tables import Entries, TableId, folded
from nl2sql_assets.storage.artifacts.models import Manifest, TableRead
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.workspace import Workspace

if TYPE_CHECKING:
    from nl2sql_assets.storage.state.database import StateDatabase
    from nl2sql_assets.storage.state.leases import Leases


class Rules:
    """One tenant's rules for one datasource, as they are now."""

    def __init__(self, project: Project, caller: Caller, name: str) -> None:
        is_given = project.datasource_settings(caller.tenant_id, name) is not None
        tables = project.written_datasource(caller, name).settings.tables if is_given else {}
        self._entries = None if tables is None else Entries(tables)
        self._parameters = caller.parameters

    def record(self, tables: Iterable[TableId], *, by_rule: bool = False) -> list[TableRead]:
        return [TableRead(table=table, by_rule=by_rule, rules=self.digest(table, by_rule)) for table in tables]

    def has_roles(self, tables: Collection[TableId]) -> bool:
        """With no tables, they are not known, and could be any."""
        if self._entries is None:
            return False
        entries = [self._entries.entry_for(table, denied_too=True) for table in tables] or self._entries.rules
        return any(entry and self._entries.rules[entry].roles is not None for entry in entries)

    def digest(self, table: TableId, by_rule: bool) -> str | None:
        """None for a table that is not listed. A `where` may read such a table, and any hidden column."""
        rule = TableRule()
        if self._entries is not None and (entry := self._entries.entry_for(table, denied_too=by_rule)):
            rule = self._entries.rules[entry]
        elif self._entries is not None and not by_rule:
            return None
        where = (rule.where or "").strip()
        values = [self._parameters.get(name) for name in re.findall(r":(\w+)", where)]
        hidden = [] if by_rule else sorted(set(map(folded, rule.hide)))
        if rule.http is not None:
            where = repr(rule.http.model_dump(exclude_defaults=True))
            values = [self._parameters.get(name) for name in re.findall(r"parameters\W+(\w+)", where)]
        return hashlib.sha256(repr((where, values, hidden)).encode()).hexdigest()[:16]


def may_read(project: Project, caller: Caller, manifest: Manifest) -> bool:
    if caller.user is None or manifest.user_id is not None:
        return caller.user_id in (None, manifest.user_id)
    # It was made under its tables' own rules, which may show more than any role does.
    for query in manifest.sub_queries:
        for name in {query.datasource, *(read.datasource for read in query.tables if read.datasource)}:
            tables = [read.table for read in query.tables if (read.datasource or query.datasource) == name]
            if Rules(project, caller, name).has_roles(tables):
                return False
    return True


def refuse_if_withheld(project: Project, caller: Caller, manifest: Manifest, result_id: str | None = None) -> None:
    """With no `result_id`, if any of the request's results is withheld."""
    if caller.user is None and manifest.user_id is not None:
        names = project.config.auth.claims.parameters if project.config.auth else {}
        user = User(manifest.user_id, tuple(manifest.roles), {name: manifest.parameters.get(name) for name in names})
        caller = project.caller(caller.tenant_id, user=user)
    rules = cache(partial(Rules, project, caller))
    nodes = None if result_id is None else upstream_nodes(result_id, manifest.inputs)
    for query in manifest.sub_queries:
        for read in query.tables if nodes is None or query.sub_query_id in nodes else ():
            if read.rules != rules(read.datasource or query.datasource).digest(read.table, read.by_rule):
                raise Withheld(
                    "This result is withheld: what this tenant may see of its tables has changed since it was made. "
                    "Ask again, under a new request id."
                )


class CallersWorkspace(Workspace):
    """As the service has it for one call. The operator's commands read every result."""

    def __init__(self, whole: Workspace, caller: Caller) -> None:
        self.project, self.given_store, self.scratch = whole.project, whole.given_store, whole.scratch
        self.results, self.artifacts = whole.results, whole.artifacts
        self._whole, self._caller, self.user_id = whole, caller, caller.user_id

    @cached_property
    def state(self) -> "StateDatabase":
        return self._whole.state

    @cached_property
    def leases(self) -> "Leases":
        return self._whole.leases

    def reader(self, tenant_id: str) -> ResultReader:
        return _CallersReader(self, self._caller)

    def shows(self, asker_id: str | None) -> bool:
        if self.user_id is None or asker_id is not None:
            return self.user_id in (None, asker_id)
        return not any(
            Rules(self.project, self._caller, name).has_roles([]) for name in self.project.config.datasources
        )


class _CallersReader(ResultReader):
    def __init__(self, workspace: Workspace, caller: Caller) -> None:
        super().__init__(workspace.artifacts, caller.tenant_id, caller.time_zone)
        self._project, self._caller = workspace.project, caller

    def _shows(self, manifest: Manifest) -> bool:
        return may_read(self._project, self._caller, manifest)

    def _check_access(self, manifest: Manifest, result_id: str) -> None:
        refuse_if_withheld(self._project, self._caller, manifest, result_id)
