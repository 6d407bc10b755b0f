"""TPC-H's lineitem table, generated once and loaded into each database."""

import csv
import sqlite3
from contextlib import closing
from pathlib import Path

from benchmarks.measure import PEERS, WORK, measure
from tests.support.servers import Database

COLUMNS = """
    l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INTEGER,
    l_quantity DECIMAL(15,2), l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2),
    l_returnflag CHAR(1), l_linestatus CHAR(1), l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE,
    l_shipinstruct VARCHAR(25), l_shipmode VARCHAR(10), l_comment VARCHAR(44)
"""


def generated(kind: str, scale: float = 0.2) -> Path:
    """A csv or parquet file. Scale 0.2 has 1.2 million rows."""
    folder = WORK / f"tpch-{scale}"
    if not (folder / f"lineitem.{kind}").exists():
        measure(PEERS / "tpchgen-cli", kind, "-s", scale, "--tables=lineitem", f"--output-dir={folder}")
    return folder / f"lineitem.{kind}"


def load_postgres(database: Database) -> str:
    database.run(f"CREATE TABLE lineitem ({COLUMNS})")
    with closing(database.connect()) as connection, generated("csv").open() as rows:
        connection.cursor().copy_expert("COPY lineitem FROM STDIN (FORMAT csv, HEADER)", rows)
    database.run("VACUUM FREEZE ANALYZE lineitem")
    database.run("CHECKPOINT")
    return database.url


def load_mysql(database: Database) -> str:
    database.run(f"CREATE TABLE lineitem ({COLUMNS})")
    layout = "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' IGNORE 1 LINES"
    database.run(f"LOAD DATA LOCAL INFILE %s INTO TABLE lineitem {layout}", [str(generated("csv"))])
    return database.url


def load_sqlite(path: Path) -> str:
    with closing(sqlite3.connect(path)) as connection, connection, generated("csv").open(newline="") as text:
        rows = csv.reader(text)
        connection.execute(f"CREATE TABLE lineitem ({COLUMNS})")
        connection.executemany(f"INSERT INTO lineitem VALUES ({', '.join('?' * len(next(rows)))})", rows)
    return f"sqlite:///{path}"
