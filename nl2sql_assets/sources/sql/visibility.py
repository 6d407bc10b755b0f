"""What a tenant may see of a SQL datasource, for those who check a plan or describe the tables to its author."""

from nl2sql_assets.project.config import OTHER_TABLES
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.descriptions import ColumnDescription, ForeignKey, TableDescription
from nl2sql_assets.sources.sql.catalog import CatalogTable, read_catalog
from nl2sql_assets.sources.sql.guarded import checked_sql, dialect_of, is_guarded
from nl2sql_assets.sources.sql.table_rules import TableRules
from nl2sql_assets.sources.timeout import within_timeout


def check_sql(datasource: Datasource, sql: str) -> None:
    """Raises ConfigError for all that `tables` and `settings` refuse and that needs no connection to tell."""
    if is_guarded(datasource):
        checked_sql(datasource, sql)


def visible_tables(datasource: Datasource) -> dict[str, TableDescription]:
    """By the name that SQL uses. Empty for a datasource without `tables`."""
    entries = datasource.settings.tables
    if not entries:
        return {}
    with within_timeout(datasource):
        catalog = read_catalog(
            datasource, dialect_of(datasource), entries, default_schema=OTHER_TABLES in entries, with_keys=True
        )
    rules = TableRules(entries, catalog.tables)
    visible = {(table.schema, table.name): table for table in catalog.tables if rules.columns(table)}
    return {table.spellings()[0]: _describe(table, rules, visible) for table in visible.values()}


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
        columns=[ColumnDescription.model_validate(column, from_attributes=True) for column in rules.columns(table)],
        primary_key=table.primary_key if shows(table, table.primary_key) else [],
        foreign_keys=sorted(foreign_keys, key=lambda key: key.columns),
    )
