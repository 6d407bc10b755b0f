"""A budget changes where a join's rows wait, and nothing about its result."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from tests.support.combining import combine, result_of

pytestmark = pytest.mark.slow

KEYS = {
    "floats": [0.0, -0.0, float("nan"), -float("nan"), None, 1.5],
    "lists": [[1], [], None, [None], [1], [1, 2]],
    "decimals": [Decimal("1.0"), Decimal("-0.0"), None, Decimal("0.0"), Decimal("1e30"), Decimal(1)],
    "bytes": [b"", b"\0", None, b"a" * 40, b"a" * 40, b"a"],
    "dates": [date(2025, 1, day) for day in (1, 2, 3, 1, 2, 3)],
    "nulls": [None] * 6,
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_each_kind_meet_their_equals(combined, kind):
    def same(one, other):
        return one is not None and (one == other or (one != one and other != other))

    keys = KEYS[kind]
    pairs = [(a, b) for a, one in enumerate(keys) for b, other in enumerate(keys) if same(one, other)]
    sides = {name: {"k": keys, name: range(6)} for name in "ab"}
    joined = combined({"join": {"left": "a", "right": "b", "keys": ["k"]}}, **sides)
    assert [row[1:] for row in joined.rows] == pairs


def test_combines_at_once_keep_their_own_budgets_and_store_the_same_files(tmp_path):
    rows = pl.int_range(50_000, eager=True)
    inputs = {"a": {"k": rows * 7 % 50_021, "v": rows % 3}, "b": {"k": 60_000 - rows, "v": rows % 2}}
    sides = {"left": "a", "right": "b", "keys": ["k"]}
    nodes = {
        "joined": {"join": {**sides, "how": "full"}},
        "differences": {"compare": sides},
        "sorted": {"sql": "SELECT * FROM a ORDER BY v, k"},
    }

    def run(budget):
        folder = tmp_path / f"data [{budget}] é"
        results = combine(folder, nodes, inputs, memory_budget_mb=budget).results
        return {name: path.read_bytes() for name, path in results.items()}

    with ThreadPoolExecutor() as threads:
        bounded, free = threads.map(run, [1, None])
    assert bounded == free


def test_a_join_larger_than_its_limit_keeps_its_order(tmp_path):
    numbers = pl.int_range(1_500_000, eager=True)
    text = numbers.hash().cast(pl.String)
    inputs = {
        "a": {"k": numbers * 7 % 1_500_000, "x": text + text + text},
        "b": {"k": numbers, "y": text + text + text},
    }
    nodes = {"out": {"join": {"left": "a", "right": "b", "keys": ["k"]}}}
    joined = result_of(combine(tmp_path, nodes, inputs, memory_limit_mb=300)).table
    assert joined["k"].to_pylist() == inputs["a"]["k"].to_list()


def test_large_cells_come_through_whole(tmp_path):
    cells = [f"{number:05}" * 20_000 for number in range(150)]
    nodes = {"stacked": {"union": ["a"]}, "out": {"sql": "SELECT cell FROM stacked"}}
    assert result_of(combine(tmp_path, nodes, {"a": {"cell": cells}})).values == cells
