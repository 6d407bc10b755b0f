"""What a tenant may see of a SQL datasource, for those who check a plan or describe the tables to its author."""

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.errors import PlanError
from nl2sql_assets.project.config import OTHER_TABLES
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.project.tables import Entries
from nl2sql_assets.sources.descriptions import ForeignKey, TableDescription, described_column
from nl2sql_assets.sources.sql.catalog import CatalogTable, read_catalog
from nl2sql_assets.sources.sql.guarded import checked_sql, dialect_of, guarded, is_guarded
from nl2sql_assets.sources.sql.row_filters import RowFilters, names_read_by_rules
from nl2sql_assets.sources.sql.table_rules import TableRules
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.sql.guard.tree import Table


def check_sql(datasource: Datasource, sql: str) -> None:
    """Raises ConfigError for all that `tables` and `settings` refuse and that needs no connection to tell."""
    if is_guarded(datasource):
        checked_sql(datasource, sql)


def visible_tables(datasource: Datasource) -> dict[str, TableDescription]:
    """By the name that SQL uses. Empty for a datasource without `tables`."""
    if not datasource.settings.tables:
        return {}
    tables, rules, filters = _listed(datasource)
    visible = {(table.schema, table.name): table for table in tables if filters.is_kept_apart(table)}
    return {table.spellings()[0]: _describe(table, rules, visible) for table in visible.values()}


def check_visibility(datasource: Datasource) -> None:
    """What only the database can tell: that each entry fits its table, and that row security is in force."""
    problems = []
    if datasource.settings.tables:
        tables, _, filters = _listed(datasource)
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


def _listed(datasource: Datasource) -> tuple[list[CatalogTable], TableRules, RowFilters]:
    entries, dialect = Entries(datasource.settings.tables or {}), dialect_of(datasource)
    named = [Table(None, entry.rpartition(".")[2]) for entry in entries.rules]
    names = [*entries.rules, *names_read_by_rules(entries, dialect, named)]
    with within_timeout(datasource):
        catalog = read_catalog(datasource, dialect, names, default_schema=OTHER_TABLES in entries.rules, with_keys=True)
    rules = TableRules(entries, catalog.tables)
    tables = [table for table in catalog.tables if rules.columns(table)]
    return tables, rules, RowFilters(datasource, dialect, catalog, rules)


def _bypassed_policies(datasource: Datasource) -> list[str]:
    if not datasource.is_common or datasource.settings.shared:
        return []
    with within_timeout(datasource):
        catalog = read_catalog(datasource, dialect_of(datasource), [], default_schema=True)
    remedy = "Connect as neither its owner nor a superuser, or use FORCE ROW LEVEL SECURITY."
    bypassed = [table.name for table in catalog.tables if table.bypasses_policy]
    return [f"PostgreSQL does not apply the policy of '{name}' to this account. {remedy}" for name in bypassed]


def _describe(table: CatalogTable, rules: TableRules, visible: dict[tuple[str, str], CatalogTable]) -> TableDescription:
    def shows(owner: CatalogTable, names: list[str]) -> bool:
        return set(names) <= {column.name for column in rules.columns(owner)}

    foreign_keys = []
    for key in table.references.values():
        target = visible.get((key.schema, key.table))
        if target and shows(table, key.columns) and shows(target, key.referenced_columns):
            name = target.spellings()[0]
            foreign_keys.append(ForeignKey(columns=key.columns, table=name, referenced_columns=key.referenced_columns))
    return TableDescription(
        description=rules.rule(table).description or table.description,
        columns=[
            described_column(each.name, each.type, each.description, rules.rule(table)) for each in rules.columns(table)
        ],
        primary_key=table.primary_key if shows(table, table.primary_key) else [],
        foreign_keys=sorted(foreign_keys, key=lambda key: key.columns),
    )
