"""Which entry of a datasource's `tables` holds for which table of the database, and what it leaves to be seen."""

from collections.abc import Iterable, Mapping

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.config import OTHER_TABLES, TableRule
from nl2sql_assets.sources.sql.catalog import CatalogColumn, CatalogTable


class TableRules:
    """A mistake in the rules that could show too much is an error. No message names what is hidden."""

    def __init__(self, rules: Mapping[str, TableRule], tables: list[CatalogTable]) -> None:
        """`tables` must hold those of `names_to_check`."""
        self._rules = rules
        self._entries: dict[CatalogTable, str] = {}
        by_spelling = TablesByName(tables)
        for entry in rules:
            if entry != OTHER_TABLES:
                self._match(entry, by_spelling.exactly(entry) or by_spelling.in_any_case(entry))
        if OTHER_TABLES in rules:
            # A child, such as a partition, holds its parent's rows, and would give them out unfiltered.
            with_children = not names_to_check(rules)
            for table in tables:
                if table.in_default_schema and not table.is_system and (with_children or not table.is_child):
                    self._entries.setdefault(table, OTHER_TABLES)

    def rule(self, table: CatalogTable) -> TableRule:
        return self._rules[self._entries[table]]

    def columns(self, table: CatalogTable) -> list[CatalogColumn]:
        """Those that a tenant may see: none, if the table is not listed."""
        if table not in self._entries:
            return []
        entry = self._entries[table]
        hidden = {name.casefold() for name in self._rules[entry].hide}
        if entry != OTHER_TABLES and not hidden <= {column.name.casefold() for column in table.columns}:
            raise _mistake(entry, "hides a column that the table does not have")
        return [column for column in table.columns if column.is_readable and column.name.casefold() not in hidden]

    def _match(self, entry: str, tables: list[CatalogTable]) -> None:
        if len(tables) > 1:
            raise _mistake(entry, "matches several tables that differ only in case")
        if not tables and entry in names_to_check(self._rules):
            raise _mistake(entry, f'matches no table, and "{OTHER_TABLES}" would show all of the one that is meant')
        if tables and self._entries.setdefault(tables[0], entry) != entry:
            raise _mistake(entry, "names the same table as another entry")


class TablesByName:
    def __init__(self, tables: Iterable[CatalogTable]) -> None:
        self._by_folded: dict[str, list[CatalogTable]] = {}
        for table in tables:
            for spelling in table.spellings():
                self._by_folded.setdefault(spelling.casefold(), []).append(table)

    def in_any_case(self, name: str) -> list[CatalogTable]:
        return self._by_folded.get(name.casefold(), [])

    def exactly(self, name: str) -> list[CatalogTable]:
        return [table for table in self.in_any_case(name) if name in table.spellings()]


def names_to_check(rules: Mapping[str, TableRule]) -> list[str]:
    """The entries that must match a table, whichever tables a query reads."""
    if OTHER_TABLES not in rules:
        return []
    return [entry for entry, rule in rules.items() if entry != OTHER_TABLES and rule.restricts]


def _mistake(entry: str, problem: str) -> ConfigError:
    return ConfigError(f"the entry '{entry}' in the datasource's tables {problem}. The operator must correct it.")
