"""Each listed table as one tenant sees it: its `where`, with the tenant's values and the tables that it reads."""

from collections.abc import Iterable
from dataclasses import replace

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.config import OTHER_TABLES
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.tables import Entries
from nl2sql_assets.sources.sql.catalog import Catalog, CatalogColumn, CatalogTable
from nl2sql_assets.sources.sql.table_rules import TableRules, mistake
from nl2sql_assets.sources.sql.tenant_values import FixedValues, exact_parts
from nl2sql_assets.sql.guard.dialects import Dialect
from nl2sql_assets.sql.guard.predicates import Names
from nl2sql_assets.sql.guard.queries import parse_where
from nl2sql_assets.sql.guard.tree import Call, Checked, Parameter, Table, Visible, Where

_SESSION_WORDS = {"CURRENT_USER", "CURRENT_ROLE", "USER"}


class RowFilters:
    def __init__(self, datasource: Datasource, dialect: Dialect, catalog: Catalog, rules: TableRules) -> None:
        self._datasource = datasource
        self._dialect = dialect
        self._catalog = catalog
        self._rules = rules
        self.values = FixedValues(datasource.fixed_values)
        # The tables that some `where` reads, other than its own.
        self.read_by_rules: set[CatalogTable] = set()
        self._wheres: dict[CatalogTable, Where | None] = {}
        self._whole: dict[CatalogTable, Visible] = {}
        self._asking_who: set[CatalogTable] = set()
        self._under_way: list[CatalogTable] = []

    def visible(self, table: CatalogTable) -> Visible:
        if not self.is_kept_apart(table):
            raise self.left_open(table)
        rule, columns = self._rules.rule(table), self._rules.columns(table)
        # A view may leave rows out on its own.
        hides_rows = rule.where is not None or (table.is_view and self._datasource.is_common)
        types = {column.name: column.column_type for column in columns}
        if rule.where is None and self._is_exempt(table):
            # All of its rows are the tenant's to see, so a view's computed columns may fail on them.
            types = {name: replace(each, is_stored=True) for name, each in types.items()}
        key = table.primary_key if types.keys() >= set(table.primary_key) else []
        return Visible(table.schema, table.name, types, key, table.is_view, self._where(table), hides_rows)

    def is_kept_apart(self, table: CatalogTable) -> bool:
        """Whether something decides by tenant which rows show, or the operator has said that nothing need."""
        self._where(table)
        return self._is_exempt(table) or self._depends_on_tenant(table)

    def left_open(self, table: CatalogTable) -> ConfigError:
        problem = f"would show every tenant the same rows of '{table.name}'"
        if self._datasource.settings.settings:
            problem += ", as PostgreSQL applies no policy to this account there (its owner and superusers get none)"
        remedy = 'It needs where: "tenant = :tenant_id", with the column that names the tenant, or shared: true'
        return mistake(str(self._rules.entry(table)), f"{problem}. {remedy}")

    def _is_exempt(self, table: CatalogTable) -> bool:
        datasource = self._datasource
        is_own = self._rules.entry(table) in datasource.own_entries
        return not datasource.is_common or is_own or self._rules.rule(table).shared

    def _depends_on_tenant(self, table: CatalogTable) -> bool:
        return table in self._asking_who or (table.has_policy and self._datasource.has_tenant_settings)

    def _where(self, table: CatalogTable) -> Where | None:
        entry = self._rules.entry(table)
        if entry is None or (text := self._rules.rule(table).where) is None:
            return None
        if table in self._under_way:
            raise mistake(entry, "has a `where` that leads back to itself through another table's")
        if table not in self._wheres:
            self._under_way.append(table)
            self._wheres[table] = self._built(table, entry, _parsed(entry, text, self._dialect, table.name))
            self._under_way.pop()
        return self._wheres[table]

    def _built(self, table: CatalogTable, entry: str, where: Checked) -> Where:
        if not {parameter.name for parameter in where.all(Parameter)} <= self.values.known.keys():
            raise ConfigError(
                f"a `where` in the tables of datasource '{self._datasource.name}' uses a parameter that is not fixed "
                "for this tenant. The operator must add it to the tenant's parameters."
            )
        found = {named: each for named in where.tables() if (each := self._rules.by_name.meant_by(named))}
        others = {named: each for named, each in found.items() if each is not table}
        self.read_by_rules.update(others.values())
        filtered = {named: self._with_hidden_columns(each) for named, each in others.items() if self._where(each)}
        if asks_who(where, self._datasource.has_tenant_settings) or any(map(self._depends_on_tenant, others.values())):
            self._asking_who.add(table)
        own = where.sources[0].table
        assert own is not None
        typed = {named: _unfiltered(each, each.columns) for named, each in {**found, own: table}.items()}
        try:
            parts = exact_parts(where, Names(where, typed), self.values, self._catalog.exact_collation)
        except ConfigError as problem:
            raise mistake(entry, str(problem)) from None
        return Where(parts, filtered)

    def _with_hidden_columns(self, table: CatalogTable) -> Visible:
        if table not in self._whole:
            columns = [column for column in table.columns if column.is_granted]
            self._whole[table] = replace(_unfiltered(table, columns), where=self._where(table))
        return self._whole[table]


def asks_who(where: Checked, has_tenant_settings: bool) -> bool:
    """Whether it uses a tenant's value itself. A function of the operator's own may read a setting."""
    if where.all(Parameter):
        return True
    reads_session = any(not call.is_built_in for call in where.all(Call)) or _SESSION_WORDS & set(where.all(str))
    return has_tenant_settings and bool(reads_session)


def names_read_by_rules(entries: Entries, dialect: Dialect, tables: Iterable[Table]) -> set[str]:
    """The tables that the `where` of these may read, at any depth. The catalog must then hold them."""
    names: set[str] = set()
    pending = list(tables)
    done: set[str] = set()
    while pending:
        table = pending.pop()
        for entry in {*entries.for_bare_name(table.name), *entries.rules.keys() & {OTHER_TABLES}} - done:
            done.add(entry)
            if (where := entries.rules[entry].where) is not None:
                read = _parsed(entry, where, dialect, table.name).tables()
                names.update(map(str, read))
                pending += read
    return names


def _parsed(entry: str, where: str, dialect: Dialect, table_name: str) -> Checked:
    try:
        return parse_where(where, dialect, table_name)
    except ConfigError:
        # The parser's message quotes the SQL, so only `check` shows it.
        raise mistake(entry, "has a `where` that is not one condition, as 'nl2sql-assets check' will show") from None


def _unfiltered(table: CatalogTable, columns: list[CatalogColumn]) -> Visible:
    return Visible(table.schema, table.name, {column.name: column.column_type for column in columns})
