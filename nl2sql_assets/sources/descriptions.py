"""A table as the catalog describes it to a plan's author."""

from pydantic import BaseModel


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
