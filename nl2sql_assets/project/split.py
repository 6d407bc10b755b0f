"""A statement as it was split: ordinary sub-queries, and the SQL that combines them. Its request records it."""

from nl2sql_assets.project.model import Model
from nl2sql_assets.project.plan import ANSWER, CombineNode, Plan, SubQuery

# The name of a sub-query's one input.
KEYS = "nl2sql_keys"


class TableQuery(SubQuery):
    """A sub-query that the planner wrote."""

    # As the statement names them.
    tables: list[str]
    # The table's name for each column that has another here.
    columns: dict[str, str] = {}
    # What runs if there are more keys than `most_keys`. It reads more rows, and gives the same answer.
    sql_without_keys: str | None = None
    most_keys: int = 0

    @property
    def subject(self) -> str:
        return f"Table{'s' * (len(self.tables) > 1)} {' and '.join(self.tables)}"

    def without_keys(self) -> "TableQuery":
        return self.model_copy(update={"sql": self.sql_without_keys, "inputs": {}})


class Split(Model):
    sub_queries: dict[str, TableQuery]
    sql: str

    def encoded(self) -> str:
        return self.model_dump_json(exclude_unset=True)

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
