"""An input's values in a real database's SQL."""

import random
import uuid
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count

import pyarrow as pa
import pytest

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.errors import SourceError
from tests.support.combining import combine, result_of
from tests.support.extracting import columns, extract

ODD_TEXTS = ["it's", 'say "a"', "back\\slash\\", "\\'; --", "%s 100%", "{a,b}", "NULL", "", " ", "é😀", "a\nb", ":ids"]
UUIDS = [str(uuid.UUID(int=number * 0xABCDEF << 90)) for number in (1, 2, 3)]


def keys_of(values, kind=None, origin=None):
    return Keys("up.k", pa.array(values, kind).unique().sort(), origin)


@pytest.fixture
def ask(tmp_path):
    folders = (tmp_path / str(number) for number in count())

    def run(database, sql, keys, **settings):
        return extract(next(folders), database.url, sql, {"ids": keys}, **settings)

    return run


def fill(database, kind, values, table="t"):
    database.run(f"CREATE TABLE {table} (n integer, k {kind})")
    mark = "?" if database.kind == "sqlite" else "%s"
    with closing(database.connect()) as connection:
        connection.cursor().executemany(f"INSERT INTO {table} VALUES ({mark}, {mark})", list(enumerate(values)))
        connection.commit()


def test_odd_texts_and_empty_lists(any_database, ask):
    stored = ODD_TEXTS if any_database.kind == "postgresql" else [*ODD_TEXTS, "nul\0led"]
    fill(any_database, "varchar(20)", [*stored, "other", "nul"])
    keys = keys_of([*ODD_TEXTS, "nul\0led", "absent"])
    assert sorted(ask(any_database, "SELECT k FROM t WHERE k IN :ids", keys).values) == sorted(stored)
    assert sorted(ask(any_database, "SELECT k FROM t WHERE k NOT IN (:ids)", keys).values) == ["nul", "other"]
    for empty in (Keys("up.k"), keys_of([], pa.int64())):
        assert ask(any_database, "SELECT count(*) FROM t WHERE k IN :ids", empty).values == [0]
        assert ask(any_database, "SELECT count(*) FROM t WHERE k NOT IN :ids", empty).values == [len(stored) + 2]


def test_the_sql_runs_once_over_a_long_list(any_database, ask):
    fill(any_database, "integer", [5, 69_999, 70_000, 70_001, -1])
    for keys in (keys_of(range(70_000)), keys_of(map(str, range(70_000)))):
        found = ask(any_database, "SELECT count(*), sum(k) FROM t WHERE k IN :ids", keys)
        assert (found.rows, found.ref.warnings) == ([(2, 70_004)], [])
        assert ask(any_database, "SELECT k FROM t WHERE k NOT IN :ids ORDER BY k LIMIT 2", keys).values == [-1, 70_000]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["integer", "varchar(20)", "varchar(20) CHARACTER SET latin1"])
def test_mysql_reads_by_index_however_long_the_list(any_mysql, ask, kind):
    any_mysql.run(f"CREATE TABLE t (k {kind}, pad char(200) DEFAULT 'x', KEY (k))")
    digits = "(" + " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10)) + ")"
    every = f"SELECT 1000 * a.d + 100 * b.d + 10 * c.d + e.d FROM {digits} a, {digits} b, {digits} c, {digits} e"
    any_mysql.run(f"INSERT INTO t (k) {every}")
    any_mysql.run("ANALYZE TABLE t")

    def scanned():
        return int(any_mysql.run("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'")[0][1])

    before = scanned()
    assert ask(any_mysql, "SELECT count(pad) FROM t WHERE k IN :ids", keys_of(range(50))).values == [50]
    # Forced, as a scan of so small a table is rightly the server's choice. An index that cannot serve is not used.
    long = keys_of(range(9_990, 80_000))
    assert ask(any_mysql, "SELECT count(pad) FROM t FORCE INDEX (k) WHERE k IN :ids", long).values == [10]
    assert scanned() - before < 5_000


