"""Keeps a statement from reaching the database's own functions under names that look harmless."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from nl2sql_assets.errors import PlanError
from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import Call, Checked, Column, Source, Table

# PostgreSQL uses these for IN, BETWEEN, CASE, USING and LIKE, and the statement then need not spell them.
_IMPLIED_OPERATORS = ("=", "<>", "<", "<=", ">", ">=", "~", "!~", "~~", "!~~", "~~*", "!~~*")


@dataclass
class Routines:
    """What the database has under the names that a statement uses."""

    # Names of functions that users have created.
    created: set[str] = field(default_factory=set)
    # PostgreSQL reads `t.f` as `f(t)` if t has no such column. These are the f that take a row, or any one value.
    taking_a_row: set[str] = field(default_factory=set)
    taking_a_value: set[str] = field(default_factory=set)
    # Operators that users have created, each with the name of its function.
    operators: list[tuple[str, str]] = field(default_factory=list)


def names_to_look_up(checked: Checked) -> list[str]:
    names = {call.name for call in checked.all(Call) if call.is_built_in}
    if checked.dialect.name == "postgres":
        names |= {column.name for column in checked.all(Column) if column.qualifiers and column.name}
    return sorted(names)


def check_routines(
    checked: Checked, routines: Routines, columns: Mapping[Table, Collection[str]], more_functions: Collection[str]
) -> None:
    allowed = set(map(fold, more_functions))
    if checked.dialect.name == "mysql":
        _check_stored_functions(checked, routines)
    if checked.dialect.name == "postgres":
        _check_operators(checked, routines, {name.rpartition(".")[2] for name in allowed})
        _check_attributes(checked, routines, columns, allowed | (checked.dialect.functions - routines.created))


def _check_stored_functions(checked: Checked, routines: Routines) -> None:
    for call in checked.all(Call):
        if call.is_built_in and call.name in routines.created:
            raise PlanError(
                f"the function '{call.name}' is not allowed on this datasource. Use another, or ask the operator "
                "to add it to the datasource's functions."
            )


def _check_operators(checked: Checked, routines: Routines, allowed: Collection[str]) -> None:
    used = {*checked.all(str), *_IMPLIED_OPERATORS}
    for operator, function in routines.operators:
        if operator in used and fold(function) not in allowed:
            raise PlanError(
                f"the database has an operator {operator} of its own, which this SQL could call. Ask the operator of "
                "this project to add the function behind it to the datasource's functions."
            )


def _check_attributes(
    checked: Checked, routines: Routines, columns: Mapping[Table, Collection[str]], allowed: Collection[str]
) -> None:
    def has(source: Source, name: str) -> bool:
        if source.column_aliases or source.table is None:
            return name in source.column_aliases
        return name in columns.get(source.table, ())

    by_alias = checked.sources_by_alias()
    for alias, name in {(column.qualifiers[-1], column.name) for column in checked.all(Column) if column.qualifiers}:
        if name is None or name in allowed or name not in routines.taking_a_value:
            continue
        # Any source with this alias may be the one that is meant. The server also has its own, such as *VALUES*.
        sources = by_alias.get(alias, [])
        if not sources or alias.startswith("*"):
            sources = [Source(alias, is_function=True)]
        for source in sources:
            callable_names = routines.taking_a_value if source.is_function else routines.taking_a_row
            if name in callable_names and not has(source, name):
                raise PlanError(
                    f"{alias}.{name} could be read as a call of a function. If it is a column, write it without "
                    f"'{alias}.', or name it in the alias, as in AS {alias} ({name})."
                )
