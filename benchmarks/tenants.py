"""Many tenants that are in no file: `python -m benchmarks.tenants`.

10,000 tenants are recorded, and are Dagster partitions, as if each had asked before. A small statement from one after
another of them takes turns with the same from a static token, on a service that knows one tenant. Then every tenant
signs a call that lists its requests, and every twentieth asks, while the service's memory is watched.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import dagster as dg

from benchmarks.measure import print_table
from benchmarks.serving import acmes_service, medians, megabytes_by_level
from nl2sql_assets import tenant_partitions
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.storage.state.tenants import note_tenant
from tests.support.asking import Asker, rows_of
from tests.support.servers import Postgres
from tests.support.users import AUTH, token_of

TENANTS = 10_000


def ask(asker: Asker, amount: int) -> None:
    status = asker.submit({"sql": "SELECT sum(amount) FROM shop.orders"}, wait_seconds=60).json()
    assert rows_of(status) == [[10 * amount]]


def record_tenants(folder: Path) -> None:
    names = [f"t{number}" for number in range(1, TENANTS + 1)]
    workspace = open_workspace(folder)
    for name in names:
        note_tenant(workspace.state, name)
    os.environ["DAGSTER_HOME"] = str(folder / ".nl2sql" / "dagster")
    with dg.DagsterInstance.get() as instance:
        instance.add_dynamic_partitions(tenant_partitions.name, names)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres:
        database, folder = postgres.new_database(), Path(name)
        database.run(
            f"""CREATE TABLE orders AS SELECT CASE n WHEN 0 THEN 'acme' ELSE 't' || n END AS tenant, n AS amount
                FROM generate_series(0, {TENANTS}) n, generate_series(1, 10) copy;
                CREATE INDEX ON orders (tenant); ANALYZE"""
        )
        shop = {"shop": {"url": database.url, "tables": {"orders": {"where": "tenant = :tenant_id"}}}}
        with acmes_service(folder / "signed", shop, tenants={"*": None}, auth=AUTH) as signed:

            def user(number: int) -> Asker:
                return signed.asker(token_of("user", org=f"t{number}"))

            def visit(number: int) -> None:
                assert user(number).get("requests").status == 200
                if number % 20 == 0:
                    ask(user(number), number)

            ask(user(1), 1)
            record_tenants(signed.project)
            numbers = count(2)
            with acmes_service(folder / "static", shop) as static:
                ours, theirs = medians(
                    lambda: ask(user(number := next(numbers)), number), lambda: ask(static.asker(), 0), turns=100
                )
            header = ["Signed token, ms", "Static token, ms", "Ratio"]
            print_table("A small statement's median", header, [[1e3 * ours, 1e3 * theirs, ours / theirs]])
            rows = []
            with ThreadPoolExecutor(2) as pool:
                for seen in range(2000, TENANTS + 1, 2000):
                    list(pool.map(visit, range(seen - 1999, seen + 1)))
                    rows.append([seen, *megabytes_by_level(signed)])
            print_table("Memory, MB", ["Tenants seen", "Service", "Workers", "Their processes"], rows)


if __name__ == "__main__":
    main()
