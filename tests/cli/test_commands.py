"""The installed command, as a user calls it."""

import json
import os
import pty
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from tests.support.projects import COMMAND, cli, cli_json, write_project
from tests.support.servers import free_port

pytestmark = pytest.mark.slow

ODD = """
sub_queries:
  odd:
    datasource: shop
    sql: SELECT '[red]x[/red]' || char(27) || '[2J' AS "[b]t", '=1+1' AS f, '' AS empty, NULL AS absent, -1 AS n
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "data [2025] é"
    done = subprocess.run([COMMAND, "demo", folder], capture_output=True, text=True, check=True)
    assert "answer: rows 1 to 8 of 8" in done.stdout
    assert "top_genres: rows 1 to 8 of 8" in done.stdout
    assert done.stderr == ""
    cli_json(folder, "run", "-", "--tenant", "acme", "--request-id", "odd", "--json", input=ODD)
    return folder


def test_init_writes_a_project_that_runs_and_overwrites_nothing(tmp_path):
    subprocess.run([COMMAND, "init"], cwd=tmp_path, check=True, capture_output=True)
    environment = {**os.environ, "NL2SQL_PROJECT": str(tmp_path)}
    command = [COMMAND, "run", "orders", "--tenant", "acme", "--param", "since=2025-02-01", "--json"]
    outcome = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
    assert list(outcome) == ["tenant_id", "request_id", "run_id", "manifest", "computed_artifacts", "terminal_results"]
    assert outcome["terminal_results"]["answer"]["rows"] == [["Anvil", "19.99"], ["Rope", "4.50"]]
    for again in ("init", "demo"):
        refused = cli(tmp_path, again)
        assert (refused.returncode, "already exists" in refused.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plan", "result", "rows"),
    [("activity", "timeline", 480), ("price_changes", "changes", 7), ("shipping", "answer", 3)],
)
def test_each_demo_plan_runs(demo, plan, result, rows):
    outcome = cli_json(demo, "run", plan, "--tenant", "acme", "--json")
    assert outcome["computed_artifacts"][result]["row_count"] == rows
    assert len(outcome["terminal_results"][result]["rows"]) == min(rows, 20)
    assert outcome["manifest"]["warnings"] == []


def test_all_tenants_goes_on_after_one_fails(demo):
    done = cli(demo, "run", demo / "plans" / "price_changes.yaml", "--all-tenants", "--request-id", "odd", "--json")
    assert [json.loads(line)["tenant_id"] for line in done.stdout.splitlines()] == ["globex", "initech"]
    assert (done.returncode, "Tenant acme: Request 'odd'" in done.stderr) == (1, True)


def test_a_table_shows_text_as_text(demo):
    shown = cli(demo, "results", "page", "odd", "odd", "--tenant", "acme").stdout
    assert "[b]t" in shown
    assert r"[red]x[/red]\x1b[2J" in shown


def test_exports(demo, tmp_path):
    def export(*options):
        return cli(demo, "results", "export", "odd", "odd", "--tenant", "acme", *options)

    assert export().stdout.splitlines()[1].endswith(',\'=1+1,"",,-1')
    assert ",=1+1," in export("--raw").stdout
    assert json.loads(export("--format", "jsonl").stdout)["absent"] is None
    assert export("-o", tmp_path / "out.parquet").stdout == ""
    assert pq.read_table(tmp_path / "out.parquet")["n"].to_pylist() == [-1]
    for target, reason in ((tmp_path / "absent" / "out.csv", "No such file"), ("/dev/full", "No space")):
        failed = export("-o", target)
        assert (failed.returncode, reason in failed.stderr, "Traceback" in failed.stderr) == (1, True, False)


def test_listing_verifying_events_and_storage(demo):
    assert "odd" in [
        request["request_id"] for request in cli_json(demo, "results", "list", "--tenant", "acme", "--json")
    ]
    assert "odd (1)" in cli(demo, "results", "list", "--tenant", "acme").stdout
    assert cli_json(demo, "results", "manifest", "odd", "--tenant", "acme")["plan"] == "adhoc"
    assert cli(demo, "results", "verify", "odd", "--tenant", "acme").returncode == 0
    events = list(map(json.loads, cli(demo, "events", "odd", "--tenant", "acme", "--json").stdout.splitlines()))
    done = next(event for event in events if event["event_type"] == "sink.done")
    assert (done["node_name"], done["result"]["rows_affected"], done["bytes"] > 500) == ("odd.sink", 1, True)
    assert cli_json(demo, "storage", "purge", "--json") == {"files": 0}
    assert cli_json(demo, "storage", "usage", "--json")["acme"]["requests"] >= 2
    assert "acme" in cli(demo, "storage", "usage").stdout
    assert cli(demo, "check", "--connect").returncode == 0


def test_paging_imports_neither_dagster_nor_the_query_libraries(demo):
    command = [sys.executable, "-X", "importtime", "-m", "nl2sql_assets", "--project", demo]
    done = subprocess.run(
        [*command, "results", "page", "odd", "odd", "--tenant", "acme"], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"dagster", "polars", "sqlalchemy", "sqlglot"}


@pytest.mark.slow
def test_a_terminal_sees_progress_and_stdout_only_the_answer(demo):
    ours, theirs = pty.openpty()
    command = [COMMAND, "--project", demo, "run", "revenue", "--tenant", "globex", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
            while True:
                shown += terminal.read(65536)
        assert json.load(process.stdout)["tenant_id"] == "globex"
    assert b"revenue for globex" in shown and b"8 rows" in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run", "revenu", "--tenant", "acme"], 2, "Did you mean 'revenue'"),
        (["run", "absent.yaml", "--tenant", "acme"], 2, "Cannot read absent.yaml"),
        (["run", "revenue"], 2, "--tenant T or --all-tenants"),
        (["run", "revenue", "--tenant", "t[1]"], 2, "not a valid tenant id"),
        (["run", "revenue", "--tenant", "acme", "--request-id", "r\n"], 2, "not a valid request id"),
        (["run", "revenue", "--tenant", "acme", "--param", "since"], 2, "NAME=VALUE"),
        (["run", "revenue", "--tenant", "acme", "--param", "since=01/02/2025"], 2, "year first"),
        (["resume", "absent", "--tenant", "acme"], 1, "not found"),
        (["events", "absent", "--tenant", "acme"], 1, "not found"),
        (["results", "manifest", "odd", "--tenant", "v1.2"], 1, "not found"),
        (["results", "page", "odd", "absent", "--tenant", "acme"], 1, "not found"),
        (["results", "list", "--tenant", "acm"], 2, "Did you mean 'acme'"),
        (["storage", "erase", "--tenant", "acme"], 2, "--yes"),
        (["worker"], 2, "needs this to be celery"),
    ],
    ids=str,
)
def test_a_wrong_call_gets_one_line_and_the_right_status(demo, arguments, status, words):
    failed = cli(demo, *arguments)
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (status, "", 1)
    assert words in failed.stderr


@pytest.mark.slow
def test_a_database_that_is_down(tmp_path):
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db"
    write_project(tmp_path, {"p": ODD}, datasources={"shop": {"url": url}})
    assert cli(tmp_path, "check").returncode == 0
    for arguments in (["check", "--connect"], ["run", "p", "--tenant", "acme"]):
        failed = cli(tmp_path, *arguments)
        assert (failed.returncode, "Cannot connect to datasource 'shop'" in failed.stderr) == (1, True)
        assert failed.stderr.count("\n") <= 2
    written = [path for path in (tmp_path / ".nl2sql").rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() or path.suffix == ".parquet" for path in written)
    assert "hunter2" not in failed.stderr


def test_check_reports_every_broken_plan(tmp_path):
    plans = {"a": "sub_queries: [", "b": ODD.replace("SELECT", "UPDATE"), "c": ODD.replace("-1", ":missing"), "d": ODD}
    failed = cli(write_project(tmp_path, plans, datasources={"shop": {"url": "sqlite://"}}), "check")
    assert failed.returncode == 2
    assert [line.split(",")[0] for line in failed.stderr.splitlines()] == [
        f"Error: plans/{name}.yaml" for name in "abc"
    ]
    assert "ok     plan d" in failed.stdout
