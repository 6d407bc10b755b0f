"""A sub-query's SQL as it may run: checked, and rewritten against the database's catalog."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.databases.connections import datasource_url
from nl2sql_assets.errors import ConfigError, ConnectionLost, PlanError, QueryError, SourceError, nearest
from nl2sql_assets.project.config import OTHER_TABLES, DeniedRule, TableRule
from nl2sql_assets.project.datasource import Datasource, misplaced_key
from nl2sql_assets.project.tables import Entries, TableId
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.sql.catalog import Catalog, CatalogTable, read_catalog
from nl2sql_assets.sources.sql.row_filters import RowFilters, names_read_by_rules
from nl2sql_assets.sources.sql.table_rules import TableRules, TablesByName, names_to_check
from nl2sql_assets.sources.sql.tenant_values import FIXED_PREFIX
from nl2sql_assets.sql.guard.dialects import DIALECTS, Dialect
from nl2sql_assets.sql.guard.fences import fences_for
from nl2sql_assets.sql.guard.functions import POSTGRES_SESSION
from nl2sql_assets.sql.guard.leakproof import KeyList
from nl2sql_assets.sql.guard.queries import parse
from nl2sql_assets.sql.guard.rewrite import rewrite, without_cte_prefixes
from nl2sql_assets.sql.guard.routines import check_routines, names_to_look_up
from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import Call, Checked, Parameter, Table, Visible


@dataclass(frozen=True)
class Runnable:
    sql: str
    parameters: Mapping[str, object]
    # Under `tables`: those that the plan's SQL reads, and those that only a `where` does.
    tables: list[TableId] = field(default_factory=list)
    tables_of_rules: list[TableId] = field(default_factory=list)


def is_guarded(datasource: Datasource) -> bool:
    return datasource.settings.tables is not None or bool(datasource.settings.settings)


def has_no_guard(datasource: Datasource) -> bool:
    """Whether it is a database whose SQL the guard does not know."""
    return datasource.settings.url is not None and datasource_url(datasource).get_backend_name() not in DIALECTS


def dialect_of(datasource: Datasource) -> Dialect:
    if misplaced := misplaced_key(datasource.settings):
        raise PlanError(f"On datasource '{datasource.name}', {' '.join(misplaced)}")
    if has_no_guard(datasource):
        raise PlanError(
            f"datasource '{datasource.name}' has tables, and only a statement can read those on this kind of database. "
            "Write the plan as one sql statement."
        )
    return DIALECTS[datasource_url(datasource).get_backend_name()]


def checked_sql(datasource: Datasource, sql: str) -> Checked:
    """Refuses all that can be refused without a connection."""
    dialect, rules = dialect_of(datasource), datasource.settings.tables
    checked = parse(sql, dialect, _more_functions(datasource))
    if rules is None:
        return checked
    listed = {entry.rpartition(".")[2].casefold() for entry, rule in rules.items() if not isinstance(rule, DeniedRule)}
    for table in checked.tables():
        is_listed = OTHER_TABLES in rules or table.name.casefold() in listed
        if not is_listed or fold(table.schema or "") in dialect.system_schemas:
            raise _no_table(table, rules)
    return checked


@contextmanager
def guarded(
    datasource: Datasource, sql: str, parameters: Mapping[str, object], *, is_shared: bool = False
) -> Iterator[Runnable]:
    """What to run in place of a plan's SQL. Run it inside the block, which keeps the operator's SQL out of errors."""
    if not is_guarded(datasource):
        yield Runnable(sql, parameters)
        return
    # Its value would be replaced, but the readers also go by name in telling a watermark.
    if any(name.startswith(FIXED_PREFIX) for name in parameters):
        raise PlanError(f"a parameter's name cannot start with {FIXED_PREFIX} on this datasource. Rename it.")
    checked = checked_sql(datasource, sql)
    if datasource.settings.tables is None:
        runnable, probe = _under_settings(datasource, checked, parameters, is_shared), None
    else:
        runnable, probe = _under_tables(datasource, checked, parameters)
    if checked.dialect.name == "sqlite":
        # SQLite binds a CTE where it is used, so a name that a `where` gets wrong could mean a column of the plan's.
        _check_rules(datasource, checked, probe)
    try:
        yield runnable
        return
    except ConnectionLost:
        raise
    except SourceError as error:
        failure = type(error)(without_cte_prefixes(str(error)))
    _check_rules(datasource, checked, probe)
    raise failure


def _more_functions(datasource: Datasource) -> list[str]:
    if datasource.settings.tables is None:
        return [*datasource.settings.functions, *POSTGRES_SESSION]
    return datasource.settings.functions


def _under_tables(
    datasource: Datasource, checked: Checked, parameters: Mapping[str, object]
) -> tuple[Runnable, Runnable | None]:
    """What to run, and a query that fails only if an entry is at fault."""
    entries = Entries(datasource.settings.tables or {})
    names = names_read_by_rules(entries, checked.dialect, checked.tables())
    catalog = _catalog(datasource, checked, [*names, *names_to_check(entries)])
    rules = TableRules(entries, catalog.tables)
    filters = RowFilters(datasource, checked.dialect, catalog, rules)
    seen: dict[CatalogTable, Visible] = {}
    visible = {}
    for table in checked.tables():
        found = rules.by_name.meant_by(table)
        if found is None or not rules.columns(found):
            raise _no_table(table, entries.rules)
        if found not in seen:
            seen[found] = filters.visible(found)
        visible[table] = seen[found]
    columns = {table: each.columns for table, each in visible.items()}
    check_routines(checked, catalog.routines, columns, _more_functions(datasource))
    values = {name: KeyList() if isinstance(value, Keys) else value for name, value in parameters.items()}
    fences = fences_for(checked, visible, values)
    rewritten = rewrite(checked, visible, fences, catalog.routines, is_mariadb=catalog.is_mariadb)
    fixed = filters.values.bound
    read, read_by_rules = ([*map(rules.id_of, tables)] for tables in (seen, filters.read_by_rules - seen.keys()))
    runnable = Runnable(rewritten.sql, {**parameters, **fixed}, read, read_by_rules)
    return runnable, Runnable(rewritten.probe, fixed) if rewritten.probe else None


def _under_settings(
    datasource: Datasource, checked: Checked, parameters: Mapping[str, object], is_shared: bool
) -> Runnable:
    catalog = _catalog(datasource, checked, [])
    check_routines(checked, catalog.routines, {}, _more_functions(datasource))
    if datasource.is_common and not (is_shared or datasource.settings.shared):
        _require_a_policy(datasource, checked, catalog, parameters)
    return Runnable(rewrite(checked, None, {}, catalog.routines, is_mariadb=False).sql, parameters)


def _require_a_policy(
    datasource: Datasource, checked: Checked, catalog: Catalog, parameters: Mapping[str, object]
) -> None:
    """With no `tables`, row security is all that keeps tenants apart in SQL that does not ask who they are."""
    used = {parameter.name for parameter in checked.all(Parameter)}
    if any(name in datasource.fixed_values or isinstance(parameters.get(name), Keys) for name in used):
        return
    if "search_path" in datasource.tenant_settings or any(call.name == "current_setting" for call in checked.all(Call)):
        return
    tables = [found for found in map(TablesByName(catalog.tables).meant_by, checked.tables()) if found]
    unprotected = [table for table in tables if table.bypasses_policy]
    if not any(table.has_policy for table in tables):
        unprotected = tables
    if unprotected:
        raise ConfigError(
            f"The settings of datasource '{datasource.name}' do not keep tenants apart: PostgreSQL applies no policy "
            f"to this account on '{unprotected[0].name}'. Enable row security there, and connect as neither its owner "
            "nor a superuser. If every tenant may see these rows, write shared: true on the sub-query."
        )


def _catalog(datasource: Datasource, checked: Checked, more_names: list[str]) -> Catalog:
    names = [*map(str, checked.tables()), *more_names]
    return read_catalog(datasource, checked.dialect, names, functions=names_to_look_up(checked))


def _no_table(table: Table, rules: Mapping[str, TableRule]) -> ConfigError:
    """The same words for a table that is hidden and for one that is missing."""
    others = [
        entry
        for entry, rule in rules.items()
        if entry not in (OTHER_TABLES, str(table)) and not isinstance(rule, DeniedRule)
    ]
    offer = nearest(str(table), others) if others and OTHER_TABLES not in rules else "The catalog lists the tables."
    return PlanError(f"there is no table '{table}' on this datasource. {offer}")


def _check_rules(datasource: Datasource, checked: Checked, probe: Runnable | None) -> None:
    if probe is None:
        return
    try:
        list(SqlAlchemyAdapter(datasource).execute_batches(probe.sql, probe.parameters, 1))
        return
    except ConnectionLost:
        raise
    except SourceError:
        tables = " or ".join(sorted({f"'{table}'" for table in checked.tables()}))
    raise QueryError(
        f"Datasource '{datasource.name}' cannot read {tables} as its entry in `tables` says. The query is not at "
        "fault: the operator must try the entry's `where` in a database client, with the datasource's account."
    )
