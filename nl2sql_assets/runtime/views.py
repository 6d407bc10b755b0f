"""A statement with the operator's views written out. It then runs with its caller's rights, and is split like any."""

from collections.abc import Mapping
from copy import deepcopy

from nl2sql_assets.errors import PlanError
from nl2sql_assets.planner.spelling import give_aliases
from nl2sql_assets.planner.tables import TablePath
from nl2sql_assets.planner.writing import statement_text
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.loading import MAX_TABLES
from nl2sql_assets.sql.duckdb_reach import table_nodes
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import Tree, parse


def with_views(project: Project, sql: str, parameters: Mapping[str, object]) -> tuple[str, list[TablePath]]:
    """The statement's SQL, and the tables that it then names."""
    tree = duckdb_statement(sql).parsed.tree
    if any(project.views.named(_path(node)) for node in table_nodes(tree)):
        paths = project.views.tables_behind(map(_path, table_nodes(tree)))
        if len(paths) > MAX_TABLES:
            raise PlanError(f"With its views, the statement names tables over {MAX_TABLES} times. Use CTEs.")
        tree = _written_out(project, tree)
        sql = statement_text(tree, parameters)
    return sql, list(dict.fromkeys(map(_path, table_nodes(tree))))


def _written_out(project: Project, statement: Tree) -> Tree:
    tree = deepcopy(statement)
    uses = [(node, name) for node in table_nodes(tree) if (name := project.views.named(_path(node)))]
    give_aliases(tree, [node for node, _ in uses])
    for node, name in uses:
        view = _written_out(project, duckdb_statement(project.views[name].sql).parsed.tree)
        table = parse("FROM (SELECT 1)").tree["statements"][0]["node"]["from_table"]
        table["subquery"]["node"] = view["statements"][0]["node"]
        table |= {key: node[key] for key in ("alias", "column_name_alias", "sample")}
        node.clear()
        node.update(table)
    return tree


def _path(node: Tree) -> TablePath:
    return tuple(node["qualified_name"]["path"])
