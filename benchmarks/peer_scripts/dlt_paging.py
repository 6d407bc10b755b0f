"""dlt's rest_api source, from a paginated API to Parquet files. Arguments: base URL, output folder. Prints the rows."""

import sys
from pathlib import Path

import dlt
import pyarrow.parquet as pq
from dlt.sources.rest_api import rest_api_source

base_url, folder = sys.argv[1], Path(sys.argv[2])
paginator = {"type": "page_number", "base_page": 1, "total_path": None, "has_more_path": "paging.hasMore"}
endpoint = {"path": "items", "data_selector": "data", "paginator": paginator}
source = rest_api_source(
    # With no nesting, a nested value stays one JSON column, as ours does, and no child table is made.
    {"client": {"base_url": base_url}, "resources": [{"name": "items", "endpoint": endpoint, "max_table_nesting": 0}]}
)
pipeline = dlt.pipeline(
    "paging",
    pipelines_dir=str(folder / "work"),
    destination=dlt.destinations.filesystem(str(folder / "out")),
    dataset_name="api",
)
pipeline.run(source, loader_file_format="parquet")
print(sum(pq.read_metadata(path).num_rows for path in (folder / "out/api/items").glob("*.parquet")))
