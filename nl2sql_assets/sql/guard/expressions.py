"""The grammar of expressions.

It knows no precedence. Operands and operators are written out in the order in which they came, so the database
groups them just as it would have grouped the author's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from nl2sql_assets.errors import ConfigError, PlanError
from nl2sql_assets.sql.guard.dialects import TIME_UNITS, Dialect
from nl2sql_assets.sql.guard.literals import LiteralParser
from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import Call, Clause, Column, Expression, Operand, Select, Term

_NEVER_A_COLUMN = ("SELECT", "FROM", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "UNION", "TABLE", "AS", "DISTINCT")
# Functions that need no brackets.
_SESSION_WORDS = ("CURRENT_USER", "CURRENT_ROLE")
_POSTGRES_SESSION_WORDS = ("USER", "SESSION_USER", "CURRENT_SCHEMA", "CURRENT_CATALOG")
_QUERY_STARTS = ("SELECT", "WITH", "VALUES")
_AFTER_A_QUERY = ("UNION", "INTERSECT", "EXCEPT", "ORDER", "LIMIT", "OFFSET", "FETCH", ")")


class ExpressionParser(LiteralParser, ABC):
    def __init__(self, sql: str, dialect: Dialect, more_functions: Collection[str] | None) -> None:
        super().__init__(sql, dialect, more_functions)
        self._closing = self.closing_brackets()
        # Where the parser is.
        self._select_now: Select | None = None
        self._clause_now: Clause = "other"
        self.operand_now: Operand | None = None

    @abstractmethod
    def query(self) -> None: ...

    def is_query(self, index: int) -> bool:
        """Whether a query starts at this token. One that starts with a bracket is told by what follows the bracket."""
        if index in self._closing:
            return self.tokens[self._closing[index] + 1].key in _AFTER_A_QUERY and self.is_query(index + 1)
        return self.tokens[index].key in _QUERY_STARTS

    @contextmanager
    def within(self, clause: Clause, select: Select | None) -> Iterator[None]:
        before = self._select_now, self._clause_now, self.operand_now
        self._select_now, self._clause_now, self.operand_now = select, clause, None
        yield
        self._select_now, self._clause_now, self.operand_now = before

    def expression(self, *, until_in: bool = False) -> None:
        start = len(self.parts)
        with self.nested():
            terms = self._terms(until_in)
        expression = Expression(terms, start, self._select_now, self._clause_now, self.operand_now is not None)
        self.checked.expressions.append(expression)
        if self.operand_now:
            self.operand_now.arguments.append(expression)

    def column(self, qualifiers: list[str], name: str | None, double_quoted: bool = False) -> None:
        self.parts.append(Column(qualifiers, name, double_quoted, self._select_now, self._clause_now))

    def bracketed(self) -> None:
        """A query or a list of expressions, in brackets."""
        self.expect("(")
        if self.is_query(self.index):
            self.query()
        elif self.peek().key != ")":
            self.listed(self.expression)
        self.expect(")")

    def order_by(self) -> None:
        if self.accept("ORDER BY"):
            self.listed(self._sort_key)

    def window(self) -> None:
        self.expect("(")
        if self.peek().key not in ("PARTITION", "ORDER", "ROWS", "RANGE", "GROUPS", ")"):
            self.name()
        if self.accept("PARTITION BY"):
            self.listed(self.expression)
        self.order_by()
        if self.accept("ROWS", "RANGE", "GROUPS"):
            if self.accept("BETWEEN"):
                self._frame_bound()
                self.expect("AND")
            self._frame_bound()
            self.accept("EXCLUDE CURRENT ROW", "EXCLUDE GROUP", "EXCLUDE TIES", "EXCLUDE NO OTHERS")
        self.expect(")")

    def is_call(self) -> bool:
        if self.peek().kind not in ("word", "quoted"):
            return False
        return self.peek(1).key == "(" or (self.peek(1).key == "." and self.peek(3).key == "(")

    def call(self) -> Call:
        call = self._function()
        self.parts.append(call)
        if self.is_query(self.index):
            self.query()
        elif arguments := _SPECIAL_CALLS[self.dialect.name].get(call.name):
            arguments(self)
        elif not self.accept("*") and self.peek().key != ")":
            self.accept("DISTINCT", "ALL")
            self.listed(self._argument)
            self.order_by()
        self.expect(")")
        return call

    def _terms(self, until_in: bool) -> list[Term]:
        terms = self._prefixed_operand()
        while True:
            if operator := self.accept(*self.dialect.postfix_operators):
                terms.append(operator)
            elif self.accept("COLLATE"):
                terms += ["COLLATE", self._operand(self.name)]
            elif not until_in and (operator := self.accept("IN", "NOT IN")):
                terms += [operator, self._operand(self._members)]
            elif operator := self.accept(*self.dialect.infix_operators):
                terms += [operator, *self._prefixed_operand()]
            else:
                return terms

    def _prefixed_operand(self) -> list[Term]:
        terms: list[Term] = []
        while operator := self.accept(*self.dialect.prefix_operators):
            terms.append(operator)
        return [*terms, self._operand(self._suffixed)]

    def _operand(self, rule: Callable[[], object]) -> Operand:
        operand, outer, start = Operand(), self.operand_now, len(self.parts)
        self.operand_now = operand
        rule()
        self.operand_now = outer
        operand.parts = self.parts[start:]
        return operand

    def _members(self) -> None:
        # Never a bare name: in SQLite, `x IN name` reads that table.
        if self.peek().kind == "parameter":
            self.value()
        else:
            self.bracketed()

    def _sort_key(self) -> None:
        self.expression()
        self.accept("ASC", "DESC")
        self.accept("NULLS FIRST", "NULLS LAST")

    def _frame_bound(self) -> None:
        if not self.accept("UNBOUNDED PRECEDING", "UNBOUNDED FOLLOWING", "CURRENT ROW"):
            self.expression()
            self.expect("PRECEDING", "FOLLOWING")

    def _suffixed(self) -> None:
        self._primary()
        while self.is_postgres and (suffix := self.accept("::", "[")):
            if suffix == "::":
                self.type_name()
            else:
                self._subscripts()

    def _primary(self) -> None:
        token = self.peek()
        if token.kind in ("number", "string", "parameter"):
            self.value()
        elif token.key == "(":
            self.bracketed()
        elif token.key in _NEVER_A_COLUMN or token.kind in ("symbol", "end"):
            raise self.unexpected("an expression")
        elif self.accept("CASE"):
            self._case()
        elif token.key == "CAST" and self.peek(1).key == "(":
            self._cast()
        elif self.accept(*self.dialect.constants):
            # In the author's letter case, which may name the column.
            self.parts[-1] = token.text
            self.size()
        elif token.key in _SESSION_WORDS or (self.is_postgres and token.key in _POSTGRES_SESSION_WORDS):
            self._session_word()
        elif self.is_postgres and self.accept("ARRAY ["):
            self._subscripts()
        elif self.dialect.name == "mysql" and self.accept("INTERVAL"):
            self.expression()
            self.expect(*TIME_UNITS)
        elif self.is_call():
            self.call()
            self._after_call()
        elif not self.typed_literal():
            self._column()

    def _column(self) -> None:
        double_quoted = self.peek().text.startswith('"')
        names = [self.take_name()]
        while len(names) < 3 and self.skip("."):
            if self.skip("*"):
                self.column(names, None)
                return
            names.append(self.take_name())
        self.column(names[:-1], names[-1], double_quoted)

    def _case(self) -> None:
        if self.peek().key != "WHEN":
            self.expression()
        while self.accept("WHEN"):
            self.expression()
            self.expect("THEN")
            self.expression()
        if self.accept("ELSE"):
            self.expression()
        self.expect("END")

    def _subscripts(self) -> None:
        """What follows a square bracket: an array's items, an index or a slice."""
        with self.nested():
            while not self.accept("]"):
                if self.accept("["):
                    self._subscripts()
                elif not self.accept(",", ":"):
                    self.expression()
                    if self.peek().key not in ("]", ",", ":"):
                        raise self.unexpected("]")

    def _cast(self) -> None:
        self.index += 2
        self.parts.append("CAST(")
        self.expression()
        self.expect("AS")
        self.type_name()
        self.expect(")")

    def _session_word(self) -> None:
        word = self.take("word").key
        if not self.is_listed(word):
            raise _not_allowed(word.lower())
        self.parts.append(word)
        self.size()

    def _function(self) -> Call:
        tokens = [self.take("word", "quoted")]
        if self.skip("."):
            tokens.append(self.take("word", "quoted"))
        self.index += 1
        name = ".".join(fold(token.text) for token in tokens)
        if self.more_functions is None:
            # As it was written, since a name of the operator's may be in quotes.
            is_built_in = name in self.dialect.functions
            return Call(name if is_built_in else ".".join(token.text for token in tokens), is_built_in)
        if name not in self.dialect.functions and name not in self.more_functions:
            raise _not_allowed(name)
        return Call(name, is_built_in=name not in self.more_functions)

    def _argument(self) -> None:
        if self.peek(1).key == "=>":
            self.name()
            self.expect("=>")
        self.expression()

    def _after_call(self) -> None:
        if self.accept("WITHIN GROUP ("):
            self.order_by()
            self.expect(")")
        if self.accept("FILTER ( WHERE"):
            self.expression()
            self.expect(")")
        self.accept("RESPECT NULLS", "IGNORE NULLS")
        if not self.accept("OVER"):
            return
        if self.peek().key == "(":
            self.window()
        else:
            self.name()


