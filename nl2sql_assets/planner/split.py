"""In the worker: splitting a statement. Each level of pushdown gives the answer of the one below it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.combine.job import Settings, Step
from nl2sql_assets.combine.sql.binding import bind
from nl2sql_assets.combine.sql.database import Database
from nl2sql_assets.combine.sql.editing import sql_of
from nl2sql_assets.combine.sql.planning import set_variables
from nl2sql_assets.planner.aggregates import aggregate_at_the_source
from nl2sql_assets.planner.constants import Constants, stop_the_clock
from nl2sql_assets.planner.filters import drop_applied_filters, push_filters
from nl2sql_assets.planner.joins import join_at_the_source
from nl2sql_assets.planner.keys import pass_keys
from nl2sql_assets.planner.names import Names
from nl2sql_assets.planner.reads import Draft
from nl2sql_assets.planner.scopes import Scan
from nl2sql_assets.planner.tables import Table
from nl2sql_assets.planner.writing import free_name, name_table, split_of, statement_text
from nl2sql_assets.project.plan import ANSWER, CombineNode
from nl2sql_assets.project.split import Split
from nl2sql_assets.sql.duckdb_reach import table_nodes
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name, parse_expression, quoted, walk

# In order, each with the level from which it applies.
_RULES = (
    (3, join_at_the_source),
    (1, push_filters),
    (3, drop_applied_filters),
    (3, aggregate_at_the_source),
    (2, pass_keys),
)
_SCHEMAS = ("main", "system", "pg_catalog")


class Planned(NamedTuple):
    split: Split
    # The answer's columns. None if only the rows can tell.
    schema: pa.Schema | None


def split(sql: str, tables: Mapping[tuple[str, ...], Table], settings: Settings, level: int, now: datetime) -> Planned:
    """`tables` go by the names that the statement has for them. Raises for any mistake that needs no row to show."""
    statement = duckdb_statement(sql)
    tree = deepcopy(statement.parsed.tree)
    scans = {id(node): Scan(node, tables[tuple(node["qualified_name"]["path"])]) for node in table_nodes(tree)}
    ctes = {cte["key"] for node in walk(tree) for cte in node.get("cte_map", {}).get("map", ())}
    _keep_column_names(tree)
    _unchain_calls(tree)
    _give_aliases(tree, list(scans.values()))

    whole: dict[Table, str] = {}
    for scan in scans.values():
        if scan.table not in whole:
            whole[scan.table] = free_name(scan.table.path[-1], {*ctes, *whole.values()})
        name_table(scan, whole[scan.table])
    step = Step(ANSWER, CombineNode(sql=statement_text(tree, settings.parameters)), list(whole.values()))
    schema = bind(step, {name: table.schema for table, name in whole.items()}, settings)

    own_names = {column.name.lower() for table in whole for column in table.columns}
    stop_the_clock(
        tree, now, own_names | {str(node.get("alias")).lower() for node in walk(tree) if "column_names" not in node}
    )
    with closing(Database([], Path(gettempdir()), settings)) as database:
        set_variables(database.connection, statement.variables(settings.parameters))
        draft = Draft(Names(tree, scans), scans.values(), Constants(database.connection))
        for least_level, rule in _RULES:
            if level >= least_level:
                rule(draft)
    return Planned(split_of(draft, tree, settings.parameters, ctes, whole=level == 0), schema)


def _keep_column_names(tree: Tree) -> None:
    """DuckDB names a column after its expression, which is about to change."""
    for node in walk(tree):
        for item in node["select_list"] if node.get("type") == "SELECT_NODE" else ():
            parts = list(walk(item))
            may_change = any(each.get("class") in ("FUNCTION", "SUBQUERY") for each in parts) or _is_a_clock(item)
            is_one_column = not any(
                each.get("class") == "STAR" or each.get("function_name") == "unnest" for each in parts
            )
            if may_change and is_one_column and not item["alias"]:
                item["alias"] = sql_of(item)[1:-1]


def _is_a_clock(item: Tree) -> bool:
    return [name.lower() for name in item.get("column_names", ())] in (["current_date"], ["current_timestamp"])


def _unchain_calls(tree: Tree) -> None:
    """`name.upper()` becomes `upper(name)`, as the parser takes the column for a schema."""
    for node in list(walk(tree)):
        path = node["qualified_name"]["path"] if node.get("class") in ("FUNCTION", "WINDOW") else []
        if len(path) > 1 and folded_name(path[0]) not in _SCHEMAS:
            column = parse_expression(".".join(map(quoted, path[:-1])))
            arguments = [{"name": "", "expression": column}, *node.get("arguments", ())]
            node.update(catalog="", schema="", qualified_name={"path": path[-1:]}, arguments=arguments)


def _give_aliases(tree: Tree, scans: list[Scan]) -> None:
    """A table keeps its name as its alias, and `app.customers.name` becomes `customers.name`."""
    bare = [scan for scan in scans if not scan.node["alias"]]
    paths = {scan: tuple(map(folded_name, scan.node["qualified_name"]["path"])) for scan in bare}
    clashes = Counter(path[-1] for path in set(paths.values()))
    long_names = [node for node in walk(tree) if len(node.get("column_names", ())) > 2]
    for scan, path in paths.items():
        uses = [
            node
            for node in long_names
            if tuple(map(folded_name, node["column_names"][: len(path)])) == path and len(path) > 1
        ]
        scan.node["alias"] = "_".join(path) if uses and clashes[path[-1]] > 1 else scan.node["table_name"]
    for node in long_names:
        written = tuple(map(folded_name, node["column_names"]))
        for scan, path in paths.items():
            if 1 < len(path) < len(written) and written[: len(path)] == path:
                node["column_names"] = [scan.node["alias"], *node["column_names"][len(path) :]]
                break
