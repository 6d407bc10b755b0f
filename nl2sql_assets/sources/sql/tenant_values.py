"""Makes a `where` compare a column with a tenant's value as a join would.

Left to themselves, databases take the tenant 07 for 7, and MySQL takes acme for ACME and for 0. So each value is first
given the column's type. Where = is still too lenient, the plain comparison stays for the index's sake, and an exact one
is added to it.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import chain

import pyarrow as pa

from nl2sql_assets.columns.key_casts import ANY_NUMBER, cast_values
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.errors import ConfigError
from nl2sql_assets.sql.guard.leakproof import COMPARISONS
from nl2sql_assets.sql.guard.predicates import Names, bare_column, bracketed, junction, parts_of
from nl2sql_assets.sql.guard.tree import Call, Checked, Column, ColumnType, Operand, Parameter, Part, Select, Term

# Starts the name of each value of a `where`, to keep it apart from the plan's parameters.
FIXED_PREFIX = "nl2sql_fixed_"
_NULL_SAFE = {"IS NOT DISTINCT FROM": False, "<=>": False, "IS": False, "IS DISTINCT FROM": True, "IS NOT": True}
# For each way to say that two things are equal, or are not: whether it is the second.
_NEGATES = {"=": False, "==": False, "IN": False, "<>": True, "!=": True, "NOT IN": True, **_NULL_SAFE}
# Beside one of these, it takes the database's rules of precedence to tell what is compared with what.
_AS_LOOSE = re.compile(r"(NOT )?(BETWEEN.*|I?LIKE|SIMILAR TO|REGEXP|RLIKE|GLOB|NULL)|IS ?.*|NOT(NULL)?|SOUNDS LIKE")
_TEXT = pa.field("text", pa.string())
_FIELDS = {
    "integer": pa.field("integer", pa.int64()),
    "number": pa.field("number", ANY_NUMBER),
    "uuid": marked(_TEXT, Origin.UUID),
    "text": _TEXT,
}
_UNSIGNED = pa.field("unsigned", pa.uint64())
_NUMBER_SPELLING = "'^-?(0|[1-9][0-9]*)([.][0-9]+)?$'"


class FixedValues:
    """The values of all the `where` of one statement, each under a name of its own."""

    def __init__(self, known: Mapping[str, object]) -> None:
        self.known = known
        self.bound: dict[str, object] = {}

    def bind(self, value: object) -> Parameter:
        name = f"{FIXED_PREFIX}{len(self.bound)}"
        self.bound[name] = value
        return Parameter(name)


def exact_parts(where: Checked, names: Names, values: FixedValues, exact_collation: str) -> list[Part]:
    """The parts of the `where`, with its comparisons made exact and its parameters bound."""
    return _Rewriter(where, names, values, exact_collation).parts()


class _Rewriter:
    def __init__(self, where: Checked, names: Names, values: FixedValues, exact_collation: str) -> None:
        self._where = where
        self._dialect = where.dialect.name
        self._names = names
        self._values = values
        self._collation = exact_collation
        # What each part has become. Inner comparisons are done first, so the outer ones take them along.
        self._become: dict[int, list[Part]] = {}
        self._starts: dict[Term, int] = {}

    def parts(self) -> list[Part]:
        for place, part in enumerate(self._where.parts):
            if isinstance(part, Parameter):
                self._become[place] = [self._values.bind(self._values.known[part.name])]
        for expression in self._where.expressions:
            place = expression.start
            for term in expression.terms:
                self._starts[term] = place
                place += len(parts_of([term]))
            for terms, span, _ in junction(expression, self._where).predicates:
                if exact := self._predicate(terms):
                    self._become |= {place: [] for place in range(span.start, span.stop)} | {span.start: exact}
        return self._between(0, len(self._where.parts))

    def _between(self, start: int, stop: int) -> list[Part]:
        return [*chain.from_iterable(self._become.get(at, [self._where.parts[at]]) for at in range(start, stop))]

    def _written(self, terms: Sequence[Term]) -> list[Part]:
        written: list[Part] = []
        for term in terms:
            if isinstance(term, str):
                written.append(term)
            else:
                written += self._between(self._starts[term], self._starts[term] + len(term.parts))
        return written

    def _predicate(self, terms: list[Term]) -> list[Part] | None:
        """None for one that stays as it is. With COLLATE, the operator has said how to compare."""
        places = [place for place, term in enumerate(terms) if term in _NEGATES]
        if not places or not _has_value(terms) or "COLLATE" in terms:
            return None
        operator, left, right = str(terms[places[0]]), terms[: places[0]], terms[places[0] + 1 :]
        if any(map(self._is_as_loose, [*left, *right])):
            raise ConfigError("has a comparison that could be read in two ways. Put brackets around each")
        equal = self._any_of(operator, left, right)
        if equal is None:
            return None
        if operator in _NULL_SAFE:
            equal = [
                "(",
                *equal,
                "AND",
                *_enclosed(self._written(right if _has_value(left) else left)),
                "IS NOT NULL",
                ")",
            ]
        return ["(", "NOT", *equal, ")"] if _NEGATES[operator] else equal

    def _is_as_loose(self, term: Term) -> bool:
        if isinstance(term, Operand):
            return False
        is_or = term == "||" and self._dialect == "mysql"
        return is_or or term in _NEGATES or term in COMPARISONS or bool(_AS_LOOSE.fullmatch(term))

    def _any_of(self, operator: str, left: list[Term], right: list[Term]) -> list[Part] | None:
        """Whether `left` equals any of what `right` lists, which after = is one thing."""
        members = _members(operator, right)
        if members is None:
            return self._equal(left, right)
        if members.selects:
            return self._in_query(left, members)
        items = [item.terms for item in members.arguments] or [[members]]
        if len(items) == 1 and (name := _parameter(items[0])):
            value = self._values.known[name]
            return self._matches(left, value if isinstance(value, list | tuple) else [value])
        if members.parts[0] == "(":
            equals = [self._equal(left, item) or self._plainly(left, item) for item in items]
            return _joined("OR", equals)
        match items:
            case [[Operand(parts=["ARRAY [", *_], arguments=elements)]]:
                return _joined(
                    "OR", [self._equal(left, each.terms) or self._plainly(left, each.terms) for each in elements]
                )
        return self._in_array(left, items[0])

    def _equal(self, left: list[Term], right: list[Term]) -> list[Part] | None:
        rows = [_row(side) for side in (left, right)]
        if len(rows[0]) == len(rows[1]) > 1:
            return _joined("AND", [self._equal(*pair) or self._plainly(*pair) for pair in zip(*rows, strict=True)])
        if _has_column(right) or not _has_value(right):
            left, right = right, left
        if _has_column(right) or not _has_value(right):
            return None
        if name := _parameter(right):
            return self._matches(left, [self._values.known[name]])
        # A value that the operator has computed has the type that the operator gave it.
        column = self._type(left)
        if column is None or column.kind != "text" or column.is_exact:
            return None
        exact = [*self._as_exact_text(self._written(left)), "=", *_enclosed(self._written(right))]
        return _joined("AND", [self._plainly(left, right), exact])

    def _plainly(self, left: list[Term], right: list[Term]) -> list[Part]:
        return [*_enclosed(self._written(left)), "=", *_enclosed(self._written(right))]

    def _matches(self, operand: list[Term], values: Sequence[object]) -> list[Part] | None:
        if not values or not all(isinstance(value, str | int | float | Decimal | date) for value in values):
            return None
        column, written = self._type(operand), _enclosed(self._written(operand))
        if self._dialect == "sqlite":
            return self._matches_in_sqlite(written, column, values)
        if column is None or (column.kind is None and self._dialect == "mysql"):
            return self._matches_by_text(written, values)
        if column.kind not in _FIELDS:
            return None
        met = _met(values, column)
        if not met:
            # False, or unknown of a NULL, as a comparison is.
            return ["(", *written, "IS NULL", "AND", "NULL", ")"]
        tests = [self._among(written, met)]
        if column.kind == "text" and not column.is_exact:
            tests.append(self._among(self._as_exact_text(written), met))
        return _joined("AND", tests)

    def _matches_in_sqlite(
        self, written: list[Part], column: ColumnType | None, values: Sequence[object]
    ) -> list[Part]:
        """Any column can hold text and numbers, and its affinity says which of the two a value is stored as."""
        kind = column.kind if column else None
        stored: list[object] = []
        for value in values:
            numbers = [] if kind == "text" else cast_values([value], _FIELDS["number"])
            stored += numbers if numbers and kind else [*numbers, *cast_values([value], _TEXT)]
        tests = [self._among(written, stored)]
        if any(isinstance(value, str) for value in stored) and not (column and column.is_exact and kind == "text"):
            tests.append(self._among(self._as_exact_text(written), stored))
        return _joined("AND", tests)

    def _matches_by_text(self, written: list[Part], values: Sequence[object]) -> list[Part] | None:
        """For an expression, whose type is not known."""
        text = self._as_exact_text(written)
        texts = [value for value in values if isinstance(value, str)]
        if len(texts) == len(values):
            # It may be a uuid, or text inside JSON.
            quoted = [json.dumps(value, ensure_ascii=False) for value in texts]
            exact = self._among(text, [*texts, *quoted, *cast_values(texts, _FIELDS["uuid"])])
        elif self._dialect == "mysql" and not any(isinstance(value, date) for value in values):
            exact = [*text, "REGEXP", _NUMBER_SPELLING]
        else:
            return None
        return _joined("AND", [self._among(written, values), exact])

    def _in_query(self, left: list[Term], members: Operand) -> list[Part] | None:
        """As in `:tenant_id IN (SELECT tenant FROM partners WHERE …)`."""
        if _has_column(left) or not _has_value(left):
            return None
        match _parameter(left), members.selects:
            case str(name), [Select(selected=[Column() as selected])] if meaning := self._names.meaning(selected):
                met = _met([self._values.known[name]], meaning.type)
            case _:
                raise ConfigError(
                    "looks for a tenant's value in a query. Write EXISTS (SELECT 1 … WHERE column = :name)"
                )
        collation = ["COLLATE", self._collation] if meaning.type.kind == "text" and not meaning.type.is_exact else []
        query = self._written([members])
        in_brackets = query if query[0] == "(" else ["(", *query[1:]]
        return _joined("OR", [[self._values.bind(value), *collation, "IN", *in_brackets] for value in met])

    def _in_array(self, left: list[Term], array: list[Term]) -> list[Part] | None:
        """As in PostgreSQL's `:tenant_id = ANY (tenants)`."""
        name, column = _parameter(left), self._type(array)
        if name is None or column is None:
            return None
        element = ColumnType("", self._where.dialect.kind_of(re.split(r"[(\[]", column.name)[0]), None, True, True)
        met = _met([self._values.known[name]], element)
        return _joined("OR", [[self._values.bind(value), "=", "ANY(", *self._written(array), ")"] for value in met])

    def _type(self, terms: list[Term]) -> ColumnType | None:
        column = bare_column(terms)
        meaning = self._names.meaning(column) if column else None
        return meaning.type if meaning else None

    def _among(self, written: list[Part], values: Sequence[object]) -> list[Part]:
        # With =, an index on the tenant and a further column gives the rows in that column's order.
        if len(values) == 1:
            return [*written, "=", self._values.bind(values[0])]
        return [*written, "IN", self._values.bind(list(values))]

    def _as_exact_text(self, written: list[Part]) -> list[Part]:
        if self._dialect == "mysql":
            return ["CONVERT(", *written, "USING utf8mb4", ")", "COLLATE", self._collation]
        if self._dialect == "postgres":
            return ["CAST(", *written, "AS text", ")", "COLLATE", self._collation]
        # The + takes the affinity away, by which '07' would become 7.
        return ["+", *written, "COLLATE", self._collation]


