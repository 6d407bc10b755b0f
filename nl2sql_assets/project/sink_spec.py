"""The shape of a table sink in a plan."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from nl2sql_assets.project.model import Model, OneOrMore


def _not_blank(name: str) -> str:
    if not name.strip():
        raise ValueError("must be a name, not blank.")
    return name


def has_template(text: str) -> bool:
    return any(opening in text for opening in ("{{", "{%", "{#"))


Name = Annotated[str, AfterValidator(_not_blank)]
Names = Annotated[list[Name], OneOrMore]


class Sink(Model):
    """Also write the rows to a database table."""

    takes_templates: ClassVar[bool] = False

    datasource: str
    """A writable PostgreSQL, MySQL, MariaDB or SQLite datasource."""
    table: Name
    """The table's name, exactly: a dot is part of it."""
    schema_name: Name | None = Field(None, alias="schema")
    """The table's schema (on MySQL, its database). Default: the connection's."""
    mode: Literal["append", "upsert"] = "append"
    """append adds every row; upsert replaces the tenant's row with the same key."""
    key: Names = []
    """The columns that identify a row. Required for upsert."""
    stamp: StrictBool = True
    """Whether rows get tenant_id, request_id and node_id."""

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.mode == "upsert" and not self.key:
            raise ValueError("upsert needs a key. Add one, such as key: [id].")
        if len(set(self.key)) < len(self.key):
            raise ValueError("key names a column twice. Remove one.")
        if not self.stamp and self.mode != "upsert":
            raise ValueError("stamp: false needs mode: upsert, or a retry would add its rows twice.")
        if has_template(self.table) and not self.takes_templates:
            raise ValueError("table can be a template only in a case rule. Write its name out.")
        return self


class PageSink(Sink):
    """Write this page's records to a database table, whose name may be a template."""

    takes_templates: ClassVar[bool] = True
