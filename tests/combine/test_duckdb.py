"""What a `sql` node settles, beyond what DuckDB does by itself."""

import io
from datetime import UTC, date, datetime
from decimal import Decimal as D
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nl2sql_assets import ConfigError
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.run import bind_combine
from nl2sql_assets.combine.sql.database import Database
from nl2sql_assets.errors import CombineError
from tests.support.combining import combine, plan_of, result_of

BIG = 2**63 - 1
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
RECURSION = "WITH RECURSIVE r(i, v) AS (SELECT 0, {} UNION SELECT i + 1, {} FROM r WHERE i < 3) SELECT max(v) FROM r"
T = pa.table(
    {
        "g": [1, 1, 2],
        "big": [BIG, 1, None],
        "price": pa.array([D("9999999999999.99"), D("2.25"), None], pa.decimal128(15, 2)),
        "wide": pa.array([D("1.10"), D("2.25"), None], pa.decimal128(38, 2)),
        "ratio": [0.1, 0.2, 1e-7],
        "name": ["secret", "it's", None],
        "day": [date(2025, 1, 1), date(2025, 2, 1), None],
        "seen": [datetime(2025, 6, 1, 3, tzinfo=UTC), None, None],
    }
)


@pytest.fixture
def run(folders):
    def run(nodes, inputs=None, **options):
        nodes = {name: {"sql": node} if isinstance(node, str) else node for name, node in nodes.items()}
        return result_of(combine(next(folders), nodes, inputs or {"t": T}, **options))

    return run


@pytest.fixture
def select(run):
    return lambda sql, **parameters: run({"out": sql}, parameters=parameters)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sql", "kind", "values"),
    [
        ("SELECT big FROM t ORDER BY big", "int", [1, BIG, None]),
        ("SELECT big FROM t ORDER BY big DESC", "int", [None, BIG, 1]),
        ("SELECT sum(g) FROM t", "int", [4]),
        ("SELECT sum(g) FROM t WHERE false", "int", [None]),
        ("SELECT sum(big) FROM t", "decimal(38,0)", [2**63]),
        ("SELECT [sum(g)] FROM t", "list<int>", [[4]]),
        ("SELECT price * price FROM t LIMIT 1", "decimal(38,4)", [D("99999999999999800000000000.0001")]),
        ("SELECT TRY(price * 10 * price) FROM t LIMIT 1", "decimal(38,4)", [D("999999999999998000000000000.001")]),
        ("SELECT 100000 * 100000 * 3", "int", [3 * 10**10]),
        ("SELECT CAST(0.123456 AS NUMERIC)", "decimal(7,6)", [D("0.123456")]),
        ("SELECT big::numeric FROM t LIMIT 1", "decimal(19,0)", [BIG]),
        ("SELECT sum(ratio::numeric) FROM t", "decimal(38,7)", [D("0.3000001")]),
        ("SELECT '123456789012345678.123456789'::decimal", "decimal(38,9)", [D("123456789012345678.123456789")]),
        ("SELECT TRY_CAST(x AS NUMERIC) FROM (VALUES ('a.bcdef'), ('1.25')) v(x)", "decimal(38,2)", [None, D("1.25")]),
        ("SELECT round((2.675::double)::numeric, 2)", "decimal(38,2)", [D("2.68")]),
        ("SELECT t.ratio::numeric FROM t GROUP BY ratio::numeric ORDER BY 1 LIMIT 1", "decimal(38,7)", [D("1e-7")]),
        ("SELECT CASE WHEN g = 1 THEN wide * 0.875 ELSE wide END FROM t LIMIT 1", "decimal(38,5)", [D("0.9625")]),
        ("SELECT coalesce(coalesce(wide, 0.125), wide) FROM t WHERE g = 2", "decimal(38,3)", [D("0.125")]),
        (
            "SELECT sum(wide) FROM t UNION ALL SELECT sum(wide * 0.5) FROM t ORDER BY 1",
            "decimal(38,3)",
            [D("1.675"), D("3.35")],
        ),
        ("SELECT coalesce((wide * 0.5)::decimal(38,1), wide) FROM t LIMIT 1", "decimal(38,2)", [D("0.6")]),
        ("SELECT avg(g)::numeric + max(ratio::text)::numeric FROM t WHERE g = 1", "decimal(38,1)", [D("1.2")]),
        ("SELECT round(avg(ratio)::numeric, 1) FROM t WHERE g = 1", "decimal(38,1)", [D("0.2")]),
        ("SELECT round(ratio::numeric) FROM t GROUP BY ratio::numeric LIMIT 1", "decimal(38,0)", [0]),
        ("SELECT (g > 1)::numeric FROM t LIMIT 1", "decimal(1,0)", [0]),
        ("SELECT x FROM (VALUES (1.5::decimal(38,1)), (1.125)) v(x)", "decimal(38,3)", [D("1.5"), D("1.125")]),
        ("SELECT lag(wide, 1, 0.125) OVER (ORDER BY g) FROM t LIMIT 1", "decimal(38,3)", [D("0.125")]),
        (RECURSION.format("0::numeric", "v + 0.25"), "decimal(38,2)", [D("0.75")]),
        (RECURSION.format("0", "v + 0.25"), "decimal(38,2)", [D("0.75")]),
        (RECURSION.format("1000::numeric", "v * 1.05"), "decimal(38,18)", [D("1157.625")]),
        ("SELECT day + g FROM t GROUP BY day + g ORDER BY 1 LIMIT 1", "date", [date(2025, 1, 2)]),
        ("SELECT round(ratio, g) FROM t LIMIT 1", "float", [0.1]),
        ("SELECT {'a':g, 'b': [wide], 'c': INTERVAL 1 DAY} FROM t LIMIT 1", "text", ['{"a":1,"b":[1.10],"c":"P1D"}']),
        ("SELECT MAP {'a': 1}", "text", ['{"a":1}']),
        (f"SELECT '{UUID.upper()}'::uuid", "text", [UUID]),
        ("SELECT 'b'::ENUM('a', 'b')", "text", ["b"]),
        ("SELECT (g || '2:00:00+02')::timetz FROM t ORDER BY g DESC LIMIT 1", "text", ["22:00:00+02"]),
        ("SELECT unnest([DATE '2025-01-01', DATE 'infinity'])", "text", ["2025-01-01", "infinity"]),
        ("SELECT NULL", "null", [None]),
        ("FROM T SELECT first_name:NAME LIMIT 1", "text", ["secret"]),
    ],
)
def test_settlements(select, sql, kind, values):
    stored = select(sql)
    assert (stored.types, stored.values) == ([kind], values)


