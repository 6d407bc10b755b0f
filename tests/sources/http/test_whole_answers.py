"""An API's records are all read, or the sub-query says why not."""

import pyarrow as pa
import pytest

from nl2sql_assets.columns.keys import Keys
from tests.support.api import Reply, records

DATA = {"records": "data"}
PAGE = {"type": "page", "param": "page"}


def page(*ids, **rest):
    return {"data": records(*ids), **rest}


@pytest.mark.parametrize("paginate", [PAGE, {"type": "offset", "param": "skip"}])
@pytest.mark.parametrize("end", [page(total=4), Reply(status=404), page(5, 6, total=4), page(6, total=4)])
def test_a_total_that_stops_counting(api, read, paginate, end):
    api.serve(page(1, 2, total=4), page(3, 4, total=4), page(5, 6, total=4), end)
    assert read.ids(http=DATA, paginate=paginate | {"total": "total"}) == [1, 2, 3, 4, 5, 6]
    assert (read.report.truncated, read.warnings) == (False, [])


def test_a_short_page_at_the_total_is_the_last(api, read):
    api.serve(page(1, 2, total=3), page(3, total=3))
    assert (read.ids(http=DATA, paginate=PAGE | {"total": "total"}), len(api.calls)) == ([1, 2, 3], 2)


@pytest.mark.parametrize(
    ("first", "sign"),
    [
        (Reply(page(1), headers={"Link": '</items?page=2>; rel="next"'}), "Link header"),
        (page(1, has_more=True), "'has_more'"),
        (page(1, links={"next": "/items?page=2"}), "'links.next'"),
        (page(1, **{"@odata.nextLink": "/items?skip=1"}), "'@odata.nextLink'"),
    ],
)
def test_further_pages_need_paginate(api, read, failure, first, sign):
    api.answer = lambda asked: first
    message = failure(http=DATA)
    assert sign in message
    assert "Add paginate" in message
    assert (read.ids(http=DATA, max_pages=1), read.report.truncated) == ([1], True)


@pytest.mark.parametrize(
    ("body", "path"),
    [
        (page(1, next=None), "data"),
        (page(1, next_cursor="c", has_more=False), "data"),
        ({"id": 1, "next": "its own", "errors": ["its own"]}, "[@]"),
        ({"data": {"id": 1, "next": "its own"}}, "[data]"),
    ],
)
def test_what_is_no_sign_of_further_pages(api, read, body, path):
    api.serve(body)
    assert (read.ids(http={"records": path}), read.warnings) == ([1], [])


@pytest.mark.parametrize(
    ("second", "key"),
    [
        ({"ok": False, "data": None}, "ok"),
        ({"ok": False, "data": []}, "ok"),
        ({"message": "slow down"}, "message"),
        ({"ok": True, "code": 429, "data": None}, "code"),
        (page(2, errors=["one shard failed"]), "errors"),
    ],
)
def test_a_page_that_says_it_failed_is_not_the_end(api, read, failure, second, key):
    api.answer = lambda asked: {"1": page(1, ok=True, code=0), "2": second}.get(asked.query["page"], page())
    assert f"'{key}' says that the call has failed" in failure(http=DATA, paginate=PAGE)
    assert "page 2" in failure(http=DATA, paginate=PAGE, case=[{"when": True, "then": []}])
    rule = {"when": f"{{{{ response.data.{key} is defined }}}}", "then": []}
    assert read.ids(http=DATA, paginate=PAGE, case=[rule])[:1] == [1]


@pytest.mark.parametrize(
    ("body", "key"), [({"next_cursor": "c"}, "next_cursor"), ({"meta": {"after_id": 9}}, "meta.after_id")]
)
def test_a_misspelt_next_names_the_near_key(api, failure, body, key):
    api.serve(page(1, **body))
    paginate = {"type": "cursor", "param": "after", "next": "nextCursor" if key == "next_cursor" else "afterId"}
    assert f"the key '{key}'" in failure(http=DATA, paginate=paginate)


@pytest.mark.parametrize(
    "http",
    [
        {"params": {"id": "{{ ids }}"}},
        {"params": {"id": "{{ ids | join(',') }}"}},
        {"path": "/items/{{ ids | join(',') }}"},
        {"method": "POST", "json": {"filter": {"ids": "{{ ids }}"}}},
    ],
)
def test_an_empty_input_makes_no_call(api, read, http):
    api.serve(records(1))
    assert (read.ids(http=http, input_keys={"ids": Keys("up.k", pa.array([], pa.int64()))}), api.calls) == ([], [])


def test_a_template_may_see_to_an_empty_input_itself(api, read):
    api.serve(records(1))
    http = {"params": {"except": "{{ ids or none }}"}}
    assert read.ids(http=http, input_keys={"ids": Keys("up.k", pa.array([], pa.int64()))}) == [1]
