"""In the worker: splitting a statement. Each level of pushdown gives the answer of the one below it."""

from collections.abc import Mapping
from copy import deepcopy
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.combine.job import Settings, Step
from nl2sql_assets.combine.sql.binding import bind
from nl2sql_assets.planner.advice import compared_texts
from nl2sql_assets.planner.aggregates import aggregate_at_the_source
from nl2sql_assets.planner.constants import Constants, constants_of, stop_the_clock
from nl2sql_assets.planner.filters import drop_applied_filters, push_filters
from nl2sql_assets.planner.joins import join_at_the_source
from nl2sql_assets.planner.keys import pass_keys
from nl2sql_assets.planner.names import Names
from nl2sql_assets.planner.queries import send_whole_queries
from nl2sql_assets.planner.reads import Draft
from nl2sql_assets.planner.repeats import repeated_rows
from nl2sql_assets.planner.scopes import Scan
from nl2sql_assets.planner.spelling import give_aliases, keep_column_names, unchain_calls
from nl2sql_assets.planner.tables import Column, Table, TablePath
from nl2sql_assets.planner.writing import free_name, name_table, sample_query, split_of, statement_text
from nl2sql_assets.project.plan import ANSWER, CombineNode
from nl2sql_assets.project.split import Split, ValueTest
from nl2sql_assets.sql.duckdb_reach import table_nodes
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import walk

# In order, each with the level from which it applies.
_RULES = (
    (3, join_at_the_source),
    (1, push_filters),
    (3, drop_applied_filters),
    (3, aggregate_at_the_source),
    (2, pass_keys),
)
_MOST_VALUE_TESTS = 10


class Planned(NamedTuple):
    split: Split
    # The answer's columns. None if only the rows can tell.
    schema: pa.Schema | None


def split(sql: str, tables: Mapping[TablePath, Table], settings: Settings, level: int, now: datetime) -> Planned:
    """`tables` go by the names that the statement has for them. Raises for any mistake that needs no row to show."""
    statement = Splitting(sql, tables, settings)
    schema = statement.bind()
    return Planned(statement.split(level, now), schema)


class Splitting:
    """A statement with its tables. `split` uses it up."""

    def __init__(self, sql: str, tables: Mapping[TablePath, Table], settings: Settings) -> None:
        self._statement, self._settings = duckdb_statement(sql), settings
        self._tree = tree = deepcopy(self._statement.parsed.tree)
        self._scans = {
            id(node): Scan(node, tables[tuple(node["qualified_name"]["path"])]) for node in table_nodes(tree)
        }
        self._ctes = {cte["key"] for node in walk(tree) for cte in node.get("cte_map", {}).get("map", ())}
        keep_column_names(tree)
        unchain_calls(tree)
        give_aliases(tree, [scan.node for scan in self._scans.values()])
        self._whole: dict[Table, str] = {}
        for scan in self._scans.values():
            if scan.table not in self._whole:
                self._whole[scan.table] = free_name(scan.table.path[-1], {*self._ctes, *self._whole.values()})
            name_table(scan, self._whole[scan.table])

    def bind(self) -> pa.Schema | None:
        sql = statement_text(self._tree, self._settings.parameters)
        schemas = {name: table.schema for table, name in self._whole.items()}
        return bind(Step(ANSWER, CombineNode(sql=sql), list(schemas)), schemas, self._settings)

    def split(self, level: int, now: datetime) -> Split:
        tree, scans = self._tree, self._scans
        names = {column.name.lower() for table in self._whole for column in table.columns}
        names |= {str(node.get("alias")).lower() for node in walk(tree) if "column_names" not in node}
        stop_the_clock(tree, now, names)
        with constants_of(self._statement, self._settings) as constants:
            scopes = Names(tree, scans)
            advice = list(dict.fromkeys(repeated_rows(scopes)))
            value_tests = _value_tests(scopes, constants, level)
            if level >= 3 and any(table.dialect.takes_queries for table in self._whole):
                scans = send_whole_queries(tree, scans, constants)
                scopes = Names(tree, scans)
            draft = Draft(scopes, scans.values(), constants)
            for least_level, rule in _RULES:
                if level >= least_level:
                    rule(draft)
        pieces = split_of(draft, tree, self._settings.parameters, self._ctes, whole=level == 0)
        return pieces.model_copy(update={"advice": advice, "value_tests": value_tests})


def _value_tests(names: Names, constants: Constants, level: int) -> list[ValueTest]:
    tests: dict[tuple[Table, Column], ValueTest] = {}
    for (scan, column), texts, is_required in compared_texts(names, constants):
        table, earlier = scan.table, tests.get((scan.table, column))
        is_sent = level > 0 and (table.dialect.filters in ("exact", "wider") or column.is_parameter)
        tests[table, column] = ValueTest(
            table=str(table),
            column=column.name,
            texts=list(dict.fromkeys([*(earlier.texts if earlier else ()), *texts])),
            is_required=is_required and is_sent and not earlier,
            labels=list(column.labels),
            query=sample_query(table, [column]),
        )
    return list(tests.values())[:_MOST_VALUE_TESTS]
