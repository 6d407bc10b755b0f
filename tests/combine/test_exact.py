"""Quotients, means, quantiles and decimals that meet give what exact arithmetic would."""

from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Context, localcontext
from decimal import Decimal as D

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nl2sql_assets.errors import CombineError, ConfigError
from nl2sql_assets.project.loading import plan_from_mapping
from tests.support.combining import combine, result_of


def decimals(values, places=2):
    return pa.array([None if value is None else D(value) for value in values], pa.decimal128(38, places))


T = pa.table({"g": [1, 1, 2], "x": decimals(["1.00", "1.01", "1.15"]), "y": decimals(["1.10", "2.25", None])})
WIDE = pa.table({"v": decimals(["0.13"]), "other": decimals(["7.25"])})
FINE = pa.table({"v": decimals(["0.125"], 3), "other": decimals(["7.25"])})


@pytest.fixture
def select(combined):
    return lambda sql, **parameters: combined({"sql": sql}, parameters, t=T, a=WIDE, b=FINE)


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("SELECT round(avg(x), 2) FROM t WHERE g = 1", [1.01]),
        ("SELECT round(x / 2, 2) FROM t WHERE g = 2", [0.58]),
        ("SELECT round(-x / 2, 2) FROM t WHERE g = 2", [-0.58]),
        ("SELECT round(100 * (x / 1000 + 1 - 1), 2) FROM t WHERE g = 2", [0.12]),
        ("SELECT round(avg(x) FILTER (g = 1) OVER (), 2) FROM t LIMIT 1", [1.01]),
        ("SELECT round(avg(x), 2) FROM t WHERE false", [None]),
        ("SELECT round(half, 2) FROM (SELECT x / 2 AS half FROM t WHERE g = 2)", [0.58]),
        ("SELECT round(x / 2, g) FROM t WHERE g = 2", [0.58]),
        ("SELECT round(x / 2, 2) FROM t WHERE g = 2 GROUP BY x / 2", [0.58]),
        ("SELECT round(x / 2, 2) FROM t WHERE g = 2 GROUP BY round(x / 2, 2) ORDER BY round(x / 2, 2)", [0.58]),
        ('SELECT "1" FROM (PIVOT (SELECT g, x FROM t) ON g USING round(avg(x), 2))', [1.01]),
        ("SELECT round((avg(x))::numeric, 2) FROM t WHERE g = 1", [D("1.01")]),
        ("SELECT CAST(avg(x) AS DECIMAL(10,2)) FROM t WHERE g = 1", [D("1.01")]),
        ("SELECT CAST(x / 3 AS DECIMAL(38,30)) FROM t LIMIT 1", [D("0." + "3" * 30)]),
        ("SELECT (123456789012345678.15 / 2)::DECIMAL(38,2)", [D("61728394506172839.08")]),
        ("SELECT round(1e30::DECIMAL(38,2) / 1e29::DECIMAL(38,8) / 4, 1)", [2.5]),
        ("SELECT median(y) FROM t", [D("1.675")]),
        ("SELECT median(y) OVER () FROM t LIMIT 1", [D("1.675")]),
        ("SELECT median(y) FROM t WHERE g = 2", [None]),
        ("SELECT median(g) FROM t", [1.0]),
        ("SELECT round(m / 2, 3) FROM (SELECT median(y) AS m FROM t)", [0.838]),
        ("SELECT quantile_cont(y, [0.25, 1]) FROM t", [[D("1.3875"), D("2.25")]]),
        ("SELECT percentile_cont(0.1) WITHIN GROUP (ORDER BY y DESC) FROM t", [D("2.135")]),
        ("SELECT quantile_cont(y, 1 / 4) FROM t", [D("1.3875")]),
        ("SELECT v > '0.125' FROM a", [True]),
        ("SELECT g > '1.5' FROM t WHERE g = 2", [True]),
        ("SELECT g IN ('1.5', '2.4') OR g BETWEEN '2.1' AND '3' FROM t WHERE g = 2", [False]),
        ("SELECT g > '1.5' FROM t WHERE g = 2 GROUP BY g > '1.5'", [True]),
        ("SELECT coalesce(y, '0.125') FROM t WHERE g = 2", [D("0.125")]),
        ("SELECT '1.50' || g FROM t WHERE g = '2'", ["1.502"]),
    ],
)
def test_exact_arithmetic(select, sql, values):
    assert select(sql).values == values


def test_a_division_by_zero_stays_an_error(select):
    with pytest.raises(CombineError, match="division by zero"):
        select("SELECT round(x / (1 / (g - 1)), 2) FROM t")


