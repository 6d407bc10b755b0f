"""Peak memory of combines over 6 million TPC-H lineitem rows, with and without results.memory_budget_mb.

Each figure is a whole `nl2sql-assets run`, whose sub-queries stream the generated Parquet file.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import lineitem
from benchmarks.measure import ROOT, measure, print_table
from tests.support.projects import COMMAND, write_project

BUDGET_MB = 200
KEYS = ["l_orderkey", "l_linenumber"]
NODES = {
    "sort": {"sql": "SELECT * FROM a ORDER BY l_comment, l_orderkey, l_linenumber"},
    "group by": {"sql": "SELECT l_comment, count(*) AS n, min(l_shipdate) AS first FROM a GROUP BY l_comment"},
    "join": {"join": {"left": "a", "right": "b", "keys": KEYS}},
    "compare": {"compare": {"left": "a", "right": "b", "keys": KEYS}},
    "union": {"union": ["a", "b"]},
}


class ParquetFile:
    def __init__(self, path):
        self.path = path

    def execute_batches(self, sql, parameters, batch_size):
        import pyarrow.parquet as pq

        return pq.ParquetFile(self.path, pre_buffer=False).iter_batches(batch_size)


def main(folder: Path) -> None:
    source = {"adapter": "benchmarks.combining:ParquetFile", "options": {"path": str(lineitem.generated("parquet", 1))}}
    query = {"datasource": "file", "sql": "SELECT * FROM lineitem", "reuse_seconds": 3600}

    def run(combine: dict | None, budget: int | None) -> tuple[list[object], str]:
        plan = {"sub_queries": {"a": query, "b": query}, "combine": combine}
        write_project(folder, {"p": plan}, datasources={"file": source}, results={"memory_budget_mb": budget})
        done = measure(
            COMMAND, "--project", folder, "run", "p", "--tenant", "acme", "--json", env={"PYTHONPATH": str(ROOT)}
        )
        return [round(done.peak_mb), done.seconds], json.loads(done.stdout)["manifest"]["results"][-1]["row_count"]

    run(None, None)
    rows = []
    for name in sys.argv[1:] or NODES:
        (free, count), (bounded, bounded_count) = (run({"out": NODES[name]}, budget) for budget in (None, BUDGET_MB))
        assert count == bounded_count
        rows.append([name, *free, *bounded])
    header = ["Node", "Peak MB", "Seconds", f"Peak MB, budget {BUDGET_MB}", f"Seconds, budget {BUDGET_MB}"]
    print_table("Combines over 6 million rows", header, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
