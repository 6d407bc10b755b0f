"""In the worker: a plan's combine nodes, in order.

polars and DuckDB hand rows to each other as Parquet files. Each is imported only for a plan that needs it.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.job import Combined, Settings, Step, Store, failures_of
from nl2sql_assets.combine.node_files import node_file, write_rows
from nl2sql_assets.stores.guard import store_error

if TYPE_CHECKING:
    from nl2sql_assets.combine.duckdb_sql.nodes import DuckDbNodes
    from nl2sql_assets.combine.polars_nodes import PolarsNodes


def prepare_polars() -> None:
    import_module("nl2sql_assets.combine.polars_nodes")


def prepare_duckdb() -> None:
    import_module("nl2sql_assets.combine.duckdb_sql.nodes").prepare()
    import_module("nl2sql_assets.combine.duckdb_sql.binding")


def run(steps: list[Step], settings: Settings, files: Mapping[str, Path], folder: Path) -> Combined:
    with ExitStack() as stack:
        try:
            return _Run(steps, settings, files, folder, stack).finish()
        except OSError as error:
            raise store_error("use the scratch folder", error) from None


def bind(steps: list[Step], settings: Settings, known: Mapping[str, pa.Schema]) -> dict[str, pa.Schema]:
    schemas = dict(known)
    for step in steps:
        if not schemas.keys() >= set(step.inputs):
            continue
        if step.runs_in_duckdb:
            from nl2sql_assets.combine.duckdb_sql.binding import bind as bind_step
        else:
            from nl2sql_assets.combine.polars_nodes import bind as bind_step
        with failures_of(step.name):
            schema = bind_step(step, schemas, settings)
        if schema is not None:
            schemas[step.name] = schema
    return {name: schema for name, schema in schemas.items() if name not in known}


class _Run:
    def __init__(
        self, steps: list[Step], settings: Settings, files: Mapping[str, Path], folder: Path, stack: ExitStack
    ) -> None:
        self._steps = steps
        self._settings = settings
        self._files = dict(files)
        self._folder = folder
        self._stack = stack
        self._combined = Combined()

    def finish(self) -> Combined:
        for step in self._steps:
            with failures_of(step.name):
                self._run(step)
        return self._combined

    def _run(self, step: Step) -> None:
        engine = self._duckdb if step.runs_in_duckdb else self._polars
        for name in step.inputs:
            if not engine.has(name):
                engine.add_file(name, node_file(name, self._files[name]))
        readers = [other for other in self._steps if step.name in other.inputs]
        own_readers = [reader for reader in readers if reader.runs_in_duckdb == step.runs_in_duckdb]
        warnings = self._combined.warnings[step.name] = []
        needs_file = not readers or own_readers != readers
        store = self._storer(step.name, warnings) if needs_file else None
        self._combined.columns[step.name] = engine.run(step, own_readers, store, warnings)
        if not readers:
            self._combined.results[step.name] = self._files[step.name]

    def _storer(self, name: str, warnings: list[ColumnWarning]) -> Store:
        def store(batches: Iterable[pa.RecordBatch]) -> None:
            self._files[name], of_types = write_rows(batches, self._folder)
            warnings.extend(of_types)

        return store

    @cached_property
    def _polars(self) -> "PolarsNodes":
        from nl2sql_assets.combine.polars_nodes import polars_nodes

        return self._stack.enter_context(polars_nodes(self._folder, self._settings))

    @cached_property
    def _duckdb(self) -> "DuckDbNodes":
        from nl2sql_assets.combine.duckdb_sql.nodes import duckdb_nodes

        return self._stack.enter_context(duckdb_nodes(self._files.values(), self._folder, self._settings))
