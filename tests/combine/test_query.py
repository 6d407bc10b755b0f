from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

from nl2sql_assets import ConfigError
from nl2sql_assets.errors import CombineError

BIG = 2**63 - 1
T = {
    "g": [1, 1, 2],
    "big": [BIG, 1, None],
    "small": pl.Series([2147483647, 5, None], dtype=pl.Int32),
    "price": pl.Series([Decimal("1.10"), Decimal("2.25"), None], dtype=pl.Decimal(12, 2)),
    "ratio": [0.5, 0.25, None],
    "name": ["secret", "it's", None],
    "day": [date(2025, 1, 1), date(2025, 2, 1), None],
}


@pytest.fixture
def select(combined):
    return lambda sql, **parameters: combined({"sql": sql}, parameters, t=T)


@pytest.mark.parametrize(
    ("sql", "kinds", "rows"),
    [
        ("SELECT g, sum(small) AS s FROM t GROUP BY g ORDER BY g", ["int", "int"], [(1, 2147483652), (2, None)]),
        ("SELECT sum(price), sum(ratio) FROM t WHERE g = 2", ["decimal(38,2)", "float"], [(None, None)]),
        ("SELECT sum(g) FROM t WHERE g = 9", ["int"], [(None,)]),
        ("SELECT sum(CASE WHEN g = 1 THEN 2000000000 ELSE 0 END) AS s FROM t", ["int"], [(4_000_000_000,)]),
        ("SELECT small * small - -g AS v FROM t LIMIT 1", ["int"], [(2147483647**2 + 1,)]),
        ("SELECT sum(CAST(big AS DECIMAL(38,0))) FROM t", ["decimal(38,0)"], [(2**63,)]),
        (
            "SELECT price * g + 1 AS a, ratio * 3 AS b FROM t LIMIT 1",
            ["decimal(38,2)", "float"],
            [(Decimal("2.10"), 1.5)],
        ),
        ("SELECT g + 1 AS h, count(*) - 5 AS n FROM t GROUP BY g + 1 ORDER BY h", ["int", "int"], [(2, -3), (3, -4)]),
        ("SELECT sum(DISTINCT g) AS a, sum(g) FILTER (WHERE g > 1) AS b FROM t", ["int", "int"], [(3, 2)]),
        ("SELECT sum(g > 1) AS n FROM t", ["int"], [(1,)]),
        ("SELECT sum(small) OVER (PARTITION BY g) AS s FROM t", ["int"], [(2147483652,), (2147483652,), (None,)]),
        ("SELECT sum(g) OVER (ORDER BY small NULLS LAST) AS s FROM t", ["int"], [(2,), (1,), (4,)]),
        ("SELECT substr(name, 1 + 1, g * 2) AS v FROM t LIMIT 1", ["text"], [("ec",)]),
        ("SELECT name FROM t ORDER BY g * -1, big LIMIT 1", ["text"], [(None,)]),
        ("SELECT g FROM t GROUP BY g HAVING sum(small) - 2 > 2147483647", ["int"], [(1,)]),
        ("SELECT day + INTERVAL '1 day' AS d FROM t LIMIT 1", ["date"], [(date(2025, 1, 2),)]),
        ("SELECT max(day) - min(day) AS d FROM t", ["text"], [("P31D",)]),
        (
            "SELECT u.r FROM (SELECT g, ratio * 3 AS r FROM t) u JOIN t ON t.g = u.g WHERE u.r > 1 LIMIT 1",
            ["float"],
            [(1.5,)],
        ),
        ("SELECT g FROM t WHERE g IN (SELECT ratio * 3 FROM t) OR ratio + ratio = 0.5", ["int"], [(1,)]),
        ("SELECT a.g FROM t a JOIN t b ON a.ratio * 2 = b.ratio + 0.0", ["int"], [(1,)]),
        ("SELECT g, sum(ratio * 3) FROM t GROUP BY g HAVING sum(ratio) - 0.5 > 0", ["int", "float"], [(1, 2.25)]),
        ("SELECT sum(ratio) OVER (PARTITION BY g) AS s FROM t", ["float"], [(0.75,), (0.75,), (None,)]),
        ("SELECT sum(ratio) OVER (ORDER BY big DESC) AS s FROM t WHERE g = 1", ["float"], [(0.5,), (0.75,)]),
        ("SELECT CASE WHEN g = 1 THEN ratio - 1 END AS v FROM t LIMIT 1", ["float"], [(-0.5,)]),
        ("SELECT big FROM t ORDER BY CASE WHEN g = 1 THEN ratio - 0.4 END LIMIT 1", ["int"], [(1,)]),
        ("SELECT g FROM t WHERE ratio > (SELECT min(ratio) + 0 FROM t)", ["int"], [(1,)]),
        (
            "SELECT g FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.g = a.g + 1 AND b.g * 0.5 > 0.9)",
            ["int"],
            [(1,), (1,)],
        ),
        ("SELECT 7 / 2 AS half, (g + 6) % 4 AS rest FROM t LIMIT 1", ["float", "int"], [(3.5, 3)]),
        ("WITH u AS (SELECT g * 2 AS h FROM t) SELECT sum(h) FROM u JOIN t ON u.h = t.g + 0", ["int"], [(4,)]),
    ],
)
def test_arithmetic_is_exact_and_keeps_its_types(select, sql, kinds, rows):
    stored = select(sql)
    assert (stored.types, stored.rows) == (kinds, rows)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sum(big) FROM t",
        "SELECT g, sum(big) FROM t GROUP BY g",
        "SELECT g FROM t GROUP BY g HAVING sum(big) < 0",
        "SELECT sum(big) OVER (PARTITION BY g) FROM t",
        "SELECT sum(big) OVER (ORDER BY g ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) FROM t",
        "SELECT sum(big) FILTER (WHERE g = 1) FROM t",
        "SELECT big + 1 FROM t",
        "SELECT big + :one FROM t",
        "SELECT -big - 2 FROM t",
        "SELECT -(-big - 1) FROM t",
        "SELECT abs(-big - 1) FROM t",
        "SELECT big * big * big FROM t",
        "SELECT (big + 1) * 0.5 FROM t",
        "SELECT CAST(big * 2 AS TEXT) FROM t",
        "SELECT g FROM t WHERE big + big < 0",
        "SELECT g FROM t ORDER BY big + big",
        "SELECT big + 1 AS v, count(*) FROM t GROUP BY big + 1",
        "SELECT t.big + 1 AS v, count(*) FROM t GROUP BY big + 1",
        "SELECT big + 1 AS v, count(*) FROM t GROUP BY 1",
        "SELECT DISTINCT big + 1 AS v FROM t ORDER BY big + 1",
        "SELECT g FROM t WHERE g IN (SELECT big * 2 FROM t)",
        "SELECT a.g FROM t a JOIN t b ON a.big + 1 = b.g",
        "WITH u AS (SELECT big AS v FROM t) SELECT v + 1 AS w FROM u UNION ALL SELECT 1",
        "SELECT * REPLACE (big + 1 AS big) FROM t",
        "SELECT coalesce(big, 0) * 2 FROM t",
        "SELECT power(g + 10, 19) FROM t",
        "SELECT sum(big) OVER (ORDER BY g ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM t",
        "SELECT array_sum(array_agg(big)) FROM t",
    ],
)
def test_integers_never_wrap(select, sql):
    with pytest.raises(CombineError, match="overflowed"):
        select(sql, one=1)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("day + INTERVAL '12 hours'", datetime(2025, 1, 1, 12)),
        ("day - INTERVAL 1 MINUTE", datetime(2024, 12, 31, 23, 59)),
        ("DATE '2025-03-01' - day > INTERVAL '30 days'", True),
        ("CAST(19.99 AS INTEGER)", 20),
        ("(price + 0.4)::bigint", 2),
        ("price::text::decimal(9,0)", 1),
        ("CAST(-price * 5 AS INTEGER)", -6),
        ("CAST(ratio + 0.25 AS INTEGER)", 1),
        ("CAST(0.125 AS DECIMAL(10,2))", Decimal("0.13")),
        ("CAST(ratio / 4 AS DECIMAL(10,2))", Decimal("0.13")),
        ("TRY_CAST('0.125' AS DECIMAL(10,2))", Decimal("0.13")),
        ("TRY_CAST(name AS DECIMAL(10,2))", None),
        ("power(g + 9, 18)", 10**18),
        ("sum(g) OVER (ORDER BY g DESC, big ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)", 4),
        ("power(2, 40)", 2**40),
        ("power(ratio, 2)", 0.25),
        ("array_sum(ARRAY[1, 2])", 3),
    ],
)
def test_what_polars_would_get_wrong_is_corrected(select, expression, value):
    assert select(f"SELECT {expression} AS v FROM t").values[0] == value


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT g FROM t WHERE DATE '2025-03-01' - day > 30",
        "SELECT g FROM t WHERE DATE '2025-03-01' - day BETWEEN 1 AND 30",
        "SELECT * FROM (SELECT DATE '2025-03-01' - day AS gap FROM t) u WHERE gap = 28",
        "SELECT CAST(DATE '2025-03-01' - day AS BIGINT) FROM t",
        r"SELECT g FROM t WHERE 'a_b' LIKE 'a\_b'",
        "SELECT g FROM t WHERE name NOT ILIKE :pattern",
        "SELECT g FROM t WHERE 3 < (SELECT 0.5 * sum(u.g) FROM t u WHERE u.g = t.g)",
    ],
)
def test_what_cannot_be_corrected_points_to_duckdb(select, sql):
    with pytest.raises(CombineError, match="dialect: duckdb"):
        select(sql, pattern=r"100\%")


