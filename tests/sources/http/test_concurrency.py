"""loop.concurrency changes when calls are made, and nothing else."""

import random
import threading
import time

import pytest

from nl2sql_assets.errors import ConfigError, SourceError, Stopped
from nl2sql_assets.sources.http import lookahead
from nl2sql_assets.sources.http.checks import check_http
from nl2sql_assets.streaming import stopping
from tests.support.api import Raw, Reply, records, sub_query

pytestmark = pytest.mark.slow

BY_ITEM = {"path": "/{{ item }}"}
PAGE = {"type": "page", "param": "page"}


def loop(items, concurrency):
    return {"in": list(items), "column": "item", "concurrency": concurrency}


def item_of(asked):
    return int(asked.path[1:])


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert [thread for thread in threading.enumerate() if thread.name == "nl2sql-lookahead"] == []


def test_that_many_items_are_worked_on_at_once(api, read):
    together = threading.Barrier(4, timeout=20)

    def answer(asked):
        together.wait()
        return records(item_of(asked))

    api.answer = answer
    assert read.ids(http=BY_ITEM, loop=loop(range(12), 4)) == list(range(12))
    assert len(api.calls) == 12
    assert len({asked.client_port for asked in api.calls}) == 4


@pytest.mark.parametrize("seed", range(16))
def test_everything_is_as_with_one_item_at_a_time(api, read, tmp_path, seed):
    chance = random.Random(seed)
    pages = [chance.choice([0, 1, 1, 2, 4]) for _ in range(8)]
    statuses = chance.choices([200, 404, 400], [20, 3, 1], k=8)

    def answer(asked):
        time.sleep(random.random() / 500)
        item, page = item_of(asked), int(asked.query["page"])
        data = records(item * 100 + page, -page) if page <= pages[item] else []
        return Reply({"data": data, "page": page, "errors": [1] * (item % 3)}, statuses[item])

    api.answer = answer
    read.sink_url = f"sqlite:///{tmp_path}/sink.db"
    actions = [
        {"vars": {"sum": "{{ vars.sum | default(0) * 2 + item }}"}},
        {"collect": {"path": "data.page", "into": "pages"}},
    ]
    if seed % 4 == 0:
        actions.append({"sink": {"datasource": "w", "table": "t", "mode": "append"}})
    keys = {"max_rows": chance.choice([None, None, 7]), "max_pages": chance.choice([3, 100])}
    if seed % 2:
        keys["paginate"] = PAGE
    else:
        actions.append({"retry": {"params": {"page": "{{ response.data.page + 1 }}"}}})
    keys["case"] = [
        {"when": "{{ response.status_code == 404 }}", "then": []},
        {"when": "{{ response.data.data | length > 0 }}", "then": actions},
    ]
    items = [*range(8), *([3] if seed % 5 == 0 else [])]

    def outcome(concurrency):
        try:
            table = read(
                http={**BY_ITEM, "params": {"page": 1}, "records": "data"}, loop=loop(items, concurrency), **keys
            )
            result = table.to_pylist(), table.schema
        except SourceError as error:
            result = str(error)
        read.report.metadata.pop("elapsed", None)
        events = [(*names, {**result, "execution_time": 0, "columns_added": 0}) for *names, result in read.events]
        return result, read.report, events, read.variables()

    assert outcome(4) == outcome(1)


@pytest.mark.parametrize(("pages", "most_calls"), [(1, 2 * 3 * 8), (50, 10 + 3)])
def test_little_is_fetched_while_the_first_item_is_slow(api, read, monkeypatch, pages, most_calls):
    if pages > 1:
        monkeypatch.setattr(lookahead, "_MAX_KEPT_BYTES", 10 * lookahead._ANSWER_BYTES)
    made_meanwhile = []

    def answer(asked):
        page = int(asked.query["page"])
        if (item_of(asked), page) == (0, 1):
            time.sleep(0.4)
            made_meanwhile.append(len(api.calls) - 1)
        return records(page) if page <= pages else []

    api.answer = answer
    table = read(http=BY_ITEM, loop=loop(range(60), 3), paginate=PAGE, max_rows=60)
    assert table["item"].to_pylist() == [row // pages for row in range(60)]
    assert 0 < made_meanwhile[0] <= most_calls


def test_a_429_pauses_all_calls_and_the_refused_one_goes_first(api, read):
    together, arrivals = threading.Barrier(4, timeout=20), []

    def answer(asked):
        arrivals.append((time.monotonic(), item_of(asked)))
        if len(arrivals) <= 4:
            together.wait()
            if item_of(asked) == 2:
                return Reply(status=429, headers={"Retry-After": "0.8"})
            time.sleep(0.3)
        return records(item_of(asked))

    api.answer = answer
    assert read.ids(http=BY_ITEM, loop=loop(range(12), 4)) == list(range(12))
    assert arrivals[4][0] - arrivals[3][0] >= 0.8
    assert arrivals[4][1] == 2


def test_a_template_that_picks_at_random_gets_the_answer_to_its_own_call(api, read):
    api.answer = lambda asked: records(item_of(asked))
    http = {**BY_ITEM, "params": {"nonce": "{{ range(99999) | random }}"}}
    assert read.ids(http=http, loop=loop(range(5), 2)) == list(range(5))


def test_a_stop_ends_every_thread(api, read):
    api.answer = lambda asked: Raw([b""], 600) if item_of(asked) % 2 else Reply(b"", 429, {"Retry-After": "299"})
    stop = stopping.Stop()
    threading.Timer(0.2, stop.set, [Stopped("cancelled")]).start()
    with stopping.stoppable(stop), pytest.raises(Stopped, match=r"^cancelled$"):
        read(http=BY_ITEM, loop=loop(range(99), 8))


def test_a_timeout_ends_every_thread(api, read, failure):
    api.answer = lambda asked: Raw([b""], 600)
    read.settings["timeout_seconds"] = 0.2
    assert "loop item 1, page 1: the sub-query timed out" in failure(http=BY_ITEM, loop=loop(range(99), 8))


@pytest.mark.parametrize(
    ("http", "when", "retry", "at"),
    [
        ({"params": {"a": "{{ vars.a | default(0) }}"}}, True, 1, ("http",)),
        ({}, "{{ vars.a is defined }}", 1, ("case", 0, "when")),
        ({}, True, "{{ vars.a }}", ("case", 0, "then", 1, "retry")),
    ],
)
def test_calls_that_depend_on_vars_are_refused(http, when, retry, at):
    keys = {"http": BY_ITEM | http, "case": [{"when": when, "then": [{"vars": {"a": 1}}, {"retry": {"json": retry}}]}]}
    assert list(check_http(sub_query(loop=loop([1], 1), **keys), [])) == []
    assert [found for found, _ in check_http(sub_query(loop=loop([1], 2), **keys), [])] == [at]


def test_concurrency_has_a_limit():
    with pytest.raises(ConfigError, match="at most 32"):
        sub_query(http=BY_ITEM, loop=loop([1], 33))
