"""A budget changes where a join's rows wait, and nothing about its result."""

from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from nl2sql_assets import Engine
from nl2sql_assets.combine import ordered_join as module
from nl2sql_assets.combine.memory import Budget
from nl2sql_assets.combine.ordered_join import ordered_join
from tests.support.projects import write_project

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


def test_a_run_under_a_budget_stores_the_same_files_and_leaves_no_scratch(tmp_path, monkeypatch):
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 50000) SELECT {} FROM n"
    sides = {"left": "a", "right": "b", "keys": ["k"]}
    plan = {
        "sub_queries": {
            "a": {"datasource": "db", "sql": numbers.format("i * 7 % 50021 AS k, 'a' || (i % 3) AS v")},
            "b": {"datasource": "db", "sql": numbers.format("60000 - i AS k, 'a' || (i % 2) AS v")},
        },
        "combine": {"joined": {"join": {**sides, "how": "full"}}, "differences": {"compare": sides}},
    }
    spills, spill = [], module._spill
    monkeypatch.setattr(module, "_spill", lambda *arguments: spills.append(spill(*arguments)))
    results = {}
    for budget in (None, 1):
        folder = tmp_path / f"data [{budget}] é"
        write_project(folder, datasources={"db": {"url": "sqlite://"}}, results={"memory_budget_mb": budget})
        results[budget] = Engine.load(folder).run(plan, tenant="acme").manifest.results
        assert bool(spills) == bool(budget)
        assert not any((folder / ".nl2sql" / "scratch").iterdir())
    assert results[1] == results[None]
