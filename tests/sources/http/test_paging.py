import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.api import MARKER, Reply, records

DATA = {"records": "data"}
PAGE = {"type": "page", "param": "page"}
CURSOR = {"type": "cursor", "param": "after", "next": "next"}
NEXT_URL = {"type": "next_url", "next": "next"}


def page(*ids, **rest):
    return {"data": records(*ids), **rest}


def test_page_ends_on_an_empty_page_and_not_on_a_short_one(api, read):
    api.serve(records(1, 2), records(3), records(4, 5), [])
    assert read.ids(paginate=PAGE) == [1, 2, 3, 4, 5]
    assert api.targets == [f"/items?page={number}" for number in (1, 2, 3, 4)]
    assert (read.report.truncated, read.warnings) == (False, [])
    assert len({asked.client_port for asked in api.calls}) == 1


@pytest.mark.parametrize(("keys", "params", "first"), [({"start": 0}, {}, 0), ({}, {"page": 7}, 7)])
def test_first_page_number(api, read, keys, params, first):
    api.serve(records(1), [])
    read(paginate=PAGE | keys, http={"params": params})
    assert [asked.query["page"] for asked in api.calls] == [str(first), str(first + 1)]


def test_offset_advances_by_the_records_received(api, read):
    api.serve(records(1, 2, 3), records(4), [])
    assert read.ids(paginate={"type": "offset", "param": "skip"}, http={"params": {"limit": 50}}) == [1, 2, 3, 4]
    assert api.targets == [f"/items?limit=50&skip={skip}" for skip in (0, 3, 4)]


def test_has_more_false_stops_although_there_is_a_cursor(api, read):
    api.serve(page(1, next="a", more=True), page(2, next="b", more=False), page(3))
    assert read.ids(http=DATA, paginate=CURSOR | {"has_more": "more"}) == [1, 2]
    assert not read.report.truncated


def test_max_pages_stops_a_server_that_always_has_more(api, read):
    api.answer = lambda asked: page(len(api.calls), next=f"c{len(api.calls)}")
    assert read.ids(http=DATA, paginate=CURSOR, max_pages=2) == [1, 2]
    assert len(api.calls) == 2
    assert read.report.truncated
    assert "max_pages (2)" in read.warnings[0]


def test_ending_at_exactly_max_pages_is_whole(api, read):
    api.serve(page(1, next="a"), page(2, next=None))
    assert read.ids(http=DATA, paginate=CURSOR, max_pages=2) == [1, 2]
    assert not read.report.truncated


def test_max_pages_counts_for_each_loop_item(api, read):
    api.answer = lambda asked: records(len(api.calls))
    assert read.ids(loop={"in": ["a", "b"]}, http={"path": "/{{ item }}"}, paginate=PAGE, max_pages=2) == [1, 2, 3, 4]
    assert api.targets == ["/a?page=1", "/a?page=2", "/b?page=1", "/b?page=2"]


def test_empty_pages_with_a_cursor_go_on(api, read):
    api.serve(page(1, next="a"), page(next="b"), page(next="c"), page(2, next=""))
    assert read.ids(http=DATA, paginate=CURSOR) == [1, 2]


@pytest.mark.parametrize(
    ("written", "sent"),
    [('"00123"', "00123"), ("0", "0"), ("1700000000.000100", "1700000000.000100"), ('"a+b/c= &é"', "a+b/c= &é")],
)
def test_a_cursor_is_sent_as_it_came(api, read, written, sent):
    api.serve(f'{{"data": [], "next": {written}}}'.encode(), page(1))
    read(http=DATA, paginate=CURSOR)
    assert api.calls[1].query == {"after": sent}


def test_cursor_in_a_header(api, read):
    api.serve(Reply(records(1), headers={"x-next": "007"}), records(2))
    assert read.ids(paginate={"type": "cursor", "param": "after", "header": "X-Next"}) == [1, 2]
    assert api.targets == ["/items", "/items?after=007"]


def test_cursor_in_the_json_body(api, read):
    api.serve(page(1, next={"a": 1}), page(2, next={"b": 2}), page(3))
    http = {**DATA, "method": "post", "json": {"query": "q", "variables": {"first": 5}}}
    read(http=http, paginate=CURSOR | {"param": "variables.after", "location": "json"})
    assert json.loads(api.calls[2].body) == {"query": "q", "variables": {"first": 5, "after": {"b": 2}}}


@pytest.mark.parametrize("path", ["@odata.nextLink", '"@odata.nextLink"'])
def test_next_link_under_an_odata_key(api, read, path):
    api.serve(page(1, **{"@odata.nextLink": f"{api.url}/more?$skip=1&t=a%2Fb+c"}), page(2))
    assert read.ids(http={**DATA, "params": {"top": 1}}, paginate=NEXT_URL | {"next": path}) == [1, 2]
    assert api.targets == ["/items?top=1", "/more?$skip=1&t=a%2Fb+c"]


