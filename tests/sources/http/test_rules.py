import json

import pytest

from nl2sql_assets.errors import ConnectionLost, SinkError
from nl2sql_assets.sources.http import variables
from tests.support.api import MARKER, Reply, records

DATA = {"records": "data"}
MORE = "{{ response.data.more == true }}"
NEXT = {"retry": {"params": {"page": "{{ response.data.page + 1 }}"}}}
SINK = {"sink": {"datasource": "warehouse", "table": "items"}}


def rule(when, *actions):
    return {"when": when, "then": list(actions)}


@pytest.fixture(autouse=True)
def three_pages(api, read, sqlite):
    def answer(asked):
        page = int(asked.query.get("page", 1))
        return {"data": records(2 * page - 1, 2 * page), "page": page, "more": page < 3, "secret": MARKER}

    api.answer = answer
    read.sink_url = sqlite.url


def test_the_first_match_wins_and_each_rule_tried_is_an_event(read, sqlite):
    count = {"vars": {"seen": "{{ vars.seen | default(0) + response.data.data | length }}"}}
    assert read.ids(http=DATA, case=[rule(MORE, SINK, count, NEXT), rule(True, SINK)]) == [1, 2, 3, 4, 5, 6]
    assert sqlite.run("SELECT count(*) FROM items") == [(6,)]
    assert (read.variables(), read.warnings) == ({"seen": "4"}, [])
    assert [(kind, name) for kind, name, _ in read.events[-4:]] == [
        ("case.evaluated", "items.case.0"),
        ("case.evaluated", "items.case.1"),
        ("sink.start", "items.sink"),
        ("sink.done", "items.sink"),
    ]
    assert read.events.of("case.evaluated")[1:3] == [
        {"case_index": 0, "condition": MORE, "matched": True, "actions": ["sink", "vars", "retry"]},
        {"case_index": 0, "condition": MORE, "matched": False, "actions": []},
    ]
    assert [event["case_index"] for event in read.events.of("sink.done")] == [0, 0, 1]


def test_pages_that_no_rule_sinks_are_counted(read):
    assert len(read.ids(http=DATA, case=[rule(MORE, SINK, NEXT)])) == 6
    assert read.warnings[0].startswith("1 of 3 pages (2 records) matched no rule with a sink")


def test_the_table_gets_no_row_beyond_the_cap(read, sqlite):
    assert read.ids(http=DATA, case=[rule(MORE, SINK, NEXT)], max_rows=3) == [1, 2, 3]
    assert sqlite.run("SELECT id FROM items") == [(1,), (2,), (3,)]


def test_max_pages_bounds_retry(api, read):
    read(http=DATA, case=[rule(True, NEXT)], max_pages=4)
    assert (len(api.calls), read.report.truncated) == (4, True)


def test_a_table_for_each_loop_item_is_filled_once_however_often_it_runs(read, sqlite):
    sink = {"sink": {"datasource": "warehouse", "table": "raw_{{ item }}"}}
    for _ in range(2):
        read(loop={"in": ["a", 'b"']}, http={**DATA, "path": "/{{ item }}"}, case=[rule(True, sink)])
    assert sqlite.run('SELECT id FROM raw_a UNION ALL SELECT id FROM "raw_b"""') == [(1,), (2,)] * 2
    assert [reference["table"] for reference in read.sinks.references()] == ["raw_a", 'raw_b"']


def test_retry_is_laid_over_the_last_call(api, read):
    api.serve(Reply([], headers={"X-Token": "00123"}), [], [])
    first = {"params": {"drop": None, "b": 2}, "json": {"in": {"y": 2}}, "headers": {"t": "{{ vars.token }}"}}
    read(
        http={"method": "POST", "params": {"keep": 1, "drop": 1}, "json": {"in": {"x": 1}}, "headers": {"T": "old"}},
        case=[
            rule("{{ vars == {} }}", {"vars": {"token": "{{ response.headers['x-token'] }}"}}, {"retry": first}),
            rule("{{ vars.token }}", {"retry": {"path": "/{{ vars.token }}"}}, {"vars": {"token": None}}),
        ],
    )
    last = api.calls[2]
    assert (last.target, last.body, last.headers["t"]) == ("/00123?keep=1&b=2", b'{"in":{"x":1,"y":2}}', "00123")


