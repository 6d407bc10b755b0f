"""A plan's combine nodes over given rows, without Dagster."""

from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from nl2sql_assets import LocalResultStore
from nl2sql_assets.columns.names import type_name
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.run import run_combine
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.storage.artifacts.files import StoredFiles
from tests.support.extracting import Stored, store_batches


@dataclass
class Result:
    table: pa.Table
    notes: list
    values = Stored.values
    rows = Stored.rows

    @property
    def types(self):
        return [type_name(kind) for kind in self.table.schema.types]


def plan_of(nodes, inputs):
    sub_queries = {name: {"datasource": "db", "sql": "SELECT 1"} for name in inputs}
    return parse_plan(dump_yaml({"sub_queries": sub_queries, "combine": nodes}).encode())


def artifacts_of(folder, inputs):
    """Each input is an Arrow table, or what makes a polars frame."""
    artifacts = {}
    for name, rows in inputs.items():
        table = rows if isinstance(rows, pa.Table) else pl.DataFrame(rows).to_arrow()
        ref = store_batches(folder / name, [table]).ref
        artifacts[name] = ref.model_copy(update={"uri": f"{name}/results/{ref.uri}"})
    return artifacts


def combine(folder, nodes, inputs, *, parameters=None, store=LocalResultStore, **settings):
    plan, artifacts = plan_of(nodes, inputs), artifacts_of(folder, inputs)
    (folder / "combine").mkdir(parents=True)
    files = StoredFiles(store(folder), None)
    return run_combine(plan, files, artifacts, folder / "combine", Settings(parameters or {}, **settings))


def result_of(combined, node="out"):
    with pq.ParquetFile(combined.results[node]) as file:
        return Result(file.read(), combined.warnings[node])
