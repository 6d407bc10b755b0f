"""With nl2sql-engine: publish a result through the store that its config names, and print its own page of it.

Arguments: a folder for its project, its `storage.results` as JSON, the tenant and the request's id.
"""

import json
import sys
from decimal import Decimal
from pathlib import Path

import polars as pl
from nl2sql.execution.artifacts.results import ResultManifest, ResultReader, ResultSummary
from nl2sql.runtime import Runtime
from nl2sql.testing.config import make_config

folder, results, tenant_id, request_id = sys.argv[1:]
config = make_config(Path(folder), storage={"path": ".nl2sql", "results": json.loads(results)})
store = Runtime.from_config(config, None).artifact_store

frame = pl.LazyFrame({"id": range(50_000), "amount": [Decimal(cents) / 100 for cents in range(50_000)]})
ref = store.write_lazy(frame, store.run_metadata(tenant_id, request_id, "result_sales"))
summary = ResultSummary(node_id="sales", columns=ref.columns, row_count=ref.row_count)
store.write_manifest(tenant_id, request_id, ResultManifest(request_id=request_id, results=[summary]))

print(ResultReader(store, tenant_id).page(request_id, "sales", offset=20_000, limit=100).model_dump_json())
