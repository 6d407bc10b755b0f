import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.sources.http.checks import check_http
from tests.support.api import Reply, records, sub_query

FORM = {"path": "/", "form": {}}


def test_a_form_is_posted_with_its_values_as_text(api, read):
    api.serve(Reply(status=307, headers={"Location": "/moved"}), Reply(status=303, headers={"Location": "/done"}), [])
    read(http={"form": {"q": "{{ parameters.q }}", "tag": [1, True], "gone": None}}, parameters={"q": "a&b=é +"})
    sent = ("POST", "application/x-www-form-urlencoded", b"q=a%26b%3D%C3%A9%20%2B&tag=1&tag=true")
    assert [(a.method, a.headers["content-type"], a.body) for a in api.calls] == [sent, sent, ("GET", None, b"")]


@pytest.mark.parametrize(
    "keys",
    [
        {"paginate": {"type": "page", "param": "page.number", "location": "form"}},
        {
            "case": [
                {
                    "when": "{{ response.data | length > 0 }}",
                    "then": [{"retry": {"form": {"page.number": "{{ response.data[0].id + 1 }}"}}}],
                }
            ]
        },
    ],
)
def test_paging_in_a_form(api, read, keys):
    api.serve(records(3), records(4), [])
    assert read.ids(http={"form": {"page.number": 3, "q": "x"}}, **keys) == [3, 4]
    assert [asked.form for asked in api.calls] == [{"page.number": page, "q": "x"} for page in "345"]
    assert api.targets == ["/items"] * 3


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"http": {**FORM, "form": {"a": "{{ nope }}"}}}, "undefined"),
        ({"http": FORM, "paginate": {"type": "page", "param": "p", "location": "json"}}, "is a form"),
        ({"http": {"path": "/"}, "paginate": {"type": "page", "param": "p", "location": "form"}}, "has no form"),
        ({"http": FORM, "case": [{"when": True, "then": [{"retry": {"json": [1]}}]}]}, "is a form"),
        ({"http": {"path": "/"}, "case": [{"when": True, "then": [{"retry": {"form": {"a": 1}}}]}]}, "has no form"),
    ],
)
def test_mistakes_are_found_before_the_run(keys, said):
    ((_, problem),) = check_http(sub_query(**keys), [])
    assert said in problem


@pytest.mark.parametrize(("keys", "said"), [({"json": {}}, "one body"), ({"method": "get"}, "Use method: POST")])
def test_a_form_excludes_json_and_get(keys, said):
    with pytest.raises(ConfigError, match=said):
        sub_query(http=FORM | keys)