def test_a_change_to_the_sql_changes_no_name(select):
    assert select("SELECT ratio::numeric, g, g FROM t").table.column_names == ["CAST(ratio AS DECIMAL)", "g", "g_2"]


def test_an_input_with_no_columns_has_no_rows(run):
    assert run({"out": "SELECT count(*) FROM t"}, {"t": pa.table({})}).values == [0]


def test_days_are_those_of_the_requests_time_zone(run):
    sql = {"out": "SELECT seen::date, seen FROM t LIMIT 1"}
    assert run(sql).rows == [(date(2025, 6, 1), T["seen"][0].as_py())]
    in_denver = run(sql, time_zone="America/Denver")
    assert (in_denver.rows, in_denver.types[1]) == ([(date(2025, 5, 31), T["seen"][0].as_py())], "timestamptz")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT ratio / (g - 1) FROM t", "division by zero"),
        ("SELECT big % (g - 1) FROM t", "division by zero"),
        ("SELECT big + 1 FROM t", "overflowed"),
        ("SELECT price * price * price FROM t", "overflowed"),
        ("SELECT sum(big::hugeint * big) * 2 FROM t", "overflowed"),
        ("SELECT name::int FROM t", "does not fit a CAST"),
        ("SELECT name::numeric FROM t", "does not fit a CAST"),
        ("SELECT (ratio * 1e-40)::numeric FROM t", "over 38 digits"),
        ("SELECT strptime(name, '%Y') FROM t", "does not fit its format"),
        ("SELECT error(name) FROM t", "refused one of its arguments"),
        ("PIVOT t ON name::int USING sum(g)", "does not fit a CAST"),
        ("SELECT g FROM t WHERE day > '2025-13-01'", "the text '2025-13-01' does not fit"),
        ("SELECT (SELECT name FROM t)", "several rows"),
        ("SELECT nmae FROM t", 'Referenced column "nmae" not found.*"name"'),
        ("SELECT lower(g, big) FROM t", r"lower\(BIGINT, BIGINT\)"),
    ],
)
def test_errors_name_the_node_and_quote_no_row(select, sql, words):
    with pytest.raises(CombineError, match=f"'out'.*{words}") as raised:
        select(sql)
    assert raised.value.node_id == "out"
    assert not any(cell in str(raised.value) for cell in ("secret", str(BIG), "9999999"))


