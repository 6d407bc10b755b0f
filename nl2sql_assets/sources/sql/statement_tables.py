"""A database's tables as a statement sees them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import pyarrow as pa

from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ, parse_type
from nl2sql_assets.combine.sql.views import distinct_in_any_case
from nl2sql_assets.databases.dialect import Kind
from nl2sql_assets.planner.tables import Column, Reference, Table, roughly, with_entry
from nl2sql_assets.project.config import OTHER_TABLES, TableRule
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.split import TableScan
from nl2sql_assets.project.tables import Entries, folded
from nl2sql_assets.sources.sql.catalog import Catalog, CatalogColumn, CatalogTable, read_catalog
from nl2sql_assets.sources.sql.columns import column_of
from nl2sql_assets.sources.sql.guarded import dialect_of, has_no_guard
from nl2sql_assets.sources.sql.table_rules import TableRules, mistake, names_to_check
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.sources.warehouses.catalog import read_warehouse
from nl2sql_assets.sql.guard.dialects import DIALECTS

_MOMENT_KINDS: dict[str, Kind] = {"date": "date", "timestamp": "timestamp", "timestamptz": "instant"}
# For a warehouse that does not say.
_MANY_ROWS = 1_000_000


def tables_named(datasource: Datasource, names: Collection[str] | None) -> Iterator[tuple[list[str], Table]]:
    """Those that the tenant may see, each with the names that find it. With no `names`, all of them."""
    rules = datasource.settings.tables
    entries = Entries({OTHER_TABLES: TableRule()} if rules is None else rules)
    wanted = [*(entries.rules if names is None else names), *names_to_check(entries)]
    all_others = names is None and OTHER_TABLES in entries.rules
    with within_timeout(datasource):
        if has_no_guard(datasource):
            catalog = read_warehouse(datasource, wanted, default_schema=all_others)
        else:
            # MySQL is slow to list keys, and its columns tell enough for advice.
            dialect = dialect_of(datasource)
            catalog = read_catalog(
                datasource, dialect, wanted, default_schema=all_others, with_keys=dialect.name != "mysql"
            )
    listed, asked = TableRules(entries, catalog.tables), set(map(folded, names or ()))
    for table in catalog.tables:
        if names is not None and asked.isdisjoint(map(folded, table.spellings())):
            continue
        columns = [each for each in table.columns if each.is_readable] if rules is None else listed.columns(table)
        if columns:
            yield table.spellings(), statement_table(datasource, catalog, listed, table, columns)


def statement_table(
    datasource: Datasource, catalog: Catalog, listed: TableRules, table: CatalogTable, visible: list[CatalogColumn]
) -> Table:
    entry, scheme = listed.entry(table), catalog.scheme
    rule = listed.rule(table) if entry else TableRule()
    given = {folded(name): column.type for name, column in rule.columns.items() if column.type}
    if entry != OTHER_TABLES and not given.keys() <= {folded(column.name) for column in table.columns}:
        raise mistake(str(entry), "has a column in `columns` that the table does not have")
    is_warehouse, columns = scheme not in DIALECTS, []
    referring = {folded(name) for key in table.references.values() for name in key.columns}
    for name, stored in zip(distinct_in_any_case([each.name for each in visible]), visible, strict=True):
        column = column_of(scheme, name, stored, is_unicode=catalog.is_unicode)
        column = _as_configured(column, given.get(folded(stored.name)), scheme, datasource)
        if is_warehouse and rule.where and not stored.column_type.is_stored:
            # With no fence, a filter could have it worked out for another tenant's row, and fail.
            column = replace(column, kind="other")
        columns.append(
            replace(
                column,
                is_required=stored.name in table.primary_key and scheme != "sqlite",
                declared=stored.type,
                description=stored.description,
                refers=stored.refers or folded(stored.name) in referring,
            )
        )
    shown = {folded(column.written) for column in columns}
    references = [
        Reference(tuple(key.columns), f"{datasource.name}.{key.schema}.{key.table}", tuple(key.referenced_columns))
        for key in table.references.values()
        if shown.issuperset(map(folded, key.columns))
    ]
    rows = (_MANY_ROWS if is_warehouse else Table.rows) if table.rows is None else max(table.rows, 1)
    path = (table.name,) if table.needs_no_schema else (table.schema, table.name)
    described = Table(
        datasource.name,
        path,
        catalog.dialect,
        tuple(columns),
        tuple(table.primary_key),
        rows if rule.shared else roughly(rows),
        is_typed_by_values=scheme == "sqlite" and any(each.field.type == pa.null() for each in columns),
        scan=TableScan(id=listed.id_of(table), path=list(path), hidden=rule.hide) if is_warehouse else None,
        description=table.description,
        unique_keys=tuple(map(frozenset, table.unique_keys)),
        references=tuple(references),
        default_schema=table.schema if table.needs_no_schema else None,
    )
    return with_entry(described, rule)


def _as_configured(column: Column, wanted: str | None, scheme: str, datasource: Datasource) -> Column:
    """With the type that its entry gives it, and the datasource's stored_time_zone."""
    if wanted and parse_type(wanted) != column.field.type:
        kind = _MOMENT_KINDS.get(wanted, "other") if scheme == "sqlite" else "other"
        field = pa.field(column.name, parse_type(wanted))
        column = replace(column, field=field, kind=kind, enforced=wanted, is_loose=True)
    if column.field.type == TIMESTAMP and datasource.settings.stored_time_zone:
        kind = "instant" if column.kind == "timestamp" else "other"
        field = pa.field(column.name, TIMESTAMPTZ)
        column = replace(column, field=field, kind=kind, enforced="timestamptz", is_loose=True)
    return column
