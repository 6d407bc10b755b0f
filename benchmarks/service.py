"""The results service under load, and how loading Dagster's definitions grows with a project.

Service: `nl2sql-assets serve` holds one result of 6 million rows and 8 columns. For 30 seconds, 32 clients each fetch
pages of 100 rows at random offsets while 4 others download the CSV over and over; downloads under way are then read to
their end. Every page's ids and every download's line count are checked, and anything else is an error. The server's
resident memory is sampled ten times a second. The clients run on the same machine, in this process.

Definitions: a fresh process builds and resolves the definitions of a project, imports excluded. Each plan has three
sub-queries, a join and an aggregate. The best of three runs counts.
"""

import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.measure import measure, print_table
from tests.support.projects import write_project
from tests.support.service import Client, ServeCommand, publish

ROWS, BATCH_ROWS = 6_000_000, 100_000
PAGERS, DOWNLOADERS, SECONDS = 32, 4, 30
TOKEN = "benchmark"
RESULT = "/api/v1/query/r1/results/lines"
LOAD_DEFINITIONS = """
import sys, time
from nl2sql_assets import build_definitions

def load(folder):
    started = time.perf_counter()
    repository = build_definitions(folder).get_repository_def()
    repository.load_all_definitions()
    return time.perf_counter() - started, len(repository.get_all_jobs())

load(sys.argv[1])  # A project of one plan, which brings in what is imported on first use.
print(*load(sys.argv[2]))
"""


def lines() -> Iterator[pa.Table]:
    for start in range(0, ROWS, BATCH_ROWS):
        ids = pa.array(range(start, start + BATCH_ROWS))
        ratio = pc.random(BATCH_ROWS, initializer=start)
        number = pc.floor(pc.multiply(ratio, 1_000_000)).cast(pa.int32())
        yield pa.table(
            {
                "id": ids,
                "customer_id": number,
                "quantity": pc.bit_wise_and(number, 31),
                "price": pc.multiply(number.cast(pa.decimal128(10, 0)), Decimal("0.01")),
                "ratio": ratio,
                "sold_on": pc.add(pc.bit_wise_and(number, 1023), 19_000).cast(pa.int32()).cast(pa.date32()),
                "paid": pc.greater(ratio, 0.3),
                "note": pc.binary_join_element_wise(
                    "order", ids.cast(pa.string()), "for", number.cast(pa.string()), " "
                ),
            }
        )


def fetch_page(client: Client) -> None:
    offset = random.randrange(ROWS - 100)
    answer = client.get(f"{RESULT}?offset={offset}&limit=100", TOKEN)
    if answer.status != 200 or [row[0] for row in answer.json()["rows"]] != list(range(offset, offset + 100)):
        raise ValueError(f"A page has status {answer.status}, or other rows than were asked for.")


def download(client: Client) -> None:
    with client.open(f"{RESULT}.csv", TOKEN) as response:
        count = sum(chunk.count(b"\n") for chunk in iter(lambda: response.read(1 << 20), b""))
    if count != ROWS + 1:
        raise ValueError(f"A download has {count} lines.")


def repeat(call: Callable[[Client], None], client: Client, until: float) -> tuple[list[float], list[Exception]]:
    durations, errors = [], []
    while (started := time.monotonic()) < until:
        try:
            call(client)
            durations.append(time.monotonic() - started)
        except Exception as error:
            errors.append(error)
    return durations, errors


