"""A statement as it was split: ordinary sub-queries, and the SQL that combines them. Its request records it."""

import re
from collections.abc import Sequence

from nl2sql_assets.project.model import Model
from nl2sql_assets.project.plan import ANSWER, CombineNode, Plan, SubQuery
from nl2sql_assets.project.tables import TableId

# The name of a sub-query's one input.
KEYS = "nl2sql_keys"
# The datasource of earlier answers, unless the project has one of this name.
RESULTS = "results"
# No name or value in SQL can hold a NUL.
_MARK = re.compile("\0([0-9]+)\0")


def table_mark(number: int) -> str:
    return f"\0{number}\0"


def with_tables(marked_sql: str, tables: Sequence[str]) -> str:
    return _MARK.sub(lambda mark: tables[int(mark[1])], marked_sql)


class TableScan(Model):
    """A table of a warehouse or an API, or an earlier answer."""

    id: TableId
    path: list[str]
    # What its entry hid when the statement was split.
    hidden: list[str] = []


class TableQuery(SubQuery):
    """A sub-query that the planner wrote."""

    # As the statement names them.
    tables: list[str]
    # The source's name for each column that it selects as it is.
    columns: dict[str, str] = {}
    # The part of the SQL that is left out if there are more keys than `most_keys`. The answer stays the same.
    key_test: str = ""
    most_keys: int = 0
    key_type: str | None = None
    # For a source with no guard: its tables, the SQL with a mark for each, and by column what an API is asked for.
    scans: list[TableScan] = []
    marked_sql: str | None = None
    equalities: dict[str, str] = {}

    @property
    def subject(self) -> str:
        return f"Table{'s' * (len(self.tables) > 1)} {' and '.join(self.tables)}"

    def without_keys(self) -> "TableQuery":
        texts = {key: text.replace(self.key_test, "") for key in ("sql", "marked_sql") if (text := getattr(self, key))}
        return self.model_copy(update={**texts, "inputs": {}})


class Advice(Model):
    """A warning on an answer that is probably not what was meant."""

    code: str
    column: str | None = None
    message: str


class ValueTest(Model):
    """Texts that the statement compares a column with."""

    table: str
    column: str
    texts: list[str]
    # Whether the table's sub-query has rows only if the column has the text.
    is_required: bool = False
    # An enum's, or else how to sample the column.
    labels: list[str] = []
    query: TableQuery | None = None


class JoinTest(Model):
    # Over the sub-queries. It is true if the advice is due.
    sql: str
    # The sub-query that was asked by the other side's keys. If it has a row, some key met.
    taker: str | None = None
    advice: Advice


class Split(Model):
    sub_queries: dict[str, TableQuery]
    sql: str
    advice: list[Advice] = []
    value_tests: list[ValueTest] = []
    join_tests: list[JoinTest] = []

    def encoded(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def laid_over(self, statement: Plan) -> Plan:
        """The plan that runs."""
        answer = CombineNode(sql=self.sql, sink=statement.sink)
        plan = statement.model_copy(update={"sub_queries": self.sub_queries, "combine": {ANSWER: answer}})
        plan._inputs = {
            node_id: [source.node_id for source in query.input_columns().values()]
            for node_id, query in self.sub_queries.items()
        }
        plan._inputs[ANSWER] = list(self.sub_queries)
        return plan
