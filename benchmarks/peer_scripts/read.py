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
    from nl2sql_assets.storage.artifacts.models import Manifest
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


def page_ms(source, offset):
    return 1000 * seconds(lambda: source.page("r", "rows", offset).model_dump_json())


def round_of_pages(rows):
    new_reader = ResultReader(ArtifactStore(Local(Path(folder))), "acme")
    return page_ms(reader, 0), page_ms(reader, rows // 2), page_ms(reader, rows - 100), page_ms(new_reader, 0)


if source:
    ref = store.write_lazy(
        pl.scan_parquet(source[0]), {"tenant_id": "acme", "request_id": "r", "sub_query_id": "result_rows"}
    )
    summary = {"node_id": "rows", "columns": ref.columns, "row_count": ref.row_count, "content_hash": ref.content_hash}
    store.write_manifest("acme", "r", Manifest(request_id="r", results=[summary]))
else:
    rows = reader.manifest("r").results[0].row_count
    pages = map(statistics.median, zip(*(round_of_pages(rows) for _ in range(201)), strict=True))
    export = statistics.median(seconds(lambda: sum(map(len, reader.csv("r", "rows")))) for _ in range(3))
    print(json.dumps([*pages, export]))
