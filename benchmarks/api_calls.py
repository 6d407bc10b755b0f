"""One slow call for each key of another sub-query, one at a time and several at once.

A SQLite sub-query gives 200 keys, and a local server takes 100 ms to answer for each. A warm run is a whole
`Engine.run` in a process that has run before; the command's time includes its start-up. In the last row the server
allows 40 calls a second, and answers the rest with 429 and a Retry-After. Each run's row count is checked.
"""

import json
import sqlite3
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from benchmarks.measure import measure, print_table
from nl2sql_assets import Engine
from tests.support.api import Api, Asked, Reply
from tests.support.projects import COMMAND, write_project

CALLS = 200
CALL_SECONDS = 0.1
# The plan's concurrency, and the calls that the server allows each second.
CASES = [(1, None), (8, None), (32, None), (8, 40)]


class Scores:
    def __init__(self, allowed_per_second: int | None) -> None:
        self.refused = 0
        self._allowed = allowed_per_second
        self._second_ends = 0.0
        self._calls_this_second = 0
        self._lock = threading.Lock()

    def __call__(self, asked: Asked) -> Reply:
        with self._lock:
            now = time.monotonic()
            if now >= self._second_ends:
                self._second_ends, self._calls_this_second = now + 1, 0
            self._calls_this_second += 1
            if self._allowed and self._calls_this_second > self._allowed:
                self.refused += 1
                return Reply(status=429, headers={"Retry-After": "1"})
        time.sleep(CALL_SECONDS)
        return Reply([{"score": len(asked.path)}])


def plan(calls: int, concurrency: int) -> dict[str, object]:
    scores = {
        "datasource": "crm",
        "inputs": {"ids": "customers.id"},
        "loop": {"in": "{{ ids }}", "column": "id", "concurrency": concurrency},
        "http": {"path": "/score/{{ item }}"},
    }
    customers = {"datasource": "shop", "sql": f"SELECT id FROM customers LIMIT {calls}"}
    return {"sub_queries": {"customers": customers, "scores": scores}}


def write(folder: Path, url: str) -> None:
    plans = {f"at_{concurrency}": plan(CALLS, concurrency) for concurrency, _ in CASES}
    datasources = {"shop": {"url": "sqlite:///shop.db"}, "crm": {"base_url": url}}
    write_project(folder, {"warm_up": plan(1, 1), **plans}, datasources=datasources)
    with closing(sqlite3.connect(folder / "shop.db")) as shop, shop:
        shop.execute("CREATE TABLE customers (id integer)")
        shop.executemany("INSERT INTO customers VALUES (?)", [(number,) for number in range(CALLS)])


def warm_seconds(engine: Engine, name: str) -> float:
    started = time.perf_counter()
    outcome = engine.run(name, tenant="acme")
    seconds = time.perf_counter() - started
    assert outcome.computed_artifacts["scores"].row_count == CALLS
    return seconds


def command_seconds(folder: str, name: str) -> float:
    run = measure(COMMAND, "--project", folder, "run", name, "--tenant", "acme", "--json")
    assert json.loads(run.stdout)["computed_artifacts"]["scores"]["row_count"] == CALLS
    return run.seconds


def main() -> None:
    rows: list[list[object]] = []
    with Api() as api, tempfile.TemporaryDirectory() as folder:
        write(Path(folder), api.url)
        engine = Engine.load(folder)
        api.answer = Scores(None)
        engine.run("warm_up", tenant="acme")
        for concurrency, allowed in CASES:
            api.answer = scores = Scores(allowed)
            warm = warm_seconds(engine, f"at_{concurrency}")
            api.answer = Scores(allowed)
            command = command_seconds(folder, f"at_{concurrency}")
            rows.append([concurrency, allowed or "any", warm, command, scores.refused])
        engine.close()
    header = ["Concurrency", "Calls allowed a second", "Seconds, warm", "Seconds, command", "429s, warm"]
    print_table(f"{CALLS} calls of {CALL_SECONDS * 1000:.0f} ms", header, rows)


if __name__ == "__main__":
    main()
