"""Keeps a statement's expressions away from rows that its tenant may not see.

A database merges a table's `where` into the query, and tests the conditions in any order. One that fails or warns on
another tenant's row tells of that row. So unless the whole statement is leakproof, each such table is read through a
sub-select that the database must finish first: a fence. The statement's leakproof conditions on that table are copied
inside, where they can use its indexes. So is a join to a table that such a condition narrows.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nl2sql_assets.sql.guard.leakproof import COMPARISONS, KeyList, Leakproof
from nl2sql_assets.sql.guard.predicates import Names, bracketed, junction, parts_of
from nl2sql_assets.sql.guard.tree import (
    Call,
    Checked,
    Column,
    Expression,
    Operand,
    Parameter,
    Part,
    Source,
    Table,
    Term,
    Visible,
)

# None of these is true of NULL, so they may also be applied before an outer join adds its NULLs.
_STRICT = (*COMPARISONS, "BETWEEN", "IN", "LIKE", "IS NOT NULL")
# Each join that narrows a table reads the tables before it once more.
_MOST_JOINS_IN_A_ROW = 3


@dataclass
class Fence:
    alias: str
    columns: list[str]
    # PostgreSQL's planner tries a condition on the values in a column's statistics, which are from all tenants' rows,
    # and LIKE can fail there. It has no statistics for a computed column.
    without_statistics: set[str]
    conditions: list[list[Part]]


class _Join(NamedTuple):
    """Two tables' columns that must be equal."""

    source: Source
    column: Column
    other: Source
    other_column: Column


def fences_for(
    checked: Checked, tables: Mapping[Table, Visible], parameters: Mapping[str, object]
) -> dict[Table, Fence]:
    if not any(table.hides_rows for table in tables.values()):
        return {}
    names = Names(checked, tables)
    leakproof = Leakproof(checked, names, parameters)
    if leakproof.statement():
        return {}
    required = _Requirements(checked, names, leakproof)
    inputs = {name for name, value in parameters.items() if isinstance(value, KeyList)}
    conditions = required.with_joins(without=inputs)
    return {
        source.table: _fence(checked, names, source, tables[source.table], conditions.get(source, []))
        for source in checked.sources
        if source.table and source.table in tables and tables[source.table].hides_rows
    }


def _fence(checked: Checked, names: Names, source: Source, table: Visible, conditions: list[list[Part]]) -> Fence:
    if checked.dialect.name != "postgres":
        return Fence(source.alias or "", names.read_from(source) or list(table.columns)[:1], set(), conditions)
    # PostgreSQL drops the unused columns itself.
    risky = {name for name, column in table.columns.items() if column.kind in ("text", None)}
    return Fence(source.alias or "", list(table.columns), risky, conditions)


