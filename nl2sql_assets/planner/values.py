"""The expressions of a query that goes to its source whole. Only what is listed here is sure to mean the same."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.columns.names import TIMESTAMP, type_name
from nl2sql_assets.combine.sql.editing import arguments_of, function_of, literal_kind
from nl2sql_assets.databases.dialect import Dialect, Kind
from nl2sql_assets.planner import numbers
from nl2sql_assets.planner.conditions import text_literal
from nl2sql_assets.planner.constants import Constants
from nl2sql_assets.planner.numbers import Number
from nl2sql_assets.planner.tables import EXACT_NUMBERS, MOMENTS, Column
from nl2sql_assets.sql.duckdb_tree import Tree

_DATE_PARTS = ("year", "quarter", "month", "day")


class NotTranslated(Exception):
    """The query has something that is not on the list."""


class Value(NamedTuple):
    sql: str
    column: Column
    # Its size, if it is an exact number.
    number: Number | None = None
    # What gives it DuckDB's type once it is read. None if that type is not known.
    when_read: str | None = "{}"
    # A float that comes from a mean of exact numbers.
    is_mean: bool = False
    is_constant: bool = False

    def named(self, sql: str, name: str) -> "Value":
        """As the query around its own sees it."""
        column = replace(self.column, field=self.column.field.with_name(name))
        return self._replace(
            sql=sql, column=column, number=self.number and self.number._replace(sql=sql), is_constant=False
        )

    @property
    def has_order(self) -> bool:
        return self.is_mean or (self.column.kind in (*EXACT_NUMBERS, *MOMENTS, "text") and not self.column.is_loose)


def column_value(sql: str, column: Column, dialect: Dialect) -> Value:
    if column.kind != "text":
        return Value(sql, column, numbers.column_number(sql, column))
    text = column.as_text.format(sql)
    text = text if column.is_exact else dialect.as_bytes.format(text)
    return computed(text, pa.string(), "text").named(text, column.name)


def computed(sql: str, stored: pa.DataType, kind: Kind) -> Value:
    column = Column(pa.field("value", stored), "", kind, type_name(stored), can_group=kind != "float")
    return Value(sql, column, numbers.column_number(sql, column))


def number_value(number: Number | None, *, when_read: str | None) -> Value:
    if number is None:
        raise NotTranslated
    stored = pa.decimal128(number.digits, number.places or 0)
    return computed(number.sql, stored, "decimal")._replace(number=number, when_read=when_read)


def as_double(value: Value) -> str:
    if not (value.is_mean or value.number):
        raise NotTranslated
    return value.sql if value.is_mean else f"CAST({value.sql} AS DOUBLE)"


def mean(sql: str) -> Value:
    return computed(sql, pa.float64(), "float")._replace(when_read=None, is_mean=True)


class Expressions:
    def __init__(
        self, dialect: Dialect, constants: Constants, value_of: Callable[[Tree], Value], test_of: Callable[[Tree], str]
    ) -> None:
        """The two functions translate an expression's parts."""
        self._dialect = dialect
        self._constants = constants
        self._value_of = value_of
        self._test_of = test_of

    def value(self, node: Tree) -> Value:
        function, arguments = function_of(node), arguments_of(node)
        if node["class"] == "CONSTANT":
            return self._literal(node)._replace(is_constant=True)
        if node["class"] == "CASE":
            return self._case(node)
        if node["type"] == "OPERATOR_COALESCE":
            values = self._alike(node["children"])
            return _like(values, f"coalesce({', '.join(each.sql for each in (*values, values[-1]))})")
        if node["class"] == "CAST" and node["type_expr"].get("type_name", "").lower() == "date":
            return computed(f"CAST({self._moment(node['child'])} AS DATE)", pa.date32(), "date")
        if node["class"] != "FUNCTION" or any(each["name"] for each in node.get("arguments", ())):
            raise NotTranslated
        if function in ("+", "-", "*") and len(arguments) == 2:
            return self._arithmetic(self._value_of(arguments[0]), function, self._value_of(arguments[1]))
        if function in ("substring", "substr") and len(arguments) == 3:
            return self._substring(*arguments)
        return self._part_of_a_date(function, arguments)

    def aggregate(self, call: Tree, function: str) -> Value:
        """`function` stands in for the call's own."""
        arguments = arguments_of(call)
        if call["order_bys"]["orders"] or call["export_state"] or len(arguments) > 1:
            raise NotTranslated
        only = f" FILTER (WHERE {self._test_of(call['filter'])})" if call["filter"] else ""
        if function in ("count", "count_star") and not arguments:
            return computed(f"count(*){only}", pa.int64(), "int")
        value, distinct = self._value_of(arguments[0]), "DISTINCT " * call["distinct"]
        if function == "count" and value.column.kind != "other" and (value.column.can_group or not distinct):
            return computed(f"count({distinct}{value.sql}){only}", pa.int64(), "int")
        if function in ("min", "max") and value.has_order:
            end = value.named(f"{function}({value.sql}){only}", "value")
            return end._replace(number=end.number and end.number._replace(may_overflow=False))
        if distinct or function not in ("sum", "avg", "mean"):
            raise NotTranslated
        if function == "sum" and value.column.kind == "float" and not value.is_mean:
            return computed(f"sum(CAST({value.sql} AS DOUBLE)){only}", pa.float64(), "float")
        if value.number is None:
            raise NotTranslated
        total = numbers.total(value.number, self._dialect)
        total = total._replace(sql=total.sql + only)
        if function == "sum":
            return number_value(total, when_read="CAST({} AS HUGEINT)" if total.places is None else "{}")
        # One division of whole numbers, as in DuckDB. So the mean of equal values is that value.
        unit = f"1e{total.places or 0}"
        return mean(f"(round(CAST({total.sql} AS DOUBLE) * {unit}) / (nullif(count({value.sql}){only}, 0) * {unit}))")

    def _literal(self, node: Tree) -> Value:
        text = node["literal"]["text"]
        if literal_kind(node) in ("INTEGER", "NUMERIC") and (number := numbers.literal_number(text)):
            is_integer = number.places is None
            return (
                computed(number.sql, pa.int64(), "int")._replace(number=number)
                if is_integer
                else number_value(number, when_read=None)
            )
        if literal_kind(node) == "STRING" and (literal := text_literal(text)):
            return computed(literal, pa.string(), "text")
        raise NotTranslated

    def _arithmetic(self, left: Value, operator: str, right: Value) -> Value:
        if left.is_mean or right.is_mean:
            return mean(f"({as_double(left)} {operator} {as_double(right)})")
        if not (left.number and right.number):
            raise NotTranslated
        value = number_value(numbers.combined(left.number, operator, right.number, self._dialect), when_read=None)
        return value._replace(is_constant=left.is_constant and right.is_constant)

    def _case(self, node: Tree) -> Value:
        checks = node["case_checks"]
        last = [] if literal_kind(node["else_expr"]) == "NULL_LITERAL" else [node["else_expr"]]
        values = self._alike([*(check["then_expr"] for check in checks), *last])
        whens = [f"WHEN {self._test_of(each['when_expr'])} THEN {values[n].sql}" for n, each in enumerate(checks)]
        return _like(values, " ".join(["CASE", *whens, *(f"ELSE {each.sql}" for each in values[len(checks) :]), "END"]))

    def _alike(self, nodes: Sequence[Tree]) -> list[Value]:
        values = list(map(self._value_of, nodes))
        if all(each.column.kind == "text" for each in values):
            return values
        exact = [each.number for each in values if each.number]
        if len(exact) < len(values):
            raise NotTranslated
        sized = zip(values, numbers.alike(exact, self._dialect), strict=True)
        return [value._replace(sql=number.sql, number=number) for value, number in sized]

    def _substring(self, text: Tree, *bounds: Tree) -> Value:
        value, (start, length) = self._value_of(text), map(self._constants.value, bounds)
        if value.column.kind != "text" or not all(type(each) is int and 0 < each < 10**6 for each in (start, length)):
            raise NotTranslated
        return computed(f"substring({value.sql}, {start}, {length})", pa.string(), "text")

    def _part_of_a_date(self, function: str, arguments: list[Tree]) -> Value:
        is_named = function in ("date_part", "date_trunc") and len(arguments) == 2
        part = str(self._constants.value(arguments[0])).lower() if is_named else function
        if part not in _DATE_PARTS or len(arguments) != 1 + is_named:
            raise NotTranslated
        moment = self._moment(arguments[-1])
        if function == "date_trunc":
            return computed(f"date_trunc('{part}', CAST({moment} AS TIMESTAMP(6)))", TIMESTAMP, "timestamp")
        return computed(f"{part}({moment})", pa.int64(), "int")

    def _moment(self, node: Tree) -> str:
        """An instant's day depends on rules for zones, which a source may have in another version."""
        value = self._value_of(node)
        if value.column.kind not in ("date", "timestamp") or value.column.is_loose:
            raise NotTranslated
        return value.sql


def _like(values: Sequence[Value], sql: str) -> Value:
    """The expression that gives one of these values."""
    number = values[0].number
    if number is None:
        return computed(sql, pa.string(), "text")
    number = number._replace(sql=sql, may_overflow=any(each.number and each.number.may_overflow for each in values))
    if all(each.column.kind == "int" for each in values):
        return computed(sql, pa.int64(), "int")._replace(number=number)
    return number_value(number, when_read=None)
