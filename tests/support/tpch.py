"""TPC-H at a small scale: its schema, its rows in any test database, and its 22 queries."""

import re
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import sqlglot
from dateutil.parser import isoparse
from dateutil.relativedelta import relativedelta
from psycopg2.extras import execute_values

# At most smaller scales the generator repeats keys of partsupp.
SCALE = 0.01

SCHEMA = {
    "region": "r_regionkey INTEGER, r_name VARCHAR(25), r_comment VARCHAR(152), PRIMARY KEY (r_regionkey)",
    "nation": """n_nationkey INTEGER, n_name VARCHAR(25), n_regionkey INTEGER, n_comment VARCHAR(152),
        PRIMARY KEY (n_nationkey)""",
    "part": """p_partkey INTEGER, p_name VARCHAR(55), p_mfgr VARCHAR(25), p_brand VARCHAR(10), p_type VARCHAR(25),
        p_size INTEGER, p_container VARCHAR(10), p_retailprice DECIMAL(15,2), p_comment VARCHAR(23),
        PRIMARY KEY (p_partkey)""",
    "supplier": """s_suppkey INTEGER, s_name VARCHAR(25), s_address VARCHAR(40), s_nationkey INTEGER,
        s_phone VARCHAR(15), s_acctbal DECIMAL(15,2), s_comment VARCHAR(101), PRIMARY KEY (s_suppkey)""",
    "partsupp": """ps_partkey INTEGER, ps_suppkey INTEGER, ps_availqty INTEGER, ps_supplycost DECIMAL(15,2),
        ps_comment VARCHAR(199), PRIMARY KEY (ps_partkey, ps_suppkey)""",
    "customer": """c_custkey INTEGER, c_name VARCHAR(25), c_address VARCHAR(40), c_nationkey INTEGER,
        c_phone VARCHAR(15), c_acctbal DECIMAL(15,2), c_mktsegment VARCHAR(10), c_comment VARCHAR(117),
        PRIMARY KEY (c_custkey)""",
    "orders": """o_orderkey INTEGER, o_custkey INTEGER, o_orderstatus VARCHAR(1), o_totalprice DECIMAL(15,2),
        o_orderdate DATE, o_orderpriority VARCHAR(15), o_clerk VARCHAR(15), o_shippriority INTEGER,
        o_comment VARCHAR(79), PRIMARY KEY (o_orderkey)""",
    "lineitem": """l_orderkey INTEGER, l_partkey INTEGER, l_suppkey INTEGER, l_linenumber INTEGER,
        l_quantity DECIMAL(15,2), l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2),
        l_returnflag VARCHAR(1), l_linestatus VARCHAR(1), l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE,
        l_shipinstruct VARCHAR(25), l_shipmode VARCHAR(10), l_comment VARCHAR(44),
        PRIMARY KEY (l_orderkey, l_linenumber)""",
}
# Without these, the correlated queries scan a table once for each row.
INDEXES = ("lineitem (l_partkey, l_suppkey)", "orders (o_custkey)")

_TEXT = Path(__file__).with_suffix(".sql").read_text()
# By number, in PostgreSQL's dialect. DuckDB, MySQL and MariaDB read them as they are.
QUERIES = {int(number): sql for number, sql in re.findall(r"-- Q(\d+)\n(.*?);", _TEXT, re.DOTALL)}


def query(number, kind="postgresql"):
    """A query for a kind of database. SQLite has no date literals, intervals, EXTRACT or SUBSTRING ... FROM."""
    sql = QUERIES[number]
    if kind != "sqlite":
        return sql
    sql = re.sub(r"DATE '([\d-]+)'(?: ([+-]) INTERVAL '(\d+)' (\w+))?", _date_as_text, sql)
    sql = re.sub(r"extract\(YEAR FROM (\w+)\)", r"CAST(strftime('%Y', \1) AS INTEGER)", sql)
    return sql.replace("substring(c_phone FROM 1 FOR 2)", "substr(c_phone, 1, 2)")


def qualified(number, place_of, dialect):
    """A query whose tables are each named after `place_of(table)` and a dot."""
    tree = sqlglot.parse_one(QUERIES[number], "postgres")
    for table in list(tree.find_all(sqlglot.exp.Table)):
        if table.name in SCHEMA:
            table.replace(sqlglot.exp.to_table(f"{place_of(table.name)}.{table.name}").as_(table.alias_or_name))
    return tree.sql(dialect)


def _date_as_text(match):
    day, sign, count, unit = match.groups()
    moment = isoparse(day)
    if unit:
        moment += relativedelta(**{f"{unit.lower()}s": int(sign + count)})
    return f"'{moment.date()}'"


@cache
def _generated(scale, file_format):
    # The cache holds the folder, which is deleted when the process ends.
    folder = tempfile.TemporaryDirectory(prefix="nl2sql-tpch-")
    program = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([program, file_format, "-s", str(scale), "-o", folder.name], check=True, capture_output=True)
    return folder


def file_of(table, scale=SCALE, file_format="parquet"):
    return Path(_generated(scale, file_format).name) / f"{table}.{file_format}"


def rows_of(table, scale=SCALE):
    """A table's rows, with every value as text."""
    return [line.split("|")[:-1] for line in file_of(table, scale, "tbl").read_text().splitlines()]


def load(database, scale=SCALE):
    """Creates and fills the eight tables in a database of tests.support.servers."""
    for table, columns in SCHEMA.items():
        database.run(f"CREATE TABLE {table} ({columns})")
        insert(database, table, rows_of(table, scale))
    for number, index in enumerate(INDEXES):
        database.run(f"CREATE INDEX tpch_{number} ON {index}")
    analyze(database)


def insert(database, table, rows):
    with closing(database.connect()) as connection:
        cursor = connection.cursor()
        if database.kind == "postgresql":
            execute_values(cursor, f"INSERT INTO {table} VALUES %s", rows, page_size=5000)
        else:
            mark = "?" if database.kind == "sqlite" else "%s"
            cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join([mark] * len(rows[0]))})", rows)
        connection.commit()


def analyze(database):
    if database.kind in ("postgresql", "sqlite"):
        database.run("ANALYZE")
    else:
        database.run(f"ANALYZE TABLE {', '.join(SCHEMA)}")
