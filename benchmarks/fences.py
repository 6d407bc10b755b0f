"""Guarded queries on 300,000 indexed rows, beside the last release, which had no fences.

A third of the rows are the tenant's. Each version runs in a process of its own, and they take turns for three rounds.
A query's time is that of a whole sub-query, with its connections and its look at the catalog: the best round's median.
"""

import json
import statistics
import sys
import time

from benchmarks.guard_trials import databases_on
from benchmarks.measure import RELEASE, ROOT, measure, print_table, released_source
from tests.support import tpch
from tests.support.shared_shop import SERVERS

ROWS = 300_000
MOST_SLOWDOWN = 1.5
CANNOT_FAIL = {
    "Key look-up": "SELECT id, amount FROM orders WHERE id = 150000",
    "Range": "SELECT id, amount FROM orders WHERE day BETWEEN '2025-03-01' AND '2025-03-03'",
    "Grouping": "SELECT status, count(*) AS n, sum(qty) AS qty FROM orders GROUP BY status",
    "Selective join": "SELECT o.id, c.name FROM orders o JOIN customers c ON c.id = o.customer_id WHERE c.id = 300",
    "Top 10": "SELECT id, amount FROM orders ORDER BY amount DESC LIMIT 10",
}
CAN_FAIL = {
    "Key look-up, beside a division": "SELECT id FROM orders WHERE id = 150000 AND amount / qty > 0",
    "Grouping of a product": "SELECT status, sum(amount * qty) AS total FROM orders GROUP BY status",
    "Selective join, beside a division": f"{CANNOT_FAIL['Selective join']} AND amount / qty > 0",
}
_TIMER = """
import json, statistics, sys, time
from pathlib import Path
from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.sql.source import read_sql
from nl2sql_assets.streaming.batches import SourceReport

tables = dict.fromkeys(["orders", "customers"], {"where": "tenant = :tenant_id"})
datasource = Datasource("shop", Path(), DatasourceConfig(url=sys.argv[1], tables=tables), "t0")
found = {}
for name, sql in json.loads(sys.argv[2]).items():
    seconds = []
    for _ in range(9):
        started = time.perf_counter()
        rows = sum(map(len, read_sql(sql, {}, datasource, max_rows=None, batch_size=10_000, report=SourceReport())))
        seconds.append(time.perf_counter() - started)
    found[name] = statistics.median(seconds), rows
print(json.dumps(found))
"""


def load(database) -> None:
    database.run("CREATE TABLE customers (id INTEGER PRIMARY KEY, tenant VARCHAR(20), name VARCHAR(20))")
    database.run(
        """CREATE TABLE orders (id INTEGER PRIMARY KEY, tenant VARCHAR(20), customer_id INTEGER, amount DECIMAL(10,2),
        qty INTEGER, day DATE, status VARCHAR(10))"""
    )
    tpch.insert(database, "customers", [(n, f"t{n % 3}", f"Customer {n}") for n in range(30_000)])
    days = [time.strftime("%Y-%m-%d", time.gmtime(1_735_689_600 + 86_400 * n)) for n in range(365)]
    orders = [
        (n, f"t{n % 3}", n % 30_000, n * 7919 % 99_991 / 100, n % 5 + 1, days[n % 365], f"s{n % 7}")
        for n in range(ROWS)
    ]
    tpch.insert(database, "orders", orders)
    for number, columns in enumerate(["customer_id", "tenant, day", "tenant, amount"]):
        database.run(f"CREATE INDEX orders_{number} ON orders ({columns})")
    database.run("ANALYZE TABLE orders, customers" if database.kind == "mysql" else "ANALYZE")


def compare(server: str) -> list[list[object]]:
    queries = CANNOT_FAIL | CAN_FAIL
    rounds: dict[str, list[dict]] = {RELEASE: [], "now": []}
    with databases_on(server) as new_database:
        load(database := new_database())
        for _ in range(3):
            for version, source in ((RELEASE, released_source()), ("now", ROOT)):
                timed = measure(sys.executable, "-c", _TIMER, database.url, json.dumps(queries), cwd=source)
                rounds[version].append(json.loads(timed.stdout))
    rows = []
    for name in queries:
        (before, count), (after, count_now) = (min(each[name] for each in found) for found in rounds.values())
        assert count == count_now > 0, name
        rows.append([name, server, before * 1000, after * 1000, after / before])
    return rows


def main() -> None:
    rows = [row for server in sys.argv[1:] or SERVERS for row in compare(server)]
    print_table("Fences", ["Query", "Server", f"{RELEASE}, ms", "Now, ms", "Ratio"], rows)
    ratios = [row[4] for row in rows if row[0] in CANNOT_FAIL]
    print(f"\nWhere nothing can fail: {statistics.median(ratios):.2f} times as long, at most {max(ratios):.2f}.")
    print(f"The goal is at most {MOST_SLOWDOWN}.")


if __name__ == "__main__":
    main()