def test_parameters_are_values(select):
    assert select("SELECT g FROM t WHERE name = :x AND name <> ':x'", x="it's").values == [1]
    assert select("SELECT :a || :A", a="x", A="y").values == ["xy"]
    assert select("SELECT g + :n FROM t GROUP BY g + :n ORDER BY 1 LIMIT :n;", n=1).values == [2]
    assert select("SELECT g FROM t WHERE day > :d - INTERVAL :n DAY", d=date(2025, 1, 3), n=1).values == [1]
    assert select("SELECT g FROM t WHERE g IN :ids", ids=list(range(2, 20_000))).values == [2]
    assert select("SELECT g FROM t WHERE day IN (:days)", days=["2025-01-01"]).values == [1]
    assert select("SELECT g FROM t WHERE big IN :ids", ids=[]).values == []
    assert select("SELECT g FROM t WHERE name NOT IN :ids", ids=[]).values == [1, 1, 2]
    assert select("SELECT g FROM t WHERE g NOT IN :ids", ids=[1, None]).values == []


@pytest.mark.parametrize(
    "sql",
    [
        "PIVOT (SELECT g, ratio FROM t WHERE g < :n) ON 'g' || g USING count(ratio)",
        "WITH p AS (PIVOT (SELECT a.g FROM t a SEMI JOIN t b ON a.g = b.g) ON 'g' || g) SELECT g1, g2 FROM p",
    ],
)
def test_a_pivot_takes_its_columns_from_the_rows(select, sql):
    assert select(sql, n=3).table.to_pylist() == [{"g1": 2, "g2": 1}]


def test_nodes_of_all_kinds_feed_each_other(run):
    nodes = {
        "Gaps": "SELECT g, sum(g) AS n, age(max(day), DATE '2024-12-31') AS gap FROM t GROUP BY g ORDER BY g",
        "long": "SELECT g FROM GAPS WHERE gap > INTERVAL 1 MONTH",
        "joined": {"join": {"left": "Gaps", "right": "long", "keys": ["g"]}},
        "stacked": {"union": ["joined", "joined"]},
        "out": "SELECT gap, sum(n) FROM stacked GROUP BY ALL",
    }
    assert run(nodes).rows == [("P1M1D", 4)]


def test_marked_columns_compare_by_value(run):
    fields = [marked(pa.field("code", pa.string()), Origin.PADDED), marked(pa.field("id", pa.string()), Origin.UUID)]
    inputs = {"a": pa.table([["ox    "], [UUID]], pa.schema(fields)), "b": {"code": ["ox"], "id": [UUID.upper()]}}
    for condition in ("a.code = b.code AND a.id = b.id", "a.id IN (SELECT id FROM b)", "a.id IN :ids"):
        sql = f"SELECT a.id FROM a, b WHERE {condition}"
        assert run({"out": sql}, inputs, parameters={"ids": [UUID.upper()]}).values == [UUID]


