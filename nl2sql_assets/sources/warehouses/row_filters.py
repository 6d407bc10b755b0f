"""A warehouse's table as one tenant sees it. The operator's SQL is read with sqlglot, and sent as it was written."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from uuid import UUID

import pyarrow as pa
import sqlglot
from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.scope import Scope, traverse_scope

from nl2sql_assets.columns.key_casts import ANY_NUMBER, cast_values
from nl2sql_assets.databases.connections import datasource_url, parser_dialect
from nl2sql_assets.errors import ConfigError
from nl2sql_assets.planner.tables import Column
from nl2sql_assets.project.config import OTHER_TABLES
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.tables import Entries
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.sql.catalog import CatalogTable
from nl2sql_assets.sources.sql.columns import column_of
from nl2sql_assets.sources.sql.table_rules import TableRules, mistake, names_to_check
from nl2sql_assets.sources.sql.tenant_values import FixedValues
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.sources.warehouses.catalog import planning_dialect, read_warehouse
from nl2sql_assets.sql.edits import edited
from nl2sql_assets.sql.guard.tree import Table
from nl2sql_assets.sql.statement import shared_statement

_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In)
_NULL_SAFE = (exp.NullSafeEQ, exp.NullSafeNEQ)
_MARK = "nl2sql_value_"
Edit = tuple[int, int, str]


class Found(NamedTuple):
    table: CatalogTable
    column: Column


def tables_read(where: str, dialect: str | None) -> list[str]:
    """Raises unless it is one condition."""
    statement = shared_statement(f"SELECT 1 WHERE ({where}\n)", dialect)
    if not isinstance(statement.tree, exp.Select) or not isinstance(
        statement.tree.args["where"].this, exp.Paren | exp.Subquery
    ):
        raise ConfigError("this is not one condition that can be read.")
    return [".".join(filter(None, (table.db, table.name))) for table in statement.tables()]


def check_row_filters(datasource: Datasource, paths: Sequence[tuple[str, ...]]) -> None:
    """Has the database try each table's `where`."""
    names = [".".join(path) for path in paths]
    filters = RowFilters(datasource, names)
    with within_timeout(datasource):
        for table in (table for name in names for table in filters.rules.by_name.exactly(name)):
            sql = f"SELECT 1 AS n FROM {filters.visible(table)} t WHERE 1 = 0"
            if filters.rules.rule(table).where:
                list(SqlAlchemyAdapter(datasource).execute_batches(sql, filters.values.bound, 1))


