"""Publishes TPC-H lineitem, or times pages and a CSV export of it, with nl2sql-assets or with nl2sql-engine.

Arguments: ours or engine, the results folder, and then a Parquet file to publish or nothing to measure.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import polars as pl

tool, folder, *source = sys.argv[1:]
if tool == "ours":
    from nl2sql_assets import ArtifactStore, ResultReader
    from nl2sql_assets import LocalResultStore as Local
    from nl2sql_assets.artifacts.models import Manifest
else:
    from nl2sql.execution.artifacts.results import ResultManifest as Manifest
    from nl2sql.execution.artifacts.results import ResultReader
    from nl2sql.execution.artifacts.store import ArtifactStore
    from nl2sql.storage.local import LocalResults as Local

store = ArtifactStore(Local(Path(folder)))
reader = ResultReader(store, "acme")


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def page_ms(offset):
    return 1000 * statistics.median(
        seconds(lambda: reader.page("r", "rows", offset).model_dump_json()) for _ in range(41)
    )


if source:
    ref = store.write_lazy(
        pl.scan_parquet(source[0]), {"tenant_id": "acme", "request_id": "r", "sub_query_id": "result_rows"}
    )
    summary = {"node_id": "rows", "columns": ref.columns, "row_count": ref.row_count}
    store.write_manifest("acme", "r", Manifest(request_id="r", results=[summary]))
else:
    rows = reader.manifest("r").results[0].row_count
    export = statistics.median(seconds(lambda: sum(map(len, reader.csv("r", "rows")))) for _ in range(3))
    print(json.dumps({"first": page_ms(0), "middle": page_ms(rows // 2), "last": page_ms(rows - 100), "csv": export}))
