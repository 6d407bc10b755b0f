"""Pages and CSV export of 6 million TPC-H lineitem rows, beside nl2sql-engine, and memory at ten times the rows.

Each tool reads a file that it wrote itself, through its own ResultReader. A page is 100 rows, as JSON; the
median of 201 counts, and of 3 exports. "New reader" is the first page with nothing kept from an earlier one.
Memory is that of the whole command.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import lineitem
from benchmarks.measure import PEER_SCRIPTS, PEERS, measure, print_table
from tests.support.projects import COMMAND, write_project


def speed(work: Path) -> None:
    figures = {}
    for name, python, tool in (
        ("nl2sql-assets", sys.executable, "ours"),
        ("nl2sql-engine", PEERS / "python", "engine"),
    ):
        command = python, PEER_SCRIPTS / "read.py", tool, work / tool
        measure(*command, lineitem.generated("parquet", 1))
        figures[name] = json.loads(measure(*command).stdout)
    ratios = [theirs / ours for ours, theirs in zip(*figures.values(), strict=True)]
    print_table(
        "Reading 6 million rows",
        ["Tool", "First page, ms", "Middle page, ms", "Last page, ms", "New reader, ms", "CSV export, s"],
        [*([name, *values] for name, values in figures.items()), ["Times as fast", *ratios]],
    )


def memory(work: Path) -> None:
    sql = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT :rows)
             SELECT i, i / 7.0 AS ratio, hex(randomblob(20)) AS label FROM n"""
    plan = {"parameters": {"rows": 0}, "sub_queries": {"rows": {"datasource": "db", "sql": sql}}}
    command = COMMAND, "--project", write_project(work, {"p": plan}, datasources={"db": {"url": "sqlite://"}})
    peaks = {"run": [], "results export": []}
    for rows in (500_000, 5_000_000):
        peaks["run"].append(
            measure(*command, "run", "p", "--tenant", "acme", "--request-id", rows, "--param", f"rows={rows}").peak_mb
        )
        peaks["results export"].append(
            measure(*command, "results", "export", rows, "rows", "--tenant", "acme", "-o", os.devnull).peak_mb
        )
    print_table(
        "Peak memory in MB, from SQLite",
        ["Command", "500,000 rows", "5 million rows", "Ratio"],
        [[name, round(few), round(many), many / few] for name, (few, many) in peaks.items()],
    )


if __name__ == "__main__":
    for part in (speed, memory):
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
