"""A statement at its admission: finding the tables that it names, and having it split."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime

from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.run import in_worker
from nl2sql_assets.errors import CombineError, ConfigError, nearest
from nl2sql_assets.planner.split import Planned
from nl2sql_assets.planner.tables import Table, TablePath
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import VIEWS
from nl2sql_assets.project.datasource import allows_adhoc
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.loading import plan_from_mapping
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.project.split import RESULTS
from nl2sql_assets.project.tables import folded
from nl2sql_assets.runtime.isolation import check_tables
from nl2sql_assets.runtime.validation import datasources_for_asking
from nl2sql_assets.runtime.views import with_views
from nl2sql_assets.sources.protocol import Asked
from nl2sql_assets.sources.sql.visibility import visible_tables
from nl2sql_assets.sql.duckdb_tree import quoted
from nl2sql_assets.storage.workspace import Workspace

_SPLIT = "nl2sql_assets.planner.split:split"
_AT_ONCE = 8


def split_statement(workspace: Workspace, plan: Plan, caller: Caller, parameters: Mapping[str, object]) -> Planned:
    settings, now = _settings(workspace.project, caller, parameters), datetime.now(UTC)
    sql, paths = with_views(workspace.project, str(plan.sql), settings.parameters)
    tables = TableFinder(workspace, plan, caller, Asked(sql, settings, now)).find(paths)
    try:
        planned: Planned = in_worker(
            _SPLIT, settings, sql, tables, settings, workspace.project.config.execution.pushdown, now
        )
    except CombineError as error:
        raise plan.document.error(("sql",), f"{str(error).rstrip('.')}.") from None
    return planned


def table_named(workspace: Workspace, caller: Caller, path: Sequence[str]) -> Table:
    """As an ad-hoc statement of the caller's would find it."""
    plan = plan_from_mapping({"sql": f"FROM {'.'.join(map(quoted, path))}"})
    asked = Asked(None, _settings(workspace.project, caller, {}), datetime.now(UTC))
    return TableFinder(workspace, plan, caller, asked).find(plan.table_paths)[plan.table_paths[0]]


def listed_tables(workspace: Workspace, caller: Caller, name: str) -> list[Table]:
    """All that the caller may see of a datasource with `tables`."""
    check_tables(workspace.project, caller, name)
    datasource = workspace.project.datasource(caller, name)
    if datasource.settings.files is not None:
        from nl2sql_assets.sources.files.statement_tables import visible_files

        return list(visible_files(datasource, _settings(workspace.project, caller, {}), workspace.scratch))
    if datasource.settings.base_url is not None:
        from nl2sql_assets.sources.http.tables import tables_named

        return [table for _, table in tables_named(datasource, None)]
    return visible_tables(datasource)


def _settings(project: Project, caller: Caller, parameters: Mapping[str, object]) -> Settings:
    values = {**parameters, RESERVED: caller.tenant_id}
    return Settings(values, caller.time_zone or "UTC", project.config.results.memory_budget_mb, caller.limits.memory_mb)


class TableFinder:
    def __init__(self, workspace: Workspace, plan: Plan, caller: Caller, asked: Asked) -> None:
        self._workspace = workspace
        self._plan = plan
        self._caller = caller
        self._asked = asked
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
        if len(path) == 2 and self._workspace.project.means_answers(path[0]):
            return [(RESULTS, path[1])]
        if named:
            return [(named[0], ".".join(path[1:]))]
        return [(name, ".".join(path)) for name in self._usable] if self._plan.is_adhoc and len(path) < 3 else []

    def _of(self, name: str, tables: Collection[str] | None) -> Iterator[tuple[list[str], Table]]:
        # Each kind is imported when it is used, so that a run loads only the libraries that it needs.
        if self._workspace.project.means_answers(name):
            from nl2sql_assets.sources import answers

            return answers.tables_named(self._workspace, self._caller, tables or ())
        check_tables(self._workspace.project, self._caller, name)
        datasource = self._workspace.project.datasource(self._caller, name)
        if datasource.settings.files is not None:
            from nl2sql_assets.sources.files import statement_tables as files

            return files.tables_named(datasource, tables, self._asked, self._workspace.scratch)
        if datasource.settings.base_url is not None:
            from nl2sql_assets.sources.http import tables as api

            return api.tables_named(datasource, tables)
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
                f"this statement cannot read datasource '{path[0]}'. It must be given to the tenant, allow ad-hoc "
                "plans if this is one, and have tables. A database or a folder may have shared: true instead.",
                operators_only=True,
            )
        if self._places(path)[:1] == [(RESULTS, path[-1])] and self._workspace.project.means_answers(RESULTS):
            return error(
                ("sql",), f"there is no table '{written}'. Name a request that is published, and not yet purged."
            )
        datasources = [name for name, _ in self._places(path)] or self._usable
        known = [str(table) for name in datasources for _, table in self._of(name, None)]
        known += [f"{VIEWS}.{name}" for name in self._workspace.project.views]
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
        is_readable = settings.files is not None or settings.url is not None or settings.tables is not None
        if is_kept_apart and is_readable:
            usable.append(name)
    return usable
