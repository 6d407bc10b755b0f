"""What a watermark remembers, and what its requests cost, when a million rows share one timestamp."""

import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.large_cells import peak_mb
from benchmarks.measure import print_table
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.storage.state.watermarks import Watermarks
from tests.support.projects import write_project

ROWS = 1_000_000
_ADD = """
    WITH RECURSIVE numbers (n) AS (SELECT ? UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
    INSERT INTO changes SELECT n, 'row ' || n, '2025-01-01 00:00:00' FROM numbers
"""


def main(folder: Path) -> None:
    query = {
        "datasource": "db",
        "sql": "SELECT * FROM changes WHERE at > :since",
        "incremental": {"parameter": "since", "column": "at"},
    }
    plan = {"parameters": {"since": "2020-01-01"}, "sub_queries": {"new": query}}
    write_project(folder, {"p": plan}, datasources={"db": {"url": "sqlite:///source.db"}})
    table = []
    with closing(sqlite3.connect(folder / "source.db", isolation_level=None)) as source:
        source.execute("CREATE TABLE changes (id integer, note text, at datetime)")
        for first, last in ((1, ROWS), (ROWS + 1, ROWS + 10)):
            source.execute(_ADD, [first, last])
            started = time.perf_counter()
            peak = peak_mb(folder, "run", "p", "--request-id", f"r{first}")
            seconds = time.perf_counter() - started
            workspace = open_workspace(folder)
            delivered = workspace.reader("acme").manifest(f"r{first}").results[0].row_count
            assert delivered == last - first + 1
            remembered = len(Watermarks(workspace.state, "acme").of_plan("p")["since"].delivered)
            table.append([last, delivered, seconds, peak, remembered / 10**6])
    print_table("One timestamp", ["Rows read", "Delivered", "Seconds", "Peak MB", "Remembered MB"], table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
