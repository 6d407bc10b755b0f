"""What a table's `where` costs: guarded queries on 300,000 indexed rows, of which a third are the tenant's.

Each takes turns with the same query on tables with no `where`, and so no fence, where the tenant's condition is written
by hand. A time is that of a whole sub-query, with its connection and its look at the catalog. The median ratio counts.
"""

import statistics
import sys
import time
from pathlib import Path

from benchmarks.guard_trials import databases_on
from benchmarks.measure import print_table
from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.sql.source import read_sql
from nl2sql_assets.streaming.batches import SourceReport
from tests.support import tpch
from tests.support.shared_shop import SERVERS

ROWS = 300_000
ROUNDS = 25
# A table in braces is read whole, or through the tenant's condition.
_SELECTIVE_JOIN = "SELECT o.id, name FROM {orders} o JOIN {customers} c ON c.id = o.customer_id WHERE c.id = 300"
QUERIES = {
    "Key look-up": "SELECT id, amount FROM {orders} o WHERE id = 150000",
    "Range": "SELECT id, amount FROM {orders} o WHERE day BETWEEN '2025-03-01' AND '2025-03-03'",
    "Grouping": "SELECT status, count(*) AS n, sum(qty) AS qty FROM {orders} o GROUP BY status",
    "Selective join": _SELECTIVE_JOIN,
    "Top 10": "SELECT id, amount FROM {orders} o ORDER BY amount DESC LIMIT 10",
    # These hold arithmetic that can fail.
    "Key look-up, beside a division": "SELECT id FROM {orders} o WHERE id = 150000 AND amount / qty > 0",
    "Grouping of a product": "SELECT status, sum(amount * qty) AS total FROM {orders} o GROUP BY status",
    "Selective join, beside a division": f"{_SELECTIVE_JOIN} AND amount / qty > 0",
}
_TABLES = ("orders", "customers")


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


def timed(sql: str, url: str, rule: dict | None) -> tuple[float, int]:
    datasource = Datasource("shop", Path(), DatasourceConfig(url=url, tables=dict.fromkeys(_TABLES, rule)), "t0")
    started = time.perf_counter()
    rows = sum(map(len, read_sql(sql, {}, datasource, max_rows=None, batch_size=10_000, report=SourceReport())))
    return time.perf_counter() - started, rows


def slowdown(query: str, url: str) -> float:
    plain = query.format_map({table: table for table in _TABLES})
    by_hand = query.format_map({table: f"(SELECT * FROM {table} WHERE tenant = 't0')" for table in _TABLES})
    ratios = []
    for _ in range(ROUNDS):
        fenced, rows = timed(plain, url, {"where": "tenant = :tenant_id"})
        unfenced, same_rows = timed(by_hand, url, None)
        assert rows == same_rows > 0, query
        ratios.append(fenced / unfenced)
    return statistics.median(ratios)


def main() -> None:
    servers = sys.argv[1:] or SERVERS
    rows: list[list[object]] = [[name] for name in QUERIES]
    for server in servers:
        with databases_on(server) as new_database:
            load(database := new_database())
            for row, query in zip(rows, QUERIES.values(), strict=True):
                row.append(slowdown(query, database.url))
    print_table("Times as long as with the condition written by hand", ["Query", *servers], rows)


if __name__ == "__main__":
    main()
