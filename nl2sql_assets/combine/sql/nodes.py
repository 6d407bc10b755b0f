"""The `sql` nodes of one database, and the files that they read."""

from collections.abc import Sequence

import duckdb

from nl2sql_assets.columns.from_duckdb import result_batches
from nl2sql_assets.columns.names import ColumnWarning, unique_names
from nl2sql_assets.combine.job import Settings, Step, Store
from nl2sql_assets.combine.node_files import NodeFile, batch_rows
from nl2sql_assets.combine.sql.database import Database
from nl2sql_assets.combine.sql.failures import FAILURES, in_our_words
from nl2sql_assets.combine.sql.marks import Marks, lasting_marks
from nl2sql_assets.combine.sql.query import Query
from nl2sql_assets.combine.sql.views import create_view, distinct_in_any_case, parquet_scan
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import quoted


class SqlNodes:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._connection = database.connection
        self._settings = settings
        self._marks: dict[str, Marks] = {}
        self._files: list[NodeFile] = []

    def names(self) -> set[str]:
        return set(self._marks)

    def add_file(self, name: str, file: NodeFile) -> None:
        try:
            create_view(self._connection, name, file.schema, parquet_scan(file.path))
        except FAILURES as error:
            raise in_our_words(error) from None
        self._files.append(file)
        self._marks[name] = lasting_marks(file.schema)

    def run(self, step: Step, store: Store | None, warnings: list[ColumnWarning], *, keep: bool = False) -> list[str]:
        """Gives the rows to `store`, and with `keep` makes them a table for later nodes. Returns the columns' names."""
        inputs = {name: self._marks[name] for name in step.inputs}
        query = Query(self._connection, duckdb_statement(step.node.sql or ""), self._settings, inputs)

        def attempt() -> list[str]:
            bound = query.bind()
            names, renamed = unique_names(bound.names)
            relation = self._table(step.name, bound.text, names) if keep else bound.relation
            marks = query.marks(names)
            if store:
                store(result_batches(relation, names, marks, batch_rows(self._files)))
            warnings[:0] = renamed
            self._marks[step.name] = {name: marks.get(name) for name in names}
            return names

        return self._database.retried(attempt, query.learn_from, query.texts)

    def _table(self, name: str, text: str, names: Sequence[str]) -> duckdb.DuckDBPyRelation:
        columns = ", ".join(map(quoted, distinct_in_any_case(names)))
        self._connection.execute(f"CREATE OR REPLACE TEMP TABLE {quoted(name)} ({columns}) AS {text}").fetchall()
        return self._connection.sql(f"FROM {quoted(name)}")
