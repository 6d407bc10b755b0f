"""Refuses what would show a tenant another's rows, as far as the config and the plan can tell without a connection."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from nl2sql_assets.databases.connections import parser_dialect
from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import OTHER_TABLES
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan, SubQuery, upstream_nodes
from nl2sql_assets.project.split import TableQuery
from nl2sql_assets.project.tables import Entries
from nl2sql_assets.runtime.dialects import backend_of, statement_for, statement_of
from nl2sql_assets.sources.sql.row_filters import asks_who
from nl2sql_assets.sql.guard.dialects import DIALECTS
from nl2sql_assets.sql.guard.queries import parse_where
from nl2sql_assets.sql.statement import shared_statement


class _Condition(NamedTuple):
    asks_who: bool
    # Without their schemas.
    tables: list[str]


def check_isolation(project: Project, plan: Plan, caller: Caller) -> None:
    for name in dict.fromkeys(query.datasource for query in plan.sub_queries.values()):
        check_tables(project, caller, name)
    check_sub_queries(project, plan, caller)


def check_tables(project: Project, caller: Caller, name: str) -> None:
    """The error names every entry that is at fault."""
    datasource = project.written_datasource(caller, name)
    if not datasource.settings.tables:
        return
    errors = []
    for entry, problem in _faulty_entries(datasource, backend_of(project, caller.tenant_id, name)):
        own = project.tenant(caller.tenant_id).datasources.get(name)
        owner = ("tenants", project.entry_of(caller.tenant_id)) if own and entry in (own.tables or ()) else ()
        errors.append(project.document.error((*owner, "datasources", name, "tables", entry), problem))
    _raise_all(errors)


def check_sub_queries(project: Project, plan: Plan, caller: Caller) -> None:
    """The error names every sub-query that would give each tenant the same rows."""
    errors = []
    for node_id, query in plan.sub_queries.items():
        datasource = project.written_datasource(caller, query.datasource)
        is_an_entry = isinstance(query, TableQuery) and datasource.settings.base_url is not None
        if (
            query.shared
            or is_an_entry
            or _keeps_tenants_apart(datasource)
            or _uses_a_tenants_value(project, datasource, query)
        ):
            continue
        line = "WHERE tenant = :tenant_id" if query.sql is not None else 'params: {tenant: "{{ tenant_id }}"}'
        problem = (
            f"tenants share datasource '{query.datasource}', and this would give each of them all of its rows. "
            f"Filter it, as in {line}. If every tenant may see these rows, write shared: true on this sub-query."
        )
        errors.append(plan.document.error(("sub_queries", node_id), problem))
    _raise_all(errors)


def _keeps_tenants_apart(datasource: Datasource) -> bool:
    """Whether the sub-query need not see to that itself. An adapter is handed the tenant."""
    settings = datasource.settings
    # A plan's own call to an API is held to none of its entries.
    is_guarded = (settings.tables is not None and settings.base_url is None) or datasource.has_tenant_settings
    return not datasource.is_common or is_guarded or settings.shared or settings.adapter is not None


def _uses_a_tenants_value(project: Project, datasource: Datasource, query: SubQuery) -> bool:
    if query.sql is None:
        from nl2sql_assets.sources.http.checks import sends_a_tenants_value

        return sends_a_tenants_value(query, datasource.tenant_parameters)
    used = statement_for(project, datasource.tenant_id, datasource.name, query.sql).parameter_names
    return not {*datasource.fixed_values, *query.inputs}.isdisjoint(used)


def _faulty_entries(datasource: Datasource, backend: str | None) -> Iterator[tuple[str, str]]:
    if datasource.settings.base_url is not None:
        from nl2sql_assets.sources.http.tables import faulty_entries

        yield from faulty_entries(datasource)
        return
    entries = Entries(datasource.settings.tables or {})
    conditions = {}
    for entry, rule in entries.rules.items():
        try:
            conditions[entry] = _condition(datasource, backend, entry, rule.where)
        except ConfigError as error:
            yield entry, f"in its `where`, {error} Rarer syntax can stand in a view or a function."
    # A table's own `where` reads it unfiltered.
    reads = {
        entry: [other for table in condition.tables for other in entries.for_bare_name(table) if other != entry]
        for entry, condition in conditions.items()
    }
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        remedy = "Write one of these conditions without the other table."
        yield circle[0], f"each `where` here is filtered by the next: {' -> '.join(circle)}. {remedy}"
    # Under `settings`, only the database can tell whether a policy applies.
    if not datasource.is_common or datasource.has_tenant_settings:
        return
    for entry in conditions:
        is_filtered = any(name not in conditions or conditions[name].asks_who for name in upstream_nodes(entry, reads))
        if not (is_filtered or entries.rules[entry].shared or entry in datasource.own_entries):
            key = f'"{entry}"' if entry == OTHER_TABLES else entry
            yield (
                entry,
                "tenants share this datasource, and each would see the same rows here. Write "
                f'{key}: {{where: "tenant = :tenant_id"}}, with the column that names the tenant. '
                f"If every tenant may see these rows, write {key}: {{shared: true}}.",
            )


def _condition(datasource: Datasource, backend: str | None, entry: str, where: str | None) -> _Condition:
    if where is None:
        return _Condition(False, [])
    if datasource.settings.files is not None:
        return _Condition(bool(shared_statement(f"SELECT 1 WHERE ({where}\n)", "duckdb").placeholders), [])
    if backend in DIALECTS:
        checked = parse_where(where, DIALECTS[str(backend)], entry)
        return _Condition(asks_who(checked, has_tenant_settings=False), [table.name for table in checked.tables()])
    from nl2sql_assets.sources.warehouses.row_filters import tables_read

    # With a URL that is not known here, it must be sound in one of the common dialects.
    statement = statement_of(f"SELECT 1 WHERE ({where}\n)", backend and parser_dialect(backend))
    tables = tables_read(where, statement.dialect)
    return _Condition(bool(statement.placeholders), [name.rpartition(".")[2] for name in tables])


def _raise_all(errors: list[ConfigError]) -> None:
    if errors:
        together = ConfigError("\n".join(map(str, errors)))
        together.node_id = errors[0].node_id
        raise together
