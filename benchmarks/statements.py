"""Statements over HTTP: `python -m benchmarks.statements [tpch] [small] [--scale S]`.

tpch: the 22 queries as they are, with lineitem and orders on PostgreSQL and the rest on MariaDB, all keys indexed. Each
engine is warm, and Trino starts once our services have ended. Our answers are checked against DuckDB's over the
generated files. Memory is the peak of the proportional set size of all the service's processes.

small: one question over two databases, as a statement and as a hand-written plan, in turns.
"""

import argparse
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb
import sqlglot
from pytest import approx

from benchmarks.chart import write_bars
from benchmarks.measure import PEER_SCRIPTS, PEERS, WORK, measure, print_table
from benchmarks.serving import acmes_service, medians, megabytes_by_level, seconds_of
from nl2sql_assets import Engine
from tests.support import tpch
from tests.support.asking import Asker, rows_of
from tests.support.servers import Database, MariaDb, Postgres, Server
from tests.support.trino import Trino

ROUNDS = 3
ON_POSTGRES = ("lineitem", "orders")
FOREIGN_KEYS = {
    "lineitem": ("l_partkey, l_suppkey", "l_suppkey"),
    "orders": ("o_custkey",),
    "partsupp": ("ps_suppkey",),
    "customer": ("c_nationkey",),
    "supplier": ("s_nationkey",),
}
STATEMENT = """SELECT count(*) AS orders, sum(o.amount) AS amount FROM shop.orders o
               WHERE o.id IN (SELECT order_id FROM help_desk.tickets WHERE status = 'open')"""
BY_HAND = {
    "sub_queries": {
        "tickets": {"datasource": "help_desk", "sql": "SELECT order_id FROM tickets WHERE status = 'open'"},
        "orders": {
            "datasource": "shop",
            "inputs": {"ids": "tickets.order_id"},
            "sql": "SELECT id, amount FROM orders WHERE id IN :ids",
        },
    },
    "combine": {"answer": {"sql": "SELECT count(*) AS orders, sum(amount) AS amount FROM orders"}},
}


class FullTrino(Trino):
    java_options = ("-Xmx3G",)


class Timings(NamedTuple):
    seconds: list[float]
    rows_read: list[int]
    peak_mb: float


def load_tpch(postgres: Database, mariadb: Database, scale: float) -> None:
    for table, columns in tpch.SCHEMA.items():
        database, file = postgres if table in ON_POSTGRES else mariadb, tpch.file_of(table, scale, "csv")
        database.run(f"CREATE TABLE {table} ({columns})")
        if database is postgres:
            with closing(postgres.connect()) as connection, file.open() as rows:
                connection.cursor().copy_expert(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)", rows)
        else:
            form = "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' IGNORE 1 LINES"
            mariadb.run(f"LOAD DATA LOCAL INFILE '{file}' INTO TABLE {table} {form}")
        for number, key in enumerate(FOREIGN_KEYS.get(table, ())):
            database.run(f"CREATE INDEX {table}_{number} ON {table} ({key})")
        database.run(f"VACUUM ANALYZE {table}" if database is postgres else f"ANALYZE TABLE {table}")


def expected_answers(scale: float) -> dict[int, list[tuple]]:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        for table in tpch.SCHEMA:
            connection.read_parquet(str(tpch.file_of(table, scale))).create_view(table)
        return {number: connection.execute(sql).fetchall() for number, sql in tpch.QUERIES.items()}


def tables_of(number: int) -> set[str]:
    return {each.name for each in sqlglot.parse_one(tpch.QUERIES[number]).find_all(sqlglot.exp.Table)} & set(
        tpch.SCHEMA
    )


def best_times(*asks: Callable[[int], object]) -> list[list[float]]:
    """For each way to ask, each query's. They take turns, as the machine's speed drifts. The first round warms up."""
    rounds = [[[seconds_of(partial(ask, number)) for ask in asks] for number in tpch.QUERIES] for _ in range(ROUNDS)]
    return [list(each) for each in zip(*(map(min, *turns) for turns in zip(*rounds, strict=True)), strict=True)]


class Ours:
    def __init__(self, folder: Path, databases: dict[str, Database], level: int, stack: ExitStack) -> None:
        datasources = {name: {"url": each.url, "tables": {"*": {"shared": True}}} for name, each in databases.items()}
        service = stack.enter_context(acmes_service(folder, datasources, execution={"pushdown": level}))
        self.asker, self._peak = service.asker(), stack.enter_context(_peak_of(service))
        self._reader = stack.enter_context(Engine.load(folder)).results("acme")
        self._published: dict[int, str] = {}

    def ask(self, number: int) -> None:
        status = self.asker.submit({"sql": tpch.QUERIES[number]}, wait_seconds=60).json()
        status = status if status["state"] == "published" else self.asker.end_of(status["request_id"])
        assert status["state"] == "published", (number, status)
        self._published[number] = status["request_id"]

    def checked(self, seconds: list[float], expected: dict[int, list[tuple]]) -> Timings:
        read = []
        for number, request_id in self._published.items():
            near = [
                tuple(approx(each) if isinstance(each, float) else each for each in row) for row in expected[number]
            ]
            assert self._reader.scan(request_id, "answer").collect().rows() == near, f"Q{number} differs"
            read.append(sum(each.row_count for each in self._reader.manifest(request_id).sub_queries))
        return Timings(seconds, read, self._peak[0])


