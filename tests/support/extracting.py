"""One SQL sub-query into an artifact and back, without Dagster."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from nl2sql_assets import ArtifactStore, LocalResultStore
from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.sql.source import read_sql
from nl2sql_assets.storage.artifacts.models import ArtifactRef
from nl2sql_assets.streaming.batches import SourceReport

METADATA = {"tenant_id": "t", "request_id": "r", "sub_query_id": "q"}


@dataclass
class Stored:
    ref: ArtifactRef
    table: pa.Table
    notes: tuple = ()

    @property
    def values(self):
        return self.table.column(0).to_pylist()

    @property
    def rows(self):
        return list(zip(*(column.to_pylist() for column in self.table.columns), strict=True))

    @property
    def warned(self):
        return [warning.column for warning in self.ref.warnings]


def store_batches(folder, batches, types=None, report=None):
    store = ArtifactStore(LocalResultStore(folder / "results"), scratch=folder / "scratch")
    with store.writer.stage(batches, METADATA, types) as staged:
        if report:
            staged.truncated = report.truncated
            staged.warnings += report.warnings
        ref = store.writer.commit(staged)
    return Stored(ref, pq.ParquetFile(folder / "results" / ref.uri).read())


def datasource_at(folder, url, *, time_zone=None, tenant_id=None, tenant_parameters=None, **settings):
    config = DatasourceConfig(url=url, **settings)
    return Datasource("db", folder, config, tenant_id, tenant_parameters or {}, time_zone)


def columns(folder, url, sql, parameters=None, **settings):
    return SqlAlchemyAdapter(datasource_at(folder, url, **settings)).columns(sql, parameters or {})


def extract(folder, url, sql, parameters=None, *, batch_size=10_000, cap=None, types=None, **settings):
    datasource = datasource_at(folder, url, **settings)
    report = SourceReport()
    batches = read_sql(sql, parameters or {}, datasource, max_rows=cap, batch_size=batch_size, report=report)
    return store_batches(folder, batches, types, report)


def stored_files(folder):
    return [path for name in ("results", "scratch") for path in (folder / name).rglob("*") if path.is_file()]
