"""In the worker: which of a folder's files a query can have rows from. It is told from their paths alone."""

from copy import deepcopy
from datetime import datetime

import pyarrow as pa

from nl2sql_assets.combine.job import Settings
from nl2sql_assets.planner.conditions import all_of, any_of
from nl2sql_assets.planner.constants import constants_of, stop_the_clock
from nl2sql_assets.planner.filters import push_filters
from nl2sql_assets.planner.names import Names
from nl2sql_assets.planner.reads import Draft
from nl2sql_assets.planner.scopes import Scan
from nl2sql_assets.planner.spelling import give_aliases
from nl2sql_assets.planner.tables import FILES, Table, stored_column
from nl2sql_assets.sql.duckdb_reach import table_nodes
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import empty_database, walk


def wanted_files(
    sql: str, name: str, keys: pa.Table, settings: Settings, datasource: str | None, now: datetime | None
) -> list[int]:
    """`keys` has a row for each file of the table `name`. A statement may put its `datasource` before that."""
    statement, every = duckdb_statement(sql), list(range(len(keys)))
    tree = deepcopy(statement.parsed.tree)
    # These rename columns by their place, and only a few of the table's are known here.
    if any(node.get("column_name_alias") or node.get("aliases") for node in walk(tree)):
        return every
    table = Table("", (name,), FILES, tuple(stored_column(field.name, field) for field in keys.schema))
    spellings = {(name.casefold(),), (str(datasource).casefold(), name.casefold())}
    scans = {
        id(node): Scan(node, table)
        for node in table_nodes(tree)
        if tuple(part.casefold() for part in node["qualified_name"]["path"]) in spellings
    }
    give_aliases(tree, [scan.node for scan in scans.values()])
    if now:
        stop_the_clock(tree, now, {column.name.lower() for column in table.columns})
    with constants_of(statement, settings) as constants:
        draft = Draft(Names(tree, scans), scans.values(), constants)
        push_filters(draft)
    condition = any_of(all_of(read.conditions) for read in draft.reads)
    if condition is None:
        return every
    with empty_database() as connection:
        connection.register("files", keys.append_column("nl2sql_file", pa.array(every)))
        rows = connection.execute(f"SELECT nl2sql_file FROM files WHERE {condition.sql} ORDER BY 1").fetchall()
    return [number for (number,) in rows]
