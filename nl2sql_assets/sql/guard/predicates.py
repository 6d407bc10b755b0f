"""The conditions that AND and OR join, and the table's column that a name in one of them means."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import (
    Checked,
    Column,
    ColumnType,
    Expression,
    Operand,
    Part,
    Source,
    Table,
    Term,
    Visible,
)


class Predicate(NamedTuple):
    # Without any NOT before it.
    terms: list[Term]
    span: slice
    is_negated: bool


class Junction(NamedTuple):
    predicates: list[Predicate]
    # Whether all must hold, as only AND stands between them.
    is_conjunction: bool


def junction(expression: Expression, checked: Checked) -> Junction:
    # To MySQL, || is OR or joins texts, as its mode says. It stays inside a predicate, which then has no known shape.
    ands = ("AND", "&&") if checked.dialect.name == "mysql" else ("AND",)
    predicates: list[Predicate] = []
    is_conjunction = True
    terms: list[Term] = []
    position, open_betweens, is_negated = expression.start, 0, False
    for term in [*expression.terms, "AND"]:
        if term == "NOT" and not terms:
            position, is_negated = position + 1, True
        elif term in ("OR", "XOR") or (term in ands and not open_betweens):
            end = position + len(parts_of(terms))
            predicates.append(Predicate(terms, slice(position, end), is_negated))
            is_conjunction &= term in ands
            terms, position, is_negated = [], end + 1, False
        else:
            open_betweens += (isinstance(term, str) and "BETWEEN" in term) - (term in ands)
            terms.append(term)
    if terms:
        # A BETWEEN lacks its AND, which the database will say.
        return Junction([Predicate(expression.terms, slice(0, 0), True)], False)
    return Junction(predicates, is_conjunction)


def parts_of(terms: Iterable[Term]) -> list[Part]:
    return [part for term in terms for part in (term.parts if isinstance(term, Operand) else [term])]


def bracketed(term: Term) -> list[Expression]:
    """The items of `(a, b)`. Empty for anything else."""
    if isinstance(term, str) or term.parts[0] != "(" or term.selects:
        return []
    # With a cast or a subscript after the bracket, the operand has more parts than these.
    has_only_items = len(term.parts) == 1 + sum(len(parts_of(item.terms)) + 1 for item in term.arguments)
    return term.arguments if has_only_items else []


def bare_column(terms: list[Term]) -> Column | None:
    match terms:
        case [Operand(parts=[Column() as column])]:
            return column
        case [term] if len(items := bracketed(term)) == 1:
            return bare_column(items[0].terms)
    return None


class Meaning(NamedTuple):
    # None if it is a column of an outer query.
    source: Source | None
    type: ColumnType


class Names:
    """Tells a column only where the database cannot read its name in another way."""

    def __init__(self, checked: Checked, tables: Mapping[Table, Visible]) -> None:
        self._checked = checked
        self._tables = tables
        self._columns: dict[Visible, dict[str, list[str]]] = {table: {} for table in tables.values()}
        for table, by_spelling in self._columns.items():
            for name in table.columns:
                by_spelling.setdefault(loosely(name), []).append(name)
        self._aliases = {loosely(alias) for select in checked.selects for alias in select.aliases}
        columns = checked.all(Column)
        self._stars = [column for column in columns if column.name is None]
        self._named = {loosely(column.name) for column in columns if column.name}
        self._named |= {loosely(name) for select in checked.selects for name in select.using}
        self._has_natural_join = "NATURAL" in checked.all(str)
        self._everywhere: dict[tuple[str | None, ...], list[Meaning | None]] = {}

    def table_of(self, source: Source) -> Visible | None:
        """None if the source's columns are not those of a table."""
        if source.table is None or source.column_aliases:
            return None
        return self._tables.get(source.table)

    def read_from(self, source: Source) -> list[str]:
        """All the columns of a table that the statement may read through this source, and perhaps more."""
        assert source.table is not None
        names = list(self._tables[source.table].columns)
        # On PostgreSQL a table's alias stands for its whole row.
        is_whole = self._has_natural_join or source.column_aliases or loosely(source.alias or "") in self._named
        if is_whole or any(self._covers(star, source) for star in self._stars):
            return names
        return [name for name in names if loosely(name) in self._named]

    def meaning(self, column: Column) -> Meaning | None:
        if column.select is None or column.name is None:
            return None
        local = self.meanings(column, column.select.sources)
        if local and column.clause != "on":
            return local[0] if len(local) == 1 else None
        spelling = (*column.qualifiers, column.name)
        if spelling not in self._everywhere:
            self._everywhere[spelling] = self.meanings(column, self._checked.sources)
        everywhere = self._everywhere[spelling]
        if local:
            # An ON sees only some of its query's tables, and looks for other names in the outer queries.
            return local[0] if len(everywhere) == 1 else None
        types = {meaning and meaning.type for meaning in everywhere}
        may_be_an_alias = not column.qualifiers and loosely(column.name) in self._aliases
        if len(types) != 1 or may_be_an_alias or (only := types.pop()) is None:
            return None
        return Meaning(None, only)

    def meanings(self, column: Column, sources: list[Source]) -> list[Meaning | None]:
        """One for each of these sources that may have the column: None where that is not certain."""
        found: list[Meaning | None] = []
        name = column.name or ""
        for source in sources:
            if column.qualifiers and loosely(column.qualifiers[-1]) != loosely(source.alias or ""):
                continue
            table = self.table_of(source)
            if table is None or (column.qualifiers and not self._is_alias(column.qualifiers[-1], source)):
                found.append(None)
                continue
            alike = self._columns[table].get(loosely(name), [])
            if len(alike) == 1 and self._is_same(name, alike[0]):
                found.append(Meaning(source, table.columns[alike[0]]))
            elif alike or column.qualifiers:
                found.append(None)
        return found

    def _covers(self, star: Column, source: Source) -> bool:
        if star.qualifiers:
            return loosely(star.qualifiers[-1]) == loosely(source.alias or "")
        return star.select is None or source in star.select.sources

    def _is_alias(self, qualifier: str, source: Source) -> bool:
        if self._checked.dialect.name == "sqlite":
            return fold(qualifier) == fold(source.alias or "")
        return qualifier == source.alias

    def _is_same(self, written: str, stored: str) -> bool:
        return written == stored if self._checked.dialect.name == "postgres" else fold(written) == fold(stored)


def loosely(name: str) -> str:
    """The same for any two names that some database takes for one."""
    if name.isascii():
        return name.lower()
    return "".join(each for each in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(each))
