"""One SELECT in standard SQL, with its joins and sub-queries, for a source that has all of its tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from nl2sql_assets.combine.sql.editing import function_of, literal_kind, sql_of
from nl2sql_assets.planner import numbers
from nl2sql_assets.planner.conditions import OPERATORS, Condition, Operand, Translator
from nl2sql_assets.planner.constants import Constants
from nl2sql_assets.planner.functions import aggregate_names
from nl2sql_assets.planner.names import is_plain_star
from nl2sql_assets.planner.scopes import Scan
from nl2sql_assets.planner.tables import Table
from nl2sql_assets.planner.values import Expressions, NotTranslated, Value, as_double, column_value
from nl2sql_assets.project.split import table_mark
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name, walk

# Each use of a CTE repeats its text.
_MOST_SOURCES = 200
_JOINS = {"INNER": "JOIN", "LEFT": "LEFT JOIN", "RIGHT": "RIGHT JOIN", "FULL": "FULL JOIN", "OUTER": "FULL JOIN"}
# An expression is worked out for each row, in a condition on rows, or for each group.
Place = Literal["rows", "where", "on", "groups"]
# An item of a FROM: its alias, and its columns by name.
Source = tuple[str, dict[str, Value]]
# By name, each CTE's definition and the CTEs that it can see.
Ctes = Mapping[str, tuple[Tree, "Ctes"]]


@dataclass
class Translation:
    """What all the SELECTs of one query share."""

    first: Table
    scans: Mapping[int, Scan]
    constants: Constants
    tables: list[Table] = field(default_factory=list)
    sources: int = 0


class Select(Translator):
    """Raises NotTranslated wherever the source might mean something else, or refuse the query."""

    def __init__(self, whole: Translation, node: Tree, ctes: Ctes, outer: "Select | None" = None) -> None:
        super().__init__(whole.first.dialect, whole.constants, self._operand)
        if node["type"] != "SELECT_NODE" or node["qualify"] or node["sample"] or len(node["group_sets"]) > 1:
            raise NotTranslated
        self._whole, self._outer, self.node = whole, outer, node
        self._ctes = dict(ctes)
        for cte in node["cte_map"]["map"]:
            self._ctes[folded_name(cte["key"])] = cte["value"], dict(self._ctes)
        self.expressions = Expressions(self._dialect, self._constants, self.value, self._test)
        self._aliases = {folded_name(item["alias"]): item for item in node["select_list"] if item["alias"]}
        self._place: Place = "rows"
        self._known: dict[tuple[int, Place], Value | None] = {}
        self._merged: set[str] = set()
        self.is_correlated = False
        self._sources: list[Source] = []
        source_sql, self._sources = self._from(node["from_table"])
        self.items = list(self._items())
        self.is_grouped = bool(node["group_expressions"] or node["having"]) or any(
            map(_has_an_aggregate, [*node["select_list"], *node["modifiers"]])
        )
        self.keys = self._keys()
        self._clauses = {"FROM": source_sql, "GROUP BY": ", ".join(self.keys)}
        self._place = "where"
        self._clauses["WHERE"] = self._test(node["where_clause"]) if node["where_clause"] else ""
        self._place = "groups"
        self._clauses["HAVING"] = self._test(node["having"]) if node["having"] else ""

    def sql(self, selected: list[str], ending: str = "") -> str:
        clauses = (
            f"{word} {text}" for word in ("FROM", "WHERE", "GROUP BY", "HAVING") if (text := self._clauses[word])
        )
        return "\n".join([f"SELECT {', '.join(selected)}", *clauses, *filter(None, [ending])])

    def modifier(self, kind: str) -> Tree | None:
        return next((each for each in self.node["modifiers"] if each["type"] == f"{kind}_MODIFIER"), None)

    def orders(self) -> Iterator[tuple[Tree | Value, Tree]]:
        """What each item of the ORDER BY stands for."""
        for order in (self.modifier("ORDER") or {}).get("orders", ()):
            node = order["expression"]
            if node["class"] == "STAR" and not node["expr"]:
                yield from ((item, order) for _, item in self.items)
            else:
                yield self._selected(node, prefers_alias=True), order

    def first_rows(self) -> str:
        """ORDER BY and LIMIT, with the rows before any OFFSET."""
        limit = self.modifier("LIMIT")
        if limit is None or limit["limit_type"] != "ROW_COUNT" or not limit["limit"]:
            raise NotTranslated
        counts = [self._constants.value(each) for each in (limit["limit"], limit["offset"]) if each]
        wanted = [count for count in counts if type(count) is int and 0 <= count < 2**30]
        orders = []
        for item, order in self.orders():
            value, is_descending = self.value(item), order["type"] == "DESCENDING"
            if not value.has_order or value.is_constant:
                raise NotTranslated
            nulls = (
                order["null_order"] if " " in order["null_order"] else f"NULLS {'FIRST' if is_descending else 'LAST'}"
            )
            orders.append(f"{value.sql}{' DESC' * is_descending} {nulls}")
        if len(wanted) < len(counts):
            raise NotTranslated
        return f"ORDER BY {', '.join(orders)}\n" * bool(orders) + f"LIMIT {sum(wanted)}"

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        before, self._place = self._place, place
        try:
            yield
        finally:
            self._place = before

    def value(self, node: Tree | Value) -> Value:
        if isinstance(node, Value):
            if self._place == "groups" and self.is_grouped and node.sql not in self.keys:
                raise NotTranslated
            return node
        key = id(node), self._place
        if key not in self._known:
            # This also ends an alias that names itself.
            self._known[key] = None
            self._known[key] = self._translated(node)
        value = self._known[key]
        # A source may test a condition on other tenants' rows too, so none may fail.
        if value is None or (self._place in ("where", "on") and value.number and value.number.may_overflow):
            raise NotTranslated
        return value

    def condition(self, node: Tree, *, negated: bool = False) -> Condition | None:
        if node.get("subquery_type") == "EXISTS":
            inner = self._sub_query(node)
            if inner.is_grouped or inner.node["modifiers"]:
                raise NotTranslated
            return Condition(f"{'NOT ' * negated}EXISTS ({inner.sql(['1'])})", True, 1)
        if node.get("subquery_type") == "ANY" and node["subquery"]["node"].get("from_table", {}).get("type") != "EMPTY":
            return self._among(node, negated)
        if node["class"] == "COMPARISON" and node["type"] in OPERATORS and "right" in node:
            with suppress(NotTranslated):
                left, right = self._met(self.value(node["left"]), self.value(node["right"]))
                return Condition(f"{'NOT ' * negated}({left} {OPERATORS[node['type']]} {right})", True, 1)
        return super().condition(node, negated=negated)

    def _met(self, left: Value, right: Value) -> list[str]:
        """Numbers that must first be given one type. Other comparisons are written as a table's filters are."""
        if left.is_mean or right.is_mean:
            return [as_double(left), as_double(right)]
        if self._place == "groups" and left.number and right.number:
            return [each.sql for each in numbers.alike([left.number, right.number], self._dialect)]
        raise NotTranslated

    def _test(self, node: Tree) -> str:
        condition = self.condition(node)
        if condition is None or not condition.is_exact:
            raise NotTranslated
        return condition.sql

    def _operand(self, node: Tree) -> Operand | None:
        with suppress(NotTranslated):
            value = self.value(node)
            return None if value.is_constant or value.is_mean else Operand(value.sql, value.column)
        return None

    def _translated(self, node: Tree) -> Value:
        if self._place == "groups" and self.is_grouped:
            if is_aggregate(node):
                return self.aggregate(node, function_of(node))
            with suppress(NotTranslated), self.at("rows"):
                if (value := self.value(node)).sql in self.keys:
                    return value
        if node["class"] == "COLUMN_REF":
            return self._named(node)
        return self._scalar(node) if node.get("subquery_type") == "SCALAR" else self.expressions.value(node)

    def aggregate(self, call: Tree, function: str) -> Value:
        # Trino cannot turn these into a join.
        if self.is_correlated and (call["distinct"] or call["filter"]):
            raise NotTranslated
        with self.at("rows"):
            return self.expressions.aggregate(call, function)

    def _named(self, node: Tree) -> Value:
        names = list(map(folded_name, node["column_names"]))
        if found := self._column(names):
            return self.value(found)
        if len(names) == 1 and names[0] in self._aliases:
            return self.value(self._aliases[names[0]])
        is_hidden = any(alias == names[0] or names[0] in columns for alias, columns in self._sources)
        if self._outer and self._place == "where" and not is_hidden and (found := self._outer._column(names)):
            self.is_correlated = True
            return found
        raise NotTranslated

    def _column(self, names: list[str]) -> Value | None:
        found = [each[names[-1]] for alias, each in self._sources if names[-1] in each and names[:-1] in ([], [alias])]
        if len(found) > 1 and names[-1] not in self._merged:
            raise NotTranslated
        return found[0] if found else None

    def _sub_query(self, node: Tree) -> "Select":
        if self._place not in ("where", "groups"):
            raise NotTranslated
        return Select(self._whole, node["subquery"]["node"], self._ctes, self if self._place == "where" else None)

    def _scalar(self, node: Tree) -> Value:
        """Only an aggregate of all rows, which is sure to be one row."""
        inner = self._sub_query(node)
        if not inner.is_grouped or inner.keys or inner.node["having"] or inner.node["modifiers"]:
            raise NotTranslated
        value = inner.value(inner.items[0][1])
        # It is worked out from the tenant's own rows, wherever it stands.
        value = value._replace(number=value.number and value.number._replace(may_overflow=False))
        return value.named(f"({inner.sql([value.sql])})", "value")

    def _among(self, node: Tree, negated: bool) -> Condition | None:
        inner, ours = self._sub_query(node), self._operand(node["child"])
        sql, [theirs, *others] = inner.as_table()
        if inner.is_correlated or others or ours is None or node["comparison_type"] != "COMPARE_EQUAL":
            raise NotTranslated
        equal = self._between_columns(ours, "=", Operand(theirs.sql, theirs.column))
        return equal and equal._replace(sql=f"{ours.sql} {'NOT ' * negated}IN ({sql})")

    def as_table(self) -> tuple[str, list[Value]]:
        """Its SQL, and its columns, which that calls c1, c2 and so on."""
        values = [self.value(item) for _, item in self.items]
        distinct, limit = self.modifier("DISTINCT"), self.modifier("LIMIT")
        if distinct and (distinct["distinct_on_targets"] or limit or not all(each.column.can_group for each in values)):
            raise NotTranslated
        if (limit and limit["offset"]) or (self.modifier("ORDER") and not limit):
            raise NotTranslated
        selected = [f"{value.sql} AS c{number}" for number, value in enumerate(values, 1)]
        selected[0] = "DISTINCT " * bool(distinct) + selected[0]
        return self.sql(selected, self.first_rows() if limit else ""), values

    def _from(self, node: Tree) -> tuple[str, list[Source]]:
        self._whole.sources += 1
        if node.get("sample") or node.get("at_clause") or self._whole.sources > _MOST_SOURCES:
            raise NotTranslated
        if node["type"] == "JOIN" and not node["alias"]:
            return self._join(node)
        ours, alias = f"t{self._whole.sources}", folded_name(node["alias"] or node.get("table_name", ""))
        if (scan := self._whole.scans.get(id(node))) and not node["column_name_alias"]:
            return f"{self._table(scan.table)} {ours}", [(alias, self._columns(scan.table, ours))]
        renamed = node.get("column_name_alias", [])
        if node["type"] == "SUBQUERY":
            inner = Select(self._whole, node["subquery"]["node"], self._ctes)
        elif not scan and folded_name(node.get("table_name", "")) in self._ctes:
            cte, ctes = self._ctes[folded_name(node["table_name"])]
            inner = Select(self._whole, cte["query_node"], ctes)
            renamed = [*renamed, *cte["aliases"][len(renamed) :]]
            # Each of its uses could keep other rows.
            if any(each.get("type") == "LIMIT_MODIFIER" for each in walk(cte)):
                raise NotTranslated
        else:
            raise NotTranslated
        sql, values = inner.as_table()
        names = [*renamed, *(name for name, _ in inner.items[len(renamed) :])]
        pairs = enumerate(zip(names, values, strict=False), 1)
        columns = {folded_name(name): value.named(f"{ours}.c{number}", name) for number, (name, value) in pairs}
        if len(columns) < len(values):
            raise NotTranslated
        return f"({sql}) {ours}", [(alias, columns)]

    def _table(self, table: Table) -> str:
        if table.datasource != self._whole.first.datasource:
            raise NotTranslated
        if table not in self._whole.tables:
            self._whole.tables.append(table)
        return table_mark(self._whole.tables.index(table))

    def _columns(self, table: Table, alias: str) -> dict[str, Value]:
        return {
            folded_name(each.name): column_value(f"{alias}.{self._dialect.quoted(each.written)}", each, self._dialect)
            for each in table.columns
        }

    def _join(self, node: Tree) -> tuple[str, list[Source]]:
        (left_sql, left), (right_sql, right) = self._from(node["left"]), self._from(node["right"])
        right_sql = f"({right_sql})" if len(right) > 1 else right_sql
        if node["ref_type"] == "CROSS":
            return f"{left_sql}\nCROSS JOIN {right_sql}", [*left, *right]
        if node["ref_type"] != "REGULAR" or node["join_type"] not in _JOINS:
            raise NotTranslated
        tests = [self._equal(folded_name(name), left, right) for name in node["using_columns"]]
        # After these, the shared column is no longer the left one.
        if self._merged and node["join_type"] not in ("INNER", "LEFT"):
            raise NotTranslated
        self._sources = [*left, *right]
        with self.at("on"):
            condition = " AND ".join(tests) or self._test(node["condition"])
        return f"{left_sql}\n{_JOINS[node['join_type']]} {right_sql} ON {condition}", self._sources

    def _equal(self, name: str, *sides: list[Source]) -> str:
        operands = []
        for side in sides:
            self._sources = side
            if (value := self._column([name])) is None:
                raise NotTranslated
            operands.append(Operand(value.sql, value.column))
        equal = self._between_columns(operands[0], "=", operands[1])
        if equal is None:
            raise NotTranslated
        self._merged.add(name)
        return equal.sql

    def _items(self) -> Iterator[tuple[str, Tree | Value]]:
        """Each column of the result, with its name."""
        for item in self.node["select_list"]:
            if is_plain_star(item) and not self._merged:
                named = [each for alias, each in self._sources if folded_name(item["relation_name"]) in ("", alias)]
                if not named:
                    raise NotTranslated
                yield from ((value.column.name, value) for columns in named for value in columns.values())
            elif item["class"] == "COLUMN_REF" and not item["alias"]:
                column = self._column(list(map(folded_name, item["column_names"])))
                yield column.column.name if column else item["column_names"][-1], item
            else:
                yield item["alias"] or sql_of(item)[1:-1], item

    def _keys(self) -> list[str]:
        nodes = [self._selected(each, prefers_alias=False) for each in self.node["group_expressions"]]
        if self.node["aggregate_handling"] == "FORCE_AGGREGATES":
            self.is_grouped = True
            nodes = [item for _, item in self.items if isinstance(item, Value) or not _has_an_aggregate(item)]
        values = list(map(self.value, nodes))
        if any(value.is_constant or not value.column.can_group for value in values):
            raise NotTranslated
        return list(dict.fromkeys(value.sql for value in values))

    def _selected(self, node: Tree, *, prefers_alias: bool) -> Tree | Value:
        if literal_kind(node) == "INTEGER":
            return self.items[int(node["literal"]["text"]) - 1][1]
        name = folded_name(".".join(node.get("column_names", ())))
        named = [item for each, item in self.items if folded_name(each) == name]
        if prefers_alias and named and len(node["column_names"]) == 1:
            if len(named) > 1:
                raise NotTranslated
            return named[0]
        return node


def is_aggregate(node: Tree) -> bool:
    return node.get("class") == "FUNCTION" and function_of(node) in aggregate_names()


def _has_an_aggregate(item: object) -> bool:
    """Of its own, and not a sub-query's."""
    if isinstance(item, dict):
        return is_aggregate(item) or _has_an_aggregate([part for key, part in item.items() if key != "subquery"])
    return isinstance(item, list) and any(map(_has_an_aggregate, item))
