"""Combines give the answers that PostgreSQL gives for the same rows."""

import math
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from nl2sql_assets import Engine, LocalResultStore
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.run import bind_combine, run_combine
from nl2sql_assets.storage.artifacts.files import StoredFiles
from tests.support import tpch
from tests.support.combining import Result, artifacts_of, plan_of, result_of
from tests.support.extracting import extract
from tests.support.projects import write_project

QUERIES = Path(__file__).with_name("model_queries.sql").read_text().strip().split("\n\n")[1:]
SHOP = """
CREATE TABLE customers AS SELECT i AS id, 'Customer é' || i AS name, nullif(i / 3, 0) AS referred_by,
    (ARRAY['NO', 'USA', 'DE'])[1 + i % 3]::char(4) AS country, md5(i::text)::uuid AS token,
    jsonb_build_object('tier', chr(97 + i % 3), 'score', i / 16.0) AS profile
FROM generate_series(1, 12) i;
CREATE TABLE orders AS SELECT i AS id, 1 + i * i % 11 AS customer_id,
    DATE '2025-01-01' + i * 17 % 170 / 2 AS ordered_on,
    CASE WHEN i % 7 > 0 THEN DATE '2025-03-28' + i % 9 END AS shipped_on, i % 13 AS days, 1 + i % 5 AS quantity,
    TIMESTAMPTZ '2025-03-01 00:30:00+00' + i * INTERVAL '7 hours 1.5 seconds' AS placed_at,
    (i * 7919 % 100000 / 100.0)::numeric(12,2) AS amount, (i % 8 * 0.0625)::numeric(5,4) AS rate,
    round(nullif(i % 11, 1) * 1.15, 2) AS fee, (i * 0.37)::float8 AS weight,
    (ARRAY['paid', 'open', 'paid', 'on_hold'])[1 + i % 4] AS status
FROM generate_series(1, 80) i
"""
ZONE = "America/Denver"
# The types that SQLite cannot declare.
IN_SQLITE = {"part": {"p_retailprice": "decimal(15,2)"}, "nation": {}, "supplier": {"s_acctbal": "decimal(15,2)"}}
IN_MARIADB = ("customer", "orders", "region")


def is_same(ours, theirs):
    """A float need only be close. All else is exact."""
    if isinstance(ours, float) and isinstance(theirs, float | Decimal | int):
        return math.isclose(ours, theirs, rel_tol=1e-12)
    return ours == theirs


def assert_same_rows(ours, theirs):
    assert len(ours) == len(theirs)
    for our_row, their_row in zip(ours, theirs, strict=True):
        assert all(is_same(*pair) for pair in zip(our_row, their_row, strict=True)), (our_row, their_row)


def in_any_order(rows):
    def key(value):
        return f"{value:.8e}" if isinstance(value, float) else str(value)

    return sorted(rows, key=lambda row: [key(float(v) if isinstance(v, int | Decimal) else v) for v in row])


@pytest.fixture(scope="module")
def shop(postgres_server, tmp_path_factory):
    database, folder = postgres_server.new_database(), tmp_path_factory.mktemp("shop")
    database.run(SHOP)
    tables = {name: extract(folder, database.url, f"SELECT * FROM {name}").table for name in ("customers", "orders")}
    schemas = {name: table.schema for name, table in tables.items()}
    return database, StoredFiles(LocalResultStore(folder), None), artifacts_of(folder, tables), schemas


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query[:70])
def test_what_models_write(shop, tmp_path, query):
    database, files, artifacts, schemas = shop
    sql, _, for_postgres = query.partition("\n-- postgres\n")
    plan, settings = plan_of({"out": {"sql": sql}}, artifacts), Settings({}, ZONE)
    ours = result_of(run_combine(plan, files, artifacts, tmp_path, settings))
    theirs = extract(tmp_path, database.url, for_postgres or sql, time_zone=ZONE)
    assert_same_rows(in_any_order(ours.rows), in_any_order(theirs.rows))
    assert [note for note in ours.notes if "is repeated" not in note.message] == []
    if not sql.startswith("PIVOT"):
        assert bind_combine(plan, schemas, settings)["out"].names == ours.table.column_names


@pytest.mark.slow
def test_tpch_across_three_databases(postgres, mysql, sqlite, tmp_path):
    tpch.load(postgres)
    homes = dict.fromkeys(tpch.SCHEMA, postgres) | dict.fromkeys(IN_MARIADB, mysql) | dict.fromkeys(IN_SQLITE, sqlite)
    sub_queries = {}
    for table, database in homes.items():
        if database is not postgres:
            database.run(f"CREATE TABLE {table} ({tpch.SCHEMA[table]})")
            tpch.insert(database, table, tpch.rows_of(table))
        types = IN_SQLITE.get(table, {})
        sub_queries[table] = {"datasource": database.kind, "sql": f"SELECT * FROM {table}", "types": types}
    combine = {f"q{number}": {"sql": sql} for number, sql in tpch.QUERIES.items()}
    datasources = {database.kind: {"url": database.url} for database in homes.values()}
    with Engine.load(write_project(tmp_path / "project", datasources=datasources)) as engine:
        plan = {"sub_queries": sub_queries, "combine": combine}
        results = engine.run(plan, tenant="acme").manifest.results
    assert len(results) == 22
    for result in results:
        [file] = (tmp_path / "project").rglob(f"result_{result.node_id}.parquet")
        theirs = extract(tmp_path, postgres.url, combine[result.node_id]["sql"])
        assert_same_rows(Result(pq.read_table(file), []).rows, theirs.rows)