@pytest.mark.parametrize("kind", ["integer", "varchar(20)", "numeric"])
def test_postgres_and_sqlite_read_by_index(postgres, sqlite, ask, kind):
    # Any row that is only scanned makes the first condition fail.
    trap = {"postgresql": "1 / (n / 50 - 1) <> 7", "sqlite": "abs(-9223372036854775807 - n / 50) > 0"}
    for database in (postgres, sqlite):
        database.run(f"CREATE TABLE t (n integer, k {kind})")
        numbers = "WITH RECURSIVE s (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 20000) SELECT i, i FROM s"
        database.run(f"INSERT INTO t {numbers}")
        database.run("CREATE INDEX by_key ON t (k)")
        database.run("ANALYZE")
        sql = f"SELECT count(*) FROM t WHERE {trap[database.kind]} AND k IN :ids"
        for keys in (keys_of(range(50)), keys_of(map(str, range(50)))):
            assert ask(database, sql, keys).values == [50]
        with pytest.raises(SourceError):
            ask(database, sql, keys_of([50]))


NOON = datetime(2025, 1, 2, 12)
POOLS = {
    "int": (pa.int64(), None, [0, 1, 7, 8, -7, 40_000, 2**40, 2**53 + 1]),
    "digits": (pa.string(), None, ["7", "07", "x", "7x", " 7", "7.0", "-7", "+8", "0", "", "1e1", "9" * 20, "19.99"]),
    "words": (pa.string(), None, ["ab", "AB", "áb", "cd", "x"]),
    "spaced": (pa.string(), None, ["ab ", "cd", "7 "]),
    "padded": (pa.string(), Origin.PADDED, ["ab   ", "7    ", "cd   "]),
    "float": (pa.float64(), None, [7.0, 7.5, 19.99, 0.1, 0.0, 1e22, float("inf")]),
    "real": (pa.float32(), None, [7.0, 0.1, 19.99]),
    "decimal": (pa.decimal128(38, 20), None, list(map(Decimal, ["7", "7.5", "19.99", "19.99000000000000000001"]))),
    "bool": (pa.bool_(), None, [True, False]),
    "date": (pa.date32(), None, [date(2025, 1, 2), date(2025, 1, 3)]),
    "days": (pa.string(), None, ["2025-01-02", "2025-1-3", "2025-01-02 12:00:00", "2025-02-30", "x"]),
    "timestamp": (pa.timestamp("us"), None, [NOON, datetime(2025, 1, 3), NOON.replace(microsecond=5)]),
    "instant": (pa.timestamp("us", "UTC"), None, [NOON.replace(tzinfo=UTC), datetime(2025, 1, 3, tzinfo=UTC)]),
    "uuid": (pa.string(), Origin.UUID, UUIDS),
    "uuid text": (pa.string(), None, [UUIDS[0].upper(), UUIDS[1].replace("-", ""), "x"]),
}
NUMBERS = ["int", "digits", "float", "real", "decimal", "padded"]
MOMENTS = ["date", "days", "timestamp", "instant", "int"]
TEXTS = ["7", "07", "x", "ab", "AB", "ab ", "áb", "0", "2025-01-02", UUIDS[0].upper(), UUIDS[1]]
# A column's type, its values, and the keys that it is tried with.
COLUMNS = [
    ("smallint", [0, 1, 7, 8, -7, 10], [*NUMBERS, "bool", "date"]),
    ("bigint", [7, 2**40, 2**53, 2**53 + 1], NUMBERS),
    ("decimal(12,2)", ["7", "7.50", "19.99", "0.10", "0"], NUMBERS),
    ("double precision", [7.0, 7.5, 19.99, 0.1, 0.0, 2.0**53], NUMBERS),
    ("varchar(40)", TEXTS, ["int", "digits", "words", "spaced", "padded", "date", "uuid"]),
    ("char(5)", ["ab", "AB", "7", "07"], ["int", "digits", "words", "padded"]),
    ("date", ["2025-01-02", "2025-01-03"], ["date", "days"]),
    ("timestamp(6)", ["2025-01-02 12:00:00", "2025-01-03 00:00:00"], ["timestamp", "instant"]),
]
ON_SERVERS = [
    ("date", ["2025-01-02", "2025-01-03"], MOMENTS),
    ("timestamp(6)", ["2025-01-03 00:00:00", "2025-01-02 12:00:00.000005"], MOMENTS),
    ("boolean", [True, False], ["int", "bool", "digits"]),
]
OWN_COLUMNS = {
    "postgresql": [
        *ON_SERVERS,
        ("uuid", UUIDS[:2], ["uuid", "uuid text", "int"]),
        ("real", [7.0, 0.1, 19.99], NUMBERS),
        ("numeric", ["7", "19.99000000000000000001"], NUMBERS),
        ("timestamptz", ["2025-01-02 13:00:00+01", "2025-01-03 00:00:00+00"], MOMENTS),
        ("mood", ["ab", "7"], ["words", "int"]),
        ("bytea", [uuid.UUID(UUIDS[0]).bytes, b"ab"], ["uuid", "words"]),
    ],
    "mysql": [
        *ON_SERVERS,
        ("varchar(9) CHARACTER SET latin1", TEXTS[:7], ["words", "spaced", "int"]),
        ("varchar(9) CHARACTER SET utf8mb3", TEXTS[:7], ["words", "spaced"]),
        ("varchar(9) CHARACTER SET utf16", TEXTS[:7], ["words", "spaced"]),
        ("bigint unsigned", [7, 0], NUMBERS),
        ("decimal(50,20)", ["7", "19.99000000000000000001"], NUMBERS),
        ("enum('ab', '7')", ["ab", "7"], ["words", "int"]),
        ("binary(16)", [uuid.UUID(UUIDS[0]).bytes], ["uuid"]),
    ],
    "sqlite": [
        ("", [7, 8, 0], ["int", "digits", "float", "decimal"]),
        ("", ["7", "07", "x"], ["int", "digits"]),
        ("text COLLATE NOCASE", ["ab", "AB"], ["words"]),
        ("uuid", [UUIDS[0].upper(), UUIDS[1]], ["uuid", "uuid text"]),
    ],
}


