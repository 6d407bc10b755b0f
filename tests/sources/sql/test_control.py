"""Parameters, read-only, row caps, timeouts, cancellation and errors, alike on every database and path."""

import threading
from datetime import date
from decimal import Decimal

import pytest

from nl2sql_assets import ConfigError, ConnectionLost, SourceError
from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.sql.source import read_sql
from nl2sql_assets.streaming.batches import SourceReport
from tests.support.extracting import stored_files
from tests.support.servers import free_port, wait_until

ENDLESS = {
    "postgresql": "SELECT generate_series(1, 1000000000000) AS endless",
    "mysql": "SELECT seq AS endless FROM seq_1_to_1000000000000",
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i AS endless FROM n",
}
STALLED = {
    "postgresql": "SELECT pg_sleep(3600) AS endless",
    "mysql": "SELECT sleep(3600) AS endless",
    "sqlite": f"SELECT max(endless) FROM ({ENDLESS['sqlite']})",
}
SESSIONS = {
    "postgresql": "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    " AND application_name = 'nl2sql-assets' AND state <> 'idle' AND query ~ 'FETCH|COPY'",
    "mysql": "SELECT id FROM information_schema.processlist WHERE db = database() AND info LIKE '%AS end_ess%'"
    " AND id <> connection_id()",
}


def wait_until_stopped(database):
    if database.kind in SESSIONS:
        wait_until(lambda: not database.run(SESSIONS[database.kind]), "the server to stop the query", 30)
    wait_until(lambda: all(thread.name != "nl2sql-producer" for thread in threading.enumerate()), "the reader to end")


@pytest.fixture
def numbers(database):
    database.run("CREATE TABLE t (i INTEGER, d DATE, n DECIMAL(6,2), s VARCHAR(50))")
    database.run(
        "INSERT INTO t VALUES " + ", ".join(f"({i}, '2025-01-0{i}', {i}.25, 'secret{i}')" for i in range(1, 6))
    )
    return database


def test_parameters_are_values(read, numbers):
    def ids(condition, **parameters):
        return read(numbers.url, f"SELECT i FROM t WHERE {condition} ORDER BY i;", parameters).values

    assert ids("d >= :since AND n < :most", since=date(2025, 1, 2), most=Decimal("4.25")) == [2, 3]
    assert ids("i IN :ids OR i IN (:ids)", ids=[1, 5]) == [1, 5]
    assert ids("i IN :ids", ids=[]) == []
    assert ids("i NOT IN :ids AND i<:top", ids=[], top=3) == [1, 2]
    assert ids("s LIKE 'secret%' AND (:x IS NULL OR i = 1) AND s <> ':y'", x=None) == [1, 2, 3, 4, 5]
    for text in ("x' OR '1'='1", "\\' OR 1=1 -- ", "%s %(a)s :x ?", "é😀\n"):
        assert read(numbers.url, "SELECT :x AS v", {"x": text}).values == [text]


@pytest.mark.parametrize("batch_size", [1, 2, 100])
@pytest.mark.parametrize(("cap", "truncated"), [(0, True), (4, True), (5, False), (6, False)])
def test_truncated_only_if_a_further_row_existed(read, numbers, cap, truncated, batch_size):
    stored = read(numbers.url, "SELECT i FROM t ORDER BY i DESC -- last first", cap=cap, batch_size=batch_size)
    assert (stored.values, stored.ref.truncated, stored.ref.types) == ([5, 4, 3, 2, 1][:cap], truncated, ["int"])


def test_the_lower_cap_ends_an_endless_query(read, database):
    assert read(database.url, ENDLESS[database.kind], cap=70_000, max_rows=30_000).values == list(range(1, 30_001))
    wait_until_stopped(database)


def test_repeated_names_get_numbers(read, database):
    stored = read(database.url, "SELECT 1 id, 2 id, 3 id_2", cap=5)
    assert (stored.ref.columns, stored.rows, stored.warned) == (["id", "id_3", "id_2"], [(1, 2, 3)], ["id_3"])


