"""The nodes that polars runs. A chain of them is one lazy plan."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa

from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import marked, origins_in
from nl2sql_assets.combine.frames.compare import compare
from nl2sql_assets.combine.frames.inputs import Input, Output
from nl2sql_assets.combine.frames.join import join
from nl2sql_assets.combine.frames.memory import Budget, memory_budget
from nl2sql_assets.combine.frames.ordered_join import spilled
from nl2sql_assets.combine.frames.union import union
from nl2sql_assets.combine.job import Settings, Step, Store
from nl2sql_assets.combine.node_files import FEW_ROWS, NodeFile
from nl2sql_assets.combine.polars_sql.query import TypesNotKnown, query
from nl2sql_assets.errors import CombineError
from nl2sql_assets.storage.artifacts.frames import frame_batches, scan_stream, to_frame
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.artifacts.row_groups import ROW_GROUP_ROWS

# polars' messages quote cell values, so only these fixed words of ours go on.
_CAUSES = (
    (
        r"overflow|`decimal\[38,0\]` to `i64`|`(i128|f64)` to `i64`",
        "a number overflowed its type. For integers beyond 64 bits, CAST the operands AS DECIMAL(38,0)",
    ),
    (
        r"conversion from|strict_cast|strptime|appropriate format",
        "a value does not fit a CAST. Correct it, or use TRY_CAST",
    ),
    (r"division by zero", "a division by zero. Divide by NULLIF(x, 0)"),
    (r"No space left|os error", "a file could not be read or written. Check the store and the scratch disk"),
    (r"parquet|thrift", "an artifact is damaged. Run the plan again"),
)


class PolarsNodes:
    def __init__(self, folder: Path, parameters: Mapping[str, object], budget: Budget | None) -> None:
        self._folder = folder
        self._parameters = parameters
        self._budget = budget
        self._nodes: dict[str, Input] = {}
        self._batch_rows = ROW_GROUP_ROWS

    def has(self, name: str) -> bool:
        return name in self._nodes

    def add_file(self, name: str, file: NodeFile) -> None:
        with _errors():
            if file.has_large_rows:
                self._batch_rows = FEW_ROWS
                scan = scan_stream(partial(_opened, file.path))
            else:
                scan = pl.scan_parquet(file.path, glob=False, hive_partitioning=False)
            self._nodes[name] = Input(name, scan, scan.collect_schema(), origins_in(file.schema))

    def run(self, step: Step, readers: list[Step], store: Store | None, warnings: list[ColumnWarning]) -> list[str]:
        """Keeps the node for its `readers`, and gives it to `store`. Returns its columns' names."""
        with _errors():
            inputs = [self._nodes[name] for name in step.inputs]
            frame, origins = _output(step, inputs, self._parameters, warnings, self._budget)
            # A lazy plan is worked out anew for each use, which would double the time with each such node.
            if sum(_uses(step.name, reader) for reader in readers) + bool(store) > 1:
                frame = spilled([frame], self._folder)
            node = self._nodes[step.name] = Input(step.name, frame, frame.collect_schema(), origins)
            if store:
                store(_batches(node, self._batch_rows))
            return node.schema.names()


@contextmanager
def polars_nodes(folder: Path, settings: Settings) -> Iterator[PolarsNodes]:
    megabytes = settings.memory_budget_mb
    if settings.memory_limit_mb:
        # polars holds several times its budget.
        within_limit = max(settings.memory_limit_mb // 4, 1)
        megabytes = min(megabytes or within_limit, within_limit)
    with memory_budget(megabytes, folder) as budget:
        yield PolarsNodes(folder, settings.parameters, budget)


def bind(step: Step, schemas: Mapping[str, pa.Schema], settings: Settings) -> pa.Schema | None:
    inputs = []
    for name in step.inputs:
        empty = to_frame(schemas[name].empty_table())
        inputs.append(Input(name, empty.lazy(), empty.schema, origins_in(schemas[name]), has_rows=False))
    with _errors():
        try:
            frame, origins = _output(step, inputs, settings.parameters, [], None)
        except TypesNotKnown:
            return None
        batch = next(_batches(Input(step.name, frame, frame.collect_schema(), origins)))
    return pa.schema(field.with_type(from_arrow(batch[field.name]).type) for field in batch.schema)


def _output(
    step: Step,
    inputs: list[Input],
    parameters: Mapping[str, object],
    warnings: list[ColumnWarning],
    budget: Budget | None,
) -> Output:
    node = step.node
    if node.join:
        return join(node.join, inputs[0], inputs[1], warnings, budget)
    if node.compare:
        return compare(node.compare, inputs[0], inputs[1], warnings, budget)
    if node.union:
        return union(inputs, warnings)
    return query(node.sql or "", inputs, parameters, warnings)


def _uses(name: str, reader: Step) -> int:
    """How often the reader names the node. Too high a count only costs a spill."""
    if reader.node.sql is None:
        return reader.inputs.count(name)
    return len(re.findall(rf"\b{name}\b(?!\"?\.)", reader.node.sql))


def _batches(node: Input, rows: int = ROW_GROUP_ROWS) -> Iterator[pa.RecordBatch]:
    for batch in frame_batches(node.frame, rows):
        schema = pa.schema(marked(field, node.origins.get(field.name)) for field in batch.schema)
        yield pa.RecordBatch.from_arrays(batch.columns, schema=schema) if any(node.origins.values()) else batch


@contextmanager
def _opened(path: Path) -> Iterator[ParquetReader]:
    with path.open("rb") as stream:
        yield ParquetReader(stream, path.name)


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        unknown = f"polars raised {type(error).__name__}. Try the node on its inputs in polars to see the values"
        cause = next((words for pattern, words in _CAUSES if re.search(pattern, str(error))), unknown)
        raise CombineError(f"it, or a node that it reads, failed: {cause}.") from None
