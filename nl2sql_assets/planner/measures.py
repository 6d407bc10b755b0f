"""An aggregate in two parts: what a source works out for each of its groups, and how DuckDB puts those together."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.columns.names import parse_type
from nl2sql_assets.combine.sql.editing import arguments_of, literal_kind
from nl2sql_assets.databases.dialect import Dialect
from nl2sql_assets.planner import numbers
from nl2sql_assets.planner.conditions import Operand, Translator
from nl2sql_assets.planner.constants import Constants
from nl2sql_assets.planner.numbers import Number
from nl2sql_assets.planner.reads import Measure
from nl2sql_assets.planner.tables import EXACT_NUMBERS, MOMENTS, stored_column
from nl2sql_assets.sql.duckdb_tree import Tree

ROWS = Measure("count(*)", "int")
_HALF_OF_64_BITS = 2**32


class Parts(NamedTuple):
    measures: list[Measure]
    # The aggregate's SQL, in which {0}, {1} and so on stand for the measures, and {only} for its FILTER.
    together: str
    # The aggregate itself, where the source can compare it exactly.
    operand: Operand | None = None


class Measures:
    def __init__(self, dialect: Dialect, constants: Constants, operand_of: Callable[[Tree], Operand | None]) -> None:
        self._dialect = dialect
        self._operand_of = operand_of
        self._translator = Translator(dialect, constants, operand_of)

    def parts(self, call: Tree) -> Parts | None:
        name, arguments = call["function_name"].lower(), arguments_of(call)
        if call["distinct"] or call["order_bys"]["orders"] or call["export_state"] or len(arguments) > 1:
            return None
        if name == "count_star" or (name == "count" and (not arguments or literal_kind(arguments[0]) == "INTEGER")):
            # A row that an outer join has filled with NULLs counts too.
            return Parts([ROWS], "CAST(coalesce(sum(coalesce({0}, 1)){only}, 0) AS BIGINT)", _operand(ROWS))
        operand = self._operand_of(arguments[0]) if arguments else None
        if name == "count" and operand and operand.column.kind != "other":
            count = Measure(f"count({operand.sql})", "int")
            return Parts([count], "CAST(coalesce(sum({0}){only}, 0) AS BIGINT)", _operand(count))
        if name in ("min", "max") and operand and (ordered := in_order(operand, self._dialect)):
            end = Measure(operand.column.as_selected(f"{name}({ordered})", self._dialect), operand.column.enforced)
            return Parts(
                [end],
                f"{name}({{0}}){{only}}",
                Operand(end.sql, operand.column) if operand.column.kind != "text" else None,
            )
        return self._sum(arguments[0], operand, is_mean=name != "sum") if name in ("sum", "avg", "mean") else None

    def _sum(self, argument: Tree, operand: Operand | None, *, is_mean: bool) -> Parts | None:
        kind = operand.column.kind if operand else None
        total: Parts | None
        if operand and kind == "float" and self._dialect.as_number:
            measure = Measure(f"sum({self._dialect.as_double.format(operand.sql)})", "float")
            counted, total = operand.sql, Parts([measure], "sum({0}){only}")
        elif operand and kind == "decimal" and operand.column.field.type == pa.null():
            counted, total = operand.sql, Parts([Measure(f"sum({operand.sql})", None)], "sum({0}){only}")
        elif operand and kind in EXACT_NUMBERS and not self._dialect.as_number:
            counted, total = operand.sql, _sum_in_halves(operand)
        elif number := self._number(argument, is_operand=False):
            measure = Measure(numbers.total(number, self._dialect).sql, f"decimal(38,{number.places or 0})")
            together = "CAST(sum({0}){only} AS HUGEINT)" if number.places is None else "sum({0}){only}"
            counted, total = number.sql, Parts([measure], together, _operand(measure))
        else:
            return None
        if total is None or not is_mean:
            return total
        mean = f"({total.together}) / nullif(sum({{{len(total.measures)}}}){{only}}, 0)"
        return Parts([*total.measures, Measure(f"count({counted})", "int")], mean)

    def _number(self, node: Tree, *, is_operand: bool = True) -> Number | None:
        """Sums and products of exact numbers, which are exact in these sources too."""
        widened, arguments = self._dialect.as_number, arguments_of(node)
        if widened is None:
            return None
        if operand := self._operand_of(node):
            is_narrow = operand.column.kind == "int" and is_operand
            return numbers.column_number(widened.format(operand.sql) if is_narrow else operand.sql, operand.column)
        if literal_kind(node) in ("INTEGER", "NUMERIC"):
            return numbers.literal_number(node["literal"]["text"])
        if node.get("function_name") in ("+", "-", "*") and len(arguments) == 2:
            left, right = map(self._number, arguments)
            if left is None or right is None or all(each.get("class") == "CONSTANT" for each in arguments):
                return None
            return numbers.combined(left, node["function_name"], right, self._dialect)
        return self._case(node, is_operand) if node["class"] == "CASE" else None

    def _case(self, node: Tree, is_operand: bool) -> Number | None:
        tests = [self._translator.condition(check["when_expr"]) for check in node["case_checks"]]
        branches = [check["then_expr"] for check in node["case_checks"]]
        branches += [] if literal_kind(node["else_expr"]) == "NULL_LITERAL" else [node["else_expr"]]
        values = [value for each in branches if (value := self._number(each, is_operand=is_operand))]
        if len(values) < len(branches) or not all(test and test.is_exact for test in tests):
            return None
        values = numbers.alike(values, self._dialect)
        whens = [f"WHEN {test.sql} THEN {value.sql}" for test, value in zip(tests, values, strict=False) if test]
        sql = " ".join(["CASE", *whens, *(f"ELSE {value.sql}" for value in values[len(tests) :]), "END"])
        return values[0]._replace(sql=sql)


def in_order(operand: Operand, dialect: Dialect) -> str | None:
    """The column in a form that its source sorts as DuckDB does."""
    column = operand.column
    if column.kind == "text" and dialect.orders_text and column.is_unicode:
        return dialect.as_bytes.format(column.as_text.format(operand.sql))
    return operand.sql if column.kind in (*EXACT_NUMBERS, *MOMENTS) and not column.is_loose else None


def _sum_in_halves(operand: Operand) -> Parts | None:
    """SQLite adds decimals as floats, and fails past 64 bits. So it adds the two halves of whole numbers."""
    sql, kind = operand.sql, operand.column.field.type
    places = getattr(kind, "scale", None)
    if places is not None and kind.precision > 15:
        return None
    whole = sql if places is None else f"CAST(round({sql} * {10**places}) AS INTEGER)"
    # It would take any text for 0. Such a value is fetched, so that it is refused.
    fits = (
        f"typeof({sql}) = 'integer'"
        if places is None
        else f"{whole} / {10**places}.0 = {sql} AND abs({whole}) < {10**kind.precision}"
    )
    misfit = Measure(f"max(CASE WHEN {fits} THEN NULL ELSE {sql} END)", operand.column.enforced)
    halves = [Measure(f"sum({whole} {operator} {_HALF_OF_64_BITS})", "int") for operator in "/%"]
    total = f"sum({{0}}){{only}} * {_HALF_OF_64_BITS} + sum({{1}}){{only}}"
    if places is not None:
        total = f"CAST({total} AS DECIMAL(38,0))" + (f" * 0.{1:0{places}}" if places else "")
    return Parts([*halves, misfit], f"({total})")


def _operand(measure: Measure) -> Operand:
    field = pa.field("measure", parse_type(str(measure.type)))
    return Operand(measure.sql, stored_column("measure", field))
