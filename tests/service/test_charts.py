import random
from types import SimpleNamespace

import pytest

from nl2sql_assets.service.viewer.charts import NoChart, charts_of


def charts(columns, rows):
    return charts_of(SimpleNamespace(columns=list(columns), types=list(columns.values()), rows=rows))


def test_a_line_runs_by_date_whatever_the_rows_order():
    rows = [["2025-01-05", "4"], ["2025-01-01", "1"], ["2025-01-02", "2"]]
    [chart] = charts({"day": "date", "sum": "decimal(9,0)"}, rows)
    assert [(mark.across, mark.level) for mark in chart.marks] == [(0, 25), (25, 50), (100, 100)]


@pytest.mark.parametrize(
    ("columns", "rows", "titles"),
    [
        ({"month": "int", "n": "int"}, [[1, 5], [2, 5]], ["n by month"]),
        ({"year(day)": "int", "n": "int"}, [[2024, 5], [2025, 5]], ["n by year(day)"]),
        (
            {"year": "int", "month": "int", "n": "int"},
            [[2024, 1, 5], [2024, 2, 5], [2025, 1, 5]],
            ["n by year and month"],
        ),
        ({"who": "text", "revenue_this_year": "int"}, [["a", 2000], ["b", 2001]], ["revenue_this_year by who"]),
        (
            {"id": "int", "who": "text", "Turkey": "int", "orderId": "int"},
            [[1, "a", 5, 1], [2, "b", 5, 2]],
            ["Turkey by who"],
        ),
        ({"customer_id": "int", "n": "int"}, [[1, 5], [2, 5]], ["n by customer_id"]),
    ],
)
def test_what_names_a_row_and_what_is_an_amount(columns, rows, titles):
    assert [chart.title for chart in charts(columns, rows)] == titles


@pytest.mark.parametrize(
    ("kind", "rows", "reason"),
    [
        ("int", [["a", 1], ["a", 2]], "GROUP BY"),
        ("int", [["a", 1]], "two rows"),
        ("int", [[str(n), n] for n in range(61)], "60 bars"),
        ("text", [["a", "x"], ["b", "y"]], "No column holds amounts"),
    ],
)
def test_where_there_is_no_chart_there_is_a_reason(kind, rows, reason):
    with pytest.raises(NoChart, match=reason):
        charts({"kind": "text", "n": kind}, rows)


def test_every_finite_number_gets_a_mark_inside_the_drawing():
    dice = random.Random(0)
    pool = [0, None, "NaN", "-Infinity", 1, -1, 1e-320, 3e-12, -7e23, 1e308, 0.1 + 0.2, 2**63 - 1, 5, 1234.5]
    axes = [("text", ["", None, "\x00<"]), ("date", ["0001-01-01", "2025-01-01", "9999-12-31"])]
    for kind, labels in dice.choices(axes, k=150):
        [chart] = charts({"x": kind, "y": "float"}, [[label, dice.choice(pool)] for label in labels])
        for mark in chart.marks:
            assert 0 <= mark.level <= 100 if isinstance(mark.value, int | float) else mark.level is None
