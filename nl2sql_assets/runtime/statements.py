"""A statement at its admission: finding the tables that it names, and having it split."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime

from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.run import in_worker
from nl2sql_assets.errors import CombineError, ConfigError, nearest
from nl2sql_assets.planner.split import Planned
from nl2sql_assets.planner.tables import Table
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.datasource import allows_adhoc
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.project.tables import folded
from nl2sql_assets.runtime.dialects import backend_of
from nl2sql_assets.runtime.isolation import check_tables
from nl2sql_assets.runtime.validation import datasources_for_asking
from nl2sql_assets.sql.guard.dialects import DIALECTS
from nl2sql_assets.storage.workspace import Workspace

_SPLIT = "nl2sql_assets.planner.split:split"
_AT_ONCE = 8
TablePath = tuple[str, ...]


def split_statement(workspace: Workspace, plan: Plan, caller: Caller, parameters: Mapping[str, object]) -> Planned:
    project, config = workspace.project, workspace.project.config
    settings = Settings(
        {**parameters, RESERVED: caller.tenant_id},
        caller.time_zone or "UTC",
        config.results.memory_budget_mb,
        caller.limits.memory_mb,
    )
    tables = TableFinder(workspace, plan, caller, settings).find(plan.table_paths)
    try:
        planned: Planned = in_worker(
            _SPLIT, settings, plan.sql, tables, settings, project.config.execution.pushdown, datetime.now(UTC)
        )
    except CombineError as error:
        raise plan.document.error(("sql",), f"{str(error).rstrip('.')}.") from None
    return planned


class TableFinder:
    def __init__(self, workspace: Workspace, plan: Plan, caller: Caller, settings: Settings) -> None:
        self._workspace = workspace
        self._plan = plan
        self._caller = caller
        self._settings = settings
        self._usable = _usable_datasources(workspace.project, plan, caller)

    def find(self, paths: Collection[TablePath]) -> dict[TablePath, Table]:
        """Each datasource is asked once, beside the others."""
        places = {path: self._places(path) for path in paths}
        wanted = defaultdict(set)
        for datasource, name in (place for each in places.values() for place in each):
            wanted[datasource].add(name)

        def ask(datasource: str) -> list[tuple[list[str], Table]]:
            return list(self._of(datasource, sorted(wanted[datasource])))

        with ThreadPoolExecutor(_AT_ONCE, "nl2sql-catalog") as pool:
            asked = {datasource: pool.submit(copy_context().run, ask, datasource) for datasource in wanted}
        found = {datasource: each.result() for datasource, each in asked.items()}
        tables = {}
        for path in paths:
            named = [(name, *each) for datasource, name in places[path] for each in found[datasource]]
            exact = [table for name, spellings, table in named if name in spellings]
            alike = [table for name, spellings, table in named if folded(name) in map(folded, spellings)]
            is_one_source = len({table.datasource for table in alike}) == 1
            candidates = exact if exact and is_one_source else alike
            if len(candidates) != 1:
                raise self._not_one(path, candidates)
            tables[path] = candidates[0]
        return tables

    def _places(self, path: TablePath) -> list[tuple[str, str]]:
        """The datasources that may have it, each with its name there."""
        named = [name for name in self._usable if name.lower() == path[0].lower()] if len(path) > 1 else []
        if named:
            return [(named[0], ".".join(path[1:]))]
        return [(name, ".".join(path)) for name in self._usable] if self._plan.is_adhoc and len(path) < 3 else []

    def _of(self, name: str, tables: Collection[str] | None) -> Iterator[tuple[list[str], Table]]:
        check_tables(self._workspace.project, self._caller, name)
        datasource = self._workspace.project.datasource(self._caller, name)
        # Each kind is imported when it is used, so that a run loads only the libraries that it needs.
        if datasource.settings.files is not None:
            from nl2sql_assets.sources.files import statement_tables as files

            return files.tables_named(datasource, tables, self._settings, self._workspace.scratch)
        from nl2sql_assets.sources.sql import statement_tables as databases

        return databases.tables_named(datasource, tables)

    def _not_one(self, path: TablePath, candidates: list[Table]) -> ConfigError:
        """The same words for a table that is hidden and for one that is missing."""
        written, error = ".".join(path), self._plan.document.error
        if candidates:
            return error(("sql",), f"'{written}' could be {' or '.join(map(str, candidates))}. Write which.")
        declared = self._workspace.project.config.datasources
        if path[0] in declared and path[0] not in self._usable and not self._caller.untrusted:
            return error(
                ("sql",),
                f"this statement cannot read datasource '{path[0]}'. It must be files, PostgreSQL, MySQL, MariaDB or "
                "SQLite, be given to the tenant, allow ad-hoc plans if this is one, and have tables or shared: true.",
                operators_only=True,
            )
        datasources = [name for name, _ in self._places(path)] or self._usable
        known = [str(table) for name in datasources for _, table in self._of(name, None)]
        by_last_name = {each.rpartition(".")[2]: each for each in known}
        offer = nearest(written, known) if len(path) > 1 else nearest(written, by_last_name)
        return error(("sql",), f"there is no table '{written}'. {offer}")


def _usable_datasources(project: Project, plan: Plan, caller: Caller) -> list[str]:
    names = (
        datasources_for_asking(project, caller) if caller.untrusted and plan.is_adhoc else project.config.datasources
    )
    usable = []
    for name in names:
        settings = project.datasource_settings(caller.tenant_id, name)
        if settings is None or (plan.is_adhoc and not allows_adhoc(settings)):
            continue
        datasource = project.written_datasource(caller, name)
        is_kept_apart = (
            settings.tables is not None or settings.shared or datasource.has_tenant_settings or not datasource.is_common
        )
        # One whose URL is not known here is kept, so that its own error shows.
        is_readable = settings.files is not None or (
            settings.url and backend_of(project, caller.tenant_id, name) in (*DIALECTS, None)
        )
        if is_kept_apart and is_readable:
            usable.append(name)
    return usable
