"""SQL text as tokens. Comments are dropped here, and never reach the database."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from nl2sql_assets.errors import PlanError
from nl2sql_assets.sql.guard.dialects import Dialect

MAX_CHARACTERS = 100_000
_POSTGRES_NAME_BYTES = 63
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_PLAIN_STRING = r"'(?:[^']|'')*+'"
_ESCAPED_STRING = r"'(?:[^'\\]|''|\\.)*+'"
_DOUBLE_QUOTED = r'"(?:[^"]|"")++"'
_BACKTICKED = r"`(?:[^`]|``)++`"
_PATTERNS = {
    "postgres": {
        # Comments nest in PostgreSQL. One that does is not matched, and so is refused.
        "comment": r"--[^\r\n]*|/\*(?:(?!/\*|\*/).)*+\*/",
        "string": rf"[eE]{_ESCAPED_STRING}|[bBxXnN]?{_PLAIN_STRING}",
        "dollar_string": r"(?P<tag>\$(?:[A-Za-z_][A-Za-z_0-9]*)?\$).*?(?P=tag)",
        "quoted": _DOUBLE_QUOTED,
    },
    "mysql": {
        # MySQL runs what stands in /*! */, so that is no comment.
        "comment": r"(?:#|--(?=[\x01-\x20]|\Z))[^\n]*|/\*(?!M?!).*?\*/",
        "string": rf"""[bBxX]'[0-9a-fA-F]*'|[nN]?{_ESCAPED_STRING}|"(?:[^"\\]|""|\\.)*+\"""",
        "quoted": _BACKTICKED,
    },
    "sqlite": {
        "comment": r"--[^\n]*|/\*.*?\*/",
        "string": rf"[xX]'[0-9a-fA-F]*'|{_PLAIN_STRING}",
        "quoted": rf"{_DOUBLE_QUOTED}|{_BACKTICKED}|\[[^\]]+\]",
    },
}
_NUMBER = rf"(?>0x[0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(?![{_LETTER}$.])"
_WORD = rf"""(?![uU]&['"])[{_LETTER}][{_LETTER}0-9$]*"""
_ENDS_A_BOUND = re.compile(r'[\w)\]"]')
_PUNCTUATION = ("(", ")", ",", ".", ";")
_POSTGRES_PUNCTUATION = ("[", "]", "::", ":", "=>")


@dataclass(frozen=True)
class Token:
    # word, quoted, string, number, parameter, symbol or end.
    kind: str
    text: str
    start: int
    end: int
    # What the grammar matches: a word in upper case, or a symbol. Empty for the other kinds.
    key: str = ""


def tokenize(sql: str, dialect: Dialect) -> list[Token]:
    if len(sql) > MAX_CHARACTERS:
        raise PlanError(f"the SQL is longer than {MAX_CHARACTERS:,} characters. Pass long lists as parameters.")
    if re.search(r"[\x00\ud800-\udfff]", sql):
        raise PlanError("the SQL holds a NUL or half of a surrogate pair. Remove it.")
    return [*_tokens(sql, dialect), Token("end", "", len(sql), len(sql))]


def fold(name: str) -> str:
    """In lower case, as the databases do it: ASCII letters only."""
    return name.translate(_ASCII_LOWER)


def name_of(token: Token, dialect: Dialect) -> str:
    """The name that the database takes a word or a quoted token for."""
    name = token.text
    if token.kind != "word":
        closing = name[-1]
        name = name[1:-1].replace(closing * 2, closing)
    if dialect.name != "postgres":
        return name
    if token.kind == "word":
        name = fold(name)
    return name.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore")


def _tokens(sql: str, dialect: Dialect) -> Iterator[Token]:
    pattern, position = _pattern(dialect), 0
    open_subscripts = 0
    while position < len(sql):
        match = pattern.match(sql, position)
        if match is None:
            raise PlanError(
                f"the SQL cannot be read from {sql[position : position + 20]!r} on. Close its quotes and comments, "
                "write parameters as :name, and use no variable."
            )
        kind, text, position = str(match.lastgroup), match[0], match.end()
        open_subscripts += (text == "[") - (text == "]")
        if kind == "parameter" and open_subscripts > 0 and _ENDS_A_BOUND.match(sql, match.start() - 1):
            # In the slice a[low:high], high is a column.
            position = match.start() + 1
            yield Token("symbol", ":", match.start(), position, key=":")
        elif kind == "dollar_string":
            body = text[len(match["tag"]) : -len(match["tag"])]
            yield Token("string", "'" + body.replace("'", "''") + "'", *match.span())
        elif kind == "string":
            yield Token(kind, _without_escaped_quotes(text, dialect), *match.span())
        elif kind in ("word", "symbol") and text.isascii():
            yield Token(kind, text, *match.span(), key=text.upper())
        elif kind not in ("space", "comment"):
            yield Token(kind, text, *match.span())


def _without_escaped_quotes(text: str, dialect: Dialect) -> str:
    """With \\' as '', a string ends at the same place whether or not the server takes a backslash for an escape."""
    if dialect.name != "mysql" and text[0] not in "eE":
        return text
    quote = text[-1]
    return re.sub(r"\\(.)", lambda escape: quote * 2 if escape[1] == quote else escape[0], text, flags=re.DOTALL)


@cache
def _pattern(dialect: Dialect) -> re.Pattern[str]:
    symbols = [phrase for phrase in dialect.prefix_operators + dialect.infix_operators if not phrase[0].isalpha()]
    symbols += _PUNCTUATION
    if dialect.name == "postgres":
        symbols += _POSTGRES_PUNCTUATION
    any_symbol = "|".join(map(re.escape, sorted(symbols, key=len, reverse=True)))
    patterns = {
        "space": r"[ \t\r\n\f]+",
        **_PATTERNS[dialect.name],
        "number": _NUMBER,
        "word": _WORD,
        "parameter": r":[A-Za-z_][A-Za-z_0-9]*",
        "symbol": rf"(?!/\*)(?:{any_symbol})",
    }
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items()), re.DOTALL)