def _not_allowed(function: str) -> ConfigError:
    return PlanError(
        f"the function '{function}' is not allowed on this datasource. Use the database's common built-in functions, "
        "with no schema or quotes, or ask the operator to add it to the datasource's functions."
    )


# Some calls have words among their arguments, such as EXTRACT(YEAR FROM day). Each rule reads what is in the brackets.


def _extract(parser: ExpressionParser) -> None:
    if not parser.is_postgres:
        parser.expect(*TIME_UNITS)
    elif parser.peek().kind == "string":
        parser.value()
    else:
        parser.name()
    parser.expect("FROM")
    parser.expression()


def _position(parser: ExpressionParser) -> None:
    parser.expression(until_in=True)
    parser.expect("IN")
    parser.expression()


def _substring(parser: ExpressionParser) -> None:
    parser.expression()
    while parser.accept(",", "FROM", "FOR", "PLACING"):
        parser.expression()


def _trim(parser: ExpressionParser) -> None:
    parser.accept("BOTH", "LEADING", "TRAILING")
    parser.accept("FROM")
    _substring(parser)


def _unit_first(parser: ExpressionParser) -> None:
    parser.expect(*TIME_UNITS)
    parser.expect(",")
    parser.listed(parser.expression)


def _convert(parser: ExpressionParser) -> None:
    parser.expression()
    if parser.expect(",", "USING") == ",":
        parser.type_name()
    else:
        parser.character_set()


