"""SQL turns instants into days in the request's zone, and the instants themselves stay exact."""

import random
import subprocess
from datetime import UTC, date, datetime, timedelta
from urllib.parse import quote

import pymysql
import pytest

from nl2sql_assets import ConfigError, SourceError
from tests.support.projects import cli, write_project
from tests.support.servers import find_program

# 02:30 in Berlin twice, as the clocks go back.
REPEATED = [datetime(2025, 10, 26, hour, 30, 0, 250000, UTC) for hour in (0, 1)]
LATE_EVENING = datetime(2025, 6, 1, 3, 0, tzinfo=UTC)
DAY = {"postgresql": "ts::date", "mysql": "date(ts)"}


@pytest.fixture(scope="module")
def zone_tables(mysql_server, oracle_mysql_server):
    """Both servers learn Berlin and Denver, and no other zone."""
    program = find_program("mariadb-tzinfo-to-sql", "apt-get install mariadb-server")
    for zone in ("Europe/Berlin", "America/Denver"):
        script = subprocess.check_output([program, f"/usr/share/zoneinfo/{zone}", zone], text=True)
        inserts = script[script.index("INSERT INTO time_zone ") :].partition("UNLOCK TABLES")[0]
        for server in (mysql_server, oracle_mysql_server):
            with server.connect("mysql") as connection:
                for statement in filter(str.strip, inserts.split(";")):
                    connection.query(statement)


@pytest.fixture(params=["postgres", "mysql", "oracle_mysql"])
def zoned(request):
    if request.param != "postgres":
        request.getfixturevalue("zone_tables")
    return request.getfixturevalue(request.param)


def store(database, instants):
    kind = {"postgresql": "timestamptz", "mysql": "TIMESTAMP(6) NULL", "sqlite": "TEXT"}[database.kind]
    database.run(f"CREATE TABLE t (i INT PRIMARY KEY, ts {kind})")
    offset = "+00" if database.kind == "postgresql" else ""
    rows = [f"({i}, '{at.replace(tzinfo=None)}{offset}')" if at else f"({i}, NULL)" for i, at in enumerate(instants)]
    in_utc = "SET time_zone = '+00:00'" if database.kind == "mysql" else "SELECT 1"
    connection = database.connect()
    for statement in (in_utc, f"INSERT INTO t VALUES {', '.join(rows)}"):
        connection.cursor().execute(statement)
    connection.commit()
    connection.close()


def test_the_zone_decides_the_day_and_not_the_instant(read, zoned):
    store(zoned, [LATE_EVENING])
    sql = f"SELECT {DAY[zoned.kind]}, ts FROM t"
    in_url = {"postgresql": "options=-c%20TimeZone%3DAmerica/Denver", "mysql": "init_command="}[zoned.kind]
    if zoned.kind == "mysql":
        in_url += quote("SET time_zone = 'America/Denver'")
    in_utc, in_denver = [(date(2025, 6, 1), LATE_EVENING)], [(date(2025, 5, 31), LATE_EVENING)]
    assert read(zoned.url, sql).rows == in_utc
    assert read(zoned.url, sql, time_zone="America/Denver").rows == in_denver
    assert read(f"{zoned.url}?{in_url}", sql).rows == in_denver
    assert read(f"{zoned.url}?timezone=America/Denver", sql).rows == in_denver
    assert read(f"{zoned.url}?{in_url}", sql, time_zone="UTC").rows == in_utc


def test_a_zone_changes_nothing_else_in_a_result(read, zoned):
    chance = random.Random(7)
    around = [REPEATED[0] + timedelta(seconds=chance.randrange(-7200, 7200)) for _ in range(40)]
    store(zoned, [*REPEATED, None, *around])
    for sql in (
        "SELECT * FROM t ORDER BY i DESC",
        "SELECT a.*, b.*, 1.50 AS n, 'é' FROM t a LEFT JOIN t b ON a.i = b.i + 1 ORDER BY a.i DESC -- last first",
        "WITH c AS (SELECT * FROM t) SELECT ts, i FROM c ORDER BY i DESC LIMIT 50 OFFSET 3",
        "(SELECT ts, i FROM t ORDER BY i DESC)",
        "SELECT i, ts FROM t WHERE i < 2 UNION ALL SELECT i, ts FROM t WHERE i > 30 ORDER BY i DESC",
        "SELECT ts FROM t WHERE i < 0",
        "SELECT ts AS at, count(*) AS n, min(i) AS low FROM (SELECT * FROM t) g GROUP BY at ORDER BY low",
        "SELECT i AS j, ts, ts FROM (SELECT * FROM t WHERE i < 9) g WHERE i > 0 ORDER BY j DESC",
        "SELECT ts FROM t WHERE i = 1",
    ):
        if "UNION" in sql and "MariaDB" not in zoned.run("SELECT version()")[0][0] and zoned.kind == "mysql":
            # MySQL does not tell a UNION's column from one that it computed.
            with pytest.raises(SourceError, match="UNIX_TIMESTAMP"):
                read(zoned.url, sql, time_zone="Europe/Berlin")
            continue
        in_utc, in_berlin = read(zoned.url, sql), read(zoned.url, sql, time_zone="Europe/Berlin")
        assert (in_berlin.rows, in_berlin.table.schema) == (in_utc.rows, in_utc.table.schema), sql
    capped = read(zoned.url, "SELECT ts FROM t ORDER BY i", time_zone="Europe/Berlin", cap=2)
    assert (capped.values, capped.ref.truncated) == (REPEATED, True)


