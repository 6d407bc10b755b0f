"""With nl2sql-engine: print a request as its reader sees it, and publish the same rows as a request of its own.

Arguments: the results folder, the tenant, the request and result to read, and the new request's id.
"""

import json
import sys
from pathlib import Path

from nl2sql.execution.artifacts.results import ResultManifest, ResultReader, ResultSummary
from nl2sql.execution.artifacts.store import ArtifactStore
from nl2sql.storage.local import LocalResults

folder, tenant_id, request_id, result_id, new_id = sys.argv[1:]
store = ArtifactStore(LocalResults(Path(folder)))
reader = ResultReader(store, tenant_id)
page = reader.page(request_id, result_id, offset=20_000, limit=100)
lines = sum(chunk.count(b"\n") for chunk in reader.csv(request_id, result_id))

frame = store.scan_result(tenant_id, request_id, result_id)
ref = store.write_lazy(frame, store.run_metadata(tenant_id, new_id, f"result_{result_id}"))
summary = ResultSummary(node_id=result_id, columns=ref.columns, row_count=ref.row_count)
store.write_manifest(tenant_id, new_id, ResultManifest(request_id=new_id, results=[summary]))

print(json.dumps({"page": page.model_dump(mode="json"), "csv_lines": lines}))