def test_keys_match_what_a_join_matches(any_database, ask, tmp_path, request):
    chance = random.Random(14)
    tried = [*COLUMNS, *OWN_COLUMNS[any_database.kind]]
    if any_database.kind == "postgresql":
        any_database.run("CREATE TYPE mood AS ENUM ('ab', '7')")
    if request.node.callspec.id == "mysql":
        tried.append(("uuid", UUIDS[:2], ["uuid", "uuid text"]))
    inputs, joins, found = {}, {}, {}
    for number, (kind, values, pools) in enumerate(tried):
        table = f"t{number}"
        fill(any_database, kind, values, table)
        inputs[table] = ask(any_database, f"SELECT n, k FROM {table}", None).table
        for pool in pools:
            key_type, origin, choices = POOLS[pool]
            keys = keys_of(chance.sample(choices, len(choices) - chance.randrange(2)), key_type, origin)
            name = f"k{len(joins)}"
            inputs[name] = pa.table([keys.values], schema=pa.schema([marked(pa.field("k", key_type), origin)]))
            joins[f"joined_{name}"] = {"join": {"left": table, "right": name, "keys": ["k"], "how": "semi"}}
            sql = f"SELECT n, 1 FROM {table} WHERE k IN :ids UNION ALL SELECT n, 0 FROM {table} WHERE k NOT IN :ids"
            rows = ask(any_database, sql, keys).rows
            assert sorted(n for n, _ in rows) == list(range(len(values)))
            found[f"joined_{name}"] = (kind, pool, sorted(n for n, is_in in rows if is_in))
    combined = combine(tmp_path / "joins", joins, inputs)
    joined = {name: (*case[:2], sorted(result_of(combined, name).values)) for name, case in found.items()}
    assert [(case, joined[name][2]) for name, case in found.items() if case != joined[name]] == []
    assert sum(bool(case[2]) for case in found.values()) > len(found) / 2


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT a.n FROM t a JOIN t b ON a.n = b.n AND b.k IN :ids",
        "WITH t2 AS (SELECT * FROM t WHERE k IN :ids) SELECT n FROM t2",
        "WITH c AS (SELECT n, k AS renamed FROM t) SELECT n FROM (SELECT * FROM c) d WHERE renamed IN (:ids)",
        "SELECT n FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.n = a.n AND a.k IN :ids)",
        "SELECT min(n) FROM t GROUP BY k HAVING k IN :ids",
        "SELECT n FROM t WHERE k + 0 IN :ids AND 5 % 2 = 1",
    ],
)
def test_the_column_is_found_wherever_it_stands(database, ask, sql):
    fill(database, "integer", [7, 8, 0])
    found = ask(database, sql, keys_of(["7", "08", "x"]))
    assert found.values == [0]
    if not (database.kind == "sqlite" and "+ 0" in sql):
        assert [w.message for w in found.ref.warnings] == [
            "2 values of the input up.k cannot be int, so matched nothing."
        ]


