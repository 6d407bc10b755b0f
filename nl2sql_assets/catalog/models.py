"""The catalog as callers get it."""

from datetime import date
from typing import Any

from nl2sql_assets.storage.artifacts.models import Record


class ColumnDescription(Record):
    name: str
    # In its source's own words, and in a statement's.
    type: str
    sql_type: str
    description: str | None
    # An enum's labels, or the few texts that a sample of the caller's rows has.
    values: list[str] | None = None


class ForeignKey(Record):
    columns: list[str]
    # With its datasource, if that is another.
    table: str
    referenced_columns: list[str]


class TableDescription(Record):
    description: str | None
    columns: list[ColumnDescription]
    primary_key: list[str]
    foreign_keys: list[ForeignKey]


class DatasourceDescription(Record):
    """With an `error`, its tables could not be read just now."""

    dialect: str | None
    description: str | None = None
    tables: dict[str, TableDescription] = {}
    error: str | None = None


class PlanDescription(Record):
    description: str | None
    # The defaults of those that a caller may give.
    parameters: dict[str, Any]


class Catalog(Record):
    time_zone: str
    today: date
    datasources: dict[str, DatasourceDescription]
    plans: dict[str, PlanDescription]
    # Says what was left out, and how to get it.
    note: str | None = None


class Values(Record):
    """Some of a column's values, the nearest first. Unless it is `complete`, only the table's first rows were read."""

    values: list[str]
    complete: bool
