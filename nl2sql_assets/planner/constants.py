"""The values of a statement's constant expressions, as DuckDB works them out."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import duckdb

from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.sql.editing import arguments_of, literal_kind, replace_with, sql_of
from nl2sql_assets.combine.sql.failures import FAILURES
from nl2sql_assets.combine.sql.planning import set_variables
from nl2sql_assets.sql.duckdb_statement import DuckDbStatement
from nl2sql_assets.sql.duckdb_tree import Tree, empty_database, walk

# A combine changes what a division, a rounding or a bare NUMERIC gives, so none of those is here.
_FUNCTIONS = {
    *("+", "-", "*", "||", "getvariable", "lower", "upper", "concat", "trunc", "date_trunc", "date_add", "make_date"),
    *("last_day", "year", "to_years", "to_quarters", "to_months", "to_weeks", "to_days", "to_hours", "to_minutes"),
    "to_seconds",
}
_CLOCKS = {
    **dict.fromkeys(("now", "current_timestamp", "get_current_timestamp", "transaction_timestamp"), "{}"),
    **dict.fromkeys(("today", "current_date"), "CAST({} AS DATE)"),
    **dict.fromkeys(("localtimestamp", "current_localtimestamp"), "CAST({} AS TIMESTAMP)"),
}
_LONGEST_TEXT = 1000


class Constants:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        """The connection has the request's zone and variables."""
        self._connection = connection

    def value(self, node: Tree, kind: str | None = None) -> object:
        """None for NULL, and for what is no constant. With `kind`, it is cast to that."""
        if literal_kind(node) == "STRING" and kind is None:
            return node["literal"]["text"] if len(node["literal"]["text"]) <= _LONGEST_TEXT else None
        if literal_kind(node) == "INTEGER" and kind is None and len(node["literal"]["text"]) < 19:
            return int(node["literal"]["text"])
        if not all(map(_is_constant, walk(node))):
            return None
        sql = f"CAST({sql_of(node)} AS {kind})" if kind else sql_of(node)
        try:
            values = self._connection.sql(f"SELECT {sql}").to_arrow_table()[0]
            value = None if getattr(values.type, "unit", None) == "ns" else values[0].as_py()
        except (*FAILURES, OverflowError, ValueError):
            return None
        return None if isinstance(value, str) and len(value) > _LONGEST_TEXT else value

    def members(self, query: Tree) -> list[object] | None:
        """Of the query that stands for the list in `IN :name`."""
        [selected, *others] = query.get("select_list", [{}])
        if others or selected.get("function_name") != "unnest" or query["from_table"]["type"] != "EMPTY":
            return None
        is_plain = not (query["where_clause"] or query["modifiers"] or query["having"] or query["qualify"])
        values = self.value(arguments_of(selected)[0]) if is_plain else None
        return values if isinstance(values, list) else None


@contextmanager
def constants_of(statement: DuckDbStatement, settings: Settings) -> Iterator[Constants]:
    with empty_database() as connection:
        connection.execute("SET SESSION TimeZone = ?", [settings.time_zone]).fetchall()
        set_variables(connection, statement.variables(settings.parameters))
        yield Constants(connection)


def stop_the_clock(tree: Tree, now: datetime, column_names: set[str]) -> None:
    """The sources and the combine must mean one moment, also when the request is resumed."""
    for node in list(walk(tree)):
        is_call = node.get("class") == "FUNCTION" and not node.get("arguments")
        words = [node["function_name"]] if is_call else node.get("column_names", [])
        name = words[0].lower() if len(words) == 1 else ""
        if name in _CLOCKS and (is_call or (name not in column_names and name.startswith(("current_", "local")))):
            replace_with(node, _CLOCKS[name].format(f"CAST('{now.isoformat()}' AS TIMESTAMPTZ)"))


def _is_constant(node: Tree) -> bool:
    if node.get("class") == "FUNCTION":
        return node["function_name"].lower() in _FUNCTIONS
    if node.get("class") == "TYPE":
        return node["type_name"].lower() not in ("decimal", "numeric", "dec")
    return node.get("class") in (None, "CONSTANT", "CAST")
