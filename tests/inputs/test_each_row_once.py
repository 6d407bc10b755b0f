"""An incremental sub-query delivers each row once, and a sink ends equal to its source."""

import random
import sqlite3
from contextlib import closing, nullcontext
from datetime import UTC, date, datetime, timedelta

import pytest

from nl2sql_assets import Engine, RunFailed
from nl2sql_assets.storage.state.tables import watermarks
from nl2sql_assets.storage.state.watermarks import Watermarks
from tests.support.api import Api
from tests.support.killing import run_killed
from tests.support.projects import write_project

pytestmark = pytest.mark.slow


def project(
    folder, url, *, operator=">", default=datetime(2020, 1, 1), query=None, incremental=None, plan=None, **config
):
    new = {
        "datasource": "db",
        "sql": f"SELECT * FROM changes WHERE at {operator} :since",
        "incremental": {"parameter": "since", "column": "at", **(incremental or {})},
        **(query or {}),
    }
    plan = {"parameters": {"since": default}, "sub_queries": {"new": new}, **(plan or {})}
    return write_project(folder, {"p": plan}, datasources={"db": {"url": url, "writable": True}}, **config)


def deliveries(folder, database, kind, rounds, **keys):
    """The ids that each request delivers, after a round of values has been added."""
    database.run(f"CREATE TABLE changes (id integer, at {kind})")
    delivered, count = [], 0
    with Engine.load(project(folder / "project", database.url, **keys)) as engine:
        for values in [*rounds, []]:
            for value in values:
                count += 1
                database.run(f"INSERT INTO changes VALUES ({count}, {value!r})")
            request_id = engine.run("p", tenant="acme").request_id
            delivered.append(sorted(row[0] for row in engine.results("acme").page(request_id, "new").rows))
    assert delivered.pop() == []
    return delivered


@pytest.mark.parametrize("operator", [">", ">="])
def test_a_sink_ends_equal_to_its_source(tmp_path, database, operator):
    chance = random.Random(f"{database.kind} {operator}")
    database.run(
        f"CREATE TABLE changes (id integer, v integer, at {'timestamp' if 'post' in database.kind else 'datetime'})"
    )
    database.run("CREATE TABLE divisor (n integer)")
    database.run("INSERT INTO divisor VALUES (1)")
    plan = {
        "combine": {
            "latest": {
                "sql": "FROM new",
                "sink": {"datasource": "db", "table": "latest", "mode": "upsert", "key": "id"},
            },
            "checked": {
                "sql": "SELECT CASE WHEN :fail THEN error('no') END AS nothing FROM (SELECT count(*) FROM new)"
            },
        },
        "parameters": {"since": datetime(2020, 1, 1), "fail": False},
    }
    query = {"sink": {"datasource": "db", "table": "history"}}
    folder = project(tmp_path / "project", database.url, operator=operator, query=query, plan=plan)
    clock, versions, unpublished = datetime(2025, 1, 1), 0, []
    fates = ["runs"] * 6 + ["fails", "fails", "before", "after", "resumes", "resumes"]
    chance.shuffle(fates)
    with Engine.load(folder) as engine:
        for number, fate in enumerate([*fates, "runs"]):
            clock += timedelta(seconds=chance.choice([0, 0, 30, 500, 4000]))
            for _ in range(chance.randint(1, 4)):
                versions += 1
                at, row = clock - timedelta(seconds=chance.choice([0, 0, 60, 599])), chance.randint(1, 12)
                if database.run(f"SELECT 1 FROM changes WHERE id = {row}"):
                    database.run(f"UPDATE changes SET v = {versions}, at = '{at}' WHERE id = {row}")
                else:
                    database.run(f"INSERT INTO changes VALUES ({row}, {versions}, '{at}')")
            if fate in ("before", "after"):
                killed = run_killed(folder, f"r{number}", fate)
                assert killed.returncode == -9
                unpublished += [f"r{number}"] * (fate == "before")
            elif fate == "resumes" and unpublished:
                engine.resume(unpublished.pop(), tenant="acme")
            else:
                with pytest.raises(RunFailed) if fate == "fails" else nullcontext():
                    engine.run("p", tenant="acme", parameters={"fail": fate == "fails"}, request_id=f"r{number}")
        published = [f"r{n}" for n in range(len(fates) + 1) if engine._runner.workspace.is_published("acme", f"r{n}")]
    source = sorted(database.run("SELECT id, v FROM changes"))
    assert sorted(database.run("SELECT id, v FROM latest")) == source
    history = list(database.run("SELECT id, v FROM history"))
    assert len(history) == len(set(history))
    assert set(source) <= set(history)
    assert {row[0] for row in database.run("SELECT request_id FROM history")} <= set(published)


@pytest.mark.parametrize("operator", [">", ">="])
@pytest.mark.parametrize(
    ("kind", "rounds", "default"),
    [
        ("integer", [[5], [5, 6], [6]], 0),
        ("bigint", [[2**62 + 1], [2**62 + 1, 2**62 + 2], [2**62 + 3]], 0),
        ("numeric(6,2)", [[0.25], [0.25, 0.5], [0.5]], 0),
        ("date", [["2025-01-05"], ["2025-01-05", "2025-01-04"], ["2025-01-06"]], date(2020, 1, 1)),
        (
            "timestamptz",
            [["2025-01-05 10:00Z"], ["2025-01-05 10:00Z", "2025-01-05 09:59Z"], ["2025-01-06Z"]],
            datetime(2020, 1, 1, tzinfo=UTC),
        ),
        ("timestamp", [["2999-01-01"], ["2025-01-05 10:00", "2025-01-05 10:01"], ["2025-01-06"]], datetime(2020, 1, 1)),
    ],
)
def test_rows_of_the_same_value_and_late_ones(tmp_path, postgres, operator, kind, rounds, default):
    assert deliveries(tmp_path, postgres, kind, rounds, operator=operator, default=default) == [[1], [2, 3], [4]]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Los_Angeles"])
