from datetime import date

import pytest

from nl2sql_assets.sources.http.templates import render, render_path
from nl2sql_assets.sources.http.values import Number, Problem, parse_json, to_json
from tests.support.api import MARKER

BODY = f'{{"items": [1], "list": [{{"a": 1}}], "code": "00123", "price": 19.990, "zero": 0.0, "key": "{MARKER}"}}'
SCOPE = {"data": parse_json(BODY.encode(), Number), "day": date(2025, 1, 31), "nothing": None, "up": ".."}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ data.code }}", "00123"),
        (" {{ data.code | int }}\n", 123),
        ("{{ data.items }}", [1]),
        ("{{ data.list | map(attribute='a') }}", [1]),
        ("{{ data.get('no', 5) }}", 5),
        ("{{ data.items() | length }}", 6),
        ("{{ data.price > 5 and data.price == 19.99 and not data.zero }}", True),
        ("{{ data.no.such[0].thing | default(0) + data.items | length }}", 1),
        ("{{ data.no is defined and data.no.x }}", False),
        ("{{ day }}", date(2025, 1, 31)),
        ("{{ day.year }}", 2025),
        ("{{ day.strftime('%d.%m.') }}", "31.01."),
        ("{{ day }} {{ true }} {{ data.price }} {{ data.items }}{{ 1 if false }}", "2025-01-31 true 19.990 [1]"),
        ("{% for n in range(3) %}{{ n }}{{ ',' if not loop.last }}{% endfor %}", "0,1,2"),
        ("{{ '{{ data }}' }}", "{{ data }}"),
    ],
)
def test_values(source, expected):
    value = render(source, SCOPE)
    assert (value, type(value)) == (expected, type(expected))


def test_a_number_is_passed_on_as_it_was_written():
    assert to_json(render({"at": ["{{ data.price }}"]}, SCOPE)) == b'{"at":[19.990]}'


@pytest.mark.parametrize(
    "expression",
    [
        "data.no",
        "data.no == true",
        "not data.no",
        "data.no is none",
        "data.no is true",
        "data.no in []",
        "[data.no] | length",
        "data.no | items",
        "data.values",
        "data.list.count",
        "nothing.x",
        "data.list | map(attribute='no')",
        "data[data.no] | default(1)",
        "data[data.key]",
    ],
)
def test_an_undefined_name_never_counts_as_false(expression):
    with pytest.raises(Problem, match="which is undefined") as raised:
        render(f"{{{{ {expression} }}}}", SCOPE)
    assert MARKER not in str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        "{{ data.__class__ }}",
        "{{ day.__class__.__mro__ }}",
        "{{ data.items.append(2) }}",
        "{{ data.pop('code') }}",
        "{{ 'a' * 10**9 }}",
        "{{ 9 ** 99999 }}",
        "{{ data.key + 1 }}",
        "{{ data.items.index(data.key) }}",
        "{% include 'other' %}",
        "Bearer {{ nothing }}",
    ],
)
def test_a_failure_names_the_template_and_no_value(source):
    with pytest.raises(Problem) as raised:
        render(source, SCOPE)
    assert repr(source) in str(raised.value)
    assert MARKER not in str(raised.value)
    assert SCOPE["data"]["items"] == [1]


def test_paths():
    assert render_path("{{ 'a/b' }}", SCOPE) == "a%2Fb"
    assert render_path("/{{ 'a/b' | safe }}/{{ day }}", SCOPE) == "/a/b/2025-01-31"
    with pytest.raises(Problem, match="another path"):
        render_path("/users/{{ up }}/orders", SCOPE)