def test_collect_keeps_variables_that_the_next_attempt_resets(read):
    collects = [
        {"collect": {"path": "data.data[].id", "into": "ids", "strategy": "extend"}},
        {"collect": {"path": "response.data.data[].id", "into": "pages"}},
        {"collect": {"path": "status_code", "into": "status", "strategy": "replace"}},
    ]
    for _ in range(2):
        read(
            http=DATA, case=[rule("{{ vars.ids | default([]) | length < 2 }}", *collects, NEXT), rule(True, *collects)]
        )
        stored = {name: json.loads(value) for name, value in read.variables().items()}
        assert stored == {"ids": [1, 2, 3, 4], "pages": [[1, 2], [3, 4]], "status": 200}
    read(http=DATA)
    assert read.variables() == {}


def test_tenants_have_their_own_variables(read):
    for tenant in ("acme", "globex"):
        read(http=DATA, case=[rule(True, {"vars": {tenant: "{{ vars | length }}"}})], tenant=tenant)
    assert read.variables() == {"acme": "0", "globex": "0"}


def test_a_variable_that_outgrows_its_limit(api, failure):
    api.answer = lambda asked: {"data": [], "page": len(api.calls), "text": "x" * (variables.MAX_VARIABLE_BYTES // 3)}
    message = failure(http=DATA, case=[rule(True, {"collect": {"path": "data.text", "into": "all"}}, NEXT)])
    assert "page 3: rule case.0: the variable 'all' is over 16 MiB" in message
    assert "artifact already holds every page" in message


@pytest.mark.parametrize(
    ("broken", "said"),
    [
        (rule("{{ response.data.paging.hasMore }}"), "needs 'paging', which is undefined"),
        (rule("{{ response.data.secret > 1 }}"), "failed with TypeError"),
        (rule(True, {"collect": {"path": "data.secret", "into": "x", "strategy": "extend"}}), "extend needs a list"),
        (rule(True, {"fail": "No {{ tenant_id }}: {{ response.status_code }}"}), "No acme: 200"),
        (rule(True, {"fail": "Got {{ response.data.secret }}"}), "Got {{ response.data.secret }}"),
    ],
)
def test_a_failure_names_the_rule(failure, broken, said):
    message = failure(http=DATA, case=[rule(False), broken])
    assert "GET /items, page 1: rule case.1: " in message
    assert said in message


def test_a_fail_rule_speaks_before_the_missing_records_do(api, failure):
    api.answer = lambda asked: {"error": MARKER}
    refusal = rule("{{ response.data.error is defined }}", {"fail": "The API said no."})
    assert failure(http=DATA, case=[refusal]).endswith("rule case.0: The API said no.")
    for other in (rule(MORE), rule(True, SINK)):
        assert failure(http=DATA, case=[other, refusal]).endswith("rule case.1: The API said no.")


def test_a_refused_row_fails_the_sub_query(api, read, failure):
    api.serve({"data": records(1), "page": 1}, {"data": records(MARKER), "page": 2})
    assert "(rule case.0) failed: column 'id', row 1" in failure(SinkError, http=DATA, case=[rule(True, SINK, NEXT)])
    assert [kind for kind, *_ in read.events[-2:]] == ["sink.start", "sink.error"]


def test_an_error_status_passes_only_by_a_rule_that_tests_for_it(api, read, failure):
    api.answer = lambda asked: Reply(b"<html>", 404) if asked.path == "/gone" else {"data": records(1), "more": False}
    keys = {"loop": {"in": ["gone", "here"]}, "http": {**DATA, "path": "/{{ item }}"}}
    assert read.ids(**keys, case=[rule(MORE), rule("{{ response.status_code == 404 }}")]) == [1]
    for other in (True, "{{ response.status_code == 403 }}"):
        assert "GET /gone, loop item 1, page 1: the server answered 404" in failure(**keys, case=[rule(other)])


def test_rules_see_a_5xx_only_after_the_last_attempt(api, read, failure):
    api.answer = lambda asked: Reply(records(1), 500)
    assert read.ids(case=[rule("{{ response.status_code >= 400 }}")]) == []
    assert (len(api.calls), len(read.events)) == (5, 1)
    assert "records may be missing" in read.warnings[0]
    assert "after 5 attempts" in failure(ConnectionLost, case=[rule(True)])


def test_a_loop_needs_a_list(failure):
    assert "loop.in gave text, not a list" in failure(loop={"in": "{{ parameters.p }}"}, parameters={"p": "a,b"})
