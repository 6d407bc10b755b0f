"""What kinds of function DuckDB has."""

import re
from functools import cache

from nl2sql_assets.sql.duckdb_tree import empty_database

ROW_MAKERS = frozenset({"unnest", "unlist", "generate_subscripts", "regexp_split_to_table"})


@cache
def aggregate_names() -> frozenset[str]:
    """With the macros that call one."""
    functions = _functions()
    names = {name for name, kind, _, _ in functions if kind == "aggregate"} | {"count_star"}
    calling = {name for name, _, _, body in functions if not names.isdisjoint(re.findall(r'(\w+)"?\(', body or ""))}
    return frozenset(names | calling)


@cache
def volatile_names() -> frozenset[str]:
    """Those that give another value for each row, even for equal rows."""
    return frozenset(name for name, _, stability, _ in _functions() if stability == "VOLATILE")


@cache
def _functions() -> list[tuple[str, str, str | None, str | None]]:
    sql = "SELECT DISTINCT function_name, function_type, stability, macro_definition FROM duckdb_functions()"
    with empty_database() as connection:
        return list(connection.execute(sql).fetchall())
