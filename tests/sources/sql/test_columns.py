"""A result's columns are known without running its query."""

import pyarrow as pa
import pytest

from nl2sql_assets import ConnectionLost, SourceError
from nl2sql_assets.columns.origins import Origin, origin_of
from tests.support.extracting import columns, extract

QUERIES = [
    "SELECT * FROM t",
    "SELECT a.i, b.i, a.i AS i_2, b.s, a.s FROM t a JOIN t b ON a.i = b.i WHERE a.i IN :ids ORDER BY 1 LIMIT 3",
    "SELECT s, count(*), sum(n), avg(n), sum(i), max(d), min(ts), max(n * 2) FROM t GROUP BY s ORDER BY s",
    "SELECT i + :one, :text, '?' AS q, coalesce(n, 0), n / 3 AS third, (i) FROM t -- the end",
    "WITH c AS (SELECT i, n FROM t) SELECT I, n FROM c UNION SELECT 5, 1.5",
    "SELECT DISTINCT s, n, row_number() OVER (ORDER BY i) AS place FROM t",
]
NEVER_ENDING = {
    "postgresql": "SELECT (SELECT 1 FROM pg_sleep(3600)) AS n",
    "mysql": "SELECT n FROM (SELECT sleep(3600) AS n) AS slow",
    "sqlite": "WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r) SELECT max(i) AS n FROM r",
}


def test_names_and_types_are_those_that_get_stored(any_database, tmp_path):
    any_database.run("CREATE TABLE t (i INT, n DECIMAL(6,2), s VARCHAR(9), d DATE, ts TIMESTAMP NULL, f FLOAT8)")
    any_database.run("INSERT INTO t VALUES (1, 2.25, 'a', '2025-01-31', '2025-01-31 10:00:00', 0.5)")
    parameters = {"ids": [1, 2], "one": 1, "text": "it's"}
    for sql in QUERIES:
        known = columns(tmp_path, any_database.url, sql, parameters)
        stored = extract(tmp_path, any_database.url, sql, parameters).table.schema
        assert known.names == stored.names
        for promised, actual in zip(known.types, stored.types, strict=True):
            assert promised in (actual, pa.null()), (sql, known)
    unknown = columns(tmp_path, any_database.url, QUERIES[0]).types.count(pa.null())
    assert unknown == (6 if any_database.kind == "sqlite" else 0)


def test_the_query_is_not_run(any_database, tmp_path):
    assert columns(tmp_path, any_database.url, NEVER_ENDING[any_database.kind], timeout_seconds=30).names == ["n"]


def test_refused_sql_gets_the_databases_words(any_database, tmp_path):
    any_database.run("CREATE TABLE t (i INT)")
    with pytest.raises(SourceError, match=r"refused the query.*nope") as raised:
        columns(tmp_path, any_database.url, "SELECT nope FROM t")
    assert not isinstance(raised.value, ConnectionLost)


def test_what_only_values_can_tell_is_null(postgres, mysql, tmp_path):
    assert columns(tmp_path, postgres.url, "SELECT 1.5::numeric, '{1}'::int[]").types == [pa.null()] * 2
    sql = "SELECT CAST(1 AS UNSIGNED) + 9999999999, CAST(1 AS DECIMAL(65,2))"
    assert columns(tmp_path, mysql.url, sql).types == [pa.null()] * 2


@pytest.mark.parametrize(
    ("fixture", "origins"),
    [
        ("postgres", {"char(6)": Origin.PADDED, "uuid": Origin.UUID, "varchar(6)": None, "bool": None}),
        ("mysql", {"char(36)": Origin.PADDED, "uuid": Origin.UUID, "boolean": Origin.BOOLEAN, "inet6": None}),
        ("oracle_mysql", {"char(6)": Origin.PADDED, "boolean": Origin.BOOLEAN, "tinyint": None, "enum('a')": None}),
        ("sqlite", {"boolean": Origin.BOOLEAN, "uuid": Origin.UUID, "char(6)": None}),
    ],
)
def test_what_a_column_was_is_stored_with_it(read, request, tmp_path, fixture, origins):
    database = request.getfixturevalue(fixture)
    database.run(f"CREATE TABLE t ({', '.join(f'c{n} {declared}' for n, declared in enumerate(origins))})")
    for sql in ("SELECT * FROM t", "SELECT DISTINCT * FROM (SELECT * FROM t LIMIT 5) s"):
        for schema in (read(database.url, sql).table.schema, columns(tmp_path, database.url, sql)):
            assert list(map(origin_of, schema)) == list(origins.values())
        database.run("INSERT INTO t (c0) VALUES (NULL)")
