"""A budget changes where a join's rows wait, and nothing about its result."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from nl2sql_assets.combine.frames.memory import Budget
from nl2sql_assets.combine.frames.ordered_join import ordered_join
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


@pytest.mark.parametrize("nulls_equal", [False, True])
@pytest.mark.parametrize("kind", KEYS)
def test_keys_that_are_equal_meet_in_one_part(tmp_path, kind, nulls_equal):
    left, right = pl.LazyFrame({"k": KEYS[kind], "a": range(6)}), pl.LazyFrame({"k": KEYS[kind][::-1], "b": range(6)})
    plain, spilled = (
        ordered_join(left, right, ["k"], "full", budget, nulls_equal=nulls_equal).collect()
        for budget in (None, Budget(20, tmp_path))
    )
    assert any(tmp_path.iterdir())
    assert (spilled.schema, repr(spilled.rows())) == (plain.schema, repr(plain.rows()))


@pytest.mark.parametrize("dialect", ["polars", "duckdb"])
def test_combines_at_once_keep_their_own_budgets_and_store_the_same_files(tmp_path, dialect):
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
        results = combine(folder, nodes, inputs, dialect=dialect, memory_budget_mb=budget).results
        spilled = any((folder / "combine").glob("*/part=*"))
        return spilled, {name: path.read_bytes() for name, path in results.items()}

    with ThreadPoolExecutor() as threads:
        (spilled, bounded), (also_spilled, free) = threads.map(run, [1, None])
    assert (spilled, also_spilled) == (True, False)
    assert bounded == free


def test_each_request_spills_into_its_own_folder(tmp_path):
    rows = {"a": {"k": pl.int_range(1_000_000, eager=True).hash().cast(pl.String)}}
    for request in ("first", "second"):
        combine(tmp_path / request, {"out": {"sql": "SELECT * FROM a ORDER BY k"}}, rows, memory_budget_mb=1)
        assert any((tmp_path / request / "combine").glob("[0-9]*"))


@pytest.mark.parametrize("dialect", ["polars", "duckdb"])
def test_large_cells_come_through_whole(tmp_path, dialect):
    cells = [f"{number:05}" * 20_000 for number in range(150)]
    nodes = {"stacked": {"union": ["a"]}, "out": {"sql": "SELECT cell FROM stacked"}}
    assert result_of(combine(tmp_path, nodes, {"a": {"cell": cells}}, dialect=dialect)).values == cells
