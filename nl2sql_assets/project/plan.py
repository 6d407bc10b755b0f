"""The shape of a plan."""

from collections.abc import Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, StrictBool, model_validator

from nl2sql_assets.project.cron import Cron
from nl2sql_assets.project.document import Document, KeyPath
from nl2sql_assets.project.http_spec import HttpCall, Loop, Paginate, Rule
from nl2sql_assets.project.ids import check_version
from nl2sql_assets.project.model import BlankIsEmpty, Count, Duration, Model, Positive, listed
from nl2sql_assets.project.sink_spec import Sink
from nl2sql_assets.project.type_names import canonical_type_name

ADHOC = "adhoc"
# The name of a statement's result.
ANSWER = "answer"


def _key_pairs(keys: object) -> object:
    keys = listed(keys)
    if isinstance(keys, list) and all(isinstance(key, str) for key in keys):
        keys = {key: key for key in keys}
    if not keys or not isinstance(keys, dict):
        raise ValueError("must be a list of shared column names, or a map of left name to right name.")
    return keys


def _not_polars(dialect: object) -> object:
    if dialect == "polars":
        raise ValueError(
            "all combines are now in DuckDB's SQL. Remove this key, and check its sql nodes against CHANGELOG.md."
        )
    return dialect


Keys = Annotated[dict[str, str], BeforeValidator(_key_pairs, json_schema_input_type=list[str] | dict[str, str] | str)]
JoinKind = Literal["inner", "left", "right", "full", "semi", "anti"]


class InputColumn(NamedTuple):
    node_id: str
    column: str

    def __str__(self) -> str:
        return f"{self.node_id}.{self.column}"


def _check_input(written: str) -> str:
    node_id, _, column = written.partition(".")
    if not node_id or not column:
        raise ValueError("must name a sub-query and its column, such as tickets.customer_id.")
    return written


class Incremental(Model):
    """Each request starts from the highest value that the tenant's earlier ones published."""

    parameter: str
    """The parameter that gets the value. Its default holds until there is one."""
    column: str
    """The sub-query's column whose highest value is kept."""
    lookback: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """How far before the watermark rows are read again: seconds for dates and times, else a number.

    Default: 10 minutes for times, a day for dates, and 0 for numbers.
    """


class SubQuery(Model):
    """One read of one datasource, stored as one artifact."""

    datasource: str
    description: str | None = None
    sql: str | None = None
    """One read-only statement. :name binds a parameter."""
    inputs: Annotated[dict[str, Annotated[str, AfterValidator(_check_input)]], BlankIsEmpty] = {}
    """Lists of other sub-queries' values: {ids: tickets.customer_id} is :ids in SQL, and ids in a template."""
    incremental: Incremental | None = None
    shared: StrictBool = False
    """Every tenant may see its rows, so it need not use tenant_id, a fixed parameter or an input."""
    http: HttpCall | None = None
    loop: Loop | None = None
    paginate: Paginate | None = None
    case: list[Rule] = []
    """Rules tried in order after each response; the first match wins."""
    max_pages: Positive = 10_000
    """Calls per loop item."""
    max_rows: Count | None = None
    """Reading stops here, or at the datasource's cap if that is lower."""
    allow_truncated: StrictBool = False
    """Combines, inputs and sinks may use its rows though a cap that it did not set has cut them short."""
    types: Annotated[dict[str, Annotated[str, AfterValidator(canonical_type_name)]], BlankIsEmpty] = {}
    """Column types to enforce: int, float, decimal(p,s), text, bool, date, timestamp, timestamptz."""
    schema_version: Annotated[str, AfterValidator(check_version)] | None = None
    retries: Count = 0
    """Further attempts after a lost connection."""
    reuse_seconds: Duration | Literal[0] | None = None
    """Borrow an equal artifact of this tenant that is younger than this."""
    sink: Sink | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.sql is None) == (self.http is None):
            raise ValueError("give exactly one of sql and http.")
        http_keys = {"loop", "paginate", "case", "max_pages"} & self.model_fields_set
        if self.sql is not None and http_keys:
            raise ValueError(f"{min(http_keys)} applies only to an http sub-query. Remove it.")
        if self.http is not None and self.reuse_seconds:
            raise ValueError("reuse_seconds applies only to a sql sub-query. Remove it.")
        return self

    def input_columns(self) -> dict[str, InputColumn]:
        return {name: InputColumn(*written.split(".", 1)) for name, written in self.inputs.items()}


class KeyedPair(Model):
    """Two nodes whose rows are matched by key."""

    left: str
    right: str
    keys: Keys
    """Shared column names, or a map of left name to right name."""


class Compare(KeyedPair):
    """The rows that differ between two nodes."""


class Join(KeyedPair):
    """Rows of two nodes whose keys are equal."""

    how: JoinKind = "inner"
    cardinality: Literal["1:1", "1:m", "m:1"] | None = Field(None, alias="validate")
    """Fail unless the keys are unique on each side marked 1."""


