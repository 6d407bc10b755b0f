"""Rounded quotients and means as exact arithmetic would give them.

DuckDB divides in floats, where 1.15 / 2 is a little under 0.575, and so rounds it to 0.57. Where the exact operands
stand inside the `round` or the cast, it is worked out as a fraction of integers. Any other float that is within its own
error of a half counts as that half.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from nl2sql_assets.combine.sql.editing import (
    arguments_of,
    function_of,
    renamed,
    replace_with,
    sql_of,
    substitute,
    written_size,
)
from nl2sql_assets.combine.sql.planning import Number, Planner
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sql.duckdb_tree import Tree, parse, render, walk

TypeOf = Callable[[Tree], Number | None]
_OPERATORS = ("+", "-", "*", "/")
_MEANS = ("avg", "mean")
# Four times the gap between floats, which covers a few steps of arithmetic. From 10^12 on, that is a share of a unit.
_NUDGE = "1.0000000000000009e0"
_NUDGED = f"float_ * CASE WHEN abs(float_) * pow(10, {{places}}) < 1e12 THEN {_NUDGE} ELSE 1 END"
# Each sum of two fractions names both denominators twice.
_LONGEST_FRACTION = 20_000


class _Fraction(NamedTuple):
    """The SQL for two integers, and the power of ten that their quotient is still to be divided by."""

    numerator: str
    denominator: str
    places: int


def rounds(node: Tree) -> bool:
    return _rounded(node) is not None


def exact_roundings(text: str, planner: Planner, *, with_fractions: bool) -> str:
    type_of = planner.types(text, _typed_parts)
    tree = parse(text).tree
    # All types are looked up first, by what the expressions were. Then they change, from the inside out.
    parts = [part for node in walk(tree) for part in _typed_parts(node)]
    types = {id(part): type_of(part) for part in parts}
    of_floats = [node for node in walk(tree) if getattr(types.get(id(_rounded(node))), "name", "") == "DOUBLE"]
    # A PIVOT takes one aggregate to a column, and no lambda around it.
    pivoted = {id(part) for node in walk(tree) for part in walk(node.get("aggregates", []))}
    for node in reversed(of_floats):
        if id(node) in pivoted:
            substitute(_rounded(node) or {}, f"x * {_NUDGE}")
        else:
            _make_exact(node, lambda part: types.get(id(part)), with_fractions)
    return render(tree) if of_floats else text


def _rounded(node: Tree) -> Tree | None:
    """What a `round`, or a cast to a decimal, rounds."""
    if function_of(node) == "round" and node["arguments"]:
        return arguments_of(node)[0]
    return node["child"] if node.get("class") == "CAST" and written_size(node) else None


def _typed_parts(node: Tree) -> list[Tree]:
    if function_of(node) in (*_OPERATORS, *_MEANS):
        return arguments_of(node)
    return [rounded] if (rounded := _rounded(node)) else []


def _make_exact(node: Tree, type_of: TypeOf, with_fractions: bool) -> None:
    """The operand is given the value that it must be rounded to."""
    operand, size = _rounded(node), written_size(node)
    assert operand is not None
    places = str(size[1]) if size else next(map(sql_of, arguments_of(node)[1:]), "0").strip("()")
    fraction = _fraction(operand, type_of) if with_fractions and places.isdigit() and int(places) < MAX_DIGITS else None
    if fraction is None:
        # The lambda only gives the float a name, so that it is worked out once.
        nudged = _NUDGED.format(places=sql_of(arguments_of(node)[1]) if arguments_of(node)[1:] else places)
        replace_with(operand, f"list_transform([{sql_of(operand)}], lambda float_: {nudged})[1]")
        return
    units = _rounded_units(fraction, int(places))
    exact = f"CAST({units} AS DOUBLE) / 1e{places}"
    if size:
        exact = f"CAST({units} AS DECIMAL({MAX_DIGITS}, 0)) * {_unit(int(places))}"
    # The float is still worked out, so that any division by zero in it is an error.
    replace_with(operand, f"CASE WHEN {sql_of(operand)} IS NOT NULL THEN {exact} END")


def _rounded_units(fraction: _Fraction, places: int) -> str:
    """The whole number of units of the last place, with a half rounded away from zero."""
    numerator = _scaled(fraction.numerator, max(places - fraction.places, 0))
    denominator = _scaled(fraction.denominator, max(fraction.places - places, 0))
    size = f"(2 * abs({numerator}) + abs({denominator})) // (2 * abs({denominator}))"
    return f"(sign({numerator}) * sign({denominator}) * ({size}))"


def _fraction(node: Tree, type_of: TypeOf) -> _Fraction | None:
    """None unless the expression is made of exact numbers, by + - * / and avg alone."""
    kind, name, arguments = type_of(node), function_of(node), arguments_of(node)
    if kind is not None and kind.places is not None:
        return _Fraction(_units(sql_of(node), kind.places), "1", kind.places)
    if name in _MEANS and (of_values := type_of(arguments[0])) and of_values.places is not None:
        total, count = (sql_of(renamed(node, function)) for function in ("sum", "count"))
        return _Fraction(_units(total, of_values.places), f"CAST({count} AS HUGEINT)", of_values.places)
    parts = [part for each in arguments if (part := _fraction(each, type_of))] if name in _OPERATORS else []
    if not parts or len(parts) < len(arguments) or len(repr(parts)) > _LONGEST_FRACTION:
        return None
    if len(parts) == 1:
        return parts[0]._replace(numerator=f"({name} {parts[0].numerator})")
    (a, b, left_places), (c, d, right_places) = parts
    if name == "*":
        return _Fraction(f"({a} * {c})", f"({b} * {d})", left_places + right_places)
    if name == "/":
        return _Fraction(f"({a} * {d})", f"({b} * {c})", left_places - right_places)
    places = max(left_places, right_places)
    a, c = _scaled(a, places - left_places), _scaled(c, places - right_places)
    return _Fraction(f"({a} * {d} {name} {c} * {b})", f"({b} * {d})", places)


def _units(decimal: str, places: int) -> str:
    """Through its text, as multiplying it would need room for its places twice."""
    if not places:
        return f"CAST({decimal} AS HUGEINT)"
    return f"CAST(replace(CAST(CAST({decimal} AS DECIMAL({MAX_DIGITS}, {places})) AS VARCHAR), '.', '') AS HUGEINT)"


def _scaled(integer: str, places: int) -> str:
    for step in (min(places - done, 18) for done in range(0, places, 18)):
        integer = f"({integer} * CAST({10**step} AS HUGEINT))"
    return integer


def _unit(places: int) -> str:
    return f"CAST('{Decimal(1).scaleb(-places):f}' AS DECIMAL({places + 1}, {places}))"