@pytest.mark.parametrize("zone", ["America/Denver", "Europe/Berlin", "Asia/Kathmandu"])
def test_instants_at_the_calendars_ends_are_the_same_in_any_zone(read, postgres, zone):
    ordinary = ["0001-01-01 00:00:00", "1800-02-28 23:59:59.5", "9999-12-31 23:59:59.999999"]
    for texts in (ordinary, ["0044-03-15 12:00:00 BC", "10000-01-01 01:00:00", "infinity", "2025-01-01 00:00:00"]):
        sql = "SELECT v::timestamp AT TIME ZONE 'UTC' AS ts FROM unnest(:texts) v"
        in_utc = read(postgres.url, sql, {"texts": texts})
        assert in_utc.ref.types == ["timestamptz" if texts is ordinary else "text"]
        assert read(postgres.url, sql, {"texts": texts}, time_zone=zone).table.equals(in_utc.table)


def test_an_instant_that_mysql_computes_in_a_repeated_hour_is_refused(read, mysql, oracle_mysql, zone_tables):
    sql = "SELECT max(ts) AS latest, min(ts) AS earliest FROM t"
    for database in (mysql, oracle_mysql):
        store(database, [LATE_EVENING, REPEATED[1]])
    exact = read(mysql.url, sql, time_zone="Europe/Berlin")
    assert (exact.rows, exact.warned) == ([(REPEATED[1], LATE_EVENING)], [])
    oracle_mysql.run("CREATE USER IF NOT EXISTS only_reads")
    oracle_mysql.run("GRANT SELECT ON t TO only_reads")
    with pytest.raises(SourceError, match=r"'latest'.*UNIX_TIMESTAMP"):
        read(oracle_mysql.url.replace("root@", "only_reads@"), sql, time_zone="Europe/Berlin")


def test_a_zero_timestamp_is_text_in_any_zone(read, mysql, zone_tables):
    mysql.run("CREATE TABLE t (ts TIMESTAMP NULL)")
    mysql.run("INSERT INTO t VALUES ('0000-00-00 00:00:00')")
    assert read(mysql.url, "SELECT ts FROM t", time_zone="Europe/Berlin").values == ["0000-00-00 00:00:00"]


@pytest.mark.parametrize("zone", [None, "Etc/GMT+5", "Asia/Kolkata"])
def test_a_zoned_parameter_is_that_instant(read, any_database, zone):
    store(any_database, [datetime(2025, 6, 1, hour, tzinfo=UTC) for hour in (2, 7, 9)])
    at = datetime.fromisoformat("2025-06-01T09:00:00+02:00")
    parameters = {"at": at, "list": [at], "ever": datetime.max.replace(tzinfo=UTC)}
    sql = "SELECT i FROM t WHERE ts = :at AND ts IN :list AND ts < :ever"
    assert read(any_database.url, sql, parameters, time_zone=zone).values == [1]


def test_a_parameter_that_mysql_cannot_place_is_refused(read, mysql, zone_tables):
    store(mysql, REPEATED)
    sql = "SELECT i FROM t WHERE ts < :at ORDER BY i"
    assert read(mysql.url, sql, {"at": REPEATED[1] + timedelta(hours=1)}, time_zone="Europe/Berlin").values == [0, 1]
    with pytest.raises(SourceError, match="an hour that Europe/Berlin repeats"):
        read(mysql.url, sql, {"at": REPEATED[1]}, time_zone="Europe/Berlin")


def test_a_server_without_the_zones_table_takes_only_a_constant_offset(read, any_mysql):
    store(any_mysql, [datetime(2025, 6, 1, 18, 45, tzinfo=UTC)])
    with pytest.raises(pymysql.Error):
        any_mysql.run("SET time_zone = 'Asia/Kolkata'")
    assert read(any_mysql.url, "SELECT date(ts) FROM t", time_zone="Asia/Kolkata").values == [date(2025, 6, 2)]
    with pytest.raises(SourceError, match=r"Australia/Sydney.*mysql_tzinfo_to_sql"):
        read(any_mysql.url, "SELECT date(ts) FROM t", time_zone="Australia/Sydney")


def test_an_unknown_zone_in_a_url_is_named(read, postgres, mysql):
    for database, error in ((postgres, SourceError), (mysql, ConfigError)):
        with pytest.raises(error, match="Mars/Olympus"):
            read(f"{database.url}?timezone=Mars/Olympus", "SELECT 1")


def test_sqlite_warns_of_the_machines_zone(read, sqlite):
    assert "machine" in read(sqlite.url, "SELECT date('now', 'localtime')").ref.warnings[0].message


@pytest.mark.slow
def test_check_tries_each_tenants_zone(mysql, tmp_path):
    tenants = {"acme": None, "globex": {"time_zone": "America/Los_Angeles"}}
    done = cli(write_project(tmp_path, datasources={"db": {"url": mysql.url}}, tenants=tenants), "check", "--connect")
    assert done.returncode != 0
    assert "mysql_tzinfo_to_sql" in done.stdout + done.stderr


def test_sqlites_localtime_is_refused_in_another_zone_than_the_machines(read, sqlite):
    with pytest.raises(SourceError, match="not the request's"):
        read(sqlite.url, "SELECT date('now', 'localtime')", time_zone="Pacific/Chatham")
