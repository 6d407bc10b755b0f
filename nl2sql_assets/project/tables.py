"""Which entry of a datasource's `tables` holds for a table, as far as names can tell."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

from nl2sql_assets.project.config import OTHER_TABLES, DeniedRule, TableRule


@dataclass(frozen=True)
class TableId:
    """What decides a table's entry. Manifests hold it, to look the entry up again without a connection."""

    # The names that find it: `orders` and `public.orders`.
    names: tuple[str, ...]
    in_default_schema: bool = True
    # Whether it can show another table's rows, as a view or a partition does.
    is_derived: bool = False
    # For a sheet: the table names of all its workbook's sheets.
    sheets: tuple[str, ...] = ()


class Entries:
    def __init__(self, rules: Mapping[str, TableRule]) -> None:
        self.rules = rules
        self._by_name: dict[str, list[str]] = {}
        self._by_bare_name: dict[str, list[str]] = {}
        for entry in rules.keys() - {OTHER_TABLES}:
            self._by_name.setdefault(folded(entry), []).append(entry)
            self._by_bare_name.setdefault(folded(entry).rpartition(".")[2], []).append(entry)
        self.restricted = [entry for entry, rule in rules.items() if rule.restricts and entry != OTHER_TABLES]

    def naming(self, table: TableId) -> list[str]:
        """The entries that name the table in any letter case, those that spell it exactly first."""
        entries = {entry for name in table.names for entry in self._by_name.get(folded(name), ())}
        return sorted(entries, key=lambda entry: (entry not in table.names, entry))

    def for_bare_name(self, name: str) -> list[str]:
        """The entries that may hold for a table of this name, whichever schema it is in."""
        return self._by_bare_name.get(folded(name)) or [entry for entry in (OTHER_TABLES,) if entry in self.rules]

    def wildcard_covers(self, table: TableId) -> bool:
        """It never covers what could give a restricted table's rows out unfiltered."""
        if OTHER_TABLES not in self.rules or not table.in_default_schema or (table.is_derived and self.restricted):
            return False
        return not any(self.rules[entry].restricts for entry in self.naming(TableId(table.sheets)))

    def entry_for(self, table: TableId, *, denied_too: bool = False) -> str | None:
        """None if the table is not listed for this caller."""
        entry = next(iter(self.naming(table)), OTHER_TABLES if self.wildcard_covers(table) else None)
        return None if entry is None or (isinstance(self.rules[entry], DeniedRule) and not denied_too) else entry


def folded(name: str) -> str:
    """The same for names that differ only in letter case, or in how an accent is encoded."""
    return unicodedata.normalize("NFC", name).casefold()
