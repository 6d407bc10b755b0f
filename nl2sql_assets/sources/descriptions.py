"""A table as the catalog describes it to a plan's author."""

from pydantic import BaseModel

from nl2sql_assets.project.config import ColumnRule, TableRule
from nl2sql_assets.project.tables import folded


class ColumnDescription(BaseModel):
    name: str
    # In the database's own words.
    type: str
    description: str | None


class ForeignKey(BaseModel):
    columns: list[str]
    table: str
    referenced_columns: list[str]


class TableDescription(BaseModel):
    description: str | None
    columns: list[ColumnDescription]
    primary_key: list[str]
    foreign_keys: list[ForeignKey]


def described_column(name: str, type_name: str, description: str | None, rule: TableRule) -> ColumnDescription:
    """With what the table's entry says of it."""
    given = next((each for key, each in rule.columns.items() if folded(key) == folded(name)), ColumnRule())
    return ColumnDescription(name=name, type=type_name, description=given.description or description)
