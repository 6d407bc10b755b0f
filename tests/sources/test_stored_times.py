"""A datasource's `stored_time_zone`."""

from datetime import UTC, datetime

import pytest

from nl2sql_assets import Engine, RunFailed
from tests.support.projects import write_project

# The first is in Berlin's winter, and the second in its summer.
INSTANTS = [datetime(2025, 1, 1, 11, tzinfo=UTC), datetime(2025, 7, 1, 10, tzinfo=UTC)]


@pytest.fixture
def run(database, tmp_path):
    kind = "TIMESTAMP" if database.kind == "postgresql" else "DATETIME"
    database.run(f"CREATE TABLE events (id INTEGER, at {kind})")
    database.run("INSERT INTO events VALUES (1, '2025-01-01 12:00:00'), (2, '2025-07-01 12:00:00')")

    def run(sql="SELECT at FROM events ORDER BY id", stored="Europe/Berlin", plan=None, **keys):
        plan = plan or {"sub_queries": {"out": {"datasource": "db", "sql": sql, **keys}}}
        (tmp_path / "files").mkdir(exist_ok=True)
        (tmp_path / "files/visits.csv").write_text("at,local\n2025-07-01T10:00:00Z,2025-07-01 12:00:00\n")
        datasources = {
            "db": {"url": database.url, "stored_time_zone": stored},
            "files": {"files": "files", "stored_time_zone": stored},
        }
        write_project(tmp_path, {"p": plan}, datasources=datasources, time_zone="Etc/GMT+8")
        with Engine.load(tmp_path) as engine:
            outcome = engine.run("p", tenant="acme")
            return engine.results("acme").scan(outcome.request_id, "out").collect().to_series().to_list()

    run.database = database
    return run


def test_a_tables_own_timestamp_becomes_an_instant(run):
    assert run() == INSTANTS
    assert run("WITH e AS (SELECT * FROM events) SELECT at AS moment FROM e ORDER BY id") == INSTANTS
    assert (
        run("SELECT CASE WHEN id > 0 THEN at END AS at FROM events ORDER BY id", types={"at": "timestamptz"})
        == INSTANTS
    )
    assert run(types={"at": "timestamp"})[0] == datetime(2025, 1, 1, 12)


def test_one_that_the_sql_worked_out_does_not(run):
    [computed] = run("SELECT * FROM (SELECT CASE WHEN id > 0 THEN at END AS at FROM events WHERE id = 1) AS e")
    assert str(computed) == "2025-01-01 12:00:00"


VISITS = {"datasource": "files", "sql": 'SELECT "at" FROM visits'}
EVENTS = {"datasource": "db", "sql": "SELECT id, at FROM events"}


@pytest.mark.parametrize(
    "plan",
    [
        {
            "sub_queries": {"e": EVENTS, "v": VISITS},
            "combine": {"out": {"join": {"left": "e", "right": "v", "keys": ["at"]}}},
        },
        {
            "sub_queries": {"e": EVENTS, "v": VISITS},
            "combine": {"out": {"sql": 'SELECT id FROM e JOIN v USING ("at")'}},
        },
        {
            "sub_queries": {
                "v": VISITS,
                "out": EVENTS | {"sql": "SELECT id FROM events WHERE at IN :v", "inputs": {"v": "v.at"}},
            }
        },
        {"sub_queries": {"out": VISITS | {"sql": 'SELECT 2 FROM visits WHERE "at" = local'}}},
    ],
    ids=["join", "sql", "input", "file"],
)
def test_it_meets_an_instant_only_once_its_zone_is_known(run, plan):
    assert run(plan=plan) == [2]
    with pytest.raises(RunFailed, match="Set stored_time_zone"):
        run(plan=plan, stored=None)


def test_its_watermark_is_the_clock_time_that_the_database_holds(run):
    incremental = {"incremental": {"parameter": "since", "column": "at"}}
    query = {"datasource": "db", "sql": "SELECT id, at FROM events WHERE at > :since ORDER BY id", **incremental}
    plan = {"parameters": {"since": datetime(2020, 1, 1)}, "sub_queries": {"out": query}}
    assert run(plan=plan) == [1, 2]
    run.database.run("INSERT INTO events VALUES (3, '2025-07-01 12:30:00')")
    assert run(plan=plan) == [3]