class _Requirements:
    """The leakproof conditions that a row of one table must meet to have any part in the answer."""

    def __init__(self, checked: Checked, names: Names, leakproof: Leakproof) -> None:
        self._checked = checked
        self._names = names
        self._leakproof = leakproof
        # With a column of the outer query inside its fence, a sub-select that is run for each row uses an index.
        # MySQL reads a fence once and indexes it, and PostgreSQL does better by turning an EXISTS into a join.
        dialect = checked.dialect.name
        operands = [term for each in checked.expressions for term in each.terms if isinstance(term, Operand)]
        self._run_for_each_row = {
            select
            for operand in operands
            if dialect == "sqlite" or (dialect == "postgres" and not isinstance(operand.parts[0], Call))
            for select in operand.selects
        }
        self._conditions: dict[Source, list[list[Part]]] = {}
        self._joins: list[_Join] = []
        # Tables with a column that must equal a constant, and those with a condition that names an outer query.
        self._narrow: set[Source] = set()
        self._correlated: set[Source] = set()
        for expression in checked.expressions:
            self._add_clause(expression)

    def with_joins(self, without: Collection[str]) -> dict[Source, list[list[Part]]]:
        """By table. No condition that has a parameter in `without` is repeated for a join's sake."""
        conditions = {source: list(own) for source, own in self._conditions.items()}
        unusable = self._correlated | {
            source
            for source, own in conditions.items()
            if any(isinstance(part, Parameter) and part.name in without for parts in own for part in parts)
        }
        # A table is narrowed by one join at most, and never by a table that it narrows itself.
        reached = {source: conditions[source] for source in self._narrow - unusable}
        joins = self._joins
        for _ in range(_MOST_JOINS_IN_A_ROW):
            found = {join.source: join for join in joins if join.other in reached and join.source not in reached}
            for source, join in found.items():
                conditions.setdefault(source, []).append(self._semi_join(join, reached[join.other]))
            reached |= {source: conditions[source] for source in found.keys() - unusable}
            joins = [join for join in joins if join.source not in found]
        return conditions

    def _semi_join(self, join: _Join, others_conditions: list[list[Part]]) -> list[Part]:
        table, alias = self._names.table_of(join.other), self._checked.dialect.quoted(join.other.alias or "")
        assert table is not None and join.other.table is not None
        parts: list[Part] = [join.column, "IN", "(", "SELECT", join.other_column, "FROM", join.other.table, "AS", alias]
        # A table with a fence is written with its conditions.
        for number, condition in enumerate([] if table.hides_rows else others_conditions):
            parts += ["AND" if number else "WHERE", *condition]
        return [*parts, ")"]

    def _add_clause(self, expression: Expression) -> None:
        select = expression.select
        if select is None or expression.is_argument:
            return
        has_outer_join = select.has_left_join or select.has_right_join
        if expression.clause == "where" or (expression.clause == "on" and not has_outer_join):
            for terms in self._conjuncts(expression):
                if self._is_strict(terms) and self._leakproof.predicate(terms):
                    self._add_condition(terms, may_look_out=select in self._run_for_each_row)

    def _add_condition(self, terms: list[Term], *, may_look_out: bool) -> None:
        parts = parts_of(terms)
        columns = [part for part in parts if isinstance(part, Column)]
        meanings = [meaning for column in columns if (meaning := self._names.meaning(column))]
        if len(meanings) < len(columns) or "SELECT" in parts or any(isinstance(part, Call) for part in parts):
            return
        sources = list(dict.fromkeys(meaning.source for meaning in meanings if meaning.source))
        looks_out = any(meaning.source is None for meaning in meanings)
        # Beside an OR, an outer column could make the condition true of a row of NULLs.
        if len(sources) == 1 and (not looks_out or (may_look_out and len(terms) > 1)):
            self._conditions.setdefault(sources[0], []).append(parts)
            if looks_out:
                self._correlated.add(sources[0])
            elif "=" in terms or "IN" in terms:
                self._narrow.add(sources[0])
        # On SQLite, the side that stands first decides the collation.
        is_symmetric = self._checked.dialect.name != "sqlite" or all(each.type.is_exact for each in meanings)
        if len(sources) == 2 and parts == [columns[0], "=", columns[1]] and is_symmetric:
            self._joins += [
                _Join(sources[0], columns[0], sources[1], columns[1]),
                _Join(sources[1], columns[1], sources[0], columns[0]),
            ]

    def _conjuncts(self, expression: Expression) -> Iterator[list[Term]]:
        predicates, is_conjunction = junction(expression, self._checked)
        if not is_conjunction:
            yield [Operand(["(", *parts_of(expression.terms), ")"], [expression])]
            return
        for terms, _, is_negated in predicates:
            if is_negated:
                continue
            if len(terms) == 1 and len(items := bracketed(terms[0])) == 1:
                yield from self._conjuncts(items[0])
            else:
                yield terms

    def _is_strict(self, terms: list[Term]) -> bool:
        if len(terms) == 1 and len(items := bracketed(terms[0])) == 1:
            predicates = junction(items[0], self._checked).predicates
            return all(not each.is_negated and self._is_strict(each.terms) for each in predicates)
        return any(term in _STRICT for term in terms)