class RowFilters:
    """It asks for the catalog only once a table has a `where`."""

    def __init__(self, datasource: Datasource, names: list[str]) -> None:
        """`names` are the tables that it will be asked for."""
        self._datasource, self._names = datasource, names
        self._entries = Entries(datasource.settings.tables or {})
        self._scheme = datasource_url(datasource).get_backend_name()
        self._parser = parser_dialect(self._scheme)
        self.dialect = planning_dialect(datasource)
        self.values = FixedValues(datasource.fixed_values)
        self.read_by_rules: set[CatalogTable] = set()
        self._asking_who: set[CatalogTable] = set()
        self._under_way: list[CatalogTable] = []

    @cached_property
    def rules(self) -> TableRules:
        names, pending = set(), list(self._names)
        while pending:
            names.add(name := pending.pop())
            for entry in {*self._entries.for_bare_name(name.rpartition(".")[2]), OTHER_TABLES}:
                rule = self._entries.rules.get(entry)
                pending += set(tables_read(rule.where, self._parser)) - names if rule and rule.where else ()
        catalog = read_warehouse(self._datasource, [*names, *names_to_check(self._entries)])
        return TableRules(self._entries, catalog.tables)

    def visible(self, table: CatalogTable) -> str:
        """What stands for the table in a FROM."""
        sql, entry = self._rows(table), str(self.rules.entry(table))
        is_exempt = not self._datasource.is_common or entry in self._datasource.own_entries
        if not (is_exempt or self.rules.rule(table).shared or table in self._asking_who):
            raise mistake(entry, f"would show every tenant the same rows of '{table.name}'")
        return sql

    def _path(self, table: CatalogTable) -> str:
        return self.dialect.quoted(*filter(None, (table.schema, table.name)))

    def _rows(self, table: CatalogTable) -> str:
        entry = self.rules.entry(table)
        if entry is None or (where := self.rules.rule(table).where) is None:
            return self._path(table)
        if table in self._under_way:
            raise mistake(entry, "has a `where` that leads back to itself through another table's")
        statement = shared_statement(f"SELECT * FROM {self._path(table)} WHERE ({where}\n)", self._parser)
        if not set(statement.parameter_names) <= self.values.known.keys():
            raise mistake(entry, "has a `where` with a parameter that is not fixed for this tenant")
        values: list[object] = []

        def mark(value: object) -> str:
            values.append(value)
            return f" {_MARK}{len(values) - 1} "

        text = statement.bind(self.values.known, mark)
        self._asking_who.update([table] if statement.placeholders else [])
        self._under_way.append(table)
        try:
            edits = set(self._edits(table, sqlglot.parse_one(text, dialect=self._parser), text, values))
        except _Unclear as problem:
            raise mistake(entry, f"has a `where` that {problem}") from None
        self._under_way.pop()
        return f"({edited(text, sorted(edits))})"

    def _edits(self, own: CatalogTable, tree: exp.Expr, text: str, values: list[object]) -> Iterator[Edit]:
        scopes = traverse_scope(tree)
        for named in (table for scope in scopes for table in scope.sources.values() if isinstance(table, exp.Table)):
            other = self._table(named)
            self.read_by_rules.update([other] if other and other is not own else [])
            if other and other is not own and self.rules.entry(other) and self.rules.rule(other).where:
                name = "" if named.alias else f" {text[slice(*_span(named.this))]}"
                yield *_span(named), self._rows(other) + name
                self._asking_who.update([own] if other in self._asking_who else [])
        columns = {
            id(node): self._found(node, scope) for scope in reversed(scopes) for node in scope.find_all(exp.Column)
        }
        for node in filter(_is_a_value, tree.find_all(exp.Column)):
            value = values[int(node.name.removeprefix(_MARK))]
            if (pair := _compared_with(node)) is not None:
                value = self._met(value, *pair, columns)
                for each in pair[1].find_all(exp.Column):
                    if (found := columns[id(each)]) and found.column.kind == "text":
                        yield *_span(each), self._exactly(text[slice(*_span(each))], found, value)
            yield *_span(node), "NULL" if value is None else f":{self.values.bind(value).name}"

    def _table(self, node: exp.Table) -> CatalogTable | None:
        table = self.rules.by_name.meant_by(Table(node.db or None, node.name))
        if table and node.catalog:
            raise _Unclear("names a table of this datasource with its catalog. Leave the catalog out")
        return table

    def _found(self, node: exp.Column, scope: Scope | None) -> Found | None:
        """None for a value, or where only the database knows. A name that is nobody's could be an outer query's."""
        is_open = _is_a_value(node) or node.is_star
        while scope is not None:
            for alias, source in scope.sources.items():
                table = self._table(source) if isinstance(source, exp.Table) else None
                is_open |= table is None
                for stored in table.columns if table else ():
                    if table and stored.name.lower() == node.name.lower() and node.table.lower() in ("", alias.lower()):
                        return Found(table, column_of(self._scheme, stored.name, stored))
                    # A field of a struct.
                    is_open |= any(stored.name.lower() == part.name.lower() for part in node.parts[:-1])
            scope = scope.parent
        if not is_open:
            raise _Unclear("names a column that its table does not have")
        return None

    def _met(self, value: object, test: exp.Expr, operand: exp.Expr, columns: dict[int, Found | None]) -> object:
        """The value as a join would match it: 07 is not 7. None if nothing can equal it."""
        field = _field_of(operand, columns, self._parser)
        met = cast_values([value], field) if value is not None and field.type != pa.null() else [value]
        if not met and isinstance(test, _NULL_SAFE):
            raise _Unclear("has IS DISTINCT FROM with a value of another type. Write = or <>")
        is_uuid = met and (found := columns.get(id(operand))) and found.column.kind == "uuid"
        return UUID(str(met[0])) if is_uuid else next(iter(met), None)

    def _exactly(self, written: str, found: Found, value: object) -> str:
        """A text column, in a form that tells acme from ACME."""
        if self.dialect.filters == "wider" and isinstance(value, str):
            self._refuse_a_lenient_column(found, value)
        text = found.column.as_text.format(written)
        return text if found.column.is_exact else self.dialect.as_bytes.format(text)

    def _refuse_a_lenient_column(self, found: Found, value: str) -> None:
        """No SQL compares exactly everywhere. Where the column does, this asks for what cannot be, and is quick."""
        name = self.dialect.quoted(found.column.written)
        sql = f"SELECT count(*) FROM {self._path(found.table)} WHERE {name} = :value AND {name} IN :others"
        others = list({value.swapcase(), value + " "} - {value})
        batches = SqlAlchemyAdapter(self._datasource).execute_batches(sql, {"value": value, "others": others}, 1)
        if any(count for batch in batches for count in batch[0].to_pylist()):
            raise _Unclear("compares text that this database takes in any letter case, or padded. Add a COLLATE to it")