def test_a_store_with_no_paths_is_read_through_the_scratch_folder(run):
    def store(folder):
        return SimpleNamespace(open=lambda key: io.BytesIO((folder / key).read_bytes()))

    assert run({"out": "SELECT count(*) FROM t"}, store=store).values == [3]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM read_parquet('{file}')",
        "SELECT * FROM t WHERE g IN (SELECT 1 FROM \"Parquet_Scan\"('{file}'))",
        "SELECT * FROM '{file}'",
        "SELECT * FROM glob('{file}')",
        "SELECT * FROM query('SELECT 1')",
        "PIVOT read_parquet('{file}') ON g",
        "PIVOT t ON current_setting('temp_directory')",
        "SELECT current_setting('temp_directory')",
        "SELECT ('temp_directory').current_setting()",
        "SELECT getenv('HOME')",
        "SELECT getvariable('x')",
        "SELECT * FROM duckdb_settings()",
        "SELECT * FROM duckdb_views",
        "WITH duckdb_views AS (SELECT * FROM duckdb_views) SELECT * FROM duckdb_views",
        "SELECT * FROM (WITH pg_settings AS (SELECT 1) SELECT 1), pg_settings",
        "SELECT * FROM information_schema.views",
        "SELECT pg_get_viewdef(1)",
        "SELECT json_serialize_plan('FROM t')",
        "FROM (SHOW TABLES)",
        "COPY t TO '{file}'",
        "SET threads = 1",
        "INSTALL httpfs",
        "SELECT 1; SELECT 2",
        "WITH x AS (SELECT 1) DELETE FROM t",
        "SELECT " + "(" * 5000 + "1" + ")" * 5000,
        "SELECT " + "1 + " * 900 + "1",
    ],
    ids=lambda sql: sql[:60],
)
def test_sql_that_reaches_for_more_is_refused_with_the_plan(tmp_path, sql):
    with pytest.raises(ConfigError, match=r"not allowed|there is no node|not one query|too deeply|cannot parse"):
        plan_of({"out": {"sql": sql.format(file=tmp_path / "other.parquet")}}, ["t"])


def test_the_database_itself_reaches_only_the_requests_files(tmp_path):
    for name in ("ours", "theirs"):
        pq.write_table(T, tmp_path / f"{name}.parquet")
    database = Database([tmp_path / "ours.parquet"], tmp_path / "scratch", Settings({}))
    assert database.connection.execute(f"SELECT count(*) FROM '{tmp_path}/ours.parquet'").fetchall() == [(3,)]
    for sql in (f"FROM '{tmp_path}/theirs.parquet'", f"FROM glob('{tmp_path}/*')", "SET enable_external_access = true"):
        with pytest.raises((duckdb.PermissionException, duckdb.InvalidInputException)):
            database.connection.execute(sql)
    database.close()


def bind(nodes, **schemas):
    return bind_combine(plan_of(nodes, schemas), schemas, Settings({}))


UNTYPED = pa.schema((name, pa.null()) for name in T.column_names)
CHAIN = {
    "joined": {"join": {"left": "t", "right": "u", "keys": ["g"], "how": "full", "validate": "1:1"}},
    "changes": {"compare": {"left": "t", "right": "u", "keys": ["g"]}},
    "stacked": {"union": ["joined", "changes"]},
    "out": {"sql": "SELECT upper(name) AS name, count(*) AS n, sum(price * g) AS s FROM stacked GROUP BY name"},
}


def test_binding_gives_the_columns_that_a_run_does(folders):
    ran = combine(next(folders), CHAIN, {"t": T[1:], "u": T[1:]})
    bound = bind(CHAIN, t=T.schema, u=T.schema)
    assert {name: schema.names for name, schema in bound.items()} == ran.columns
    assert bound["out"].types == result_of(ran).table.schema.types
    assert bind(CHAIN, t=T.schema, u=None) == {}


@pytest.mark.parametrize("schema", [T.schema, UNTYPED], ids=["typed", "untyped"])
def test_binding_finds_a_misspelt_name_and_refuses_nothing_else(schema):
    sound = "SELECT extract(year FROM day) AS y, sum(price) / 2 AS s FROM stacked WHERE name LIKE 'a%' GROUP BY 1"
    bind(CHAIN | {"out": {"sql": sound}}, t=schema, u=T.schema)
    for mistake in ({"sql": "SELECT nmae FROM stacked"}, {"join": {"left": "t", "right": "stacked", "keys": ["nmae"]}}):
        with pytest.raises(CombineError, match=r"'out'.*nmae"):
            bind(CHAIN | {"out": mistake}, t=schema, u=T.schema)


def test_binding_keeps_the_types_that_no_open_type_can_change():
    bound = bind({"out": {"sql": "SELECT g, count(*) AS n, sum(price) AS s FROM t GROUP BY g"}}, t=UNTYPED)
    assert bound["out"].types == [pa.null(), pa.int64(), pa.null()]
