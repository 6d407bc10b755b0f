"""The nodes that DuckDB runs. One that another of them reads becomes a table, so its types reach that one unchanged."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb

from nl2sql_assets.columns.names import ColumnWarning, unique_names
from nl2sql_assets.combine.duckdb_sql.database import Database, open_ahead
from nl2sql_assets.combine.duckdb_sql.failures import (
    FAILURES,
    in_duckdbs_words,
    in_our_words,
    is_out_of_memory,
)
from nl2sql_assets.combine.duckdb_sql.output import result_batches
from nl2sql_assets.combine.duckdb_sql.query import Query
from nl2sql_assets.combine.duckdb_sql.views import create_view, distinct_in_any_case, lasting_marks
from nl2sql_assets.combine.job import Settings, Step, Store, past_memory_limit
from nl2sql_assets.combine.marks import Marks, marks_handed_on
from nl2sql_assets.combine.node_files import FEW_ROWS, NodeFile
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import quoted
from nl2sql_assets.storage.artifacts.row_groups import ROW_GROUP_ROWS

_NOT_FROM_ROWS = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException)


def prepare() -> None:
    open_ahead()
    duckdb_statement("SELECT 1")


class DuckDbNodes:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._connection = database.connection
        self._settings = settings
        self._marks: dict[str, Marks] = {}
        self._batch_rows = ROW_GROUP_ROWS

    def has(self, name: str) -> bool:
        return name in self._marks

    def add_file(self, name: str, file: NodeFile) -> None:
        if file.has_large_rows:
            self._batch_rows = FEW_ROWS
        literal = "'" + str(file.path).replace("'", "''") + "'"
        try:
            create_view(self._connection, name, file.schema, f"read_parquet({literal}, hive_partitioning = false)")
        except FAILURES as error:
            raise in_our_words(error) from None
        self._marks[name] = lasting_marks(file.schema)

    def run(self, step: Step, readers: list[Step], store: Store | None, warnings: list[ColumnWarning]) -> list[str]:
        """Keeps the node for its `readers`, and gives it to `store`. Returns its columns' names."""
        statement = duckdb_statement(step.node.sql or "")
        query = Query(self._connection, statement, self._settings.parameters)
        while True:
            try:
                text, relation = _bound(query)
                names, renamed = unique_names(query.names)
                marks = marks_handed_on(statement, {name: self._marks[name] for name in step.inputs}, names)
                if readers:
                    relation = self._table(step.name, text, names)
                if store:
                    store(result_batches(relation, names, marks, self._batch_rows))
                break
            except FAILURES as error:
                self._recover(query, error)
        warnings[:0] = [*query.warnings, *renamed]
        self._marks[step.name] = {name: marks.get(name) for name in names}
        return names

    def _table(self, name: str, text: str, names: Sequence[str]) -> duckdb.DuckDBPyRelation:
        columns = ", ".join(map(quoted, distinct_in_any_case(names)))
        self._connection.execute(f"CREATE OR REPLACE TEMP TABLE {quoted(name)} ({columns}) AS {text}").fetchall()
        return self._connection.sql(f"FROM {quoted(name)}")

    def _recover(self, query: Query, error: Exception) -> None:
        """Returns if the node is worth another attempt."""
        if isinstance(error, OSError) and error.errno:
            raise error
        self._connection.abort()
        if query.learn_from(error):
            return
        if is_out_of_memory(error) and self._database.make_room():
            return
        if is_out_of_memory(error) and self._settings.memory_limit_mb:
            raise past_memory_limit(self._settings.memory_limit_mb) from None
        raise in_our_words(error, query.texts) from None


@contextmanager
def duckdb_nodes(files: Iterable[Path], folder: Path, settings: Settings) -> Iterator[DuckDbNodes]:
    with closing(Database(files, folder, settings)) as database:
        yield DuckDbNodes(database, settings)


def _bound(query: Query) -> tuple[str, duckdb.DuckDBPyRelation]:
    try:
        return query.bind()
    except FAILURES as error:
        if query.pivots_on_rows and not isinstance(error, _NOT_FROM_ROWS):
            raise
        raise in_duckdbs_words(error) from None
