"""HTTP sub-queries and sinks in real Dagster runs, and the manual's examples of them."""

import json
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from nl2sql_assets import Engine
from nl2sql_assets.errors import ResultNotFound, RunFailed
from nl2sql_assets.project.http_spec import Action, Collect, HttpCall, Loop, Paginate, Retry, Rule
from nl2sql_assets.project.sink_spec import Sink
from tests.support.api import MARKER, Raw, Reply, records
from tests.support.projects import cli, cli_json, write_project

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[3] / "docs/reference"
PAGES = 30


def examples(page):
    """A manual page's code blocks, by the comment on their first line."""
    return dict(re.findall(r"```\w+\n(?:#|--) (.*?)\n(.*?)```", (DOCS / page).read_text(), re.S))


def billing(asked):
    page, first = int(asked.query["page"]), {"/v1/invoices": 0, "/v1/refunds": 1000}[asked.path]
    data = [{"id": first + page * 10 + n, "amount": 1.25 if page > 1 else 2, "note": MARKER} for n in range(2)]
    return {"data": data, "paging": {"page": page, "hasMore": page < PAGES}}


@pytest.fixture
def manual(api, postgres, tmp_path):
    """The project that the manual shows."""
    (tmp_path / "plans").mkdir()
    for name, text in (examples("http.md") | examples("sinks.md")).items():
        (tmp_path / name).write_text(text)
    (tmp_path / ".env").write_text(f"BILLING_URL={api.url}\nBILLING_KEY={MARKER}\nWAREHOUSE_URL={postgres.url}\n")
    api.answer = billing
    return tmp_path


def events(folder, request):
    return [
        json.loads(line) for line in cli(folder, "events", request, "--tenant", "acme", "--json").stdout.splitlines()
    ]


def assert_no_marker(folder):
    files = [path for path in (folder / ".nl2sql/dagster").rglob("*") if path.is_file()]
    assert any(b"sink.start" in path.read_bytes() for path in files)
    assert [path for path in files if MARKER.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_the_manuals_plans_and_queries(manual, postgres):
    run = cli_json(manual, "run", "mirror", "--tenant", "acme", "--request-id", "r1", "--json")
    queries = examples("events.md")
    with closing(sqlite3.connect(manual / ".nl2sql/dagster/history/runs/index.db")) as log:
        log.execute(queries["On SQLite"].replace("RUN_ID", run["run_id"]))
        sizes, sinks, cases = (
            log.execute(queries[name]).fetchall() for name in ("Event sizes", "Sink events", "Case events")
        )
        stored = log.execute("SELECT run_id, event FROM event_logs").fetchall()
    ((count, _, largest),) = sizes
    assert count == len(stored) < 250
    assert largest < 8192
    assert sinks[:4] == [
        ("items.sink", "parquet", "sink.done", 1, 120),
        ("items.sink", "parquet", "sink.start", 1, None),
        ("items.sink", "postgresql", "sink.done", 60, 120),
        ("items.sink", "postgresql", "sink.start", 60, None),
    ]
    assert cases == [("items.case.0", 60, 0), ("items.case.1", 60, 58), ("items.case.2", 2, 2)]
    assert postgres.run(queries["A sink table's rows"]) == [("items", 120)]

    postgres.run(
        "CREATE TABLE event_logs AS SELECT * FROM unnest(%s, %s) AS t (run_id, event)",
        list(map(list, zip(*stored, strict=True))),
    )
    view = queries["On PostgreSQL"].replace("RUN_ID", run["run_id"])
    assert [postgres.run(view + queries[name]) for name in ("Event sizes", "Sink events", "Case events")] == [
        sizes,
        sinks,
        cases,
    ]

    reference = next(event["result"]["reference"] for event in events(manual, "r1") if "reference" in event["result"])
    key_range = {"min_id": 10, "max_id": 1301}
    assert reference["data_references"] == [
        {"sink_type": "postgresql", "table": "items", "row_count": 120, "key_range": key_range}
    ]
    assert (reference["metadata"]["pages"], reference["metadata"]["status_code"]) == (60, 200)

    engine = Engine.load(manual)
    assert engine.run("invoices", tenant="acme").terminal_results["owed"].rows == [[60, "76.50"]]
    engine.run("history", tenant="acme")
    assert postgres.run("SELECT count(*), sum(amount) FROM item_history") == [(120, 153)]
    assert postgres.run("SELECT items, amount, node_id FROM totals") == [(120, Decimal(153), "totals")]
    assert_no_marker(manual)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["upsert", "append"])