def _met(values: Sequence[object], column: ColumnType) -> list[object]:
    if column.kind not in _FIELDS:
        return list(values)
    is_unsigned = column.kind == "integer" and "unsigned" in column.name
    return cast_values(values, _UNSIGNED if is_unsigned else _FIELDS[column.kind])


def _members(operator: str, right: list[Term]) -> Operand | None:
    """What follows IN, or its like: `= ANY (…)` and `<> ALL (…)`."""
    match operator, right:
        case "IN" | "NOT IN", [Operand() as members]:
            return members
        case ("=", [Operand(parts=[Call(name="any" | "some"), *_]) as members]) | (
            "<>" | "!=",
            [Operand(parts=[Call(name="all"), *_]) as members],
        ):
            return members
    return None


def _parameter(terms: list[Term]) -> str | None:
    """Its name, if the terms are a parameter and no more. A cast is passed over: it too would take 07 for 7."""
    match terms:
        case [Operand(parts=[Parameter(name=name)] | [Parameter(name=name), "::", *_])]:
            return name
        case [Operand(parts=["CAST(", Parameter(name=name), "AS", *_])]:
            return name
        case [term] if len(items := bracketed(term)) == 1:
            return _parameter(items[0].terms)
    return None


def _row(terms: list[Term]) -> list[list[Term]]:
    return [item.terms for item in bracketed(terms[0])] if len(terms) == 1 else []


def _has_value(terms: Iterable[Term]) -> bool:
    """Whether a parameter stands in them, other than in a query."""
    operands = [term for term in terms if isinstance(term, Operand)]
    return any(
        any(isinstance(part, Parameter) for part in operand.parts[:2])
        or any(_has_value(argument.terms) for argument in operand.arguments)
        for operand in operands
    )


def _has_column(terms: list[Term]) -> bool:
    return any(isinstance(part, Column) for part in parts_of(terms))


def _enclosed(parts: list[Part]) -> list[Part]:
    return parts if len(parts) == 1 else ["(", *parts, ")"]


def _joined(word: str, tests: list[list[Part]]) -> list[Part]:
    """With no test at all, it is false."""
    parts = [part for test in tests for part in (word, *test)]
    return ["(", *(parts[1:] or ["1 = 0"]), ")"]
