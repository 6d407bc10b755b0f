import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.sources.http.checks import check_http
from tests.support.api import sub_query

HTTP = {"path": "/items"}
SINK = {"datasource": "warehouse", "table": "t"}


def then(action, when=True):
    return {"case": [{"when": when, "then": [action]}]}


@pytest.mark.parametrize(
    ("keys", "at", "said"),
    [
        ({"http": {"path": "/{{ a"}}, "http.path", "not valid"),
        ({"http": {"path": "/{{ 1 | nope }}"}}, "http.path", "No filter named 'nope'"),
        ({"http": {"path": "/{{ parameters.regoin }}"}}, "http.path", "Did you mean 'region'?"),
        ({"http": {**HTTP, "json": {"a": ["{{ response.data }}"]}}}, "http.json.a.0", "Only case rules"),
        ({"http": {**HTTP, "records": "$.data"}}, "http.records", "not a JMESPath"),
        ({"http": {"path": "/{{ itme }}"}, "loop": {"in": [1]}}, "http.path", "Did you mean 'item'?"),
        ({"loop": {"in": "a, b"}}, "loop.in", "must be a list"),
        ({"paginate": {"type": "next_url", "next": "next-page"}}, "paginate.next", "double quotes"),
        (then({"fail": "x"}, "response.status_code == 200"), "case.0.when", "must be one expression"),
        (then({"fail": "x"}, "{{ 1 }} == {{ 2 }}"), "case.0.when", "must be one expression"),
        (then({"fail": "x"}, "{{ response.status }}"), "case.0.when", "Did you mean 'status_code'?"),
        (then({"vars": {"seen": "{{ vars.sean }}"}}), "case.0.then.0.vars.seen", "Did you mean 'seen'?"),
        (then({"collect": {"path": "a[", "into": "x"}}), "case.0.then.0.collect.path", "not a JMESPath"),
        (then({"sink": {**SINK, "table": "{{ x }}"}}), "case.0.then.0.sink.table", "'x'"),
        (then({"retry": {"path": "/b"}}) | {"paginate": {"type": "link"}}, "case.0.then.0.retry", "Keep one"),
    ],
)
def test_problems_are_found_before_any_call(keys, at, said):
    ((path, message),) = check_http(sub_query(**{"http": HTTP, **keys}), ["region"])
    assert ".".join(map(str, path)) == at
    assert said in message


def test_guarded_and_local_names_pass():
    path = "/{{ parameters.other | default('a') }}{% for n in range(2) %}{{ n }}{{ loop.index }}{% endfor %}"
    assert list(check_http(sub_query(http={"path": path}), [])) == []


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"http": {**HTTP, "method": "DELETE"}}, "http.method: must be 'GET' or 'POST'"),
        ({"http": {**HTTP, "jsn": 1}}, "Did you mean 'json'?"),
        ({"http": {**HTTP, "headers": {"Host": "other"}}}, "the Host header follows from the call"),
        ({"http": {**HTTP, "headers": {"a b": "c"}}}, "not a header's name"),
        ({"loop": {"in": [], "iterator": "vars"}}, "templates already have 'vars'"),
        ({"paginate": {"type": "page"}}, "needs param"),
        ({"paginate": {"type": "cursor", "param": "c"}}, "exactly one of next and header"),
        ({"paginate": {"type": "next_url"}}, "needs next"),
        ({"paginate": {"type": "link", "param": "p"}}, "param does not apply to type: link"),
        (then({"fail": "x", "vars": {}}), "exactly one of sink, vars"),
        (then({"retry": {}}), "would repeat the same call"),
        (then({"vars": {"a-b": 1}}), "cannot be used in a template"),
        (then({"sink": {**SINK, "mode": "upsert"}}), "upsert needs a key"),
        (then({"sink": {**SINK, "stamp": False}}), "stamp: false needs mode: upsert"),
        ({"sink": {**SINK, "table": "{{ tenant_id }}"}}, "a template only in a case rule"),
    ],
)
def test_a_wrong_shape_is_refused_with_its_line(keys, said):
    with pytest.raises(ConfigError, match=r"line \d+: sub_queries\.items") as raised:
        sub_query(**{"http": HTTP, **keys})
    assert said in str(raised.value)