def test_each_record_is_in_the_table_once_after_a_failure_on_a_middle_page(api, manual, postgres, mode):
    plan = manual / "plans/mirror.yaml"
    plan.write_text(plan.read_text().replace("upsert", mode).replace("    loop:", "    retries: 1\n    loop:"))
    engine = Engine.load(manual)
    # First a failure that ends the run; in the resumed run, one that the step's retry gets over.
    faults = [Reply(MARKER, 400), *[Reply(MARKER, 500)] * 5]
    api.answer = lambda asked: faults.pop(0) if faults and "refunds?page=9&" in asked.target else billing(asked)
    with pytest.raises(RunFailed, match="GET /v1/refunds, loop item 2, page 9: the server answered 400"):
        engine.run("mirror", tenant="acme", request_id="r1")
    assert postgres.run("SELECT count(*) FROM items") == [(76,)]
    with pytest.raises(ResultNotFound):
        engine.results("acme").manifest("r1")

    assert engine.resume("r1", tenant="acme").computed_artifacts["items"].row_count == 120
    assert faults == []
    engine.run("mirror", tenant="globex", request_id="r1")
    counts = postgres.run("SELECT tenant_id, count(*), count(DISTINCT id) FROM items GROUP BY 1 ORDER BY 1")
    assert counts == [("acme", 120, 120), ("globex", 120, 120)]


def test_every_paging_case_in_one_run(api, tmp_path):
    def page(*ids, **rest):
        return {"data": records(*ids), **rest}

    cursor, numbered = {"type": "cursor", "param": "c", "next": "next"}, {"type": "page", "param": "p"}
    busy = Reply(status=429, headers={"Retry-After": "0"})
    cases = {
        "no_more": (cursor | {"has_more": "more"}, [page(1, next="a", more=True), page(2, next="b", more=False)]),
        "endless": (cursor, [page(1, next="a"), page(2, next="b")]),
        "gap": (cursor, [page(1, next="a"), page(next="b"), page(2)]),
        "odata": ({"type": "next_url", "next": "@odata.nextLink"}, [page(1, **{"@odata.nextLink": "?s=1"}), page(2)]),
        "flaky": (numbered, [page(1), Reply(status=500), page(2), busy, page()]),
        "zeros": (cursor, [page(1, next="00123"), page(2)]),
    }
    api.answer = lambda asked: cases[asked.path[1:]][1].pop(0)
    sub_queries = {
        name: {"datasource": "api", "http": {"path": name, "records": "data"}, "paginate": paginate}
        for name, (paginate, _) in cases.items()
    }
    sub_queries["endless"]["max_pages"] = 2
    write_project(tmp_path, {"p": {"sub_queries": sub_queries}}, datasources={"api": {"base_url": api.url}})
    outcome = Engine.load(tmp_path).run("p", tenant="acme")
    assert {name: page.rows for name, page in outcome.terminal_results.items()} == {name: [[1], [2]] for name in cases}
    assert [result.node_id for result in outcome.manifest.results if result.truncated] == ["endless"]
    assert (len(api.calls), "/zeros?c=00123" in api.targets) == (16, True)


