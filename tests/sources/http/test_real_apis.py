"""What real APIs do beside the plain ways of paging."""

import json
import random

import pytest

from nl2sql_assets.errors import ConnectionLost
from nl2sql_assets.sources.http.response import Response
from tests.support.api import MARKER, Raw, Reply, records

DATA = {"records": "data"}
PAGE = {"type": "page", "param": "page"}
CURSOR = {"type": "cursor", "param": "after", "next": "next"}
COUNTED = CURSOR | {"total": "total"}
NEXT_URL = {"type": "next_url", "next": "next"}
GRAPHQL = {"method": "POST", "json": {"query": "{ items { id } }"}, "records": "data.items"}
ERRORS = [{"message": MARKER}]


def page(*ids, **rest):
    return {"data": records(*ids), **rest}


@pytest.mark.parametrize("paginate", [CURSOR, NEXT_URL, {"type": "link"}])
def test_a_live_cursor_or_link_outranks_total(api, read, paginate):
    def answer(asked):
        number = len(api.calls)
        if number == 5:
            return page(5, total=2)
        ids = [] if number == 3 else [number]
        return Reply(page(*ids, total=2, next=f"/p{number}"), headers={"Link": f"</p{number}>; rel=next"})

    api.answer = answer
    assert read.ids(http=DATA, paginate=paginate | {"total": "total"}) == [1, 2, 4, 5]
    assert (read.report.truncated, read.warnings) == (False, [])


@pytest.mark.parametrize(
    ("after", "warns"),
    [
        ([page()], False),
        ([page(next=f"c{number}") for number in range(9)], False),
        ([page(2, next="b")], False),
        ([page(1, next="a")], False),
        ([Reply(status=204)], False),
        ([Reply(status=400)], True),
    ],
    ids=["empty", "endless", "last again", "first again", "no content", "refused"],
)
def test_a_cursor_that_leads_nowhere_after_a_true_total(api, read, after, warns):
    api.serve(page(1, total=2, next="a"), page(2, total=2, next="b"), *after)
    last = {"when": True, "then": [{"vars": {"last": "{{ response.data.data[-1].id }}"}}]}
    assert read.ids(http=DATA, paginate=COUNTED, case=[last]) == [1, 2]
    assert (read.report.truncated, len(read.warnings)) == (False, warns)


def test_a_failure_after_total_is_not_taken_for_the_end(api, failure):
    api.serve(page(1, total=1, next="a"), Reply(status=401))
    assert "page 2: the server answered 401" in failure(http=DATA, paginate=COUNTED)


@pytest.mark.parametrize("data", [{"items": records(1)}, {"items": None}, None])
@pytest.mark.parametrize("case", [[], [{"when": True, "then": []}]])
def test_graphql_errors_fail_on_any_page(api, failure, data, case):
    api.serve({"data": {"items": records(7)}, "next": "a"}, {"data": data, "errors": ERRORS})
    assert "page 2: the response's 'errors' says" in failure(http=GRAPHQL, paginate=CURSOR, case=case)


def test_a_rule_that_reads_graphql_errors_handles_them(api, read):
    api.serve({"data": {"items": records(1)}, "errors": ERRORS})
    rules = [{"when": "{{ response.data.errors is defined }}", "then": []}]
    assert read.ids(http=GRAPHQL, case=rules) == [1]
    assert "lists errors" in read.warnings[0]


@pytest.mark.parametrize(
    ("body", "http", "warns"),
    [
        ({"data": {"items": records(1)}, "errors": []}, GRAPHQL, False),
        ({"data": {"items": records(1)}, "errors": None}, GRAPHQL, False),
        ({"errors": records(1)}, {"records": "errors"}, False),
    ],
)
def test_other_keys_named_errors_do_not_fail(api, read, body, http, warns):
    api.serve(body)
    assert (read.ids(http=http), len(read.warnings)) == ([1], warns)


@pytest.mark.parametrize("record", ['{"id": 0, "id": %d}', '{"id": %d, "deep": [{"a": 1, "\\u0061": 2}]}'])
@pytest.mark.parametrize("path", ["data", "data[?id > `0`]"])
def test_a_repeated_key_is_one_warning(api, read, record, path):
    api.serve(*(f'{{"data": [{record % number}]}}'.encode() for number in (1, 2)), page())
    assert read.ids(http={"records": path}, paginate=PAGE) == [1, 2]
    (warning,) = read.warnings
    assert "page 1: an object repeats a key" in warning


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_no_spelling_hides_a_repeated_key_or_fakes_one(encoding):
    chance = random.Random(7)
    for _ in range(2000):
        texts = ["".join(chance.choices('a":\\ ', k=chance.randrange(3))) for _ in range(6)]
        keys, values = texts[:3], texts[3:]
        colon = chance.choice([":", " :", "\n\t: "])
        pairs = [json.dumps(key) + colon + json.dumps(value) for key, value in zip(keys, values, strict=True)]
        body = ("[{" + ",".join(pairs) + "}]").encode(encoding)
        assert Response("", 200, {}, body).repeats_a_key == (len(set(keys)) < 3), body


def test_a_link_header_that_cannot_be_read_fails(api, failure):
    api.serve(Reply(records(1), headers={"Link": '/more; rel="next"'}))
    assert "does not follow RFC 8288" in failure(paginate={"type": "link"})


def test_the_bytes_of_a_link_go_back_as_they_came(api, read):
    api.serve(Reply(records(1), headers={"Link": "</é?a=%20>; rel=next".encode().decode("latin-1")}), [])
    read(paginate={"type": "link"})
    assert api.targets[1] == "/%C3%A9?a=%20"