def under_load(folder: Path) -> int:
    write_project(folder, tenants={"acme": {"token": TOKEN}})
    file = publish(folder, "acme", "r1", {"lines": lines()})["lines"]
    with ServeCommand(folder) as server, ThreadPoolExecutor(PAGERS + DOWNLOADERS) as pool:
        client, process = Client(server.port), psutil.Process(server.process.pid)
        alone, _ = repeat(fetch_page, client, time.monotonic() + 2)
        idle_mb = process.memory_info().rss / 1e6
        until = time.monotonic() + SECONDS
        groups = {
            name: [pool.submit(repeat, call, client, until) for _ in range(count)]
            for name, call, count in (("pages", fetch_page, PAGERS), ("CSV downloads", download, DOWNLOADERS))
        }
        windows: list[list[float]] = [[] for _ in range(SECONDS // 5)]
        while (left := until - time.monotonic()) > 0:
            windows[-1 - int(left // 5)].append(process.memory_info().rss / 1e6)
            time.sleep(0.1)
        outcomes = {name: [future.result() for future in futures] for name, futures in groups.items()}

    rows, errors = [["pages, alone", 1, len(alone), 0, *_milliseconds(alone)]], []
    for name, results in outcomes.items():
        durations = [duration for own, _ in results for duration in own]
        failed = [error for _, own in results for error in own]
        rows.append([name, len(results), len(durations), len(failed), *_milliseconds(durations)])
        errors += failed
    title = f"Serving {ROWS:,} rows ({file.stat().st_size / 1e6:.0f} MB of Parquet) for {SECONDS} seconds"
    print_table(title, ["Calls", "Clients", "Completed", "Errors", "Median ms", "Slowest ms"], rows)
    peaks = [round(max(window)) for window in windows]
    print_table(
        "The service's peak memory, MB",
        ["Before", *(f"{5 * index}–{5 * index + 5} s" for index in range(len(peaks))), "Last third / first third"],
        [[round(idle_mb), *peaks, max(peaks[-2:]) / max(peaks[:2])]],
    )
    for error in errors[:3]:
        print(repr(error), file=sys.stderr)
    return len(errors)


def _milliseconds(durations: list[float]) -> list[object]:
    return [round(1000 * pick(durations)) if durations else "" for pick in (statistics.median, max)]


def sized_project(folder: Path, plans: int, tenants: int) -> Path:
    def plan(number: int) -> dict[str, object]:
        tables = {"sales": f"sales_{number}", "returns": f"returns_{number}", "genres": "genre"}
        return {
            "schedule": "0 6 * * *",
            "parameters": {"least": number},
            "sub_queries": {
                name: {"datasource": "shop", "sql": f"SELECT id, n FROM {table} WHERE t = :tenant_id AND n > :least"}
                for name, table in tables.items()
            },
            "combine": {
                "named": {"join": {"left": "sales", "right": "genres", "keys": ["id"]}},
                "top": {"sql": "SELECT id, sum(n) AS total FROM named GROUP BY id"},
            },
        }

    return write_project(
        folder / f"{plans}-plans",
        {f"plan_{number}": plan(number) for number in range(plans)},
        tenants={
            f"tenant_{number}": {"datasources": {"shop": {"url": f"sqlite:///{number}.db"}}}
            for number in range(tenants)
        },
        datasources={"shop": {"url": "sqlite:///shop.db"}},
    )


def loading_definitions(folder: Path) -> None:
    warm_up = sized_project(folder, 1, 1)
    rows: list[list[object]] = []
    best = []
    for plans, tenants in ((20, 100), (200, 1000)):
        project = sized_project(folder, plans, tenants)
        runs = [measure(sys.executable, "-c", LOAD_DEFINITIONS, warm_up, project) for _ in range(3)]
        if any(int(run.stdout.split()[1]) < plans for run in runs):
            raise RuntimeError("Some plans did not load.")
        best.append((min(float(run.stdout.split()[0]) for run in runs), min(run.seconds for run in runs)))
        (seconds, whole), (base, whole_base) = best[-1], best[0]
        rows.append([plans, f"{tenants:,}", seconds, seconds / base, whole, whole / whole_base])
    header = ["Plans", "Tenants", "Seconds, imports excluded", "Ratio", "Seconds, whole process", "Ratio"]
    print_table("Loading the definitions", header, rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        errors = under_load(Path(folder, "service"))
        loading_definitions(Path(folder))
    if errors:
        sys.exit(f"{errors} calls failed.")


if __name__ == "__main__":
    main()
