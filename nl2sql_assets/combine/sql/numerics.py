"""Casts to bare NUMERIC that lose no digit. DuckDB would round each to three places.

A decimal or an integer keeps its own places. For text and floats only the rows can tell, so the query starts with none
and is run again with more when a value needs them.
"""

import re
from collections import defaultdict

from nl2sql_assets.combine.sql.editing import (
    DECIMAL_NAMES,
    BoundCast,
    arguments_of,
    bound_casts,
    literal_kind,
    shape,
    substitute,
)
from nl2sql_assets.errors import CombineError
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sql.duckdb_tree import Tree, walk

# A float has at most 17 digits, so with these further places it rounds as it would with all.
_PLACES_BEFORE_ROUNDING = 18
_NEEDS_PLACES = re.compile(r"Invalid Input Error: cast (\d+) needs (\d+) places")
_PLACES = (
    "length(rtrim(split_part(split_part(spelled, 'e', 1), '.', 2), '0 '))"
    " - coalesce(TRY_CAST(split_part(spelled, 'e', 2) AS SMALLINT), 0)"
)


def is_bare_numeric(node: Tree) -> bool:
    name = node.get("type_name", "").lower()
    return node.get("class") == "TYPE" and name in DECIMAL_NAMES and not node.get("children")


class Numerics:
    """The casts of one query, and the places that each has turned out to need."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._places: dict[int, int] = {}
        self._attempts = 0

    def rewrite(self, tree: Tree, plan: Tree) -> None:
        """`plan` is the tree as DuckDB has bound it, which tells what each cast is from."""
        nodes = list(walk(tree))
        casts = [node for node in nodes if node.get("class") == "CAST" and is_bare_numeric(node.get("type_expr", {}))]
        rounded = {id(arguments_of(node)[0]): places for node in nodes if (places := _rounds_to(node)) is not None}
        numbers = [self._numbers.setdefault(shape([cast]), len(self._numbers)) for cast in casts]
        sources: dict[int, list[BoundCast]] = defaultdict(list)
        for bound in bound_casts(plan):
            for cast, number in zip(casts, numbers, strict=True):
                if bound.location == cast["query_location"] and bound.target_places == 3:
                    sources[number].append(bound)
        # Equal casts must stay equal for GROUP BY.
        unrounded = {number for cast, number in zip(casts, numbers, strict=True) if id(cast) not in rounded}
        # From the inside out, as an operand is copied.
        for cast, number in zip(reversed(casts), reversed(numbers), strict=True):
            keyword = "TRY_CAST" if cast["try_cast"] else "CAST"
            rounded_to = None if number in unrounded else rounded[id(cast)]
            substitute(cast, self._template(number, keyword, sources[number], rounded_to), cast["child"])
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

    def _template(self, number: int, cast: str, sources: list[BoundCast], rounded_to: int | None) -> str:
        if {each.source for each in sources} == {"BOOLEAN"}:
            return "CAST(x AS DECIMAL(1, 0))"
        if sources and all(each.source_places is not None for each in sources):
            return "coalesce(x, CAST(NULL AS DECIMAL(1, 0)))"
        if rounded_to is not None:
            # The float may be a quotient, which only a `round` around it makes exact.
            value = f"round(x, {rounded_to})" if {each.source for each in sources} == {"DOUBLE"} else "x"
            return f"{cast}(CAST({value} AS VARCHAR) AS DECIMAL({MAX_DIGITS}, {rounded_to + _PLACES_BEFORE_ROUNDING}))"
        places = self._places.get(number, 0)
        checked = (
            f"CASE WHEN {_PLACES} > {places} AND TRY_CAST(spelled AS DOUBLE) IS NOT NULL "
            f"THEN error('cast {number} needs ' || ({_PLACES}) || ' places') "
            f"ELSE {cast}(spelled AS DECIMAL({MAX_DIGITS}, {places})) END"
        )
        # The lambda only gives the text a name, so that it is worked out once.
        return f"list_transform([lower(CAST(x AS VARCHAR))], lambda spelled: {checked})[1]"


def _rounds_to(node: Tree) -> int | None:
    if node.get("class") != "FUNCTION" or node["function_name"].lower() != "round" or not node["arguments"]:
        return None
    places = arguments_of(node)[1:]
    if not places:
        return 0
    text = places[0]["literal"]["text"] if literal_kind(places[0]) == "INTEGER" else ""
    return int(text) if text.isdigit() and int(text) <= 6 else None