@pytest.mark.parametrize("last", [page(next="s"), {"next": "s"}, page()])
@pytest.mark.parametrize("paginate", [CURSOR, NEXT_URL, COUNTED])
def test_a_scroll_gives_new_pages_for_one_cursor(api, read, last, paginate):
    pages = [page(number, next="s", total=2) for number in (1, 2, 3, 4)]
    api.serve(*pages[:2], Reply(status=429), *pages[2:], last)
    assert read.ids(http=DATA, paginate=paginate) == [1, 2, 3, 4]
    assert (read.report.truncated, read.warnings) == (False, [])


def test_a_scroll_with_no_records_ends_but_a_link_to_itself_is_an_error(api, read, failure):
    api.answer = lambda asked: page(next="s")
    assert read.ids(http=DATA, paginate=CURSOR) == []
    assert "repeats an earlier one" in failure(http=DATA, paginate=NEXT_URL)


def test_a_scroll_by_rules(api, read):
    api.serve(page(1), page(2), page(3), page())
    again = {"when": "{{ response.data.data }}", "then": [{"retry": {"params": {"scroll": "s"}}}]}
    assert read.ids(http=DATA, case=[again]) == [1, 2, 3]


@pytest.mark.parametrize(("ids", "said"), [((1, 2, 2), "identical"), ((1, 2, 3, 2), "an earlier page")])
def test_a_scroll_that_gives_records_again_is_an_error(api, failure, ids, said):
    api.serve(*(page(number, next="s") for number in ids))
    assert said in failure(http=DATA, paginate=CURSOR)


@pytest.mark.parametrize("lost", [Raw([b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n["]), Reply(status=504)])
@pytest.mark.parametrize("position", [1, 2])
def test_a_scroll_cannot_ask_again_for_a_lost_page(api, failure, lost, position):
    pages = [page(number, next="s") for number in (1, 2, 3, 4)]
    pages[position] = lost
    api.serve(*pages, page())
    assert "its page cannot be asked for again" in failure(ConnectionLost, http=DATA, paginate=CURSOR)


def test_the_key_in_base_url_goes_along_where_it_is_missing(api, read):
    read.settings["base_url"] = f"{api.url}?api_key=k%2B&v=1"
    moved = Reply(status=302, headers={"Location": "/d"})
    api.serve(page(1, next="/b?p=2#top"), page(2, next="/c?api%5Fkey=own"), page(3, next="/x?api_key=k"), moved, page())
    read(http={**DATA, "params": {"v": 2, "top": 5}}, paginate=NEXT_URL)
    assert api.targets[1:] == [
        "/b?p=2&api_key=k%2B&v=2",
        "/c?api%5Fkey=own&v=2",
        "/x?api_key=k&v=2",
        "/d?api_key=k&v=2",
    ]


def test_a_space_is_sent_as_percent_20(api, read):
    api.serve([])
    read(http={"path": "/items?off=5% or so", "params": {"filter": "a eq 'b+c'"}})
    assert api.targets == ["/items?off=5%25%20or%20so&filter=a%20eq%20%27b%2Bc%27"]


@pytest.mark.parametrize(
    ("declared", "encoding", "text"),
    [
        ("ISO-8859-1", "latin-1", "Zoë"),
        ('"windows-1252"', "cp1252", "5 €"),
        ("Shift_JIS", "shift_jis", "表"),
        ("utf-8", "utf-8-sig", "Zoë"),
        ("UTF-16", "utf-16-be", "Zoë"),
        ("utf8mb4", "utf-8", "Zoë"),
    ],
)
def test_a_body_is_decoded_as_declared(api, read, declared, encoding, text):
    body = json.dumps(records(text), ensure_ascii=False).encode(encoding)
    api.serve(Reply(body, headers={"Content-Type": f"application/json; Charset={declared}"}))
    assert read.ids(case=[{"when": "{{ response.data[0].id }}", "then": []}]) == [text]


def test_a_body_that_is_not_as_declared(api, failure):
    api.serve(Reply(b'["\x81"]', headers={"Content-Type": "application/json; charset=windows-1252"}))
    assert "not in cp1252" in failure()


@pytest.mark.parametrize(("status", "seconds"), [(403, 7), (413, 7), (408, None), (425, None)])
def test_statuses_that_ask_to_come_back(api, read, waits, status, seconds):
    api.serve(Reply(status=status, headers={"Retry-After": str(seconds)} if seconds else {}), records(1))
    assert read.ids() == [1]
    assert waits == [seconds or pytest.approx(0.375, abs=0.125)]


@pytest.mark.parametrize(("last", "warns"), [({}, False), ({"data": None}, False)])
def test_the_last_page_may_leave_out_its_list(api, read, last, warns):
    api.serve(page(1), last)
    assert (read.ids(http=DATA, paginate=PAGE), len(read.warnings)) == ([1], warns)


def test_a_page_with_no_list_but_a_cursor_goes_on(api, read):
    api.serve(page(1, next="a"), {"next": "b"}, page(2))
    assert read.ids(http=DATA, paginate=CURSOR) == [1, 2]


def test_an_error_or_a_first_page_with_no_list_is_no_end(api, failure):
    api.serve(page(1), {"error": MARKER})
    assert "page 2: the response's 'error' says" in failure(http=DATA, paginate=PAGE)
    api.serve(page(1), {}, {})
    keys = {"http": {**DATA, "path": "/{{ item }}"}, "loop": {"in": ["a", "b"]}, "paginate": PAGE}
    assert "loop item 2, page 1: records (data) gave nothing" in failure(**keys)
