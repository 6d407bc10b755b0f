from datetime import date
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
    assert (stored.ref.types, stored.rows) == (kinds, rows)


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
    ],
)
def test_integers_never_wrap(select, sql):
    with pytest.raises(CombineError, match="overflowed"):
        select(sql, one=1)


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
