"""The parser's place in the tokens. Whatever it accepts, it adds to the checked statement."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache

from nl2sql_assets.errors import ConfigError, PlanError
from nl2sql_assets.sql.guard.dialects import Dialect, Phrases
from nl2sql_assets.sql.guard.tokens import Token, fold, name_of, tokenize
from nl2sql_assets.sql.guard.tree import Checked

MAX_DEPTH = 50


class Cursor:
    def __init__(self, sql: str, dialect: Dialect, more_functions: Collection[str] | None) -> None:
        """With None for `more_functions`, the SQL is the operator's, and may name any function and type."""
        self.sql = sql
        self.dialect = dialect
        self.is_postgres = dialect.name == "postgres"
        self.more_functions = None if more_functions is None else set(map(fold, more_functions))
        self.tokens = tokenize(sql, dialect)
        self.index = 0
        self.depth = 0
        self.checked = Checked(dialect)
        self.parts = self.checked.parts

    def is_listed(self, name: str) -> bool:
        return self.more_functions is None or fold(name) in self.more_functions

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.index + ahead, len(self.tokens) - 1)]

    def take(self, *kinds: str, expected: str = "") -> Token:
        """The next token, which must be of one of these kinds. It is not added to the statement."""
        token = self.peek()
        if token.kind not in kinds:
            raise self.unexpected(expected or f"a {kinds[0]}")
        self.index += 1
        return token

    def skip(self, key: str) -> bool:
        """Step over a word or symbol, if it is next, without adding it."""
        found = self.peek().key == key
        self.index += found
        return found

    def accept(self, *phrases: str) -> str | None:
        """Add the first of these phrases that is next, and return it."""
        for keys in _by_first_key(phrases).get(self.peek().key, ()):
            if all(self.peek(ahead).key == key for ahead, key in enumerate(keys)):
                self.index += len(keys)
                phrase = " ".join(keys)
                self.parts.append(phrase)
                return phrase
        return None

    def expect(self, *phrases: str) -> str:
        if phrase := self.accept(*phrases):
            return phrase
        raise self.unexpected(" or ".join(phrases))

    def take_name(self) -> str:
        return name_of(self.take("word", "quoted", expected="a name"), self.dialect)

    def name(self) -> str:
        """Add a name, always in quotes: the database then cannot take it for a keyword."""
        name = self.take_name()
        self.parts.append(self.dialect.quoted(name))
        return name

    def listed(self, item: Callable[[], object]) -> None:
        item()
        while self.accept(","):
            item()

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self.depth >= MAX_DEPTH:
            raise _too_deep()
        self.depth += 1
        yield
        self.depth -= 1

    def closing_brackets(self) -> dict[int, int]:
        """For the index of each opening bracket, that of its closing one."""
        pairs, opened = {}, []
        for index, token in enumerate(self.tokens):
            if token.key == "(":
                opened.append(index)
            elif token.key == ")" and opened:
                pairs[opened.pop()] = index
            if len(opened) > MAX_DEPTH:
                raise _too_deep()
        return pairs

    def unexpected(self, expected: str) -> ConfigError:
        token = self.peek()
        found = "the end" if token.kind == "end" else repr(self.sql[token.start : token.start + 30])
        line = self.sql.count("\n", 0, token.start) + 1
        return PlanError(
            f"expected {expected} on line {line} of the SQL, but found {found}. Correct it, or if it is valid, write "
            "it in plainer SQL: this datasource takes one SELECT statement in the common syntax."
        )


def _too_deep() -> ConfigError:
    return PlanError(f"the SQL is nested more than {MAX_DEPTH} deep. Move inner queries into a WITH clause.")


@cache
def _by_first_key(phrases: Phrases) -> dict[str, list[list[str]]]:
    found: dict[str, list[list[str]]] = {}
    for keys in map(str.split, phrases):
        found.setdefault(keys[0], []).append(keys)
    return found
