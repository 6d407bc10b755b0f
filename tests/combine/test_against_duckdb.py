"""Each kind of combine gives the rows that DuckDB gives for the same inputs."""

from collections import Counter
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.slow

KEYS = {
    "int": (pl.Int64, st.integers(0, 3)),
    "decimal": (pl.Decimal(9, 1), st.integers(0, 6).map(lambda halves: Decimal(halves * 5).scaleb(-1))),
    "float": (pl.Float64, st.integers(0, 6).map(lambda halves: halves / 2)),
}


@st.composite
def tables(draw, unique=False):
    dtype, keys = KEYS[draw(st.sampled_from(list(KEYS)))]
    row = st.tuples(st.none() | keys, st.none() | st.sampled_from(["a", "a ", "A"]), st.none() | st.integers(-2, 2))
    rows = draw(st.lists(row, max_size=8, unique_by=(lambda row: row[:2]) if unique else None))
    return pl.DataFrame(rows, {"k": dtype, "s": pl.String, "v": pl.Int64}, orient="row")


def duck(sql, a, b):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        for name, frame in (("a", a), ("b", b)):
            connection.register(name, frame.with_row_index("i").to_arrow())
        return connection.execute(sql).fetchall()


@settings(max_examples=40)
@given(tables(), tables(), st.sampled_from(["inner", "left", "right", "full", "semi", "anti"]))
def test_join(combined, a, b, how):
    one_sided = how in ("semi", "anti")
    columns = "a.k, a.s, a.v" if one_sided else "coalesce(a.k, b.k), coalesce(a.s, b.s), a.v, b.v"
    order = "a.i" if one_sided else "a.i NULLS LAST, b.i"
    expected = duck(f"SELECT {columns} FROM a {how} JOIN b ON a.k = b.k AND a.s = b.s ORDER BY {order}", a, b)
    assert combined({"join": {"left": "a", "right": "b", "keys": ["k", "s"], "how": how}}, a=a, b=b).rows == expected


@settings(max_examples=40)
@given(tables(), tables())
def test_union(combined, a, b):
    b = b.select("v", "k")
    expected = duck(
        "SELECT k, s, v FROM (SELECT 0 n, * FROM a UNION ALL BY NAME SELECT 1 n, * FROM b) ORDER BY n, i", a, b
    )
    assert combined({"union": ["a", "b"]}, a=a, b=b).rows == expected


@settings(max_examples=40)
@given(tables(unique=True), tables(unique=True))
def test_compare(combined, a, b):
    expected = duck(
        """SELECT coalesce(a.k, b.k), coalesce(a.s, b.s),
                  CASE WHEN a.i IS NULL THEN 'added' WHEN b.i IS NULL THEN 'removed' ELSE 'changed' END, a.v, b.v
           FROM a FULL JOIN b ON a.k IS NOT DISTINCT FROM b.k AND a.s IS NOT DISTINCT FROM b.s
           WHERE a.i IS NULL OR b.i IS NULL OR a.v IS DISTINCT FROM b.v ORDER BY a.i NULLS LAST, b.i""",
        a,
        b,
    )
    assert combined({"compare": {"left": "a", "right": "b", "keys": ["k", "s"]}}, a=a, b=b).rows == expected


TERMS = st.recursive(
    st.sampled_from(["v", "a.v", "7", "100000", "coalesce(v, 1)", "length(s)"]),
    lambda term: (
        st.builds("{}{}{}".format, term, st.sampled_from([" + ", " - ", "*"]), term) | st.builds("-({})".format, term)
    ),
    max_leaves=3,
)


@settings(max_examples=40)
@given(tables(), TERMS)
def test_sql(combined, a, term):
    sql = f"SELECT s, sum(v * ({term})) AS total, count(v) - 1 AS n FROM a WHERE {term} + v <> 3 GROUP BY s"
    expected = duck(sql.replace("100000", "100000::BIGINT"), a, a)
    assert Counter(combined({"sql": sql}, a=a).rows) == Counter(expected)