def test_a_timestamp_with_no_zone_that_is_given_one(tmp_path, postgres, zone):
    rounds = [["2025-01-05 10:00"], ["2025-01-05 10:20"], ["2025-01-05 10:21"]]
    query = {"types": {"at": "timestamptz"}}
    assert deliveries(tmp_path, postgres, "timestamp", rounds, query=query, time_zone=zone) == [[1], [2], [3]]


def test_local_times_go_back_with_the_clocks(tmp_path, postgres):
    rounds = [["2025-10-26 02:55"], ["2025-10-26 02:05"]]
    assert deliveries(tmp_path, postgres, "timestamp", rounds, time_zone="Europe/Berlin") == [[1], [2]]


@pytest.mark.parametrize("types", [{}, {"at": "timestamptz"}])
@pytest.mark.parametrize(
    "values",
    [
        ["2025-01-05 10:00:00-05:00", "2025-01-05 10:30:00-05:00", "2025-01-05 07:45:00-08:00"],
        ["2025-01-05T10:00:00", "2025-01-05T10:00:00", "2025-01-05 10:05:00.5"],
    ],
)
def test_sqlites_spellings(tmp_path, sqlite, values, types):
    assert deliveries(tmp_path, sqlite, "text", [[each] for each in values], query={"types": types}) == [[1], [2], [3]]


def test_text_that_is_no_time_is_refused(tmp_path, sqlite):
    with pytest.raises(RunFailed, match="neither a number nor an ISO 8601 time"):
        deliveries(tmp_path, sqlite, "text", [["INV-9"], ["INV-10"]], default="")


def test_lookback_and_what_lies_before_the_default(tmp_path, sqlite):
    rounds = [[8, 12], [11, 7], [30], [26, 24]]
    delivered = deliveries(tmp_path, sqlite, "integer", rounds, default=10, incremental={"lookback": 5})
    assert delivered == [[2], [3], [5], [6]]


def test_equal_rows_are_each_delivered(tmp_path, sqlite):
    query = {"sql": "SELECT at FROM changes WHERE at > :since"}
    assert deliveries(tmp_path, sqlite, "integer", [[5, 5], [5]], default=0, query=query) == [[5, 5], [5]]


def test_a_limit_that_the_lookback_uses_up(tmp_path, sqlite):
    query = {"sql": "SELECT * FROM changes WHERE at > :since ORDER BY at, id LIMIT 2"}
    with pytest.raises(RunFailed, match="no later row can be reached"):
        deliveries(tmp_path, sqlite, "integer", [[5, 5, 6]], default=0, query=query)


def test_another_address_starts_afresh(tmp_path):
    for name, at in (("old", 100), ("new", 1)):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as database:
            database.executescript(f"CREATE TABLE changes (at integer); INSERT INTO changes VALUES ({at})")
        with Engine.load(project(tmp_path, f"sqlite:///{name}.db", default=0)) as engine:
            assert engine.run("p", tenant="acme").manifest.results[0].row_count == 1


def test_a_watermark_of_0_2_0_delivers_nothing_again(tmp_path, sqlite):
    deliveries(tmp_path, sqlite, "text", [["2025-01-05 09:58:00", "2025-01-05 10:00:00"]])
    with Engine.load(tmp_path / "project") as engine:
        state = engine._runner.workspace.state
        with state.transaction() as connection:
            connection.execute(watermarks.update().values(address=None, floor=None, delivered=None))
        sqlite.run("INSERT INTO changes VALUES (3, '2025-01-05 10:01:00')")
        assert [engine.run("p", tenant="acme").manifest.results[0].row_count for _ in range(2)] == [1, 0]
        assert Watermarks(state, "acme").of_plan("p")["since"].delivered


def test_an_apis_pages_reach_their_sink_once(tmp_path, sqlite):
    stored = [{"id": 1, "at": "2025-01-05T10:00:00.000Z", "price": 1.5}]
    query = {
        "datasource": "api",
        "http": {"path": "/items", "params": {"after": "{{ parameters.since }}"}},
        "incremental": {"parameter": "since", "column": "at"},
        "case": [{"when": True, "then": [{"sink": {"datasource": "db", "table": "copy"}}]}],
    }
    plan = {"parameters": {"since": "2020-01-01T00:00:00.000Z"}, "sub_queries": {"new": query}}
    with Api() as api:
        api.answer = lambda asked: [each for each in stored if each["at"] > asked.query["after"]]
        datasources = {"api": {"base_url": api.url}, "db": {"url": sqlite.url, "writable": True}}
        with Engine.load(write_project(tmp_path / "project", {"p": plan}, datasources=datasources)) as engine:
            engine.run("p", tenant="acme")
            stored.append({"id": 2, "at": "2025-01-05T09:55:00.000Z", "price": 0.125, "note": "late"})
            assert [engine.run("p", tenant="acme").manifest.results[0].row_count for _ in range(2)] == [1, 0]
    assert api.calls[-1].query["after"] == "2025-01-05T09:49:59.000Z"
    assert sqlite.run("SELECT id FROM copy ORDER BY id") == [(1,), (2,)]