def test_no_failure_puts_a_row_or_the_key_in_dagsters_files(api, postgres, mysql, sqlite, tmp_path):
    rows = [{"id": 1, "note": MARKER}]
    replies = {
        "html": f"<html>{MARKER}".encode(),
        "stalls": Raw([b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n" + MARKER.encode()], pause=60),
        "dies": Raw([b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n" + MARKER.encode()]),
        "loops": Reply([], headers={"Link": f"<?after={MARKER}>; rel=next"}),
        "refuses": Reply(rows, 401, {"X-Key": MARKER}),
    }
    api.answer = lambda asked: replies.get(asked.path[1:], rows)
    connection = {"base_url": f"{api.url}?key={MARKER}", "headers": {"X-Key": MARKER}, "max_attempts": 1}
    datasources = {"api": connection, "slow": connection | {"timeout_seconds": 0.3}}
    failing = {
        "html": ({}, "not JSON"),
        "stalls": ({"datasource": "slow"}, "timed out"),
        "dies": ({}, "connection broke"),
        "refuses": ({}, "401"),
        "wrong_path": ({"http": {"path": "a", "records": "[0].note"}}, "gave text, not a list"),
        "ignores": ({"paginate": {"type": "page", "param": "p"}}, "identical"),
        "loops": ({"paginate": {"type": "link"}}, "repeats an earlier one"),
        "template": ({"case": [{"when": "{{ vars[response.data[0].note] }}", "then": []}]}, "rule case.0"),
        "typed": ({"types": {"note": "int"}}, "does not fit int"),
    }
    for database in (postgres, mysql, sqlite):
        database.run("CREATE TABLE t (note varchar(40) UNIQUE)")
        database.run(f"INSERT INTO t VALUES ('{MARKER}')")
        datasources[database.kind] = {"url": database.url, "writable": True}
        sink = {"sink": {"datasource": database.kind, "table": "t"}}
        failing[database.kind] = ({"case": [{"when": True, "then": [sink]}]}, "the database refused it")
    sub_queries = {name: {"datasource": "api", "http": {"path": name}} | keys for name, (keys, _) in failing.items()}
    combined = {
        "sub_queries": {"fine": {"datasource": "api", "http": {"path": "fine"}}},
        "combine": {"cast": {"sql": "SELECT CAST(note AS integer) AS n FROM fine"}},
    }
    write_project(tmp_path, {"broken": {"sub_queries": sub_queries}, "combined": combined}, datasources=datasources)

    for plan in ("broken", "combined"):
        done = cli(tmp_path, "run", plan, "--tenant", "acme", "--request-id", plan)
        assert (done.returncode, done.stdout) == (1, "")
        assert MARKER not in done.stderr
        assert "Unexpected" not in done.stderr
    assert "'cast'" in done.stderr
    errors = {
        event["node_name"]: event["result"]["error"]
        for event in events(tmp_path, "broken")
        if event["event_type"] == "sink.error"
    }
    assert [name for name, (_, said) in failing.items() if said not in errors[f"{name}.sink"]] == []
    assert [path.name for path in (tmp_path / ".nl2sql").rglob("*.parquet")] == ["fine.parquet"]
    assert_no_marker(tmp_path)


@pytest.mark.slow
def test_events_stay_small_however_wide_the_records(api, sqlite, tmp_path):
    api.serve([{f"{'é' * 40}{number}": number for number in range(600)}])
    query = {"datasource": "api", "http": {"path": "/"}, "sink": {"datasource": "db", "table": "t"}}
    datasources = {"api": {"base_url": api.url}, "db": {"url": sqlite.url, "writable": True}}
    write_project(tmp_path, {"wide": {"sub_queries": {"wide": query}}}, datasources=datasources)
    Engine.load(tmp_path).run("wide", tenant="acme", request_id="r1")
    assert 0 < max(event["bytes"] for event in events(tmp_path, "r1")) < 8192


@pytest.mark.parametrize("model", [Loop, HttpCall, Paginate, Rule, Action, Retry, Collect, Sink])
def test_every_key_is_in_the_manual(model):
    text = (DOCS / ("sinks.md" if model is Sink else "http.md")).read_text()
    keys = [field.alias or name for name, field in model.model_fields.items()]
    assert [key for key in keys if not re.search(rf"[`.]{key}[`:]|\b{key}:", text)] == []
