import sqlite3
from contextlib import closing
from decimal import Decimal

from nl2sql_assets import Engine
from nl2sql_assets.demo.project import ensure_demo


def test_the_targets_in_the_workbook_meet_the_shops_revenue(tmp_path):
    with Engine.load(ensure_demo(tmp_path)) as engine:
        outcome = engine.run("targets", tenant="globex")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        sold = shop.execute("SELECT amount FROM orders WHERE tenant = 'globex' AND ordered_on LIKE '2025%'").fetchall()

    rows = outcome.terminal_results["against_target"].rows
    assert len(rows) == 8
    assert sum(Decimal(revenue) for _, _, revenue, _ in rows) == sum(Decimal(str(amount)) for (amount,) in sold)
    assert all(450 <= Decimal(target) <= 750 for _, target, _, _ in rows)
    assert outcome.manifest.warnings == []
