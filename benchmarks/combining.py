"""Peak memory of combines over 6 million TPC-H lineitem rows, with and without limits.memory_mb.

Each figure is a whole `nl2sql-assets run` with all of its processes, whose sub-queries are reused artifacts.
The arguments are the cases to run, by default all. `--scale 0.2` takes a fifth of the rows.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.measure import ROOT, print_table
from tests.support import tpch
from tests.support.projects import COMMAND, write_project

LIMIT_MB = 500
KEYS = ["l_orderkey", "l_linenumber"]
NODES = {
    "sort": {"sql": "SELECT * FROM a ORDER BY l_comment, l_orderkey, l_linenumber"},
    "group by": {"sql": "SELECT l_comment, count(*) AS n, min(l_shipdate) AS first FROM a GROUP BY l_comment"},
    "sql join": {"sql": "SELECT * FROM a JOIN b USING (l_orderkey, l_linenumber)"},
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


def resident_mb(parent: psutil.Process) -> float:
    total = 0
    with suppress(psutil.Error):
        for process in (parent, *parent.children(recursive=True)):
            total += process.memory_info().rss
    return total / 10**6


def measured_run(folder: Path) -> tuple[int, float, int]:
    """The peak of its processes together, its seconds, and the rows of its last result."""
    command = [COMMAND, "--project", folder, "run", "p", "--tenant", "acme", "--json"]
    peak, started = 0.0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as out:
        run = psutil.Popen(command, stdout=out, env={**os.environ, "PYTHONPATH": str(ROOT)})
        while run.poll() is None:
            peak = max(peak, resident_mb(run))
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        if run.returncode:
            raise subprocess.CalledProcessError(run.returncode, command)
        out.seek(0)
        return round(peak), seconds, json.load(out)["manifest"]["results"][-1]["row_count"]


def main(folder: Path, cases: list[str], scale: float) -> None:
    source = {"adapter": "benchmarks.combining:ParquetFile", "options": {"path": str(tpch.file_of("lineitem", scale))}}
    query = {"datasource": "file", "sql": "SELECT * FROM lineitem", "reuse_seconds": 3600}

    def run(combine: dict | None, limit: int | None) -> tuple[int, float, int]:
        plan = {"sub_queries": {"a": query, "b": query}, "combine": combine}
        return measured_run(
            write_project(folder, {"p": plan}, datasources={"file": source}, limits={"memory_mb": limit})
        )

    *_, input_rows = run(None, None)
    rows = []
    for name in cases:
        (*free, count), (*bounded, bounded_count) = (run({"out": NODES[name]}, limit) for limit in (None, LIMIT_MB))
        assert count == bounded_count
        rows.append([name, *free, *bounded])
    header = ["Node", "Peak MB", "Seconds", f"Peak MB, limit {LIMIT_MB}", f"Seconds, limit {LIMIT_MB}"]
    print_table(f"Combines over {input_rows:,} rows", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(NODES), metavar="CASE", help=", ".join(NODES))
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), arguments.cases, arguments.scale)
