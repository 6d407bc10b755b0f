"""A plan's SQL text: is it one read, which tables does it name, and where are its parameters."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import traverse_scope
from sqlglot.tokens import Token, TokenType

from nl2sql_assets.errors import ConfigError, PlanError
from nl2sql_assets.sql.caching import cached_by_size

_READS = (TokenType.SELECT, TokenType.WITH, TokenType.VALUES)
_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.DDL, exp.Drop, exp.Command)
_PARAMETER = re.compile(r":([A-Za-z_]\w*)")
_SPARE_STEPS = 20_000
_STEPS_A_TOKEN = 30
_ONLY_READS = "Use one statement that starts with SELECT, WITH or VALUES and changes nothing."

# The parser logs a warning for each statement that it does not know.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Placeholder:
    name: str
    start: int
    end: int
    # The whole of `[NOT] IN :name` or `[NOT] IN (:name)`, where the parameter stands in one.
    membership: tuple[int, int] | None
    negated: bool

    @property
    def span(self) -> tuple[int, int]:
        """The text that binding it replaces."""
        return self.membership or (self.start, self.end)


class Statement:
    """One read-only statement. Building it refuses anything else."""

    def __init__(self, sql: str, dialect: str | None) -> None:
        self.dialect = dialect
        tokens = tokenize(sql, dialect)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        # Without the trailing ';' and comment, so that the text can be nested in another statement.
        self.text = sql[: tokens[-1].end + 1] if tokens else ""
        self.tokens = tokens
        self.placeholders = _placeholders(self.text, tokens, self._is_parameter)
        self._check()

    @cached_property
    def tree(self) -> exp.Expr | None:
        """The syntax tree, with NULL for each parameter. None for valid SQL that the parser does not know."""
        with_nulls = self.bind(dict.fromkeys(self.parameter_names), lambda value: "NULL")
        try:
            return _parsed(with_nulls, Dialect.get_or_raise(self.dialect))
        except (SqlglotError, RecursionError):
            return None

    @property
    def parameter_names(self) -> list[str]:
        return list(dict.fromkeys(placeholder.name for placeholder in self.placeholders))

    def tables(self) -> list[exp.Table]:
        """The tables that it reads, without its own CTEs."""
        try:
            scopes = traverse_scope(self.tree) if self.tree else []
        except SqlglotError:
            return []
        return [
            table
            for scope in scopes
            for table in scope.tables
            if table.name and (table.db or table.name not in scope.cte_sources)
        ]

    def bind(
        self,
        values: Mapping[str, object],
        mark: Callable[[object], str],
        literal: Callable[[str], str] = str,
        written: Mapping[Placeholder, str] | None = None,
    ) -> str:
        """The text with `mark(value)`, a driver's marker, for each value, and `literal` applied to the rest.

        `written` has finished SQL for some placeholders. It takes the place of their `[NOT] IN` too.
        """
        parts, position = [], 0
        for placeholder in self.placeholders:
            if placeholder.name not in values:
                raise no_value(placeholder.name)
            value = values[placeholder.name]
            start, end = placeholder.span
            parts.append(literal(self.text[position:start]))
            if written and placeholder in written:
                parts.append(written[placeholder])
            elif placeholder.membership:
                items = value if isinstance(value, list | tuple) else [value]
                parts.append(self.membership([mark(item) for item in items], placeholder.negated))
            else:
                parts.append(mark(value))
            position = end
        return "".join([*parts, literal(self.text[position:])])

    def membership(self, marks: list[str], negated: bool) -> str:
        """`[NOT] IN (marks)`. With no marks, what means the same in this dialect."""
        operator = "NOT IN" if negated else "IN"
        if marks or self.dialect == "sqlite":
            return f"{operator} ({', '.join(marks)})"
        if self.dialect == "postgres":
            return "<> ALL ('{}')" if negated else "= ANY ('{}')"
        if self.dialect == "duckdb":
            return f"IS NULL IS {'NOT ' if negated else ''}NULL"
        table = " FROM DUAL" if self.dialect in ("mysql", "oracle") else ""
        return f"{operator} (SELECT NULL{table} WHERE 1 = 0)"

    def _check(self) -> None:
        _refuse_writes(self.tokens, self.dialect)
        if self.tree is not None and self.tree.find(*_WRITES):
            raise PlanError(f"this statement writes. {_ONLY_READS}")

    def _is_parameter(self, before: Token, colon: Token) -> bool:
        return True


@cached_by_size
def shared_statement(sql: str, dialect: str | None) -> Statement:
    """Parsed once for all who read the same text, so nobody may change its tree."""
    return Statement(sql, dialect)


def tokenize(sql: str, dialect: str | None) -> list[Token]:
    try:
        return Dialect.get_or_raise(dialect).tokenize(sql)
    except SqlglotError:
        raise PlanError("this SQL has a quote or comment that never ends. Close it.") from None


def no_value(name: str) -> ConfigError:
    return PlanError(f"The parameter :{name} has no value. Declare it in the plan.")


def _parsed(sql: str, dialect: Dialect) -> exp.Expr | None:
    tokens = dialect.tokenize(sql)
    parser = _counting(dialect.parser_class)(dialect=dialect)
    parser.steps_left = _SPARE_STEPS + _STEPS_A_TOKEN * len(tokens)
    tree: exp.Expr | None = parser.parse(tokens, sql)[0]
    return tree


@cache
def _counting(parser_class: type) -> type:
    """The parser backtracks, so its time can double with each level of nesting. This one gives up."""

    class CountingParser(parser_class):
        steps_left = 0

        def _advance(self, times: int = 1) -> None:
            self.steps_left -= 1
            if self.steps_left < 0:
                raise PlanError("this SQL is nested too deeply. Split it into CTEs, and give each JOIN its ON.")
            super()._advance(times)

    return CountingParser


def _refuse_writes(tokens: list[Token], dialect: str | None) -> None:
    kinds = [token.token_type for token in tokens]
    first = next((token for token in tokens if token.token_type != TokenType.L_PAREN), None)
    if first is None:
        raise PlanError(f"the SQL is empty. {_ONLY_READS}")
    if TokenType.SEMICOLON in kinds:
        raise PlanError(f"there is more than one statement. {_ONLY_READS}")
    if first.token_type not in _READS:
        raise PlanError(f"a statement that starts with {first.text.upper()[:30]} is not a read. {_ONLY_READS}")
    # A read-only transaction does not stop MySQL's INTO OUTFILE.
    named = (TokenType.DOT, TokenType.ALIAS, TokenType.COLON)
    if any(kind == TokenType.INTO and before not in named for before, kind in pairwise(kinds)):
        raise PlanError(f"INTO writes. {_ONLY_READS}")
    if dialect == "mysql" and any(text.startswith(("!", "M!")) for token in tokens for text in token.comments):
        raise PlanError("MySQL runs what stands in a /*! comment. Write that part as plain SQL.")


def _placeholders(text: str, tokens: list[Token], is_parameter: Callable[[Token, Token], bool]) -> list[Placeholder]:
    def kind(index: int) -> TokenType | None:
        return tokens[index].token_type if 0 <= index < len(tokens) else None

    found, brackets = [], 0
    for index, token in enumerate(tokens):
        brackets += (token.token_type == TokenType.L_BRACKET) - (token.token_type == TokenType.R_BRACKET)
        name = _PARAMETER.match(text, token.start) if token.token_type == TokenType.COLON else None
        # In the slice a[low:high], high is a column.
        if name is None or (brackets and re.match(r"[\w)\]\"]", text[token.start - 1])):
            continue
        if not is_parameter(tokens[index - 1], token):
            continue
        enclosed = kind(index - 1) == TokenType.L_PAREN and kind(index + 2) == TokenType.R_PAREN
        operator = index - (2 if enclosed else 1)
        membership, negated = None, False
        if kind(operator) == TokenType.IN:
            negated = kind(operator - 1) == TokenType.NOT
            membership = (
                tokens[operator - negated].start,
                tokens[index + 2].end + 1 if enclosed else name.end(),
            )
        found.append(Placeholder(name[1], token.start, name.end(), membership, negated))
    return found