@pytest.mark.parametrize("queries", [ENDLESS, STALLED], ids=["streaming", "stalled"])
def test_a_timeout_stops_the_query_on_the_server(read, database, queries, tmp_path):
    with pytest.raises(SourceError, match=r"timed out after 0\.3 s"):
        read(database.url, queries[database.kind], timeout_seconds=0.3)
    wait_until_stopped(database)
    assert stored_files(tmp_path) == []


def test_the_timeout_bounds_the_whole_query_and_not_each_batch(read, postgres):
    with pytest.raises(SourceError, match="timed out"):
        read(postgres.url, "SELECT pg_sleep(0.1) FROM generate_series(1, 8)", batch_size=1, timeout_seconds=0.3)


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_reader_that_leaves_stops_the_query(database, tmp_path, fast_path):
    datasource = Datasource("db", tmp_path, DatasourceConfig(url=database.url, fast_path=fast_path))
    batches = read_sql(ENDLESS[database.kind], {}, datasource, max_rows=None, batch_size=50, report=SourceReport())
    assert next(batches)[0].to_pylist() == list(range(1, 51))
    batches.close()
    wait_until_stopped(database)


@pytest.mark.parametrize(("fixture", "kill"), [("postgres", "SELECT pg_terminate_backend({})"), ("mysql", "KILL {}")])
def test_a_lost_connection_is_told_from_a_bad_query(read, request, fixture, kill, tmp_path):
    database = request.getfixturevalue(fixture)

    def end_session():
        [(session,)] = wait_until(lambda: database.run(SESSIONS[database.kind]), "the query")
        database.run(kill.format(session))

    threading.Thread(target=end_session).start()
    with pytest.raises(ConnectionLost):
        read(database.url, ENDLESS[database.kind])
    assert stored_files(tmp_path) == []


def test_a_bad_query_gets_the_databases_words(read, numbers):
    with pytest.raises(SourceError, match=r"refused the query.*nope") as raised:
        read(numbers.url, "SELECT nope FROM t")
    assert not isinstance(raised.value, ConnectionLost)


def test_an_error_on_a_late_row_quotes_no_value_and_stores_nothing(read, numbers, tmp_path):
    failing = {
        "postgresql": "s::int",
        "mysql": "exp(1000 + length(s))",
        "sqlite": "json_extract('{}', s)",
    }[numbers.kind]
    sql = f"SELECT CASE WHEN i = 5 THEN {failing} END FROM t"
    with pytest.raises(SourceError, match="failed on datasource") as raised:
        read(numbers.url, sql, batch_size=1)
    assert "secret" not in str(raised.value)
    assert raised.value.__context__ is None
    assert stored_files(tmp_path) == []
    assert read(numbers.url, sql, cap=2).values == [None, None]


@pytest.mark.parametrize(
    ("fixture", "function"),
    [
        ("postgres", "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING 1'"),
        ("mysql", "CREATE FUNCTION wipe() RETURNS INT BEGIN DELETE FROM t; RETURN 1; END"),
    ],
)
def test_a_write_hidden_in_a_function_is_refused_by_the_transaction(read, request, fixture, function):
    database = request.getfixturevalue(fixture)
    for statement in ("CREATE TABLE t (i INT)", "INSERT INTO t VALUES (1)", function):
        database.run(statement)
    with pytest.raises(SourceError, match=r"(?i)read.only"):
        read(database.url, "SELECT wipe()")
    assert database.run("SELECT i FROM t") == [(1,)]


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg", "mysql", "mariadb"])
def test_a_server_that_is_down_is_named_without_the_password(read, scheme):
    with pytest.raises(ConnectionLost, match="Cannot connect to datasource 'db'") as raised:
        read(f"{scheme}://user:hunter2@127.0.0.1:{free_port()}/db", "SELECT 1")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["postgresql://user:hun@ter2@127.0.0.1/db", "ter2", "postgresql://user:ter2/db"])
def test_a_malformed_url_is_not_echoed(read, url):
    with pytest.raises(ConfigError, match="not valid") as raised:
        read(url, "SELECT 1")
    assert "ter2" not in str(raised.value)