def test_a_text_parameter_is_the_number_that_it_spells(select):
    assert select("SELECT v > :p FROM a", p="0.125").values == [True]
    assert select("SELECT g FROM t WHERE g > :p", p="1.5").values == [2]
    assert select("SELECT g FROM t WHERE g IN :p", p=["1.5", "2"]).values == [2]
    assert select("SELECT v FROM a WHERE v IN :p", p=["0.125"]).values == []
    assert select("SELECT isnan(:p)", p=float("nan")).values == [True]


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("SELECT v FROM (SELECT * FROM a UNION SELECT * FROM b) ORDER BY v", [D("0.125"), D("0.13")]),
        ("SELECT v FROM (FROM b UNION ALL BY NAME SELECT sum(v) AS v FROM a) ORDER BY v", [D("0.125"), D("0.13")]),
        ("SELECT count(*) FROM a WHERE v IN (SELECT v FROM b)", [0]),
        ("SELECT count(*) FROM a WHERE v IN (0.125, 1)", [0]),
        ("SELECT v FROM a FULL JOIN b USING (v) ORDER BY v", [D("0.125"), D("0.13")]),
        ("SELECT [a.v] = [b.v] FROM a, b", [False]),
        ("SELECT list_concat([a.v], [b.v]) FROM a, b", [[D("0.13"), D("0.125")]]),
        ("SELECT value FROM (UNPIVOT (SELECT a.v AS p, b.v AS q FROM a, b) ON p, q)", [D("0.13"), D("0.125")]),
        ('SELECT "2" FROM (PIVOT (SELECT g, y FROM t) ON g USING sum(coalesce(y, 0.125)))', [D("0.125")]),
        ('SELECT coalesce("2", 0.125) FROM (PIVOT (SELECT g, y FROM t) ON g USING sum(y))', [D("0.125")]),
        ("SELECT * FROM (SELECT sum(g) FROM t) UNION ALL SELECT * FROM (SELECT v FROM b)", [D(4), D("0.125")]),
    ],
)
def test_decimals_that_meet_stay_apart(select, sql, values):
    stored = select(sql)
    assert (stored.values, stored.notes) == (values, [])


def test_making_room_changes_no_other_column(select):
    stored = select("SELECT * FROM a UNION ALL SELECT * FROM b")
    assert (stored.table.column_names, stored.types) == (["v", "other"], ["decimal(38,3)", "decimal(38,2)"])


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("WITH RECURSIVE r(v) AS (SELECT 1.0 UNION ALL SELECT v * 1.05 FROM r WHERE v < 9) FROM r", "Round each step"),
        ("SELECT * FROM (SELECT 9e35::DECIMAL(38,2)) UNION ALL SELECT * FROM (SELECT v FROM b)", "does not fit"),
        ("SELECT {'d': DATE 'infinity'} AS odd", "column 'odd' holds a date"),
        ("SELECT {'t': [TIME '24:00:00']} AS odd", "column 'odd' holds a date or time"),
        ("SELECT 170141183460469231731687303715884105727::HUGEINT AS odd", "column 'odd' holds an integer"),
    ],
)
def test_what_cannot_be_kept_is_an_error(select, sql, words):
    with pytest.raises(CombineError, match=words):
        select(sql)


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("TIME '24:00:00'", "24:00:00"),
        ("[TIME '24:00:00']", ["24:00:00"]),
        ("340282366920938463463374607431768211455::UHUGEINT", "340282366920938463463374607431768211455"),
        ("7::UHUGEINT", 7),
        ("[TIMETZ '10:00:00+02']", ["10:00:00+02"]),
        ("['101'::BIT]", ["101"]),
        ("[123::BIGNUM]", ["123"]),
        ("{'a b': ['101'::BIT], 'm': MAP {1: TIMETZ '10:00:00+02'}}", '{"a b":["101"],"m":{"1":"10:00:00+02"}}'),
    ],
)
def test_rare_types_keep_their_values(select, sql, value):
    assert select(f"SELECT {sql}").values == [value]


def test_a_pivot_of_no_rows_has_only_its_groups(select):
    assert select("PIVOT (SELECT g, x, y FROM t WHERE false) ON g USING sum(x)").table.column_names == ["y"]


