"""A sub-query's SQL as it may run: checked, and rewritten against the database's catalog."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from nl2sql_assets.databases.connections import datasource_url
from nl2sql_assets.errors import ConfigError, ConnectionLost, SourceError, nearest
from nl2sql_assets.project.config import OTHER_TABLES, TableRule
from nl2sql_assets.project.datasource import Datasource, misplaced_key
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.sql.catalog import Catalog, CatalogTable, read_catalog
from nl2sql_assets.sources.sql.table_rules import TableRules, TablesByName, names_to_check
from nl2sql_assets.sql.guard.dialects import DIALECTS, Dialect
from nl2sql_assets.sql.guard.functions import POSTGRES_SESSION
from nl2sql_assets.sql.guard.queries import parse
from nl2sql_assets.sql.guard.rewrite import FIXED_PREFIX, rewrite, without_cte_prefixes
from nl2sql_assets.sql.guard.routines import check_routines, names_to_look_up
from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import Checked, Table, Visible


@dataclass(frozen=True)
class Runnable:
    sql: str
    parameters: Mapping[str, object]


def is_guarded(datasource: Datasource) -> bool:
    return datasource.settings.tables is not None or bool(datasource.settings.settings)


def dialect_of(datasource: Datasource) -> Dialect:
    if misplaced := misplaced_key(datasource.settings):
        raise ConfigError(f"On datasource '{datasource.name}', {' '.join(misplaced)}")
    return DIALECTS[datasource_url(datasource).get_backend_name()]


def checked_sql(datasource: Datasource, sql: str) -> Checked:
    """Refuses all that can be refused without a connection."""
    dialect, rules = dialect_of(datasource), datasource.settings.tables
    checked = parse(sql, dialect, _more_functions(datasource))
    if rules is None:
        return checked
    listed = {entry.rpartition(".")[2].casefold() for entry in rules}
    for table in checked.tables():
        is_listed = OTHER_TABLES in rules or table.name.casefold() in listed
        if not is_listed or fold(table.schema or "") in dialect.system_schemas:
            raise _no_table(table, rules)
    return checked


@contextmanager
def guarded(datasource: Datasource, sql: str, parameters: Mapping[str, object]) -> Iterator[Runnable]:
    """What to run in place of a plan's SQL. Run it inside the block, which keeps the operator's SQL out of errors."""
    if not is_guarded(datasource):
        yield Runnable(sql, parameters)
        return
    # Its value would be replaced, but the readers also go by name in telling a watermark.
    if any(name.startswith(FIXED_PREFIX) for name in parameters):
        raise ConfigError(f"a parameter's name cannot start with {FIXED_PREFIX} on this datasource. Rename it.")
    checked, rules = checked_sql(datasource, sql), datasource.settings.tables
    names = [] if rules is None else [*map(str, checked.tables()), *names_to_check(rules)]
    catalog = read_catalog(datasource, checked.dialect, names, functions=names_to_look_up(checked))
    visible = None if rules is None else _visible(checked, rules, catalog)
    columns = {table: seen.columns for table, seen in (visible or {}).items()}
    check_routines(checked, catalog.routines, columns, _more_functions(datasource))
    rewritten = rewrite(checked, visible, catalog.routines, is_mariadb=catalog.is_mariadb)
    fixed = _fixed_values(datasource, rewritten.fixed_parameters)
    probe = Runnable(rewritten.probe, fixed) if rewritten.probe else None
    if checked.dialect.name == "sqlite":
        # SQLite binds a CTE where it is used, so a name that a `where` gets wrong could mean a column of the plan's.
        _check_rules(datasource, checked, probe)
    try:
        yield Runnable(rewritten.sql, {**parameters, **fixed})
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


def _visible(checked: Checked, entries: Mapping[str, TableRule], catalog: Catalog) -> dict[Table, Visible]:
    rules, by_name = TableRules(entries, catalog.tables), TablesByName(catalog.tables)
    seen: dict[CatalogTable, Visible] = {}
    visible = {}
    for table in checked.tables():
        found = next((each for each in by_name.in_any_case(str(table)) if _is_named(each, table)), None)
        if found is None or not (columns := rules.columns(found)):
            raise _no_table(table, entries)
        types = {column.name: column.type for column in columns}
        key = found.primary_key if types.keys() >= set(found.primary_key) else []
        described = Visible(found.schema, found.name, types, key, found.is_view, rules.rule(found).where)
        visible[table] = seen.setdefault(found, described)
    return visible


def _is_named(found: CatalogTable, table: Table) -> bool:
    if table.schema is None and not found.needs_no_schema:
        return False
    written, stored = (table.schema or found.schema, table.name), (found.schema, found.name)
    if found.any_case:
        return list(map(fold, written)) == list(map(fold, stored))
    return written == stored


def _no_table(table: Table, rules: Mapping[str, TableRule]) -> ConfigError:
    """The same words for a table that is hidden and for one that is missing."""
    others = [entry for entry in rules if entry not in (OTHER_TABLES, str(table))]
    offer = nearest(str(table), others) if others and OTHER_TABLES not in rules else "The catalog lists the tables."
    return ConfigError(f"there is no table '{table}' on this datasource. {offer}")


def _fixed_values(datasource: Datasource, names: list[str]) -> dict[str, object]:
    values = dict(datasource.tenant_parameters)
    if datasource.tenant_id is not None:
        values[RESERVED] = datasource.tenant_id
    if not values.keys() >= set(names):
        raise ConfigError(
            f"a `where` in the tables of datasource '{datasource.name}' uses a parameter that is not fixed for this "
            "tenant. The operator must add it to the tenant's parameters."
        )
    return {FIXED_PREFIX + name: values[name] for name in names}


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
    raise SourceError(
        f"Datasource '{datasource.name}' cannot read {tables} as its entry in `tables` says. The query is not at "
        "fault: the operator must try the entry's `where` in a database client, with the datasource's account."
    )