def test_a_relative_link_is_resolved_against_the_call(api, read):
    moved = Reply(status=302, headers={"Location": "/v2/items"})
    api.serve(moved, page(1, next="?p=2"), page(2, next="other"), page(3))
    assert read.ids(http=DATA, paginate=NEXT_URL) == [1, 2, 3]
    assert api.targets[2:] == ["/v2/items?p=2", "/v2/other"]


@pytest.mark.parametrize(
    "link",
    [
        '</a?x=1,2;3>; rel="next"',
        '</z>; rel="prev"; title="a, <b>; rel=next", </a?x=1,2;3>; REL=next',
        r'</a?x=1,2;3>; title="5\" disk"; rel="next"',
        r'</z>; title="c:\\"; rel=prev, </a?x=1,2;3>; crossorigin; type=application/json; rel = next;',
        '</z>; rel="nextish", </a?x=1,2;3>; rel="last next"',
    ],
)
def test_link_header(api, read, link):
    api.serve(Reply(records(1), headers={"Link": link}), Reply(records(2), headers={"Link": '</z>; rel="prev"'}))
    assert read.ids(paginate={"type": "link"}) == [1, 2]
    assert api.targets == ["/items", "/a?x=1,2;3"]


def test_a_server_that_ignores_the_page_parameter_is_an_error(api, failure):
    api.answer = lambda asked: {"data": [{"id": MARKER}], "served_at": len(api.calls)}
    assert "GET /items, page 2: the page is identical to the one before" in failure(http=DATA, paginate=PAGE)


def test_cursors_that_go_round_are_an_error(api, failure):
    api.serve(page(1, next=MARKER), page(2, next="b"), page(3, next=MARKER))
    assert "page 4: this call repeats an earlier one" in failure(http=DATA, paginate=CURSOR)
    assert len(api.calls) == 3


def test_loop_items_may_get_equal_pages_but_not_make_equal_calls(api, read, failure):
    api.answer = lambda asked: records(1)
    assert read.ids(loop={"in": ["a", "b"]}, http={"path": "/{{ item }}"}) == [1, 1]
    assert "loop item 2, page 1: this call repeats" in failure(loop={"in": ["a", "b"]})


@pytest.mark.parametrize(
    ("body", "warns"), [({"meta": {"next": None}}, False), ({"meta": None}, False), ({"meta": {"nxt": "a"}}, True)]
)
def test_a_next_path_absent_from_the_first_page_is_a_warning(api, read, body, warns):
    api.serve(page(1, **body))
    read(http=DATA, paginate=CURSOR | {"next": "meta.next"})
    assert ["next (meta.next) is absent from the first page" in warning for warning in read.warnings] == [True] * warns


@pytest.mark.parametrize(("value", "said"), [(None, "nothing"), (MARKER, "text"), (1, "a number")])
def test_has_more_must_be_a_boolean(api, failure, value, said):
    api.serve(page(1, more=value))
    assert f"has_more (more) gave {said}" in failure(http=DATA, paginate=PAGE | {"has_more": "more"})


def test_has_more_may_compare_numbers(api, read):
    api.serve(page(1, done=0.5), page(2, done=1.0))
    assert read.ids(http=DATA, paginate=PAGE | {"has_more": "done < `1`"}) == [1, 2]


@pytest.mark.parametrize(
    ("total", "calls", "truncated"), [(3, 2, False), ("3", 2, False), (5, 3, True), (1, 3, False), (2, 3, False)]
)
def test_total(api, read, total, calls, truncated):
    api.serve(page(1, 2, total=total), page(3, total=total), page(total=0))
    assert read.ids(http=DATA, paginate=PAGE | {"total": "total"}) == [1, 2, 3]
    assert (len(api.calls), read.report.truncated, len(read.warnings)) == (calls, truncated, truncated)


def test_more_promised_with_no_cursor_is_truncated(api, read):
    api.serve(page(1, more=True, next=None))
    read(http=DATA, paginate=CURSOR | {"has_more": "more"})
    assert read.report.truncated


def test_no_content_ends_the_paging(api, read):
    api.serve(records(1), Reply(status=204))
    assert read.ids(paginate=PAGE) == [1]


def test_the_lower_cap_holds_and_stops_the_loop(api, read):
    api.answer = lambda asked: records(1, 2)
    read.settings["max_rows"] = 3
    assert read.ids(loop={"in": "{{ range(9) }}"}, http={"path": "/{{ item }}"}, max_rows=5) == [1, 2, 1]
    assert len(api.calls) == 2
    assert "max_rows (3)" in read.warnings[0]


@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(0, 4), min_size=1, max_size=6),
    cap=st.none() | st.integers(0, 12),
    batch_size=st.integers(1, 6),
)
def test_any_pages_give_every_record_once_and_truncate_only_if_more_exist(api, read, sizes, cap, batch_size):
    numbers = iter(range(sum(sizes)))
    api.serve(
        *(
            page(*(next(numbers) for _ in range(size)), next=index + 1 if index + 1 < len(sizes) else None)
            for index, size in enumerate(sizes)
        )
    )
    assert read.ids(http=DATA, paginate=CURSOR, max_rows=cap, batch_size=batch_size) == list(range(sum(sizes)))[:cap]
    assert read.report.truncated == (cap is not None and cap < sum(sizes))