def test_polars_dialect_is_refused_and_duckdbs_changes_nothing():
    plan = {"sub_queries": {"a": {"datasource": "db", "sql": "SELECT 1"}}}
    assert plan_from_mapping(plan | {"dialect": "duckdb"}).node_ids() == ["a"]
    with pytest.raises(ConfigError, match=r"dialect: .*Remove this key"):
        plan_from_mapping(plan | {"dialect": "polars"})


CENTS = st.integers(-(10**9), 10**9) | st.integers(-300, 300) | st.integers(-(10**20), 10**20)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(CENTS, CENTS, st.sampled_from([1, 2, 3, 4, 8, -8, 40, 200])), min_size=1, max_size=8),
    st.integers(0, 4),
)
def test_against_pythons_decimals(combined, rows, places):
    with localcontext(Context(prec=100, rounding=ROUND_HALF_UP)):
        xs, zs = [D(row[0]).scaleb(-2) for row in rows], [D(row[1]).scaleb(-3) for row in rows]
        ordered, unit, count = sorted(xs), D(1).scaleb(-places), len(rows)
        position = D("0.35") * (count - 1)
        low, high = ordered[int(position)], ordered[min(int(position) + 1, count - 1)]
        expected = (
            [float((x / row[2]).quantize(unit)) for x, row in zip(xs, rows, strict=True) if abs(x) < 10**8],
            [((x - z) / row[2] * 3).quantize(unit) for x, z, row in zip(xs, zs, rows, strict=True)],
            (sum(xs) / count).quantize(unit),
            (ordered[(count - 1) // 2] + ordered[count // 2]) / 2,
            low + (high - low) * (position - int(position)),
            sorted({*xs, *zs}),
        )
    exact = f"DECIMAL(38, {places})"
    sql = f"""SELECT coalesce(list(round(x / n, {places}) ORDER BY i) FILTER (abs(x) < 1e8), []),
        list(CAST((x - z) / n * 3 AS {exact}) ORDER BY i), CAST(avg(x) AS {exact}), median(x), quantile_cont(x, 0.35),
        (SELECT list(x ORDER BY x) FROM (SELECT * FROM (SELECT x FROM t) UNION SELECT * FROM (SELECT z FROM t)))
        FROM t"""
    t = pa.table({"i": range(count), "x": decimals(xs), "z": decimals(zs, 3), "n": [row[2] for row in rows]})
    assert combined({"sql": sql}, t=t).rows == [expected]


NOON = datetime(2025, 6, 1, 12)
TIMES = {"a": {"k": [NOON.replace(tzinfo=UTC)]}, "b": {"k": [NOON], "day": [date(2025, 6, 1)]}}
SIDES = {"left": "a", "right": "b", "keys": ["k"]}
MEETINGS = [
    {"out": {"join": SIDES}},
    {"out": {"compare": SIDES}},
    {"out": {"union": ["a", "b"]}},
    {"out": {"sql": "SELECT * FROM a JOIN b USING (k)"}},
    {"out": {"sql": "SELECT * FROM b WHERE k + INTERVAL 1 HOUR < now()"}},
    {"out": {"sql": "SELECT k FROM a UNION ALL SELECT k::timestamptz FROM b"}},
    {"c": {"sql": "SELECT date_trunc('hour', k) AS k FROM b"}, "out": {"sql": "SELECT * FROM a JOIN c USING (k)"}},
    {"c": {"sql": "SELECT max(k) AS k FROM b"}, "out": {"join": SIDES | {"right": "c"}}},
]


@pytest.mark.parametrize("nodes", MEETINGS)
def test_outside_utc_a_sources_timestamp_may_not_meet_an_instant(folders, nodes):
    combine(next(folders), nodes, TIMES)
    with pytest.raises(CombineError, match=r"[bc]\.k meets .*stored_time_zone"):
        combine(next(folders), nodes, TIMES, time_zone="America/Los_Angeles")


@pytest.mark.parametrize("last", [{"join": SIDES | {"right": "c"}}, {"sql": "SELECT * FROM a JOIN c USING (k)"}])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k AT TIME ZONE 'UTC' AS k FROM b",
        "SELECT day + INTERVAL 5 HOUR AS k FROM b",
        "SELECT a.k::timestamp AS k FROM a, b WHERE a.k > TIMESTAMP '2025-01-01' AND b.k > DATE '2025-01-01'",
    ],
)
def test_a_time_that_a_combine_works_out_is_local_in_every_kind_of_node(folders, sql, last):
    joined = combine(next(folders), {"c": {"sql": sql}, "out": last}, TIMES, time_zone="America/Los_Angeles")
    assert result_of(joined).values == TIMES["a"]["k"]