def _char(parser: ExpressionParser) -> None:
    parser.listed(parser.expression)
    if parser.accept("USING"):
        parser.character_set()


def _group_concat(parser: ExpressionParser) -> None:
    parser.accept("DISTINCT")
    parser.listed(parser.expression)
    parser.order_by()
    if parser.accept("SEPARATOR"):
        parser.value()
    if parser.accept("LIMIT"):
        parser.value()


def _json_value(parser: ExpressionParser) -> None:
    parser.listed(parser.expression)
    if parser.accept("RETURNING"):
        parser.type_name()
    _json_fallbacks(parser)


def _json_table(parser: ExpressionParser) -> None:
    parser.expression()
    parser.expect(",")
    _json_columns(parser)


def _json_columns(parser: ExpressionParser) -> None:
    """A path, and the columns that are read at it."""
    parser.value()
    parser.expect("COLUMNS (")
    with parser.nested():
        parser.listed(lambda: _json_column(parser))
    parser.expect(")")


def _json_column(parser: ExpressionParser) -> None:
    if parser.accept("NESTED PATH"):
        _json_columns(parser)
        return
    parser.name()
    if not parser.accept("FOR ORDINALITY"):
        parser.type_name()
        parser.expect("PATH", "EXISTS PATH")
        parser.value()
        _json_fallbacks(parser)


def _json_fallbacks(parser: ExpressionParser) -> None:
    while fallback := parser.accept("NULL", "ERROR", "DEFAULT"):
        if fallback == "DEFAULT":
            parser.value()
        parser.expect("ON EMPTY", "ON ERROR")


Rule = Callable[[ExpressionParser], None]
_STANDARD: dict[str, Rule] = {"extract": _extract, "position": _position, "substring": _substring, "trim": _trim}
# By dialect, then by function.
_SPECIAL_CALLS: dict[str, dict[str, Rule]] = {
    "postgres": {**_STANDARD, "overlay": _substring},
    "mysql": {
        **_STANDARD,
        "char": _char,
        "convert": _convert,
        "group_concat": _group_concat,
        "json_table": _json_table,
        "json_value": _json_value,
        "mid": _substring,
        "substr": _substring,
        "timestampadd": _unit_first,
        "timestampdiff": _unit_first,
    },
    "sqlite": {},
}
