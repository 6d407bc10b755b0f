"""Asking over HTTP: `python -m benchmarks.asking [latency] [load] [steady] [runaways] [cancel] [--seconds N]`.

`nl2sql-assets serve` has two workers, and 50 tenants whose orders share one PostgreSQL table. The small request is an
ad-hoc plan of one sub-query and one SQL combine. Every answer's rows are checked. The clients and the database run
on the same machine.

latency: the small request over HTTP, in turns with the release, and through `nl2sql-assets run`. Then how many a second
each version answers when eight tenants keep asking, in turns.
load: every tenant asks, two requests at a time. Memory is the proportional set size of all the service's processes.
steady: requests arrive at a fixed rate, whether or not the earlier ones are answered, for five times as long.
runaways: one tenant's median, alone and while another keeps its queue full of requests that run to their timeout.
cancel: from sending a cancel until the query is gone from pg_stat_activity.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measure import RELEASE, family_cpu_seconds, measure, print_table, released_source
from benchmarks.serving import Service, medians, megabytes_by_level
from tests.support.asking import Asker, codes, plan_of
from tests.support.projects import COMMAND, write_project
from tests.support.servers import Database, Postgres, wait_until

TENANTS, ORDERS_EACH = 50, 1000
STEADY_A_SECOND = 5
SMALL = plan_of(
    "SELECT amount FROM orders",
    combine={"total": {"sql": "SELECT count(*) AS orders, sum(amount) AS amount FROM rows"}},
)
RUNAWAYS = {
    "in the database": plan_of("SELECT sum(a.id * b.id + c.id + d.id) FROM orders a, orders b, orders c, orders d"),
    "in the combine": plan_of(
        "SELECT a.id + b.id AS n FROM orders a, orders b",
        combine={"endless": {"sql": "SELECT max(a.n * b.n) AS n FROM rows a, rows b"}},
    ),
}
_ACTIVE = """SELECT 1 FROM pg_stat_activity
             WHERE datname = current_database() AND state = 'active' AND pid <> pg_backend_pid()
               AND now() - query_start > interval '0.2 s'"""


class Bench:
    def __init__(self, server: Service, database: Database, seconds: float) -> None:
        self.server, self.database, self.seconds = server, database, seconds

    def asker(self, number: int) -> Asker:
        return self.server.asker(f"t{number}")

    def ask(self, number: int) -> str:
        """What became of one small request."""
        answer = self.asker(number).submit(SMALL, wait_seconds=60)
        if answer.status not in (200, 202):
            return f"HTTP {answer.status}"
        status = answer.json()
        if answer.status == 202:
            status = self.asker(number).end_of(status["request_id"])
        if status["state"] != "published":
            return f"failed: {codes(status)}"
        is_right = status["results"]["total"]["rows"] == [[ORDERS_EACH, f"{number * ORDERS_EACH}.00"]]
        return "right" if is_right else "wrong rows"

    def seconds_to_answer(self, number: int) -> float:
        started = time.perf_counter()
        outcome = self.ask(number)
        assert outcome == "right", outcome
        return time.perf_counter() - started

    def median_seconds(self, seconds: float) -> float:
        times: list[float] = []
        while sum(times) < seconds:
            times.append(self.seconds_to_answer(1))
        return statistics.median(times)

    def ask_at_once(self, count: int) -> None:
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(self.ask, (1 + number % TENANTS for number in range(count)))) == {"right"}

    def used(self) -> list[float]:
        """CPU seconds of all the service's processes so far, and the kB of its Dagster home, state and results."""
        stored = self.server.project / ".nl2sql"
        sizes = [_kilobytes(stored.glob(pattern)) for pattern in ("dagster/**/*", "state.db*", "results/**/*")]
        return [family_cpu_seconds(self.server.process.pid), *sizes]

    def memory_mb(self) -> list[float]:
        return megabytes_by_level(self.server)


def latency(bench: Bench) -> None:
    plan = bench.server.project / "small.json"
    plan.write_text(json.dumps(SMALL))
    command = [COMMAND, "--project", bench.server.project, "run", plan, "--tenant", "t1"]
    cold = statistics.median(measure(*command).seconds for _ in range(3))
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(bench.server.project / "nl2sql.yaml", folder)
        with Service(Path(folder), released_source()) as service:
            released = Bench(service, bench.database, bench.seconds)
            ours, theirs = medians(*(partial(each.seconds_to_answer, 1) for each in (bench, released)), turns=100)
            bursts = medians(*(partial(each.ask_at_once, 40) for each in (bench, released)), turns=7)
    header = ["`nl2sql-assets run`, s", "Over HTTP, s", f"{RELEASE} over HTTP, s", "Ratio"]
    print_table("A small request's median", header, [[cold, f"{ours:.3f}", f"{theirs:.3f}", ours / theirs]])
    print_table("Requests a second", ["This checkout", RELEASE], [[40 / seconds for seconds in bursts]])


