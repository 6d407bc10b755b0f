"""A result is served only while the rules under which its tables were read still hold."""

import hashlib
import re
from collections.abc import Iterable

from nl2sql_assets.errors import Withheld
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import TableRule
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import upstream_nodes
from nl2sql_assets.project.tables import Entries, TableId, folded
from nl2sql_assets.storage.artifacts.models import Manifest, TableRead
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.workspace import Workspace


class Rules:
    """One tenant's rules for one datasource, as they are now."""

    def __init__(self, project: Project, caller: Caller, name: str) -> None:
        settings = project.datasource_settings(caller.tenant_id, name)
        tables = settings.tables if settings else {}
        self._entries = None if tables is None else Entries(tables)
        self._parameters = caller.parameters

    def record(self, tables: Iterable[TableId], *, by_rule: bool = False) -> list[TableRead]:
        return [TableRead(table=table, by_rule=by_rule, rules=self.digest(table, by_rule)) for table in tables]

    def digest(self, table: TableId, by_rule: bool) -> str | None:
        """None for a table that is not listed. A `where` may read such a table, and any hidden column."""
        rule = TableRule()
        if self._entries is not None and (entry := self._entries.entry_for(table)):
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


def refuse_if_withheld(project: Project, caller: Caller, manifest: Manifest, result_id: str | None = None) -> None:
    """With no `result_id`, if any of the request's results is withheld."""
    nodes = None if result_id is None else upstream_nodes(result_id, manifest.inputs)
    for query in manifest.sub_queries:
        if query.tables and (nodes is None or query.sub_query_id in nodes):
            rules = [Rules(project, caller, read.datasource or query.datasource) for read in query.tables]
            if any(
                read.rules != now.digest(read.table, read.by_rule)
                for read, now in zip(query.tables, rules, strict=True)
            ):
                raise Withheld(
                    "This result is withheld: what this tenant may see of its tables has changed since it was made. "
                    "Ask again, under a new request id."
                )


class ServedWorkspace(Workspace):
    """As the service has it. The operator's commands read every result."""

    def reader(self, tenant_id: str) -> ResultReader:
        return _WithholdingReader(self, tenant_id)


class _WithholdingReader(ResultReader):
    def __init__(self, workspace: Workspace, tenant_id: str) -> None:
        super().__init__(workspace.artifacts, tenant_id)
        self._project = workspace.project

    def _check_access(self, manifest: Manifest, result_id: str) -> None:
        refuse_if_withheld(self._project, self._project.caller(self.tenant_id), manifest, result_id)
