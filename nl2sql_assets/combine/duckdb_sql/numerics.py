"""Casts to bare NUMERIC that lose no digit. DuckDB would round each to three places.

A decimal or an integer keeps its own places. For text and floats only the rows can tell, so the query starts with none
and is run again with more when a value needs them.
"""

import re

import duckdb

from nl2sql_assets.combine.duckdb_sql.editing import arguments_of, literal_kind, shape, substitute
from nl2sql_assets.errors import CombineError
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sql.duckdb_tree import Tree, walk

# A float has at most 17 digits, so with these further places it rounds as it would with all.
_PLACES_BEFORE_ROUNDING = 18
_NEEDS_PLACES = re.compile(r"Invalid Input Error: cast (\d+) needs (\d+) places")
_TEXT = (
    "CASE WHEN typeof(x) = 'BOOLEAN' THEN CAST(TRY_CAST(x AS INTEGER) AS VARCHAR) ELSE lower(CAST(x AS VARCHAR)) END"
)
_PLACES = (
    "length(rtrim(split_part(split_part(t, 'e', 1), '.', 2), '0 '))"
    " - coalesce(TRY_CAST(split_part(t, 'e', 2) AS SMALLINT), 0)"
)


def is_bare_numeric(node: Tree) -> bool:
    name = node.get("type_name", "").lower()
    return node.get("class") == "TYPE" and name in ("dec", "decimal", "numeric") and not node.get("children")


class Numerics:
    """The casts of one query, each of which becomes a macro."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._numbers: dict[str, int] = {}
        self._places: dict[int, int] = {}
        self._attempts = 0

    def rewrite(self, tree: Tree) -> None:
        nodes = list(walk(tree))
        rounded = {id(arguments_of(node)[0]): places for node in nodes if (places := _rounds_to(node)) is not None}
        # From the inside out, as an operand is copied.
        for cast in reversed(nodes):
            if cast.get("class") != "CAST" or not is_bare_numeric(cast.get("type_expr", {})):
                continue
            number = self._numbers.setdefault(f"{shape([cast])} {rounded.get(id(cast))}", len(self._numbers))
            self._define(number, "TRY_CAST" if cast["try_cast"] else "CAST", rounded.get(id(cast)))
            substitute(cast, f"exact_numeric_{number}(x, x)", cast["child"])
        if any(map(is_bare_numeric, walk(tree))):
            raise CombineError("NUMERIC in a list or struct type would keep three places. Write DECIMAL(38, places).")

    def learn_from(self, error: Exception) -> bool:
        """Whether the error says that a cast needs more places. The next `rewrite` then gives them."""
        needs = _NEEDS_PLACES.match(str(error))
        if not needs:
            return False
        number, places = int(needs[1]), int(needs[2])
        if places > MAX_DIGITS or places <= self._places.get(number, 0) or number >= len(self._numbers):
            raise CombineError(f"a cast to NUMERIC needs over {MAX_DIGITS} digits. Round the value first.")
        # In larger steps if it keeps happening.
        self._attempts += 1
        self._places[number] = min(places + max(self._attempts - 2 * len(self._numbers) - 1, 0), MAX_DIGITS)
        return True

    def _define(self, number: int, cast: str, rounded_to: int | None) -> None:
        if rounded_to is not None:
            from_text = f"{cast}({_TEXT} AS DECIMAL({MAX_DIGITS}, {rounded_to + _PLACES_BEFORE_ROUNDING}))"
        else:
            places = self._places.get(number, 0)
            checked = (
                f"CASE WHEN {_PLACES} > {places} AND TRY_CAST(t AS DOUBLE) IS NOT NULL "
                f"THEN error('cast {number} needs ' || ({_PLACES}) || ' places') "
                f"ELSE {cast}(t AS DECIMAL({MAX_DIGITS}, {places})) END"
            )
            # The lambda only gives the text a name, so that it is worked out once.
            from_text = f"list_transform([{_TEXT}], lambda t: {checked})[1]"
        # `kind` is the same value again. It picks the overload, which would round it.
        self._connection.execute(
            f"CREATE OR REPLACE TEMP MACRO exact_numeric_{number}"
            f"(kind DECIMAL, x) AS coalesce(x, CAST(NULL AS DECIMAL(1, 0))), (kind, x) AS {from_text}"
        ).fetchall()


def _rounds_to(node: Tree) -> int | None:
    if node.get("class") != "FUNCTION" or node["function_name"].lower() != "round" or not node["arguments"]:
        return None
    places = arguments_of(node)[1:]
    if not places:
        return 0
    text = places[0]["literal"]["text"] if literal_kind(places[0]) == "INTEGER" else ""
    return int(text) if text.isdigit() and int(text) <= 6 else None