def trinos(databases: dict[str, Database], expected: dict[int, list[tuple]]) -> Timings:
    places = dict.fromkeys(tpch.SCHEMA, f"parts.{databases['parts'].url.rpartition('/')[2]}")
    places |= dict.fromkeys(ON_POSTGRES, "sales.public")
    queries = {number: tpch.qualified(number, places.get, "trino") for number in tpch.QUERIES}
    with FullTrino(databases) as trino, _peak_of(trino) as peak:

        def ask(number: int) -> None:
            assert len(trino.rows(queries[number])) == len(expected[number]), f"Trino's Q{number} differs"

        return Timings(best_times(ask)[0], [], peak[0])


def tpch_queries(folder: Path, postgres: Postgres, mariadb: MariaDb, scale: float) -> None:
    databases = {"sales": postgres.new_database(), "parts": mariadb.new_database()}
    load_tpch(databases["sales"], databases["parts"], scale)
    expected = expected_answers(scale)
    with ExitStack() as stack:
        levels = [Ours(folder / f"level_{level}", databases, level, stack) for level in (3, 1)]
        times = best_times(*(each.ask for each in levels))
        top, first = (each.checked(seconds, expected) for each, seconds in zip(levels, times, strict=True))
    trino = trinos(databases, expected)
    columns = [top.seconds, first.seconds, trino.seconds, top.rows_read, first.rows_read]
    rows = [[f"Q{number}", *cells] for number, *cells in zip(tpch.QUERIES, *columns, strict=True)]
    rows = [[*row, row[1] / row[2], row[1] / row[3]] for row in (*rows, ["All", *map(sum, columns)])]
    header = ["Query", "Ours", "Level 1", "Trino", "Rows read", "At level 1", "To level 1", "To Trino"]
    print_table(f"TPC-H at scale {scale:g}, seconds, the best of {ROUNDS}", header, rows)
    bars = {"nl2sql-assets": top, "The same, with pushdown: 1": first, "Trino": trino}
    title = f"Seconds for TPC-H's 22 queries at scale {scale:g}, over PostgreSQL and MariaDB"
    write_bars(
        WORK / f"statements_{scale:g}.svg", title, {name: sum(each.seconds) for name, each in bars.items()}, "nl2sql"
    )
    print_table("Peak memory, MB", header[1:4], [[round(each.peak_mb) for each in (top, first, trino)]])

    numbers = [number for number in tpch.QUERIES if tables_of(number) <= set(ON_POSTGRES)]
    command = [PEERS / "python", PEER_SCRIPTS / "scanner.py", databases["sales"].url, ROUNDS]
    times = map(float, measure(*command, *map(tpch.QUERIES.get, numbers)).stdout.split())
    rows = [[f"Q{number}", top.seconds[number - 1], each] for number, each in zip(numbers, times, strict=True)]
    print_table("The queries that read only PostgreSQL", ["Query", "Ours", "DuckDB's scanner"], rows)


def small_shop(postgres: Postgres, other_tables: int = 0) -> dict[str, dict]:
    shop, help_desk = postgres.new_database(), postgres.new_database()
    shop.run(
        """CREATE TABLE orders (id int PRIMARY KEY, tenant text, amount numeric(12, 2));
           INSERT INTO orders SELECT n, 'acme', 1 FROM generate_series(1, 1000) n; ANALYZE"""
    )
    help_desk.run(
        """CREATE TABLE tickets AS SELECT n AS order_id, 'acme' AS tenant,
           CASE WHEN n % 10 = 0 THEN 'open' ELSE 'closed' END AS status FROM generate_series(1, 200) n; ANALYZE"""
    )
    for start in range(0, other_tables, 500):
        shop.run("; ".join(f"CREATE TABLE t{n} (id int, tenant text)" for n in range(start, start + 500)))
    tables = {"*": {"where": "tenant = :tenant_id"}}
    return {"shop": {"url": shop.url, "tables": tables}, "help_desk": {"url": help_desk.url, "tables": tables}}


def small(folder: Path, postgres: Postgres) -> None:
    def ask(asker: Asker, plan: object) -> None:
        assert rows_of(asker.submit(plan, wait_seconds=60).json()) == [[20, "20.00"]]

    rows = []
    for others in (0, 2000):
        with acmes_service(folder / f"small_{others}", small_shop(postgres, others)) as service:
            statement, by_hand = medians(
                *(partial(ask, service.asker(), plan) for plan in ({"sql": STATEMENT}, BY_HAND))
            )
        rows.append([others + 2, f"{statement:.3f}", f"{by_hand:.3f}", statement / by_hand])
    print_table("A small question's median, seconds", ["Tables", "Statement", "Hand-written plan", "Ratio"], rows)


@contextmanager
def _peak_of(server: Server) -> Iterator[list[float]]:
    peak, done = [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(1):
            peak[0] = max(peak[0], sum(megabytes_by_level(server)))

    threading.Thread(target=watch).start()
    try:
        yield peak
    finally:
        done.set()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["tpch", "small"])
    parser.add_argument("--scale", type=float, default=0.3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        if "tpch" in options.parts:
            with MariaDb() as mariadb:
                tpch_queries(Path(folder), postgres, mariadb, options.scale)
        if "small" in options.parts:
            small(Path(folder), postgres)


if __name__ == "__main__":
    main()