def test_a_guarded_datasource_takes_inputs(any_database, ask):
    fill(any_database, "integer", [7, 8, 0, 7])
    tables = {"t": {"where": "n < 3"}}
    found = ask(any_database, "SELECT n FROM t WHERE k IN :ids", keys_of(["7", "08", "x"]), tables=tables)
    assert (found.values, len(found.ref.warnings)) == ([0], 1)


def test_an_input_is_an_array_or_json_outside_in(postgres, mysql, sqlite, pgbouncer, ask):
    keys = keys_of([1, 2])
    assert ask(postgres, "SELECT sum(n)::int FROM unnest(:ids) n", keys).values == [3]
    assert ask(pgbouncer, "SELECT n FROM generate_series(2, 5) n WHERE n = ANY(:ids)", keys_of(["2", "x"])).values == [
        2
    ]
    assert ask(mysql, "SELECT JSON_LENGTH(:ids) AS n", keys).values == [2]
    assert ask(sqlite, "SELECT sum(value) FROM json_each(:ids)", keys).values == [3]


def test_values_reach_no_error_and_no_column_name(any_database, ask, tmp_path):
    fill(any_database, "varchar(20)", ["s3cret"])
    keys = keys_of(["s3cret"])
    unnamed = ask(any_database, "SELECT k IN :ids FROM t", keys)
    assert unnamed.values == [True]
    assert "s3cret" not in unnamed.ref.model_dump_json()
    assert unnamed.ref.columns == columns(tmp_path, any_database.url, "SELECT k IN :ids FROM t", {"ids": keys}).names
    mistakes = ["SELECT k FROM t WHERE AND k IN :ids", "SELECT k FROM t WHERE missing IN :ids"]
    mistakes.append(
        {
            "postgresql": "SELECT (:ids)[1]::int",
            "mysql": "SELECT (SELECT 1 UNION SELECT 2) FROM t WHERE k IN :ids",
            "sqlite": "SELECT json_extract('{}', :ids)",
        }[any_database.kind]
    )
    messages = []
    for sql in mistakes:
        with pytest.raises(SourceError) as failure:
            ask(any_database, sql, keys)
        messages.append(str(failure.value))
    assert "missing" in messages[1]
    assert "s3cret" not in "".join(messages)


@pytest.mark.parametrize("sql", ["SELECT 1 WHERE 1 = :ids", "SELECT 1 WHERE 1 IN (abs(2), :ids)"])
def test_an_input_is_not_taken_for_one_value(sqlite, ask, sql):
    with pytest.raises(SourceError, match="Write IN :ids"):
        ask(sqlite, sql, keys_of([1]))


def test_a_list_past_the_servers_packet_limit_says_so(mysql, ask):
    with pytest.raises(SourceError, match="Raise its max_allowed_packet"):
        ask(mysql, "SELECT 'a' IN :ids", keys_of(["x" * (65 << 20)]))


def test_a_list_cannot_be_multiplied_without_end(sqlite, ask):
    with pytest.raises(SourceError, match="names its inputs too often"):
        ask(sqlite, "SELECT " + ", ".join(["1 IN :ids"] * 101), keys_of([1]))


@pytest.mark.parametrize(("keys", "found"), [([7], [1]), ([7, 8], [1, 2]), (['"a"'], [3]), (["a"], [])])
def test_keys_meet_json_as_they_meet_its_text(any_mysql, ask, keys, found):
    fill(any_mysql, "json", ['{"c": 7}', '{"c": 8}', '{"c": "a"}'])
    sql = "SELECT n + 1 - (SELECT min(n) FROM t) AS n FROM t WHERE json_extract(k, '$.c') IN :ids ORDER BY n"
    assert [n for (n,) in ask(any_mysql, sql, keys_of(keys)).rows] == found


def test_timestamps_meet_sqlites_text_with_any_usual_fraction(sqlite, ask):
    fill(
        sqlite,
        "datetime",
        [
            "2024-01-02 10:00:00.000000",
            "2024-01-02T10:00:00.000",
            "2024-01-02 10:00",
            "2024-01-02 11:00:00.120",
            "2024-01-02 12:00:00",
        ],
    )
    keys = keys_of([datetime(2024, 1, 2, 10), datetime(2024, 1, 2, 11, 0, 0, 120_000)])
    assert len(ask(sqlite, "SELECT n FROM t WHERE k IN :ids", keys).rows) == 4
