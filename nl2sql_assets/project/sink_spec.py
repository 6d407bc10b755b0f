"""The shape of a table sink in a plan."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from nl2sql_assets.project.model import Model


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]


class Sink(Model):
    """Also write the rows to a database table."""

    datasource: str
    """A writable datasource."""
    table: Annotated[str, Field(min_length=1)]
    mode: Literal["append", "upsert"] = "append"
    key: Names = []
    """The columns that identify a row. Required for upsert."""
    stamp: StrictBool = True
    """Whether rows get tenant_id, request_id and node_id."""

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.mode == "upsert" and not self.key:
            raise ValueError("upsert needs a key. Add one, such as key: [id].")
        if not self.stamp and self.mode != "upsert":
            raise ValueError("stamp: false needs mode: upsert, or a retry would add its rows twice.")
        return self
