"""Level 3: a query whose tables are all in one warehouse runs there.

The source gives its columns, groups and aggregates. What is then made of them, such as a quotient or a window, is still
worked out here, so it has DuckDB's type and rounding.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nl2sql_assets.combine.sql.editing import function_of
from nl2sql_assets.databases.dialect import READ_AS_IT_IS
from nl2sql_assets.planner.constants import Constants
from nl2sql_assets.planner.functions import ROW_MAKERS, volatile_names
from nl2sql_assets.planner.scopes import Scan
from nl2sql_assets.planner.selects import Select, Translation, is_aggregate
from nl2sql_assets.planner.tables import SourceQuery, Table
from nl2sql_assets.planner.values import NotTranslated, Value
from nl2sql_assets.sql.duckdb_tree import Tree, parse, parse_expression, walk

_WORKED_OUT_HERE = (
    "FUNCTION",
    "WINDOW",
    "OPERATOR",
    "CAST",
    "CASE",
    "COMPARISON",
    "CONJUNCTION",
    "BETWEEN",
    "CONSTANT",
)


def send_whole_queries(tree: Tree, scans: Mapping[int, Scan], constants: Constants) -> dict[int, Scan]:
    """Changes the tree, and returns the scans that it then has."""
    scans, root = dict(scans), tree["statements"][0]["node"]
    for node in walk(tree):
        tables = [scans[id(each)].table for each in walk(node) if id(each) in scans] if "select_list" in node else []
        if not tables or not all(table.dialect.takes_queries for table in tables):
            continue
        with suppress(NotTranslated):
            translation = Translation(tables[0], scans, constants)
            select = Select(translation, node, {})
            # Else the query around it may have filters and keys for its tables.
            if node is root or (len(tables) > 1 and (select.is_grouped or select.modifier("LIMIT"))):
                scan = _Outputs(select, translation).replace_query()
                scans[id(scan.node)] = scan
    return {id(node): scans[id(node)] for node in walk(tree) if id(node) in scans}


class _Outputs:
    def __init__(self, select: Select, translation: Translation) -> None:
        self._select = select
        self._translation = translation
        # By their SQL.
        self._values: dict[str, Value] = {}
        self._has_windows = False

    def replace_query(self) -> Scan:
        select, distinct = self._select, self._select.modifier("DISTINCT")
        items = [self._local(item) | {"alias": name} for name, item in select.items]
        orders = [order | {"expression": self._local(item)} for item, order in select.orders()]
        if (distinct and distinct["distinct_on_targets"]) or (select.is_grouped and not self._values):
            raise NotTranslated
        # A number would be taken for a column's place.
        if any(each["expression"]["class"] == "CONSTANT" for each in orders):
            raise NotTranslated
        table = self._table()
        rows = parse("SELECT 1 FROM nl2sql_rows AS nl2sql_rows").tree["statements"][0]["node"]
        modifiers = [each | {"orders": orders} if "orders" in each else each for each in select.node["modifiers"]]
        select.node.update(rows, select_list=items, modifiers=modifiers)
        return Scan(select.node["from_table"], table)

    def _table(self) -> Table:
        select, first, values = self._select, self._translation.first, list(self._values.values())
        columns = [
            replace(value.column, field=value.column.field.with_name(f"nl2sql_{number}"), written=f"nl2sql_{number}")
            for number, value in enumerate(values, 1)
        ]
        selected = [
            f"{column.as_selected(value.sql, first.dialect)} AS {column.name}"
            for value, column in zip(values, columns, strict=True)
        ] or ["1 AS nl2sql_1"]
        ending = ""
        if select.modifier("DISTINCT"):
            if not self._has_windows and all(column.can_group for column in columns):
                selected[0] = f"DISTINCT {selected[0]}"
        elif not self._has_windows:
            with suppress(NotTranslated):
                ending = select.first_rows()
        query = SourceQuery(select.sql(selected, ending), tuple(self._translation.tables))
        return Table(first.datasource, first.path, READ_AS_IT_IS, tuple(columns), rows=1000, query=query)

    def _local(self, item: Tree | Value) -> Tree:
        """The expression over what the source gives."""
        select = self._select
        if isinstance(item, Value) or item["class"] in ("COLUMN_REF", "SUBQUERY"):
            return parse_expression(self._read(select.value(item)))
        if is_aggregate(item) and function_of(item) in ("avg", "mean"):
            total, count = (self._read(select.aggregate(item, function)) for function in ("sum", "count"))
            return parse_expression(f"{total} / nullif({count}, 0)")
        if is_aggregate(item):
            return parse_expression(self._read(select.value(item)))
        with suppress(NotTranslated):
            if select.keys and (value := select.value(item)).sql in select.keys:
                return parse_expression(self._read(value))
        if item["class"] not in _WORKED_OUT_HERE or function_of(item) in volatile_names() | ROW_MAKERS:
            raise NotTranslated
        if item["type"] == "GROUPING_FUNCTION":
            raise NotTranslated
        self._has_windows |= item["class"] == "WINDOW"
        return {key: self._inside(part) for key, part in item.items()}

    def _inside(self, part: Any) -> Any:
        if isinstance(part, list):
            return list(map(self._inside, part))
        if not isinstance(part, dict) or part.get("class") in ("TYPE", "CONSTANT"):
            return part
        if "class" in part:
            return self._local(part) | {"alias": part["alias"]}
        return {key: self._inside(each) for key, each in part.items()}

    def _read(self, value: Value) -> str:
        if value.when_read is None:
            raise NotTranslated
        self._values.setdefault(value.sql, value)
        return value.when_read.format(f"nl2sql_{list(self._values).index(value.sql) + 1}")
