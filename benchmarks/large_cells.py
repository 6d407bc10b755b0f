"""Peak memory for rows with a 100 kB cell each: a run, a page and a CSV export, through the installed command.

A peak is the highest sum of the resident memory of the command and all its child processes, sampled every 10 ms.
The cells are distinct, so no dictionary shrinks them. Each database is also read with `fast_path: false`, and with
many small rows first, which a reader may take for the size of all. It fails if a peak is over the limit.
`python -m benchmarks.large_cells ROWS` tries another size.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from benchmarks.measure import print_table
from tests.support.projects import COMMAND, write_project
from tests.support.servers import MariaDb, Postgres

ROWS = 10_000
CELL_BYTES = 100_000
SMALL_ROWS = 50_500
LIMIT_MB = 600
# Each database makes the cells as it sends them: a row's number, padded to 20 characters and repeated.
_REPEATS = CELL_BYTES // 20
_LENGTH = f"CASE WHEN id > 0 THEN {_REPEATS} ELSE 1 END"
_SQLITE_NUMBERS = "WITH RECURSIVE n(id) AS (SELECT 1 - {small} UNION ALL SELECT id + 1 FROM n WHERE id < {rows})"
_SQLITE_CELL = f"replace(printf('%.*c', {_LENGTH}, 'x'), 'x', printf('%020d', id))"
_CELL = f"repeat(lpad(concat(id), 20, '0'), {_LENGTH})"
QUERIES = {
    "SQLite": f"{_SQLITE_NUMBERS} SELECT id, {_SQLITE_CELL} AS cell FROM n",
    "PostgreSQL": f"SELECT id, {_CELL} AS cell FROM generate_series(1 - {{small}}, {{rows}}) id",
    "MariaDB": f"SELECT id, {_CELL} AS cell FROM (SELECT CAST(seq AS INT) - {{small}} AS id FROM seq_1_to_{{all}}) n",
}


def peak_mb(folder: Path, *arguments: str) -> int:
    """Runs the command, which must succeed, with its output in the file `out`."""
    command = [str(COMMAND), "--project", str(folder), *arguments, "--tenant", "acme"]
    environment = {**os.environ, "DAGSTER_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    peak = 0
    with (folder / "out").open("wb") as out, (folder / "err").open("wb") as err:
        process = psutil.Popen(command, stdout=out, stderr=err, stdin=subprocess.DEVNULL, env=environment)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed: {(folder / 'err').read_text()[-2000:]}")
    return round(peak / 1e6)


def run_peak(folder: Path, url: str, sql: str, rows: int, small: int = 0, fast_path: bool = True) -> int:
    query = {"datasource": "db", "sql": sql.format(rows=rows, small=small, all=small + rows)}
    write_project(
        folder, {"large": {"sub_queries": {"cells": query}}}, datasources={"db": {"url": url, "fast_path": fast_path}}
    )
    peak = peak_mb(folder, "run", "large", "--request-id", "r1", "--json")
    assert json.loads((folder / "out").read_bytes())["computed_artifacts"]["cells"]["row_count"] == small + rows
    return peak


def peaks(url: str, sql: str, rows: int) -> list[int]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        out = folder / "out"
        run = run_peak(folder, url, sql, rows)
        after_small_rows = run_peak(folder / "small", url, sql, rows, SMALL_ROWS)
        generic = run_peak(folder / "generic", url, sql, rows, SMALL_ROWS, fast_path=False)

        middle = rows // 2
        page = peak_mb(folder, "results", "page", "r1", "cells", "--offset", str(middle), "--limit", "1000", "--json")
        assert json.loads(out.read_bytes())["rows"][0] == [middle + 1, f"{middle + 1:020}" * _REPEATS]

        export = peak_mb(folder, "results", "export", "r1", "cells", "--format", "csv")
        assert out.stat().st_size > rows * CELL_BYTES
    return [run, after_small_rows, generic, page, export]


def main() -> None:
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else ROWS
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, MariaDb() as mariadb:
        path = Path(folder) / "empty.db"
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE unused (id)")
        urls = {
            "SQLite": f"sqlite:///{path}",
            "PostgreSQL": postgres.new_database().url,
            "MariaDB": mariadb.new_database().url,
        }
        measured = {kind: peaks(url, QUERIES[kind], rows) for kind, url in urls.items()}
    title = f"Peak MB for {rows:,} rows with a {CELL_BYTES // 1000} kB cell each"
    header = ["", "`run`", f"After {SMALL_ROWS:,} small rows", "The same, generic path", "A page", "CSV export"]
    print_table(title, header, [[kind, *found] for kind, found in measured.items()])
    if max(map(max, measured.values())) > LIMIT_MB:
        sys.exit(f"A peak is over {LIMIT_MB} MB.")


if __name__ == "__main__":
    main()
