"""What `check` finds wrong with the operator's views, and with the keys that `tables` declares."""

from collections.abc import Iterator

from nl2sql_assets.errors import PlanError, nearest
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import OTHER_TABLES, VIEWS
from nl2sql_assets.project.document import KeyPath
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.loading import plan_from_mapping
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.project.tables import folded
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.storage.workspace import Workspace


def check_view(workspace: Workspace, name: str, connecting: bool) -> None:
    from nl2sql_assets.runtime.statements import split_statement

    project = workspace.project
    paths = project.views.tables_behind([(VIEWS, name)])
    try:
        caller = _reader_of(project, paths)
        values = {**project.fixed_parameters(caller), RESERVED: caller.tenant_id}
        if unknown := set(duckdb_statement(project.views[name].sql).parameter_names) - values.keys():
            raise PlanError(f":{min(unknown)} is no fixed parameter of tenant '{caller.tenant_id}'. Add it there.")
        if connecting or all(_is_at_hand(project, caller, path[0]) for path in paths):
            split_statement(workspace, plan_from_mapping({"sql": f'FROM {VIEWS}."{name}"'}), caller, values)
    except PlanError as error:
        raise project.views.mistake(name, str(error).removeprefix("the ad-hoc plan: sql: ")) from None


def declared_keys(project: Project) -> Iterator[tuple[KeyPath, str]]:
    """Each column that a key names, as datasource.table.column, with the place in the file that names it."""
    owners: list[tuple[KeyPath, dict]] = [((), project.config.datasources)]
    owners += [(("tenants", name), tenant.datasources) for name, tenant in project.config.tenants.items()]
    for owner, datasources in owners:
        for name, settings in datasources.items():
            for entry, rule in (settings.tables or {}).items():
                at = (*owner, "datasources", name, "tables", entry)
                if entry != OTHER_TABLES:
                    yield from (((*at, "primary_key"), f"{name}.{entry}.{key}") for key in rule.primary_key)
                for column, given in rule.columns.items():
                    yield from [((*at, "columns", column, "references"), given.references)] if given.references else []


def check_key(workspace: Workspace, at: KeyPath, written: str, connecting: bool) -> None:
    from nl2sql_assets.runtime.statements import table_named

    project, (*path, column) = workspace.project, written.split(".")
    try:
        if len(path) not in (2, 3) or not all([*path, column]):
            raise PlanError("write it as datasource.table.column.")
        caller = _reader_of(project, [tuple(path)], str(at[1]) if at[0] == "tenants" else None)
        if connecting or _is_at_hand(project, caller, path[0]):
            table = table_named(workspace, caller, path)
            if table.column(column) is None:
                raise PlanError(f"{table} shows no column '{column}'. {nearest(column, table.schema.names)}")
    except PlanError as error:
        raise project.document.error(at, str(error).removeprefix("the ad-hoc plan: sql: ")) from None


def _reader_of(project: Project, paths: list[tuple[str, ...]], tenant_id: str | None = None) -> Caller:
    """A tenant that is given all of these tables, as far as the config tells."""
    for path in paths:
        if path[0] not in project.config.datasources:
            known = [*project.config.datasources, *(f"{VIEWS}.{name}" for name in project.views)]
            raise PlanError(f"there is no datasource or view for '{'.'.join(path)}'. {nearest(path[0], known)}")
    for candidate in [tenant_id] if tenant_id else project.tenant_entries:
        given = [project.datasource_settings(candidate, path[0]) for path in paths]
        if all(given):
            for path, settings in zip(paths, given, strict=True):
                listed = [entry.rpartition(".")[2] for entry in settings.tables or [OTHER_TABLES]] if settings else []
                if OTHER_TABLES not in listed and folded(path[-1]) not in map(folded, listed):
                    raise PlanError(f"datasource '{path[0]}' lists no table '{path[-1]}'. {nearest(path[-1], listed)}")
            return project.stand_in(candidate)
    raise PlanError("no tenant is given all of its datasources. See their tenants.")


def _is_at_hand(project: Project, caller: Caller, name: str) -> bool:
    """Whether its columns are known with no connection to a server."""
    settings = project.written_datasource(caller, name).settings
    return settings.base_url is not None or (settings.url or "").startswith(("sqlite:", "duckdb:"))