class CombineNode(Model):
    """Exactly one of join, union, compare and sql."""

    description: str | None = None
    join: Join | None = None
    union: Annotated[list[str], Field(min_length=1)] | None = None
    """Nodes to stack, columns by name."""
    compare: Compare | None = None
    sql: str | None = None
    """A SELECT over other nodes, in DuckDB's SQL."""
    sink: Sink | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if sum(kind is not None for kind in (self.join, self.union, self.compare, self.sql)) != 1:
            raise ValueError("give exactly one of join, union, compare and sql.")
        return self


class Plan(Model):
    """An nl2sql-assets plan: one statement, or sub-queries and the nodes that combine them."""

    description: str | None = None
    schedule: Cron | None = None
    """When to run one request per tenant, in UTC."""
    tenants: list[str] | None = None
    """The tenants that may run it. Default: all."""
    dialect: Annotated[Literal["duckdb"] | None, BeforeValidator(_not_polars)] = None
    """Changes nothing: all combine nodes are in DuckDB's SQL."""
    parameters: Annotated[dict[str, Any], BlankIsEmpty] = {}
    """Defaults. A default's type is the type that a given value is read as."""
    sql: str | None = None
    """One statement in DuckDB's SQL, over tables named as datasource.table. In place of sub_queries and combine."""
    sink: Sink | None = None
    """Also write the statement's answer to a table."""
    sub_queries: Annotated[dict[str, SubQuery], Field(min_length=1)] = {}
    combine: Annotated[dict[str, CombineNode], BlankIsEmpty] = {}

    _name: str | None = PrivateAttr()
    _document: Document = PrivateAttr()
    _inputs: dict[str, list[str]] = PrivateAttr()
    _table_paths: list[tuple[str, ...]] = PrivateAttr([])

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.sql is None) != bool(self.sub_queries) or (self.sql is not None and self.combine):
            raise ValueError("give either sql, or sub_queries and any combine.")
        if self.sink and self.sql is None:
            raise ValueError("sink stands here only beside sql. Move it to its node.")
        return self

    @property
    def is_statement(self) -> bool:
        """It has nodes only once it is split."""
        return self.sql is not None

    @property
    def fans_out(self) -> bool:
        """Whether its sub-queries are known only once it is admitted."""
        return self.is_adhoc or self.is_statement

    @property
    def table_paths(self) -> list[tuple[str, ...]]:
        """A statement's tables, as it names them. A saved one has those of its views in their place."""
        return self._table_paths

    @property
    def name(self) -> str:
        return self._name or ADHOC

    @property
    def is_adhoc(self) -> bool:
        return self._name is None

    @property
    def document(self) -> Document:
        return self._document

    def node_ids(self) -> list[str]:
        return [*self.sub_queries, *self.combine]

    def inputs(self, node_id: str) -> list[str]:
        return self._inputs.get(node_id, [])

    def inputs_by_node(self) -> dict[str, list[str]]:
        return {node_id: self.inputs(node_id) for node_id in self.node_ids()}

    def sub_query_order(self) -> list[str]:
        """Each comes after those that it takes inputs from."""
        graph: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(self.sub_queries, ()))
        for node_id in self.sub_queries:
            graph.add(node_id, *self.inputs(node_id))
        return list(graph.static_order())

    def incrementals(self) -> dict[str, Incremental]:
        """By sub-query."""
        return {node_id: query.incremental for node_id, query in self.sub_queries.items() if query.incremental}

    def combine_order(self) -> list[str]:
        return [node for node in TopologicalSorter(self._inputs).static_order() if node in self.combine]

    def terminals(self) -> list[str]:
        read = {name for inputs in self._inputs.values() for name in inputs}
        return [node for node in self.node_ids() if node not in read]

    def upstream_sub_queries(self, node_id: str) -> set[str]:
        return upstream_nodes(node_id, self._inputs) & set(self.sub_queries)

    def datasources(self) -> list[str]:
        """The names of those that it reads or writes."""
        read = [query.datasource for query in self.sub_queries.values()]
        read += [] if self.is_adhoc else [path[0] for path in self._table_paths]
        return list(dict.fromkeys([*read, *(sink.datasource for _, sink in self.sinks())]))

    def sinks(self) -> Iterator[tuple[KeyPath, Sink]]:
        for name, query in self.sub_queries.items():
            if query.sink:
                yield ("sub_queries", name, "sink"), query.sink
            for index, rule in enumerate(query.case):
                for position, action in enumerate(rule.then):
                    if action.sink:
                        yield ("sub_queries", name, "case", index, "then", position, "sink"), action.sink
        if self.sink:
            yield ("sink",), self.sink
            return
        for name, node in self.combine.items():
            if node.sink:
                yield ("combine", name, "sink"), node.sink

    def page_sinks_of(self, node_id: str) -> list[Sink]:
        """Those in a sub-query's rules."""
        return [sink for at, sink in self.sinks() if at[:3] == ("sub_queries", node_id, "case")]

    def node_sinks(self) -> dict[str, Sink]:
        """By node, those that are written when the request is published."""
        return {node_id: node.sink for node_id, node in (self.sub_queries | self.combine).items() if node.sink}


def upstream_nodes(node_id: str, inputs: Mapping[str, list[str]]) -> set[str]:
    """The node itself, and all that went into it."""
    reached, pending = {node_id}, [node_id]
    while pending:
        new = set(inputs.get(pending.pop(), [])) - reached
        reached |= new
        pending += new
    return reached
