"""In the worker: a plan's combine nodes, in order, on one DuckDB database.

A `sql` node hands its rows to another as a table, so that its types arrive unchanged. All else goes by Parquet file.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.inputs import Input
from nl2sql_assets.combine.job import Combined, Settings, Step, Store, failures_of
from nl2sql_assets.combine.joins import Joined, compare, join, union
from nl2sql_assets.combine.matching import Matching
from nl2sql_assets.combine.node_files import batch_rows, node_file, write_rows
from nl2sql_assets.combine.sql.binding import bind as bind_sql
from nl2sql_assets.combine.sql.database import Database, open_ahead
from nl2sql_assets.combine.sql.failures import FAILURES
from nl2sql_assets.combine.sql.nodes import SqlNodes
from nl2sql_assets.project.config import Limits
from nl2sql_assets.project.split import JoinTest
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.storage.artifacts.sizes import refuse_large_cells
from nl2sql_assets.stores.guard import store_error


def prepare() -> None:
    open_ahead()
    duckdb_statement("SELECT 1")


def run(
    steps: list[Step], settings: Settings, files: Mapping[str, Path], folder: Path, tests: Sequence[JoinTest] = ()
) -> Combined:
    with closing(Database(files.values(), folder, settings)) as database:
        graph = _Graph(database, settings, files, folder)
        try:
            for step in steps:
                with failures_of(step):
                    graph.run(step, [other for other in steps if step.name in other.inputs])
        except OSError as error:
            raise store_error("use the scratch folder", error) from None
        for test in tests:
            # Advice is no reason to fail.
            with suppress(*FAILURES):
                if database.connection.execute(test.sql).fetchall() == [(True,)]:
                    graph.combined.warnings[steps[-1].name].append(ColumnWarning(**test.advice.model_dump()))
        return graph.combined


def bind(steps: list[Step], settings: Settings, known: Mapping[str, pa.Schema]) -> dict[str, pa.Schema]:
    schemas = dict(known)
    for step in steps:
        if schemas.keys() >= set(step.inputs):
            with failures_of(step):
                schema = _bound(step, schemas, settings)
            if schema is not None:
                schemas[step.name] = schema
    return {name: schema for name, schema in schemas.items() if name not in known}


def _bound(step: Step, schemas: Mapping[str, pa.Schema], settings: Settings) -> pa.Schema | None:
    if step.node.sql is not None:
        return bind_sql(step, schemas, settings)
    inputs, matching = [Input(name, schemas[name]) for name in step.inputs], Matching(settings.time_zone, [])
    return union(inputs, matching)[0] if step.node.union else _joined(step, inputs, matching).schema


def _joined(step: Step, inputs: list[Input], matching: Matching) -> Joined:
    if step.node.join:
        return join(step.node.join, inputs[0], inputs[1], matching)
    assert step.node.compare is not None
    return compare(step.node.compare, inputs[0], inputs[1], matching)


class _Graph:
    def __init__(self, database: Database, settings: Settings, files: Mapping[str, Path], folder: Path) -> None:
        self._database = database
        self._settings = settings
        self._files = dict(files)
        self._folder = folder
        self._sql_nodes = SqlNodes(database, settings)
        self.combined = Combined()

    def run(self, step: Step, readers: list[Step]) -> None:
        warnings = self.combined.warnings[step.name] = []

        def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
            refuse_large_cells(batch, Limits.model_construct(cell_mb=self._settings.cell_limit_mb))
            return batch

        def store(batches: Iterable[pa.RecordBatch]) -> None:
            self._files[step.name], of_types = write_rows(map(checked, batches), self._folder)
            warnings.extend(of_types)

        if step.node.sql is None:
            columns = self._run_on_files(step, store, warnings)
        else:
            for name in set(step.inputs) - self._sql_nodes.names():
                self._sql_nodes.add_file(name, node_file(name, self._files[name]))
            are_sql = [reader.node.sql is not None for reader in readers]
            needs_file = not readers or not all(are_sql)
            columns = self._sql_nodes.run(step, store if needs_file else None, warnings, keep=any(are_sql))
        self.combined.columns[step.name] = columns
        if not readers:
            self.combined.results[step.name] = self._files[step.name]

    def _run_on_files(self, step: Step, store: Store, warnings: list[ColumnWarning]) -> list[str]:
        files = [node_file(name, self._files[name]) for name in step.inputs]
        inputs = [Input(name, file.schema, file.path) for name, file in zip(step.inputs, files, strict=True)]
        matching = Matching(self._settings.time_zone, warnings)
        if step.node.union:
            schema, batches = union(inputs, matching)
            store(batches)
            return list(schema.names)
        joined, connection = _joined(step, inputs, matching), self._database.connection
        sql = self._database.retried(lambda: joined.sql(connection, self._folder))
        self._database.retried(lambda: store(joined.batches(connection.sql(sql), batch_rows(files))))
        return list(joined.schema.names)
