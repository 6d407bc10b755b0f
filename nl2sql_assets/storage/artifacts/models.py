"""References, manifests and pages. All but a page are free of rows."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from nl2sql_assets.project.tables import TableId
from nl2sql_assets.storage.artifacts.old_warnings import code_of

FORMAT_VERSION = 1


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)

    def __getitem__(self, name: str) -> Any:
        """Fields read as they do in the record's JSON: page["rows"] is page.rows."""
        return self.__dict__[name]


class ManifestWarning(Record):
    code: str
    node_id: str | None = None
    column: str | None = None
    message: str

    @model_validator(mode="before")
    @classmethod
    def _with_code(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and "code" not in stored:
            return stored | {"code": code_of(str(stored.get("message")))}
        return stored

    def __str__(self) -> str:
        return f"{'.'.join(filter(None, (self.node_id, self.column)))}: {self.message}"


class ArtifactRef(Record):
    """A stored Parquet file."""

    uri: str
    format: Literal["parquet"] = "parquet"
    row_count: int
    columns: list[str]
    types: list[str] = []
    bytes: int
    content_hash: str
    created_at: datetime
    schema_version: str | None = None
    sub_query_id: str | None = None
    path_template: str
    truncated: bool = False
    warnings: list[ManifestWarning] = []


class ResultSummary(Record):
    """A terminal result. Manifests from nl2sql-engine have no types, bytes or content_hash."""

    node_id: str
    columns: list[str]
    types: list[str] = []
    row_count: int
    truncated: bool = False
    bytes: int | None = None
    content_hash: str | None = None


class TableRead(Record):
    """A table that went into a sub-query's rows, and a hash of its `where` and `hide` at the time."""

    table: TableId
    # Whether only another table's `where` read it.
    by_rule: bool
    rules: str | None
    # Where that is not the sub-query's, as for a table behind an earlier answer.
    datasource: str | None = None


class SubQuerySummary(Record):
    sub_query_id: str
    datasource: str
    request_id: str
    uri: str
    row_count: int
    truncated: bool
    bytes: int
    content_hash: str
    seconds: float
    schema_version: str | None = None
    # Empty before 0.3.0.
    tables: list[TableRead] = []


class Manifest(Record):
    """What a request published."""

    format_version: int = FORMAT_VERSION
    request_id: str
    tenant_id: str | None = None
    plan: str | None = None
    created_at: datetime | None = None
    parameters: dict[str, Any] = {}
    # Who asked and with which roles, in which words, and the statement.
    user_id: str | None = None
    roles: list[str] = []
    question: str | None = None
    sql: str | None = None
    results: list[ResultSummary]
    sub_queries: list[SubQuerySummary] = []
    # The nodes that each node read. Older manifests have neither of these two.
    inputs: dict[str, list[str]] = {}
    combine_seconds: float | None = None
    warnings: list[ManifestWarning] = []


class Page(Record):
    """Consecutive rows of a result, as JSON values in the order of its columns."""

    request_id: str
    result_id: str
    columns: list[str]
    types: list[str] = []
    rows: list[list[Any]]
    offset: int
    limit: int
    total_rows: int
    next_offset: int | None
    truncated: bool = False