def test_parameters_are_values(select):
    assert select("SELECT g FROM t WHERE name = :x AND name <> ':x'", x="it's").values == [1]
    assert select("SELECT g FROM t WHERE day > :d AND price = :p;", d=date(2025, 1, 1), p=Decimal("2.25")).values == [1]
    assert select("SELECT g FROM t WHERE g IN :ids", ids=[2, 9]).values == [2]
    assert select("SELECT g FROM t WHERE big IN :ids", ids=[]).values == []
    assert select("SELECT g FROM t WHERE big NOT IN :ids", ids=[]).values == [1, 1, 2]
    assert select("SELECT g FROM t LIMIT :n", n=1).values == [1]


def test_a_mistake_in_the_sql_gets_polars_words(select):
    with pytest.raises(CombineError, match=r"'out'.*unable to find column \"Name\""):
        select("SELECT Name FROM t")


def test_a_bad_value_is_not_quoted(select):
    with pytest.raises(CombineError, match="does not fit a CAST") as raised:
        select("SELECT CAST(name AS INT) FROM t")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("sql", ["SELECT * FROM read_parquet('{}')", "SELECT * FROM '{}'", "COPY t TO '{}'"])
def test_files_are_out_of_reach(select, tmp_path, sql):
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "other.parquet")
    with pytest.raises(ConfigError):
        select(sql.format(tmp_path / "other.parquet"))
