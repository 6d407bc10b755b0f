"""The first page of a filter, a sort and a search of 6 million rows, beside bare DuckDB, and the service's memory.

The rows are TPC-H's lineitem, stored as a result. Bare DuckDB opens a connection to the same file, and fetches the same
100 rows and the number of all that match; both sides must agree. The median of five turns counts.

Memory: 32 clients ask `nl2sql-assets serve` for such pages for 15 seconds, and then one downloads all rows, sorted.
The server's resident memory is sampled ten times a second. An argument sets another TPC-H scale than 1.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import duckdb
import psutil
import pyarrow.parquet as pq

from benchmarks.measure import print_table
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.workspace import Workspace
from tests.support.projects import write_project
from tests.support.service import Client, ServeCommand, publish
from tests.support.tpch import file_of

TURNS, CLIENTS, SECONDS = 5, 32, 15
RESULT = "/api/v1/query/r1/results/lines"


class Case(NamedTuple):
    name: str
    wanted: dict[str, Any]
    where: str = "true"
    order_by: str = ""

    @property
    def query(self) -> str:
        filters = {f"filter.{column}": condition for column, condition in self.wanted.get("filters", {}).items()}
        return urlencode(filters | {name: value for name, value in self.wanted.items() if name != "filters"})


_TEXT_COLUMNS = ("l_returnflag", "l_linestatus", "l_shipinstruct", "l_shipmode", "l_comment")
CASES = [
    Case("Filter, a tenth matches", {"filters": {"l_quantity": "gt:45"}}, "l_quantity > 45"),
    Case("Filter, a few match", {"filters": {"l_partkey": "eq:77"}}, "l_partkey = 77"),
    Case("Sort", {"sort": "l_extendedprice", "order": "desc"}, order_by="l_extendedprice DESC"),
    Case(
        "Filter and sort by text",
        {"filters": {"l_shipmode": "eq:AIR"}, "sort": "l_comment"},
        "l_shipmode = 'AIR'",
        "l_comment",
    ),
    Case("Search", {"search": "Fluffy"}, " OR ".join(f"contains(lower({name}), 'fluffy')" for name in _TEXT_COLUMNS)),
]
Found = tuple[list[int], int]


def ours(reader: ResultReader, case: Case) -> Found:
    page = reader.page("r1", "lines", **case.wanted)
    return [row[0] for row in page.rows], page.total_rows


def bare(path: Path, case: Case) -> Found:
    matching = f"FROM '{path}' WHERE {case.where}"
    order_by = case.order_by and f"ORDER BY {case.order_by}, l_orderkey"
    with duckdb.connect() as database:
        rows = database.sql(f"SELECT * {matching} {order_by} LIMIT 100").fetchall()
        [(total,)] = database.sql(f"SELECT count(*) {matching}").fetchall()
    return [row[0] for row in rows], total


def timed(work: Callable[[], Found]) -> tuple[float, float]:
    """Milliseconds on the clock, and of CPU."""
    started, cpu_started = time.perf_counter(), time.process_time()
    work()
    return 1000 * (time.perf_counter() - started), 1000 * (time.process_time() - cpu_started)


def speed(folder: Path, path: Path) -> None:
    reader = Workspace(Project(folder)).reader("acme")
    table: list[list[object]] = []
    for case in CASES:
        sides = partial(ours, reader, case), partial(bare, path, case)
        assert sides[0]() == sides[1](), case.name
        turns = [(*timed(sides[0]), *timed(sides[1])) for _ in range(TURNS)]
        our_ms, our_cpu, bare_ms, bare_cpu = map(statistics.median, zip(*turns, strict=True))
        table.append([case.name, round(our_ms), round(bare_ms), our_ms / bare_ms, our_cpu / bare_cpu])
    header = ["First page", "nl2sql-assets, ms", "Bare DuckDB, ms", "Ratio", "Ratio of CPU time"]
    print_table(f"Finding rows among {pq.read_metadata(path).num_rows:,}", header, table)


def ask_for_pages(client: Client, first_case: int, until: float) -> int:
    cases, pages = cycle(CASES[first_case:] + CASES[:first_case]), 0
    while time.monotonic() < until:
        assert client.get(f"{RESULT}?{next(cases).query}").status == 200
        pages += 1
    return pages


def download_sorted(client: Client, rows: int) -> int:
    with client.open(f"{RESULT}.csv?sort=l_comment") as answer:
        assert sum(chunk.count(b"\n") for chunk in iter(partial(answer.read, 1 << 20), b"")) == rows + 1
    return 1


def watched(server: psutil.Process, calls: list[Future[int]]) -> list[object]:
    """The calls' answers, their seconds, and the server's peak memory in MB."""
    started, peak = time.monotonic(), server.memory_info().rss
    while wait(calls, timeout=0.1).not_done:
        peak = max(peak, server.memory_info().rss)
    return [sum(call.result() for call in calls), round(time.monotonic() - started), peak >> 20]


def memory(folder: Path, rows: int) -> None:
    table = []
    with ServeCommand(folder) as command, ThreadPoolExecutor(CLIENTS) as pool:
        client, server = Client(command.port), psutil.Process(command.process.pid)
        for clients, seconds in ((2, SECONDS / 3), (CLIENTS, SECONDS)):
            until = time.monotonic() + seconds
            calls = [pool.submit(ask_for_pages, client, number % len(CASES), until) for number in range(clients)]
            table.append([f"{clients} clients finding rows", *watched(server, calls)])
        table.append(["A sorted CSV of all rows", *watched(server, [pool.submit(download_sorted, client, rows)])])
    print_table("The service's memory", ["Load", "Answers", "Seconds", "Peak, MB"], table)


if __name__ == "__main__":
    source = pq.ParquetFile(file_of("lineitem", float(sys.argv[1]) if sys.argv[1:] else 1, "parquet"))
    with tempfile.TemporaryDirectory() as scratch:
        project = write_project(Path(scratch), tenants={"acme": None})
        stored = publish(project, "acme", "r1", {"lines": source.iter_batches()})["lines"]
        speed(project, stored)
        memory(project, source.metadata.num_rows)
