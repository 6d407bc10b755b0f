"""The 50 customers with open tickets, and their orders, among 10 million on PostgreSQL: `inputs` beside a plain join.

Both plans run in one warm Engine, take turns, and must give the same rows. The median of three rounds counts.
`python -m benchmarks.dependent 100000` uses fewer orders.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import print_table
from nl2sql_assets import Engine
from tests.support.projects import write_project
from tests.support.servers import Database, Postgres

ORDERS_PER_CUSTOMER = 20
CUSTOMERS_WITH_TICKETS = 50
ROUNDS = 3
LEAST_SPEEDUP = 10
_ALL_ORDERS = "SELECT id, customer_id, amount, ordered_on FROM orders"


def plan(orders: dict) -> dict:
    tickets = {"datasource": "db", "sql": "SELECT customer_id, subject FROM tickets WHERE status = 'open'"}
    return {
        "sub_queries": {"tickets": tickets, "orders": {"datasource": "db", **orders}},
        "combine": {"answer": {"join": {"left": "tickets", "right": "orders", "keys": ["customer_id"]}}},
    }


PLANS = {
    "join": plan({"sql": _ALL_ORDERS}),
    "inputs": plan({"sql": f"{_ALL_ORDERS} WHERE customer_id IN :ids", "inputs": {"ids": "tickets.customer_id"}}),
}


def load(database: Database, orders: int) -> None:
    customers = orders // ORDERS_PER_CUSTOMER
    database.run(
        f"""CREATE UNLOGGED TABLE orders AS
        SELECT n AS id, n % {customers} AS customer_id, (n % 9973 / 100.0)::numeric(12,2) AS amount,
            DATE '2024-01-01' + n % 700 AS ordered_on
        FROM generate_series(1, {orders}) n"""
    )
    database.run("CREATE INDEX ON orders (customer_id)")
    database.run(
        f"""CREATE TABLE tickets AS
        SELECT n * 97 % {customers} AS customer_id, 'Ticket ' || n AS subject,
            CASE WHEN n <= {CUSTOMERS_WITH_TICKETS} THEN 'open' ELSE 'closed' END AS status
        FROM generate_series(1, 1000) n"""
    )
    database.run("VACUUM ANALYZE")


def rows_touched(database: Database) -> int:
    """By the server's own count, which a session hands in when it ends."""
    time.sleep(1.5)
    [(count,)] = database.run("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'orders'")
    return count


def main(folder: Path, database: Database, orders: int) -> float:
    load(database, orders)
    write_project(folder, PLANS, datasources={"db": {"url": database.url}})
    seconds: dict[str, list[float]] = {name: [] for name in PLANS}
    counts, answers = {}, {}
    with Engine.load(folder) as engine:
        engine.run("inputs", tenant="acme")
        for name in [*PLANS] * ROUNDS:
            before = rows_touched(database)
            started = time.perf_counter()
            outcome = engine.run(name, tenant="acme")
            seconds[name].append(time.perf_counter() - started)
            [read] = [each.row_count for each in outcome.manifest.sub_queries if each.sub_query_id == "orders"]
            counts[name] = [rows_touched(database) - before, read]
            answers[name] = sorted(engine.results("acme").page(outcome.request_id, "answer", limit=1000).rows)
    wanted = CUSTOMERS_WITH_TICKETS * ORDERS_PER_CUSTOMER
    assert answers["inputs"] == answers["join"]
    assert len(answers["inputs"]) == counts["inputs"][1] == wanted
    median = {name: statistics.median(each) for name, each in seconds.items()}
    rows = [[name, *counts[name], median[name], median["join"] / median[name]] for name in PLANS]
    header = ["Plan", "Orders the server touched", "Orders read", "Seconds", "Times as fast"]
    print_table(f"50 customers' orders among {orders:,}", header, rows)
    return median["join"] / median["inputs"]


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with tempfile.TemporaryDirectory() as scratch, Postgres() as server:
        speedup = main(Path(scratch), server.new_database(), size)
    if not sys.argv[1:] and speedup < LEAST_SPEEDUP:
        sys.exit(f"The plan with inputs should be at least {LEAST_SPEEDUP} times as fast.")
