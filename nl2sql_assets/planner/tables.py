"""What the planner is told of a table."""

import re
from dataclasses import dataclass, replace
from math import log10
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ, type_name
from nl2sql_assets.columns.origins import origin_of
from nl2sql_assets.databases.dialect import Dialect, Kind
from nl2sql_assets.project.config import TableRule
from nl2sql_assets.project.split import TableScan
from nl2sql_assets.project.tables import folded

# A table as a statement names it.
TablePath = tuple[str, ...]
FILES = Dialect(computes=False)
EXACT_NUMBERS = ("int", "decimal")
MOMENTS = ("date", "timestamp", "instant")
_STORED_KINDS: dict[pa.DataType, Kind] = {
    **{pa.int64(): "int", pa.float64(): "float", pa.string(): "text", pa.bool_(): "bool"},
    **{pa.date32(): "date", TIMESTAMP: "timestamp", TIMESTAMPTZ: "instant"},
}


@dataclass(frozen=True, eq=False)
class Column:
    # As a statement sees it. The type is null where only the values can tell.
    field: pa.Field
    # Its name in the source.
    written: str
    kind: Kind = "other"
    # An entry for a sub-query's `types`, so that a value that does not fit is an error, and changes no type.
    enforced: str | None = None
    # Whether the source holds it in another form, as SQLite does dates. It is then asked only for a wider range.
    is_loose: bool = False
    # Whether values that are one to a GROUP BY are the same, at least once the dialect has made text exact.
    can_group: bool = False
    is_required: bool = False
    # For text: how to select it as text, whether `=` tells all texts apart, and whether its bytes are UTF-8.
    as_text: str = "{}"
    collation: str | None = None
    is_exact: bool = True
    is_unicode: bool = True
    # Whether an API takes a value for it.
    is_parameter: bool = False
    # For the catalog and for advice: its type in its source's words, an enum's labels, and whether it refers to a key.
    declared: str = ""
    description: str | None = None
    labels: tuple[str, ...] = ()
    refers: bool = False
    is_sampled: bool = True

    @property
    def name(self) -> str:
        return str(self.field.name)

    @property
    def has_values(self) -> bool:
        """Whether a model is told its values."""
        return self.is_sampled and self.field.type == pa.string() and (self.kind == "text" or self.enforced == "text")

    def as_selected(self, sql: str, dialect: Dialect) -> str:
        return dialect.as_utc.format(sql) if self.field.type == TIMESTAMPTZ and not self.is_loose else sql


class Reference(NamedTuple):
    """A foreign key."""

    columns: tuple[str, ...]
    # With its datasource.
    table: str
    referenced_columns: tuple[str, ...]


class SourceQuery(NamedTuple):
    # With a `table_mark` for each of the tables.
    sql: str
    tables: tuple["Table", ...]


@dataclass(frozen=True, eq=False)
class Table:
    datasource: str
    # The schema, if it needs one, and the name.
    path: tuple[str, ...]
    dialect: Dialect
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...] = ()
    # An estimate, which changes the time and never the answer.
    rows: float = 10_000
    # Whether reading fewer rows could change a column's type.
    is_typed_by_values: bool = False
    # For a source that applies the rules of `tables` with no guard: what decides the entry, and what that hid.
    scan: TableScan | None = None
    # With this, all its columns are read, so that another statement can use the same rows.
    reuse_seconds: float | None = None
    # For the rows of a query that goes to its source whole.
    query: SourceQuery | None = None
    # For the catalog and for advice. A key is without the columns that the tenant's `where` may hold to one value.
    description: str | None = None
    unique_keys: tuple[frozenset[str], ...] = ()
    references: tuple[Reference, ...] = ()
    # Where it needs none.
    default_schema: str | None = None
    is_quickly_sampled: bool = True

    def __str__(self) -> str:
        return ".".join((self.datasource, *self.path))

    @property
    def names(self) -> list[str]:
        """By which a statement finds it."""
        return [
            str(self),
            *([f"{self.datasource}.{self.default_schema}.{self.path[0]}"] if self.default_schema else []),
        ]

    def column(self, name: str) -> Column | None:
        return next((each for each in self.columns if folded(each.name) == folded(name)), None)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(column.field for column in self.columns)


def stored_column(name: str, field: pa.Field) -> Column:
    """Of rows that are on this machine, or have the types that we store."""
    kind = "decimal" if pa.types.is_decimal(field.type) else _STORED_KINDS.get(field.type, "other")
    return Column(field.with_name(name), name, "other" if origin_of(field) else kind, declared=type_name(field.type))


def with_entry(table: Table, rule: TableRule) -> Table:
    """With what the operator says of it in `tables`."""
    given = {folded(name): each for name, each in rule.columns.items()}
    columns, references = [], list(table.references)
    for column in table.columns:
        if own := given.get(folded(column.written)):
            target, _, key = (own.references or "").rpartition(".")
            references += [Reference((column.name,), target, (key,))] if target else []
            description = own.description or column.description
            column = replace(
                column, description=description, refers=column.refers or bool(target), is_sampled=own.sample
            )
        columns.append(column if rule.sample else replace(column, is_sampled=False))
    spellings = {folded(column.written): column.written for column in columns}
    primary_key = tuple(spellings.get(folded(name), name) for name in rule.primary_key) or table.primary_key
    owners = set(re.findall(r'(\w+)["`]?\s*=\s*:', folded(rule.where or "")))
    keys = [{name for name in key if folded(name) not in owners} for key in (primary_key, *table.unique_keys) if key]
    return replace(
        table,
        columns=tuple(columns),
        primary_key=primary_key,
        description=rule.description or table.description,
        unique_keys=tuple(map(frozenset, keys)),
        references=tuple(references),
    )


def roughly(rows: float) -> float:
    """For a table that may hold other tenants' rows. A split shows in `check`, and must not count them."""
    return float(10 ** round(log10(max(rows, 1))))
