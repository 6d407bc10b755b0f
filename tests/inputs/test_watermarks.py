"""Incremental sub-queries, in real runs. Whatever befalls a run, the published ones together hold every row."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import dagster as dg
import pytest

from nl2sql_assets import ConfigError, Engine, RunFailed, build_definitions
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.runtime.watermarks import current_watermarks
from nl2sql_assets.storage.state.watermarks import Watermarks
from tests.support.gate import Gate
from tests.support.killing import run_killed
from tests.support.projects import cli, cli_json, write_project
from tests.support.servers import find_program

pytestmark = pytest.mark.slow

NEW_ROWS = {
    "datasource": "db",
    "sql": "SELECT n FROM events WHERE n > :since ORDER BY n DESC",
    "incremental": {"parameter": "since", "column": "n"},
}


class Feed:
    def __init__(self, folder, database):
        self.folder, self.database = folder, database
        database.run("CREATE TABLE events (n integer)")
        database.run("CREATE TABLE other (n integer)")
        self.add(1, 2)
        self.write()

    def write(self, new=(), other=(), default=0, **config):
        queries = {
            "new": NEW_ROWS | dict(new),
            "other": {"datasource": "db", "sql": "SELECT * FROM other", **dict(other)},
        }
        self.plan = {"parameters": {"since": default}, "sub_queries": queries}
        write_project(self.folder, {"p": self.plan}, datasources={"db": {"url": self.database.url}}, **config)

    def add(self, *numbers):
        self.database.run(f"INSERT INTO events VALUES {', '.join(f'({n})' for n in numbers)}")

    def run(self, tenant="acme", **options):
        with Engine.load(self.folder) as engine:
            self.outcome = engine.run("p", tenant=tenant, **options)
        return self.read(self.outcome.request_id, tenant)

    def read(self, request_id, tenant="acme"):
        return sorted(row[0] for row in Engine.load(self.folder).results(tenant).page(request_id, "new").rows)

    def mark(self, tenant="acme"):
        workspace = open_workspace(self.folder)
        return current_watermarks(workspace, workspace.project.plan("p"), workspace.project.caller(tenant)).get("since")


@pytest.fixture
def feed(tmp_path, sqlite):
    return Feed(tmp_path / "project", sqlite)


def test_each_tenant_reads_on_from_its_own_watermark(feed):
    assert feed.run() == [1, 2]
    feed.add(3)
    assert (feed.run(), feed.outcome.manifest.parameters) == ([3], {"since": 2})
    assert (feed.run(), feed.mark(), feed.mark("globex")) == ([], 3, None)
    assert cli_json(feed.folder, "watermarks", "p", "--tenant", "acme", "--json") == {"since": 3}
    assert "none yet, so 0" in cli(feed.folder, "watermarks", "p", "--tenant", "acme", "--reset").stdout
    assert feed.run() == [1, 2, 3]


def test_a_given_parameter_leaves_it_alone_even_if_it_is_the_default(feed):
    assert (feed.run(parameters={"since": 0}), feed.mark()) == ([1, 2], None)
    feed.write(tenants={"acme": {"parameters": {"since": 1}}})
    assert (feed.run(), feed.mark()) == ([2], None)


def test_a_failed_run_moves_nothing_and_its_resume_delivers_no_row_again(feed):
    feed.database.run("ALTER TABLE other RENAME TO hidden")
    with pytest.raises(RunFailed):
        feed.run(request_id="failed")
    feed.database.run("ALTER TABLE hidden RENAME TO other")
    feed.add(3)
    assert feed.run() == [1, 2, 3]
    feed.add(4)
    with Engine.load(feed.folder) as engine:
        assert engine.resume("failed", tenant="acme").manifest.parameters == {"since": 0}
    assert (feed.read("failed"), feed.mark()) == ([4], 4)


@pytest.mark.slow
@pytest.mark.parametrize(("when", "next_rows"), [("before", [1, 2, 3]), ("after", [3])])
def test_a_kill_beside_the_manifest(feed, when, next_rows):
    killed = run_killed(feed.folder, "killed", when)
    assert killed.returncode == -signal.SIGKILL
    feed.add(3)
    assert feed.run() == next_rows
    if when == "after":
        assert feed.read("killed") == [1, 2]


@pytest.mark.parametrize("capped", ["new", "other"])
def test_a_truncated_request_moves_nothing(feed, capped):
    feed.database.run("INSERT INTO other VALUES (1), (2)")
    feed.write(**{capped: {"max_rows": 1}})
    feed.run()
    assert feed.mark() is None
    assert "cannot move, as the request is truncated" in feed.outcome.manifest.warnings[-1].message


def test_it_reuses_no_artifact(feed):
    feed.write(new={"reuse_seconds": 600})
    feed.run(parameters={"since": 0})
    feed.add(3)
    assert (feed.run(), feed.run()) == ([1, 2, 3], [])


@pytest.mark.parametrize("reset", [False, True])
def test_a_run_that_overlaps_another_or_a_reset(tmp_path, postgres, postgres_server, reset):
    feed = Feed(tmp_path, postgres)
    feed.write(
        new={"sql": f"SELECT n FROM events WHERE n > :since AND (n <> 3 OR {Gate.PASSED})"},
        storage={"state_url": postgres_server.new_database().url},
    )
    feed.run()
    feed.add(3)
    gate = Gate(postgres)
    with ThreadPoolExecutor() as threads:
        try:
            slow = threads.submit(Feed.run, feed, request_id="slow")
            gate.wait_for(1)
            postgres.run("UPDATE events SET n = 4 WHERE n = 3")
            if reset:
                Watermarks(open_workspace(tmp_path).state, "acme").reset("p")
            else:
                assert feed.run() == [4]
        finally:
            gate.open()
        slow.result()
    assert (feed.read("slow"), feed.mark()) == ([1, 2, 4] if reset else [], 4)


def test_it_outlives_the_purge_but_not_an_erase(feed):
    feed.write(storage={"results": {"type": "local", "max_age_days": 1e-9}})
    feed.run()
    feed.run("globex")
    with Engine.load(feed.folder) as engine:
        assert engine.storage.purge() > 0
        assert (feed.mark(), feed.mark("globex")) == (2, 2)
        engine.storage.erase("acme")
    assert (feed.mark(), feed.mark("globex")) == (None, 2)


def test_the_launchpad_and_a_copy_of_a_run_do_not_give_the_parameter(feed, tmp_path):
    with Engine.load(feed.folder) as engine:
        engine.submit("p", tenant="acme", request_id="r")
        assert engine.status("r", tenant="acme", wait_seconds=60).state == "published"
        feed.add(3)
        engine.submit("p", tenant="acme", request_id="again")
        assert engine.status("again", tenant="acme", wait_seconds=60).results["new"].rows == [[3]]
        assert engine.submit("p", tenant="acme", request_id="again").state == "published"
    feed.add(4)
    assert feed.run() == [4]
    job = build_definitions(feed.folder).resolve_job_def("p")
    with dg.DagsterInstance.from_config(str(feed.folder / ".nl2sql" / "dagster")) as instance:
        copied = instance.get_run_by_id(feed.outcome.run_id).run_config
        for number, config in ((5, None), (6, copied)):
            feed.add(number)
            run = job.execute_in_process(config, instance, partition_key="acme")
            assert (feed.read(run.run_id), feed.mark()) == ([number], number)


def test_values_keep_their_type_and_every_digit(tmp_path, postgres):
    digits = "123456789012345678.00000000000000000001"
    values = {
        "numeric": (digits, Decimal(digits)),
        "float8": ("0.30000000000000004", 0.1 + 0.2),
        "timestamptz": ("2025-10-26 02:30:00.000001+01", datetime(2025, 10, 26, 1, 30, 0, 1, UTC)),
        "timestamp": ("2025-10-26 00:00:00", datetime(2025, 10, 26)),
        "date": ("2025-10-26", date(2025, 10, 26)),
        "text": ("2025-10-26", "2025-10-26"),
    }
    queries = {
        kind: {
            "datasource": "db",
            "sql": f"SELECT n FROM (SELECT '{written}'::{kind} AS n) t WHERE :{kind} IS NULL OR n > :{kind}",
            "incremental": {"parameter": kind, "column": "n"},
        }
        for kind, (written, _) in values.items()
    }
    plan = {"parameters": dict.fromkeys(values), "sub_queries": queries}
    write_project(tmp_path, {"p": plan}, datasources={"db": {"url": postgres.url}})
    with Engine.load(tmp_path) as engine:
        rows = [{result.row_count for result in engine.run("p", tenant="acme").manifest.results} for _ in range(2)]
    assert rows == [{1}, {0}]
    workspace = open_workspace(tmp_path)
    marks = current_watermarks(workspace, workspace.project.plan("p"), workspace.project.caller("acme"))
    assert {kind: (type(mark), mark) for kind, mark in marks.items()} == {
        kind: (type(value), value) for kind, (_, value) in values.items()
    }


def test_a_value_that_fits_no_type_does_not_hide_later_rows(tmp_path, postgres):
    feed = Feed(tmp_path, postgres)
    feed.write(new={"sql": "SELECT unnest(ARRAY['2025-01-01', 'infinity']::date[]) AS n"})
    with pytest.raises(RunFailed, match="neither a number nor an ISO 8601 time"):
        feed.run()


@pytest.mark.slow
def test_mysql_reads_on_through_the_hour_that_is_repeated(tmp_path, mysql, mysql_server):
    program = find_program("mariadb-tzinfo-to-sql", "apt-get install mariadb-server")
    script = subprocess.check_output([program, "/usr/share/zoneinfo/Europe/Vienna", "Europe/Vienna"], text=True)
    inserts = script[script.index("INSERT INTO time_zone ") :].partition("UNLOCK TABLES")[0]
    with mysql_server.connect("mysql") as connection:
        for statement in filter(str.strip, inserts.split(";")):
            connection.query(statement)
    feed = Feed(tmp_path, mysql)
    mysql.run("CREATE TABLE changes (n integer, at timestamp)")
    new = {"sql": "SELECT * FROM changes WHERE at > :since", "incremental": {"parameter": "since", "column": "at"}}
    feed.write(new=new, default=datetime(2025, 1, 1), time_zone="Europe/Vienna")
    read = []
    # In Vienna: 02:40 in summer time, then 02:10 and 03:30 in winter time.
    for number, at in enumerate(["00:40", "01:10", "02:30"]):
        mysql.run(f"SET STATEMENT time_zone = '+00:00' FOR INSERT INTO changes VALUES ({number}, '2025-10-26 {at}')")
        read.append(feed.run())
    assert [*read, feed.run()] == [[0], [1], [2], []]


def test_mistakes_in_incremental(feed):
    with pytest.raises(ConfigError, match="only a saved plan keeps a watermark"):
        parse_plan(dump_yaml(feed.plan).encode())
    for new, other, complaint in [
        ({"incremental": {"parameter": "sinse", "column": "n"}}, {}, "Did you mean 'since'"),
        ({"sql": "SELECT max(n) AS n, count(*) FROM events WHERE n > :since"}, {}, "aggregate in a combine"),
        ({}, NEW_ROWS, "Give each its own parameter"),
        ({"incremental": {"parameter": "since", "column": "m"}}, {}, "'m', which is not a column"),
    ]:
        feed.write(new, other)
        with pytest.raises((ConfigError, RunFailed), match=complaint):
            feed.run()
