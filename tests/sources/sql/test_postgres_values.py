import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from nl2sql_assets import SourceError

TEXT_43 = "1234567890123456789012345678901234567890123"


def values(*literals, cast):
    rows = ", ".join(f"({index}, ({literal})::{cast})" for index, literal in enumerate(literals))
    return f"SELECT v FROM (VALUES {rows}) t (i, v) ORDER BY i"


@pytest.fixture(scope="module")
def url(postgres_server):
    """A database whose defaults would all change how values are spelled."""
    database = postgres_server.new_database()
    name = database.url.rpartition("/")[2]
    for setting in (
        "DateStyle = 'German, DMY'",
        "TimeZone = 'Asia/Kathmandu'",
        "IntervalStyle = 'postgres_verbose'",
        "extra_float_digits = -5",
        "bytea_output = 'escape'",
        "standard_conforming_strings = off",
        "client_encoding = 'LATIN1'",
    ):
        database.run(f"ALTER DATABASE {name} SET {setting}")
    database.run("CREATE TYPE mood AS ENUM ('sad', 'so, so'); CREATE DOMAIN cents AS int")
    return database.url


EXACT = [
    ("numeric", ["2/3::numeric"], "decimal(38,20)", [Decimal("0.66666666666666666667")]),
    ("numeric", ["'0." + "1" * 38 + "'"], "decimal(38,38)", [Decimal("0." + "1" * 38)]),
    ("numeric(38,8)", [f"'-{'9' * 30}.{'9' * 8}'"], "decimal(38,8)", [Decimal(f"-{'9' * 30}.{'9' * 8}")]),
    ("numeric(3,-2)", ["12345"], "decimal(38,0)", [Decimal(12300)]),
    ("numeric(50,2)", ["1.5"], "decimal(38,2)", [Decimal("1.50")]),
    ("bigint", ["9007199254740993", "null", "-9223372036854775808"], "int", [2**53 + 1, None, -(2**63)]),
    ("cents", ["5"], "int", [5]),
    ("float8", ["0.1::float8 + 0.2::float8", "'-Infinity'", "5e-324"], "float", [0.1 + 0.2, -math.inf, 5e-324]),
    ("float4", ["16777216", "0.5"], "float32", [16777216, 0.5]),
    ("bool", ["true", "false", "null"], "bool", [True, False, None]),
    ("date", ["'0001-01-01'", "'9999-12-31'"], "date", [date.min, date.max]),
    ("time", ["'01:02:03.00004'", "'00:00'"], "time", [time(1, 2, 3, 40), time()]),
    ("timestamp", ["'2024-02-29 23:59:59.999999'"], "timestamp", [datetime(2024, 2, 29, 23, 59, 59, 999999)]),
    ("timestamptz", ["'2024-01-01 01:00+02'"], "timestamptz", [datetime(2023, 12, 31, 23, tzinfo=UTC)]),
    ("timetz", ["'01:00+02'"], "text", ["01:00:00+02"]),
    ("interval", ["'1 month'", "'-1 day 1.5 s'"], "text", ["P1M", "P-1DT1.5S"]),
    ("uuid", ["'A0EEBC999C0B4EF8BB6D6BB9BD380A11'"], "text", ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
    ("bytea", [r"'\x00ff41'", "''", "null"], "bytes", [b"\x00\xffA", b"", None]),
    ("money", ["'12.34'"], "text", ["$12.34"]),
    ("int4range", ["'[1,5]'"], "text", ["[1,6)"]),
    ("mood", ["'so, so'"], "text", ["so, so"]),
    (
        "jsonb",
        ["'{}'", "'[1,2]'", """'"s"'""", "'null'", "null", """'{"late": 0.12345678901234567890123}'"""],
        "text",
        ["{}", "[1, 2]", '"s"', "null", None, '{"late": 0.12345678901234567890123}'],
    ),
    (
        "text",
        ["E'\\uFEFFmark'", "''", "null", "'NULL'", """E'a\\n,"b"\\r'""", r"'\.'", "' é😀 '"],
        "text",
        ["\ufeffmark", "", None, "NULL", 'a\n,"b"\r', "\\.", " é😀 "],
    ),
    ("text", ["null", "null"], "text", [None, None]),
    ("int[]", ["array[1,null,3]", "'{}'", "null"], "list<int>", [[1, None, 3], [], None]),
    ("int[]", ["'{}'", "'{{1,2},{3,null}}'"], "list<list<int>>", [[], [[1, 2], [3, None]]]),
    ("text[]", [r"""array['NULL', null, '', 'a,"{b}\']"""], "list<text>", [["NULL", None, "", 'a,"{b}\\']]),
    ("numeric[]", ["'{1}'", "'{0.49}'"], "list<decimal(38,2)>", [[Decimal(1)], [Decimal("0.49")]]),
    ("numeric(5,2)[]", ["'{1}'"], "list<decimal(5,2)>", [[Decimal(1)]]),
    ("bytea[]", [r"array['\x00'::bytea, null]"], "list<bytes>", [[b"\0", None]]),
    ("mood[]", ["""'{sad,"so, so"}'"""], "list<text>", [["sad", "so, so"]]),
    ("box[]", ["'{(1,1),(0,0);(2,2),(0,0)}'"], "text", ["{(1,1),(0,0);(2,2),(0,0)}"]),
]
AS_TEXT = [
    ("numeric", [TEXT_43, "1.50"]),
    ("numeric", ["1.5", "NaN", "2.250"]),
    ("numeric", ["1" + "0" * 30, "0." + "1" * 9]),
    ("numeric(5,2)", ["1.50", "NaN"]),
    ("numeric(20,10)", ["0.0000000000", "0.0000000001", "NaN"]),
    ("date", ["2024-01-31", "infinity"]),
    ("date", ["-infinity"]),
    ("date", ["2024-01-31", "0044-03-15 BC", "10000-01-01"]),
    ("time", ["10:00:00.5", "24:00:00"]),
    ("timestamp", ["2024-01-31 10:00:00.25", "2024-01-31 10:00:00", "infinity"]),
    ("timestamptz", ["2024-01-31 10:00:00+00", "-infinity"]),
    ("int[]", ["{1}", "{{1},{2}}"]),
    ("int[]", ["{1}", "[0:1]={1,2}"]),
]


@pytest.mark.parametrize(("cast", "literals", "kind", "expected"), EXACT)
def test_a_value_is_stored_exactly(read, url, cast, literals, kind, expected):
    stored = read(url, values(*literals, cast=cast), batch_size=2)
    assert (stored.ref.types, stored.values, stored.warned) == ([kind], expected, [])


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(("cast", "texts"), AS_TEXT)
def test_what_no_type_holds_is_the_databases_text_with_a_warning(read, url, cast, texts, batch_size):
    stored = read(url, values(*(f"'{text}'" for text in texts), cast=cast), batch_size=batch_size)
    assert (stored.ref.types, stored.values, stored.warned) == (["text"], texts, ["v"])


@pytest.mark.parametrize("late", [101, 150_001])
def test_late_values_decide_the_type(read, url, late):
    stored = read(
        url,
        f"""SELECT CASE WHEN i < {late} THEN 0 ELSE 0.49 END AS n,
                   CASE WHEN i < {late} THEN date '2024-01-01' ELSE 'infinity' END AS d,
                   CASE WHEN i = {late} THEN 'late' END AS t
            FROM generate_series(1, {late}) i""",
    )
    assert stored.ref.types == ["decimal(38,2)", "text", "text"]
    assert stored.rows == [(0, "2024-01-01", None)] * (late - 1) + [(Decimal("0.49"), "infinity", "late")]
    assert stored.warned == ["d"]


@pytest.mark.parametrize("where", ["true", "false"])
def test_declared_types_stay_without_values(read, url, where):
    casts = "null::int a, null::date b, null::numeric(6,2) c, null::numeric d, null::int[] e, null::bytea f"
    stored = read(url, f"SELECT {casts} WHERE {where}")
    assert stored.ref.types == ["int", "date", "decimal(6,2)", "decimal(38,0)", "list<int>", "bytes"]
    assert (stored.ref.row_count, stored.warned) == (where == "true", [])


def test_colons_and_percent_signs_outside_parameters_are_left_alone(read, url):
    sql = "select 'note :x 50%'::text, $$:x$$, (array[7,8,9])[n:n], 7 % 4, :x::text /* :y */ from (select 2 n) t; -- :z"
    assert read(url, sql, {"x": -1}).rows == [("note :x 50%", ":x", [8], 3, "-1")]


def test_a_list_binds_as_an_array_outside_in(read, url):
    assert read(url, "SELECT i FROM generate_series(1, 5) i WHERE i = ANY (:ids)", {"ids": [2, 4]}).values == [2, 4]


def test_a_backslash_cannot_end_a_parameter_on_a_server_with_old_string_rules(read, url):
    text = "\\'; SELECT 1 --"
    assert read(url, "SELECT :x::text", {"x": text}).values == [text]


def test_an_error_in_mid_query_fails_the_read(read, url):
    with pytest.raises(SourceError, match="division by zero"):
        read(url, "SELECT 10 / (50000 - i) FROM generate_series(1, 60000) i")


def test_a_query_runs_once(read, postgres):
    # Advisory locks are the one side effect that a read-only transaction allows, and they stack.
    postgres.run(
        """CREATE FUNCTION calls() RETURNS int LANGUAGE plpgsql AS $$
           DECLARE n int := (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid());
           BEGIN PERFORM pg_advisory_lock(n); RETURN n + 1; END $$"""
    )
    assert read(postgres.url, "SELECT calls(), 'NaN'::numeric(3,1)").rows == [(1, "NaN")]
