"""The conditions that can neither fail nor warn, whatever row they are tested on.

The list is closed and short. PostgreSQL's `numeric > float8` and `LIKE 'x\\'`, and MySQL's `text = 5`, are not on it.
"""

import math
import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal

from nl2sql_assets.sql.guard.dialects import Kind
from nl2sql_assets.sql.guard.predicates import Names, bare_column, bracketed, junction, parts_of
from nl2sql_assets.sql.guard.tree import (
    Call,
    Checked,
    Column,
    ColumnType,
    Expression,
    Operand,
    Parameter,
    Select,
    Source,
    Term,
)

COMPARISONS = ("=", "==", "<>", "!=", "<", "<=", ">", ">=")
_NUMBERS = ("integer", "number")
# Each lets the database compute in ways that the conditions below do not show.
_COMPUTING_WORDS = {"WITH", "UNION", "INTERSECT", "EXCEPT", "VALUES", "WINDOW", "NATURAL"}
_NUMBER = re.compile(r"\d{1,30}(\.\d{1,30})?")
_SHORT_INTEGER = re.compile(r"[0-9]{1,15}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TEXT = re.compile(r"'([^'\\]|'')*'")
_ISO_MOMENT = re.compile(r"[1-9]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)
# A longer pattern can run out of stack on some rows.
_LONGEST_PATTERN = 200
_COUNT = ColumnType("bigint", "integer", None, is_exact=True, is_stored=True)
_UNKNOWN = object()


class KeyList:
    """Stands for an input. The readers give its values the type of the column that they are compared with."""


class Leakproof:
    def __init__(self, checked: Checked, names: Names, parameters: Mapping[str, object]) -> None:
        self._checked = checked
        self._dialect = checked.dialect.name
        self._names = names
        self._parameters = parameters

    def statement(self) -> bool:
        """Whether nothing that the database may work out before a table's `where` can fail or warn."""
        checked = self._checked
        if _COMPUTING_WORDS & set(checked.all(str)) or not all(map(self._reads_stored_columns, checked.sources)):
            return False
        own = [expression for expression in checked.expressions if not expression.is_argument]
        return all(map(self._using, checked.selects)) and all(map(self._clause, own))

    def condition(self, expression: Expression) -> bool:
        return all(self.predicate(each.terms) for each in junction(expression, self._checked).predicates)

    def predicate(self, terms: list[Term]) -> bool:
        match terms:
            case [Operand(parts=[Call(name="exists"), *_, ")"], selects=[_], arguments=[])]:
                # The expressions of its query are judged on their own.
                return True
            case [term] if len(items := bracketed(term)) == 1:
                return self.condition(items[0])
            case [term]:
                column = self._type([term])
                return column.kind in ("boolean", "integer") if column else isinstance(self._constant(terms), bool)
            case [left, "IS NULL" | "IS NOT NULL"]:
                return self._type([left]) is not None
            case [left, "IN" | "NOT IN", Operand() as members]:
                return self._membership(left, members)
            case [left, "LIKE" | "NOT LIKE", pattern]:
                return self._like(left, self._constant([pattern]))
            case [left, "BETWEEN" | "NOT BETWEEN", *bounds] if "AND" in bounds:
                middle = bounds.index("AND")
                return self._against_constants(left, [bounds[:middle], bounds[middle + 1 :]])
        operators = [place for place, term in enumerate(terms) if term in COMPARISONS]
        return len(operators) == 1 and self._comparison(terms[: operators[0]], terms[operators[0] + 1 :])

    def _clause(self, expression: Expression) -> bool:
        terms = expression.terms
        if expression.clause in ("where", "on", "having"):
            return self.condition(expression)
        if expression.clause == "limit":
            count = self._constant(terms)
            return isinstance(count, int) and 0 <= count < 2**63
        is_plain = bare_column(terms) or self._constant(terms) is not _UNKNOWN or self._aggregate(terms)
        return expression.clause != "other" and bool(is_plain)

    def _reads_stored_columns(self, source: Source) -> bool:
        table = self._names.table_of(source)
        return table is not None and all(table.columns[name].is_stored for name in self._names.read_from(source))

    def _using(self, select: Select) -> bool:
        for name in select.using:
            meanings = self._names.meanings(Column([], name), select.sources)
            types = [meaning.type for meaning in meanings if meaning]
            if len(types) < len(meanings) or not all(self._are_alike(types[0], other) for other in types):
                return False
        return True

    def _comparison(self, left: list[Term], right: list[Term]) -> bool:
        types = self._type(left), self._type(right)
        if types[0] and types[1]:
            return self._are_alike(types[0], types[1])
        if column := types[0] or types[1]:
            return self._fits(column, self._constant(right if types[0] else left))
        # Such as 1 = 1.
        return all(type(self._constant(side)) is int for side in (left, right))

    def _membership(self, left: Term, members: Operand) -> bool:
        column = self._type([left])
        if column is None:
            return False
        match members:
            case Operand(parts=[Parameter(name=name)] | ["(", Parameter(name=name), ")"]):
                value = self._parameters.get(name, _UNKNOWN)
                if isinstance(value, KeyList):
                    return column.kind is not None or self._dialect == "sqlite"
                return all(self._fits(column, item) for item in (value if isinstance(value, list | tuple) else [value]))
            case Operand(selects=[Select(selected=[Column() as selected])]):
                meaning = self._names.meaning(selected)
                return meaning is not None and self._are_alike(column, meaning.type)
        items = bracketed(members)
        return bool(items) and self._against_constants(left, [item.terms for item in items])

    def _against_constants(self, left: Term, constants: list[list[Term]]) -> bool:
        column = self._type([left])
        return column is not None and all(self._fits(column, self._constant(terms)) for terms in constants)

    def _like(self, left: Term, pattern: object) -> bool:
        column = self._type([left])
        if column is None or column.kind != "text" or (self._dialect == "postgres" and not column.is_exact):
            return False
        return isinstance(pattern, str) and "\\" not in pattern and len(pattern) <= _LONGEST_PATTERN

    def _type(self, terms: list[Term]) -> ColumnType | None:
        """Of a column as it is stored, or of an aggregate of one."""
        column = bare_column(terms)
        if column is None:
            return self._aggregate(terms)
        # In a HAVING, a name may be the alias of something else.
        meaning = self._names.meaning(column) if column.clause != "having" else None
        return meaning.type if meaning and meaning.type.is_stored else None

    def _aggregate(self, terms: list[Term]) -> ColumnType | None:
        match [part for part in parts_of(terms) if part != "DISTINCT"]:
            case [Call(name="count", is_built_in=True), "*" | Column(), ")"]:
                return _COUNT
            case [Call(name="min" | "max", is_built_in=True), Column() as column, ")"]:
                meaning = self._names.meaning(column)
                return meaning.type if meaning and meaning.type.kind else None
            # A sum can overflow, but that of the outermost query is taken only after every filter.
            case [Call(name="sum" | "avg", is_built_in=True), Column() as column, ")"]:
                meaning = self._names.meaning(column)
                is_last = column.select is self._checked.selects[0]
                return meaning.type if is_last and meaning and meaning.type.kind in _NUMBERS else None
        return None

    def _constant(self, terms: list[Term]) -> object:
        """The value that the terms spell, or _UNKNOWN."""
        match parts_of(terms):
            case [Parameter(name=name)]:
                return self._parameters.get(name, _UNKNOWN)
            case [str(text)] if _TEXT.fullmatch(text):
                return text[1:-1]
            case [str(digits)] if _NUMBER.fullmatch(digits):
                return Decimal(digits) if "." in digits else int(digits)
            case ["-", str(digits)] if _NUMBER.fullmatch(digits):
                return -Decimal(digits)
            case [str(word)] if word.upper() in ("TRUE", "FALSE"):
                return word.upper() == "TRUE"
            case ["DATE" | "TIMESTAMP" as kind, str(text)] | [str(text), "::", "DATE" | "TIMESTAMP" as kind]:
                moment = _moment(text[1:-1])
                if moment and _TEXT.fullmatch(text):
                    return moment.date() if kind == "DATE" else moment
        return _UNKNOWN

    def _fits(self, column: ColumnType, value: object) -> bool:
        """Whether the database compares the two without converting the column, or losing a part of the value."""
        if value is _UNKNOWN or isinstance(value, KeyList | list | tuple | dict):
            return False
        if self._dialect == "sqlite" or value is None:
            return True
        if self._dialect == "postgres" and isinstance(value, str):
            # It is read as a value of the column's type before any row is.
            return column.kind is not None
        return column.kind in _kinds_that_take(value)

    def _are_alike(self, one: ColumnType, other: ColumnType) -> bool:
        if self._dialect == "sqlite":
            return True
        if one.kind in _NUMBERS and other.kind in _NUMBERS and "integer" in (one.kind, other.kind):
            return True
        if one.kind == "number" and one.name.partition("(")[0] != other.name.partition("(")[0]:
            return False
        return one.kind is not None and (one.kind, one.collation) == (other.kind, other.collation)


def _kinds_that_take(value: object) -> tuple[Kind, ...]:
    match value:
        case bool():
            return ("boolean", "integer")
        case int() | float() | Decimal():
            is_plain = math.isfinite(value) and _NUMBER.fullmatch(format(Decimal(str(value)), "f").lstrip("-"))
            return ("integer", "number") if is_plain else ()
        case str() if _moment(value):
            return ("text", "date", "timestamp", "instant")
        case str() if _SHORT_INTEGER.fullmatch(value):
            return ("text", "integer", "number")
        case str():
            return ("text", "uuid") if _UUID.fullmatch(value) else ("text",)
        case datetime():
            return ("instant",) if value.tzinfo else ("timestamp", "instant")
        case date():
            return ("date", "timestamp", "instant")
    return ()


def _moment(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if _ISO_MOMENT.fullmatch(text) else None
    except ValueError:
        return None