class _Unclear(Exception):
    """What is wrong with a `where`, in words that quote none of it."""


def _is_a_value(node: exp.Column) -> bool:
    return node.name.startswith(_MARK)


def _span(node: exp.Expr) -> tuple[int, int]:
    parts = node.parts if isinstance(node, exp.Table | exp.Column) else [node]
    return parts[0].meta["start"], parts[-1].meta["end"] + 1


def _compared_with(value: exp.Expr) -> tuple[exp.Expr, exp.Expr] | None:
    """The test for equality that the value stands in, and its other side. With COLLATE, the operator has said how."""
    while isinstance(value.parent, exp.Paren | exp.Cast):
        value = value.parent
    test = value.parent
    if isinstance(test, exp.Tuple | exp.Any):
        raise _Unclear("compares several values at once. Compare one column at a time, with = or IN")
    if not isinstance(test, _EQUALITIES) or any(isinstance(each, exp.Collate) for each in test.iter_expressions()):
        return None
    operand = test.this if test.this is not value else test.args.get("expression") or test.args.get("query")
    if isinstance(operand, exp.Subquery):
        operand = operand.selects[0].unalias()
    if operand is None or any(map(_is_a_value, operand.find_all(exp.Column))):
        return None
    return test, operand.unnest()


def _field_of(operand: exp.Expr, columns: dict[int, Found | None], dialect: str | None) -> pa.Field:
    if found := columns.get(id(operand)):
        field = found.column.field
        return field.with_type(ANY_NUMBER) if found.column.kind in ("decimal", "float") else field
    typed = exp.Paren(this=operand.copy())
    for theirs, ours in zip(operand.find_all(exp.Column), list(typed.find_all(exp.Column)), strict=True):
        kind = found.column.kind if (found := columns[id(theirs)]) else None
        ours.replace(
            exp.cast("NULL", {"text": "TEXT", "int": "BIGINT", "decimal": "DECIMAL"}.get(str(kind), "UNKNOWN"))
        )
    annotate_types(typed, dialect=dialect)
    if typed.is_type(*exp.DataType.TEXT_TYPES):
        return pa.field("text", pa.string())
    if typed.is_type(*exp.DataType.NUMERIC_TYPES):
        return pa.field("number", ANY_NUMBER)
    raise _Unclear("compares a tenant's value with something of no known type. Put a CAST around that")