def load(bench: Bench) -> None:
    end = time.monotonic() + bench.seconds

    def keep_asking(number: int) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        while time.monotonic() < end:
            outcomes[bench.ask(number)] += 1
        return outcomes

    memory = [["before", *bench.memory_mb()]]
    started = time.monotonic()
    with ThreadPoolExecutor(2 * TENANTS) as pool:
        asked = pool.map(keep_asking, 2 * list(range(1, TENANTS + 1)))
        for quarter in range(1, 5):
            time.sleep(bench.seconds / 4)
            memory.append([f"{quarter * bench.seconds / 4:g} s", *bench.memory_mb()])
        outcomes = sum(asked, Counter())
    seconds = time.monotonic() - started
    memory.append(["after", *bench.memory_mb()])
    rows = [[outcome, count, count / seconds] for outcome, count in outcomes.most_common()]
    print_table(f"{TENANTS} tenants at once", ["Outcome", "Requests", "A second"], rows)
    print_table("Memory meanwhile, MB", ["When", "Service", "Workers", "Combine processes"], memory)
    assert set(outcomes) <= {"right", "HTTP 429"}


def steady(bench: Bench) -> None:
    each_period = round(STEADY_A_SECOND * bench.seconds)
    before, started = bench.used(), time.monotonic()
    asked, memory = [], []
    with ThreadPoolExecutor(2 * TENANTS) as pool:
        for count in range(5 * each_period):
            time.sleep(max(started + count / STEADY_A_SECOND - time.monotonic(), 0))
            asked.append(pool.submit(bench.seconds_to_answer, 1 + count % TENANTS))
            if len(asked) % each_period == 0:
                memory.append(bench.memory_mb())
    rows = []
    for period, megabytes in enumerate(memory):
        times = [each.result() for each in asked[period * each_period : (period + 1) * each_period]]
        percentiles = statistics.quantiles(times, n=100)
        rows.append([f"{(period + 1) * bench.seconds:g} s", percentiles[49], percentiles[98], *map(round, megabytes)])
    title = f"{len(asked):,} requests, {STEADY_A_SECOND} a second"
    print_table(
        title, ["Until", "Median, s", "99th percentile, s", "Service, MB", "Workers", "Combine processes"], rows
    )
    costs = [(after - earlier) / len(asked) for earlier, after in zip(before, bench.used(), strict=True)]
    print_table("Each of them took", ["CPU s", "Dagster home, kB", "State, kB", "Results, kB"], [costs])


def runaways(bench: Bench) -> None:
    seconds = bench.seconds / 6
    alone = bench.median_seconds(seconds)
    rows: list[list[object]] = [["none", f"{alone:.3f}", 1.0]]
    for place, plan in RUNAWAYS.items():
        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(_send_runaways, bench.asker(2), plan, done)
            try:
                beside = bench.median_seconds(seconds)
            finally:
                done.set()
            sending.result()
        rows.append([place, f"{beside:.3f}", beside / alone])
    print_table("Another tenant's median", ["Runaways", "Seconds", "Times as long"], rows)


def cancel(bench: Bench) -> None:
    asker, times = bench.asker(2), []
    for _ in range(5):
        request_id = asker.submit(RUNAWAYS["in the database"]).json()["request_id"]
        wait_until(lambda: bench.database.run(_ACTIVE), "the query")
        started = time.perf_counter()
        with ThreadPoolExecutor() as pool:
            pool.submit(asker.cancel, request_id)
            wait_until(lambda: not bench.database.run(_ACTIVE), "the query's end", pause=0.01)
            times.append(time.perf_counter() - started)
        assert asker.end_of(request_id)["state"] == "cancelled"
    print_table(
        "From a cancel to the query's end", ["Median, s", "Longest, s"], [[statistics.median(times), max(times)]]
    )


def _send_runaways(asker: Asker, plan: object, done: threading.Event) -> None:
    request_ids = []
    while not done.wait(0.2):
        answer = asker.submit(plan)
        assert answer.status in (202, 429), answer.text
        if answer.status == 202:
            request_ids.append(answer.json()["request_id"])
    for request_id in reversed(request_ids):
        asker.cancel(request_id)
        assert codes(asker.end_of(request_id)) in (["cancelled"], ["limit_exceeded"]), asker.status(request_id)


def _kilobytes(paths: Iterable[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1000


def write_shop(folder: Path, database: Database, workers: int = 2, **config: object) -> Path:
    database.run(
        f"""CREATE TABLE orders AS SELECT id::bigint, 't' || number AS tenant, number::numeric(12, 2) AS amount
            FROM generate_series(1, {TENANTS}) number, generate_series(1, {ORDERS_EACH}) id;
            CREATE INDEX ON orders (tenant); ANALYZE"""
    )
    tenants: dict[str, dict[str, object]] = {f"t{number}": {"token": f"t{number}"} for number in range(1, TENANTS + 1)}
    tenants["t2"]["limits"] = {"timeout_seconds": 10}
    shop = {"url": database.url, "tables": {"orders": {"where": "tenant = :tenant_id"}}}
    service = {"runs": "adhoc", "workers": workers}
    return write_project(folder, tenants=tenants, datasources={"shop": shop}, service=service, **config)


def main() -> None:
    parts = {part.__name__: part for part in (latency, load, steady, runaways, cancel)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"Of {', '.join(parts)}. Default: all.")
    parser.add_argument("--seconds", type=float, default=120, help="How long the load lasts. The others scale with it.")
    arguments = parser.parse_args()
    chosen = [parts[name] for name in arguments.parts or parts]
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        database = postgres.new_database()
        with Service(write_shop(Path(folder), database)) as server:
            bench = Bench(server, database, arguments.seconds)
            # Until both workers have started.
            with ThreadPoolExecutor(2) as pool:
                assert set(pool.map(bench.ask, [1, 3] * 5)) == {"right"}
            for part in chosen:
                part(bench)


if __name__ == "__main__":
    main()
