"""A combine that would not end is ended, and the next one goes through."""

import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from nl2sql_assets import ConfigError
from nl2sql_assets.errors import LimitExceeded, Stopped
from nl2sql_assets.sql.statement import Statement
from nl2sql_assets.streaming.stopping import Stop, stoppable
from tests.support.combining import combine, result_of

pytestmark = pytest.mark.slow

MANY = {"k": pl.repeat(1, 300_000, eager=True), "v": pl.int_range(300_000, eager=True)}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 - i FROM n) SELECT count(*) FROM n"


@pytest.mark.parametrize(
    "node",
    [
        {"sql": "SELECT count(*) FROM a CROSS JOIN b WHERE a.v % 7 = b.v % 5"},
        {"join": {"left": "a", "right": "b", "keys": ["k"]}},
        {"sql": ENDLESS},
    ],
)
def test_a_stop_ends_it_while_another_goes_through(tmp_path, node):
    stop = Stop()

    def run_away():
        with stoppable(stop):
            combine(tmp_path / "runaway", {"out": node}, {"a": MANY, "b": MANY})

    with ThreadPoolExecutor() as threads:
        runaway = threads.submit(run_away)
        try:
            while not any(tmp_path.glob("runaway/combine/*")) and not runaway.done():
                time.sleep(0.02)
            other = combine(tmp_path / "other", {"out": {"union": ["a"]}}, {"a": {"k": [1]}})
            assert (result_of(other).values, runaway.done()) == ([1], False)
        finally:
            stop.set(Stopped("Cancelled."))
        with pytest.raises(Stopped, match="Cancelled"):
            runaway.result(timeout=30)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT len(list(repeat('x', 999) || a.v)) FROM a, a b",
        "SELECT len(repeat((v % 10)::text, 1000000000)) FROM a",
        "SELECT length(lpad(CAST(v AS TEXT), 900000000, 'y')) FROM a",
    ],
)
def test_what_cannot_spill_fails_at_the_memory_limit(tmp_path, sql):
    with pytest.raises(LimitExceeded, match=r"limits\.memory_mb"):
        combine(tmp_path, {"out": {"sql": sql}}, {"a": MANY}, memory_limit_mb=100)


@pytest.mark.slow
def test_what_can_spill_does(tmp_path):
    sql = "SELECT count(*) FROM (SELECT DISTINCT repeat(lpad(range::text, 10, '0'), 30) FROM range(1500000))"
    combined = combine(tmp_path, {"out": {"sql": sql}}, {"a": {"k": [1]}}, memory_limit_mb=250)
    assert result_of(combined).values == [1_500_000]


@pytest.mark.slow
@pytest.mark.parametrize("joined_by", ["node", "sql"])
def test_stacked_diamonds_are_worked_out_once_each(tmp_path, joined_by):
    nodes = {}
    # Far too many for a time that doubles with each.
    for level in range(28):
        for side in "lr":
            nodes[f"{side}{level}"] = {"sql": f"SELECT k FROM n{level} WHERE k > 0"}
        by_node = {"join": {"left": f"l{level}", "right": f"r{level}", "keys": ["k"]}}
        by_sql = {"sql": f"SELECT k FROM l{level} JOIN r{level} USING (k)"}
        nodes[f"n{level + 1}"] = by_node if joined_by == "node" else by_sql
    assert result_of(combine(tmp_path, nodes, {"n0": {"k": [0, 1]}}), "n28").values == [1]


@pytest.mark.parametrize("dialect", ["postgres", "mysql", "duckdb"])
def test_sql_that_would_take_a_day_to_parse_is_refused(dialect):
    with pytest.raises(ConfigError, match="nested too deeply"):
        Statement("SELECT 1 FROM a" + " JOIN b" * 40, dialect)
