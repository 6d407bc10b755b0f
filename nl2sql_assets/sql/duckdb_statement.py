"""A query for the DuckDB that runs inside this package."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property

from sqlglot.tokens import Token, TokenType

from nl2sql_assets.errors import PlanError
from nl2sql_assets.sql.caching import cached_by_size
from nl2sql_assets.sql.duckdb_reach import out_of_reach, tables_read
from nl2sql_assets.sql.duckdb_tree import folded_name, parse
from nl2sql_assets.sql.edits import edited
from nl2sql_assets.sql.statement import Placeholder, Statement, no_value

_NAMES = (TokenType.VAR, TokenType.IDENTIFIER, TokenType.STRING)


class DuckDbStatement(Statement):
    """DuckDB's own parser judges it, so all that DuckDB can run as a query is taken.

    Parameters are DuckDB's variables. Unlike its markers, these also work in a PIVOT and in a view.
    """

    def __init__(self, sql: str) -> None:
        super().__init__(sql, "duckdb")

    @cached_property
    def runnable(self) -> str:
        """The text that was checked and is run. No value is in it."""
        return edited(self.text, ((*each.span, _reading_its_variable(each)) for each in self.placeholders))

    def variables(self, values: Mapping[str, object]) -> dict[str, object]:
        """What `runnable` needs to be set."""
        variables = {}
        for placeholder in self.placeholders:
            if placeholder.name not in values:
                raise no_value(placeholder.name)
            value = values[placeholder.name]
            if placeholder.membership and not isinstance(value, list | tuple):
                value = [value]
            variables[_variable(placeholder)] = value
        return variables

    def table_names(self, known: Collection[str] = ()) -> list[str]:
        """Each table once. A known name matches in any letter case, and is given as it is known."""
        spellings = {folded_name(name): name for name in (*self._tables, *known)}
        return list(dict.fromkeys(spellings[folded_name(name)] for name in self._tables))

    def _check(self) -> None:
        if not self.tokens:
            raise PlanError("the SQL is empty. Write one SELECT.")
        if any(token.text.lower() == "getvariable" and token.token_type != TokenType.STRING for token in self.tokens):
            raise out_of_reach("getvariable()")
        # To be read, not changed.
        self.parsed = parse(self.runnable)
        self._tables = tables_read(self.parsed.tree)

    def _is_parameter(self, before: Token, colon: Token) -> bool:
        # Not in {key:value}, `lambda x:x + 1` or `SELECT alias:value`.
        return not (before.token_type in _NAMES and before.end + 1 == colon.start)


@cached_by_size
def duckdb_statement(sql: str) -> DuckDbStatement:
    return DuckDbStatement(sql)


def _reading_its_variable(placeholder: Placeholder) -> str:
    value = f"getvariable('{_variable(placeholder)}')"
    if not placeholder.membership:
        return f"({value})"
    operator = "NOT IN" if placeholder.negated else "IN"
    return f"{operator} (SELECT unnest({value}))"


def _variable(placeholder: Placeholder) -> str:
    # DuckDB ignores the case of a variable's name, so a sign keeps :a and :A apart.
    name = re.sub("[A-Z]", r"^\g<0>", placeholder.name)
    return f"{name}[]" if placeholder.membership else name
