"""TPC-H's 22 queries as combines, beside bare DuckDB on the same Parquet files.

Ours is the whole combine of a warm process: the worker, a fresh database, the query and the stored result.
Bare DuckDB keeps one connection and fetches an Arrow table. The one argument is the scale, 1 unless it is given.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pytest import approx

from benchmarks.measure import print_table
from nl2sql_assets import ArtifactRef, ArtifactStore, LocalResultStore
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.run import run_combine
from nl2sql_assets.project.plan import Plan
from tests.support import tpch
from tests.support.combining import plan_of

ROUNDS = 3
# What a request over HTTP gets.
SETTINGS = Settings({}, memory_limit_mb=2000)


def stored_tables(store: ArtifactStore, scale: float) -> dict[str, ArtifactRef]:
    artifacts = {}
    for table in tpch.SCHEMA:
        batches = pq.ParquetFile(tpch.file_of(table, scale)).iter_batches()
        with store.writer.stage(batches, {"tenant_id": "t", "request_id": "r", "sub_query_id": table}) as staged:
            artifacts[table] = store.writer.commit(staged)
    return artifacts


def ours(store: ArtifactStore, artifacts: dict[str, ArtifactRef], plan: Plan) -> pa.Table:
    with store.files.scratch_folder("t", "r") as folder:
        return pq.ParquetFile(run_combine(plan, store.files, artifacts, folder, SETTINGS).results["out"]).read()


def timed(query: Callable[[], pa.Table]) -> tuple[float, pa.Table]:
    started = time.perf_counter()
    rows = query()
    return time.perf_counter() - started, rows


def main(folder: Path, scale: float) -> None:
    store = ArtifactStore(LocalResultStore(folder / "results"), scratch=folder / "scratch")
    artifacts = stored_tables(store, scale)
    bare = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table, artifact in artifacts.items():
        bare.read_parquet(str(folder / "results" / artifact.uri)).create_view(table)

    rows = []
    for number, sql in tpch.QUERIES.items():
        plan = plan_of({"out": {"sql": sql}}, artifacts)
        our_times, bare_times = [], []
        for _ in range(ROUNDS):
            our_seconds, our_rows = timed(partial(ours, store, artifacts, plan))
            bare_seconds, bare_rows = timed(lambda sql=sql: bare.sql(sql).to_arrow_table())
            our_times.append(our_seconds)
            bare_times.append(bare_seconds)
        assert our_rows.column(0).to_pylist() == approx(bare_rows.column(0).to_pylist()), f"Q{number} differs"
        rows.append([f"Q{number}", min(our_times), min(bare_times)])
    rows.append(["All", sum(row[1] for row in rows), sum(row[2] for row in rows)])
    title = f"TPC-H at scale {scale:g}, seconds, the best of {ROUNDS}"
    print_table(title, ["Query", "Ours", "Bare DuckDB", "Ratio"], [[*row, row[1] / row[2]] for row in rows])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 1)
