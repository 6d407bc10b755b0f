"""Which entry of a datasource's `tables` holds for which table of the database, and what it leaves to be seen."""

from collections.abc import Iterable

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.config import OTHER_TABLES, DeniedRule, TableRule
from nl2sql_assets.project.tables import Entries, TableId, folded
from nl2sql_assets.sources.sql.catalog import CatalogColumn, CatalogTable
from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import Table


class TableRules:
    """A mistake in the rules that could show too much is an error. No message names what is hidden."""

    def __init__(self, entries: Entries, tables: list[CatalogTable]) -> None:
        """`tables` must hold those of `names_to_check`."""
        self._rules = entries.rules
        self._entries: dict[CatalogTable, str] = {}
        self.by_name = TablesByName(tables)
        must_match = set(names_to_check(entries))
        for entry in self._rules:
            if entry != OTHER_TABLES:
                self._match(entry, self.by_name.exactly(entry) or self.by_name.in_any_case(entry), entry in must_match)
        self._restricts_a_child = any(table.is_child and self.rule(table).restricts for table in self._entries)
        for table in tables:
            if entries.wildcard_covers(self.id_of(table)):
                self._entries.setdefault(table, OTHER_TABLES)

    def id_of(self, table: CatalogTable) -> TableId:
        return TableId(
            tuple(table.spellings()),
            in_default_schema=table.in_default_schema and not table.is_system,
            is_derived=table.is_derived or table.is_child or (table.is_parent and self._restricts_a_child),
        )

    def entry(self, table: CatalogTable) -> str | None:
        return self._entries.get(table)

    def rule(self, table: CatalogTable) -> TableRule:
        return self._rules[self._entries[table]]

    def columns(self, table: CatalogTable) -> list[CatalogColumn]:
        """Those that a tenant may see: none, if the table is not listed."""
        if table not in self._entries or isinstance(self.rule(table), DeniedRule):
            return []
        entry = self._entries[table]
        hidden = {name.casefold() for name in self._rules[entry].hide}
        if entry != OTHER_TABLES and not hidden <= {column.name.casefold() for column in table.columns}:
            raise mistake(entry, "hides a column that the table does not have")
        return [column for column in table.columns if column.is_readable and column.name.casefold() not in hidden]

    def _match(self, entry: str, tables: list[CatalogTable], must_match: bool) -> None:
        if len(tables) > 1:
            raise mistake(entry, "matches several tables that differ only in case")
        if not tables and must_match:
            raise mistake(entry, f'matches no table, and "{OTHER_TABLES}" would show all of the one that is meant')
        if tables and self._entries.setdefault(tables[0], entry) != entry:
            raise mistake(entry, "names the same table as another entry")


class TablesByName:
    def __init__(self, tables: Iterable[CatalogTable]) -> None:
        self._by_folded: dict[str, list[CatalogTable]] = {}
        for table in tables:
            for spelling in table.spellings():
                self._by_folded.setdefault(folded(spelling), []).append(table)

    def in_any_case(self, name: str) -> list[CatalogTable]:
        return self._by_folded.get(folded(name), [])

    def exactly(self, name: str) -> list[CatalogTable]:
        return [table for table in self.in_any_case(name) if name in table.spellings()]

    def meant_by(self, table: Table) -> CatalogTable | None:
        """The one that the database finds under this name in SQL."""
        return next((each for each in self.in_any_case(str(table)) if _is_named(each, table)), None)


def names_to_check(entries: Entries) -> list[str]:
    """The entries that must match a table, whichever tables a query reads."""
    return entries.restricted if OTHER_TABLES in entries.rules else []


def mistake(entry: str, problem: str) -> ConfigError:
    return ConfigError(f"the entry '{entry}' in the datasource's tables {problem}. The operator must correct it.")


def _is_named(found: CatalogTable, table: Table) -> bool:
    if table.schema is None and not found.needs_no_schema:
        return False
    written, stored = (table.schema or found.schema, table.name), (found.schema, found.name)
    if found.any_case:
        return list(map(fold, written)) == list(map(fold, stored))
    return written == stored
