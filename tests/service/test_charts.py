import random
import re
from xml.etree import ElementTree

import pytest

from nl2sql_assets.service.viewer.charts import charts_of


def test_a_line_runs_by_date_whatever_the_rows_order():
    rows = [["2025-01-05", "4"], ["2025-01-01", "1"], ["2025-01-02", "2"]]
    [chart] = charts_of(["day", "sum"], ["date", "decimal(9,0)"], rows)
    numbers = list(map(float, re.findall(r"[\d.]+", ElementTree.fromstring(chart.svg).find(".//path").get("d"))))
    (x0, x1, x2), (y0, y1, y2) = numbers[::2], numbers[1::2]
    assert ((x2 - x0) / (x1 - x0), (y0 - y2) / (y0 - y1)) == pytest.approx((4, 3))


def test_rows_that_would_have_to_be_summed_get_no_chart():
    assert charts_of(["kind", "n"], ["text", "int"], [["a", 1], ["a", 2]]) == []


def test_any_numbers_give_a_finite_drawing_or_none():
    dice = random.Random(0)
    pool = [0, None, "NaN", "-Infinity", 1, -1, 1e-320, 3e-12, -7e23, 1e308, 0.1 + 0.2, 2**63 - 1, 5, 1234.5]
    drawn = []
    for _ in range(150):
        kind, labels = dice.choice(
            [("text", ["", None, "\x00<"]), ("date", ["0001-01-01", "2025-01-01", "9999-12-31"])]
        )
        drawn += charts_of(["x", "y"], [kind, "float"], [[label, dice.choice(pool)] for label in labels])
    assert len(drawn) > 30
    for chart in drawn:
        assert not re.search(r'NaN|Infinity|(width|height)="-', ElementTree.canonicalize(chart.svg))
