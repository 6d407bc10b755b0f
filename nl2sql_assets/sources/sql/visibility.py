"""What a tenant may see of a SQL datasource, for those who check a plan or describe the tables to its author."""

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.errors import PlanError
from nl2sql_assets.planner.tables import Table
from nl2sql_assets.project.config import OTHER_TABLES
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.project.tables import Entries
from nl2sql_assets.sources.sql.catalog import Catalog, read_catalog
from nl2sql_assets.sources.sql.guarded import checked_sql, dialect_of, guarded, has_no_guard, is_guarded
from nl2sql_assets.sources.sql.row_filters import RowFilters, names_read_by_rules
from nl2sql_assets.sources.sql.statement_tables import statement_table, tables_named
from nl2sql_assets.sources.sql.table_rules import TableRules
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.sources.warehouses.row_filters import check_row_filters
from nl2sql_assets.sql.guard.tree import Table as NamedTable


def check_sql(datasource: Datasource, sql: str) -> None:
    """Raises ConfigError for all that `tables` and `settings` refuse and that needs no connection to tell."""
    if is_guarded(datasource):
        checked_sql(datasource, sql)


def visible_tables(datasource: Datasource) -> list[Table]:
    """Empty for a datasource without `tables`."""
    if not datasource.settings.tables:
        return []
    if has_no_guard(datasource):
        return [table for _, table in tables_named(datasource, None)]
    catalog, rules, filters = _listed(datasource)
    tables = [table for table in catalog.tables if rules.columns(table) and filters.is_kept_apart(table)]
    return [statement_table(datasource, catalog, rules, table, rules.columns(table)) for table in tables]


def check_visibility(datasource: Datasource) -> None:
    """What only the database can tell: that each entry fits its table, and that row security is in force."""
    problems = []
    if datasource.settings.tables and has_no_guard(datasource):
        check_row_filters(datasource, [table.path for table in visible_tables(datasource)])
    elif datasource.settings.tables:
        catalog, rules, filters = _listed(datasource)
        tables = filter(rules.columns, catalog.tables)
        problems = [str(filters.left_open(table)) for table in tables if not filters.is_kept_apart(table)]
    elif datasource.settings.tables is None and datasource.has_tenant_settings:
        problems = _bypassed_policies(datasource)
    if problems:
        raise PlanError("\n".join(f"On datasource '{datasource.name}', {problem}" for problem in problems))


def check_policies(datasource: Datasource, query: SubQuery) -> None:
    """With `settings` and no `tables`, only a sub-query tells which tables need a policy."""
    if datasource.settings.tables is None and query.sql is not None:
        inputs = {name: Keys(source) for name, source in query.inputs.items()}
        with within_timeout(datasource), guarded(datasource, query.sql, inputs, is_shared=query.shared):
            pass


def _listed(datasource: Datasource) -> tuple[Catalog, TableRules, RowFilters]:
    entries, dialect = Entries(datasource.settings.tables or {}), dialect_of(datasource)
    named = [NamedTable(None, entry.rpartition(".")[2]) for entry in entries.rules]
    names = [*entries.rules, *names_read_by_rules(entries, dialect, named)]
    with within_timeout(datasource):
        catalog = read_catalog(datasource, dialect, names, default_schema=OTHER_TABLES in entries.rules, with_keys=True)
    rules = TableRules(entries, catalog.tables)
    return catalog, rules, RowFilters(datasource, dialect, catalog, rules)


def _bypassed_policies(datasource: Datasource) -> list[str]:
    if not datasource.is_common or datasource.settings.shared:
        return []
    with within_timeout(datasource):
        catalog = read_catalog(datasource, dialect_of(datasource), [], default_schema=True)
    remedy = "Connect as neither its owner nor a superuser, or use FORCE ROW LEVEL SECURITY."
    bypassed = [table.name for table in catalog.tables if table.bypasses_policy]
    return [f"PostgreSQL does not apply the policy of '{name}' to this account. {remedy}" for name in bypassed]
