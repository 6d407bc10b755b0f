"""SQL as DuckDB's own parser reads it: a tree of JSON objects."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb
from sqlglot.tokens import Token, TokenType

from nl2sql_assets.errors import PlanError
from nl2sql_assets.sql.edits import edited
from nl2sql_assets.sql.statement import tokenize

Tree = dict[str, Any]

# For every database that we open. Nothing is downloaded, and no name finds a Python variable.
SEALED: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}
UNLISTED_PIVOT = "nl2sql_unlisted"
# The parser's time grows with the square of the depth, and Python cannot load a much deeper tree.
_MOST_BRACKETS = 100
_TOO_DEEP = "this SQL is nested too deeply. Split it into CTEs or nodes."
_OPENERS = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE)
_CLOSERS = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END)
_AFTER_PIVOT_COLUMNS = (
    TokenType.USING,
    TokenType.GROUP_BY,
    TokenType.ORDER_BY,
    TokenType.LIMIT,
    TokenType.OFFSET,
    TokenType.UNION,
    TokenType.EXCEPT,
    TokenType.INTERSECT,
)


@dataclass(frozen=True)
class Parsed:
    tree: Tree
    # A PIVOT that takes its columns from the rows has no tree. This is then one that reads the same things.
    pivots_on_rows: bool


def parse(sql: str) -> Parsed:
    """Refuses all but one query."""
    # Counting is quicker than reading, and most SQL has too few to be nested so deeply.
    openers = sum(map(sql.upper().count, ("(", "[", "{", "CASE")))
    if openers > _MOST_BRACKETS and any(depth > _MOST_BRACKETS for depth, _ in _nested_tokens(sql)):
        raise PlanError(_TOO_DEEP)
    tree = _serialized(sql)
    pivots_on_rows = tree.get("error_type") == "not implemented"
    if pivots_on_rows:
        tree = _serialized(_with_listed_pivots(sql, _nested_tokens(sql)))
    if tree.get("error_type") == "parser":
        raise PlanError(f"DuckDB cannot parse this SQL: {tree['error_message'][:300].rstrip('.')}. Correct it.")
    if tree["error"] or len(tree["statements"]) != 1:
        raise PlanError("this is not one query. Use one SELECT that changes nothing, with any PIVOT's values listed.")
    # A statement that was split comes back with its PIVOTs as they are in the tree.
    return Parsed(tree, pivots_on_rows or f"{UNLISTED_PIVOT}(" in sql)


def parse_expression(sql: str) -> Tree:
    return dict(_serialized(f"SELECT {sql}")["statements"][0]["node"]["select_list"][0])


def render(tree: Tree) -> str:
    return _ask("SELECT json_deserialize_sql(?)", json.dumps(tree))


def walk(tree: object) -> Iterator[Tree]:
    """Every object in the tree, each before those inside it."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if type(item) is dict:
            yield item
            pending += item.values()
        elif type(item) is list:
            pending += item


def folded_name(name: str) -> str:
    """DuckDB ignores the case of ASCII letters only."""
    return name.encode().lower().decode()


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def empty_database() -> duckdb.DuckDBPyConnection:
    """A new connection to a database that holds nothing and reaches nothing. Its TEMP objects are its own."""
    return _database(os.getpid()).cursor()


@cache
def _database(_process: int) -> duckdb.DuckDBPyConnection:
    # With no threads of its own, so that the process can still fork.
    settings: dict[str, Any] = {"threads": 1, "async_threads": 0, "temp_directory": "", "enable_external_access": False}
    return duckdb.connect(config=SEALED | settings | {"allowed_configs": "[TimeZone]", "lock_configuration": True})


def _ask(question: str, text: str) -> str:
    with empty_database() as connection:
        return str(connection.execute(question, [text]).fetchall()[0][0])


def _serialized(sql: str) -> Tree:
    if "\0" in sql:
        raise PlanError("this SQL holds a NUL character. Write it as chr(0).")
    try:
        return dict(json.loads(_ask("SELECT json_serialize_sql(?)", sql)))
    except RecursionError:
        raise PlanError(_TOO_DEEP) from None


def _nested_tokens(sql: str) -> list[tuple[int, Token]]:
    """Each token, with the number of brackets around it."""
    nested, depth = [], 0
    for token in tokenize(sql, "duckdb"):
        depth -= token.token_type in _CLOSERS
        nested.append((depth, token))
        depth += token.token_type in _OPENERS
    return nested


def _with_listed_pivots(sql: str, tokens: list[tuple[int, Token]]) -> str:
    """Each `PIVOT t ON columns` as `PIVOT t ON nl2sql_unlisted(columns) IN (NULL)`."""
    inserts = []
    # By depth, whether the PIVOT there has come to its ON.
    open_pivots: dict[int, bool] = {}
    for depth, token in tokens:
        kind = token.token_type
        ended = depth if kind in _AFTER_PIVOT_COLUMNS else depth + 1
        if open_pivots.pop(ended, False):
            inserts.append((token.start, ") IN (NULL) "))
        if kind == TokenType.ON and open_pivots.get(depth) is False:
            open_pivots[depth] = True
            inserts.append((token.end + 1, f" {UNLISTED_PIVOT}("))
        elif kind == TokenType.PIVOT:
            open_pivots[depth] = False
        elif kind == TokenType.JOIN:
            open_pivots.pop(depth, None)
    if open_pivots.get(0):
        inserts.append((len(sql), ") IN (NULL)"))
    return edited(sql, ((at, at, text) for at, text in inserts))
