"""Which columns of a query's result are its tables' own values, unchanged."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from sqlglot import exp
from sqlglot.lineage import Node, lineage
from sqlglot.schema import MappingSchema

from nl2sql_assets.sql.statement import Statement

# Each gives one of its arguments.
_CHOOSERS = (exp.AnyValue, exp.Coalesce, exp.First, exp.Last, exp.Max, exp.Min, exp.Paren)


def passed_through(statement: Statement, tables: Mapping[str, Sequence[str]]) -> dict[str, set[tuple[str, str]]]:
    """Result column -> each (table, column) that it can be a value of. All names are in lower case."""
    # Odd SQL can trip the parser in any way, and then nothing is known.
    with suppress(Exception):
        schema = MappingSchema(
            {name: dict.fromkeys(columns, "text") for name, columns in tables.items()}, dialect="duckdb"
        )
        nodes = lineage(None, statement.tree or "", schema, dialect="duckdb", trim_selects=False)
        return {name.lower(): _sources(node) for name, node in nodes.items() if _only_chooses(node)}
    return {}


def _only_chooses(node: Node) -> bool:
    steps = [step.expression.unalias() for step in node.walk() if not isinstance(step.expression, exp.Table)]
    return all(isinstance(part, (exp.Column, exp.Identifier, *_CHOOSERS)) for step in steps for part in step.walk())


def _sources(node: Node) -> set[tuple[str, str]]:
    leaves = [leaf for leaf in node.walk() if isinstance(leaf.source, exp.Table)]
    return {(leaf.source.name.lower(), exp.to_column(leaf.name).name.lower()) for leaf in leaves}
