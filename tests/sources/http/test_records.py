import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nl2sql_assets.errors import Misfit
from tests.support.api import MARKER, records

PAGE = {"type": "page", "param": "page"}


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_types_follow_all_pages_and_keep_every_digit(api, read, batch_size):
    api.serve(
        b'[{"id": 9007199254740993, "price": 0, "mixed": 1, "note": null, "deep": {"a": [1.10, 1e400]}}]',
        b'[{"id": 2, "price": 0.12345678901234567890123, "mixed": "x", "note": "n", "deep": [], "late": true}]',
        [],
    )
    assert read(paginate=PAGE, batch_size=batch_size).to_pydict() == {
        "id": [9007199254740993, 2],
        "price": [0, Decimal("0.12345678901234567890123")],
        "mixed": ["1", "x"],
        "note": [None, "n"],
        "deep": ['{"a":[1.10,1e400]}', "[]"],
        "late": [None, True],
    }
    assert len(read.warnings) == 1


def test_declared_types_hold_also_for_a_key_that_never_comes(api, read):
    api.serve([{"day": "2025-01-31", "price": 1.5}])
    table = read(types={"day": "date", "price": "float", "never": "int"})
    assert table.to_pylist() == [{"day": date(2025, 1, 31), "price": 1.5, "never": None}]
    assert table.schema.field("never").type == pa.int64()


def test_a_value_that_misses_its_declared_type(api, failure):
    api.serve(records(1, 2), records(MARKER), [])
    assert "Column 'id', row 3" in failure(Misfit, paginate=PAGE, types={"id": "int"}, batch_size=1)


def test_records_that_are_not_objects(api, read):
    api.serve([1, None, 3])
    assert read().to_pydict() == {"value": [1, None, 3]}


def test_empty_records_keep_their_rows(api, read):
    api.serve([{}, {}], records(1), [])
    assert read.ids(paginate=PAGE, batch_size=1) == [None, None, 1]


def test_a_filter_in_records_compares_numbers_and_keeps_their_digits(api, read):
    api.serve(b'{"data": [{"v": 9.5}, {"v": 10.50000000000000000001}, {"v": 100}]}')
    table = read(http={"records": "sort_by(data[?v > `10`], &v)"})
    assert table["v"].to_pylist() == [Decimal("10.50000000000000000001"), 100]


@pytest.mark.parametrize(
    ("body", "path", "said"),
    [
        (f"<html>{MARKER}".encode(), None, "the response is not JSON (15 bytes, unreadable at character 1)"),
        (b"\xff" + MARKER.encode(), None, "the response is not JSON"),
        (b"", None, "the response is not JSON"),
        (b"[" * 100_000, None, "nested too deeply"),
        ({"data": [MARKER]}, None, "the body is an object, not a list"),
        ({"data": [MARKER]}, "dta", "records (dta) gave nothing, not a list"),
        ({"data": MARKER}, "sort(data)", "records (sort(data)) failed"),
    ],
    ids=["html", "binary", "empty", "deep", "no path", "wrong path", "wrong function"],
)
def test_a_body_with_no_records_in_it(api, failure, body, path, said):
    api.serve(body)
    message = failure(http={"records": path})
    assert "GET /items, page 1: " in message
    assert said in message


scalars = st.none() | st.booleans() | st.integers() | st.text(max_size=3)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=3)


@settings(max_examples=30)
@given(st.lists(st.dictionaries(st.sampled_from("abc"), values), min_size=1, max_size=6))
def test_the_artifact_does_not_depend_on_how_records_fall_into_pages(api, read, rows):
    rows = [{"id": number, **row} for number, row in enumerate(rows)]
    api.serve(rows, [], *([row] for row in rows), [])
    whole = read(paginate=PAGE)
    assert whole.equals(read(paginate=PAGE, batch_size=1))
    for given_row, stored in zip(rows, whole.to_pylist(), strict=True):
        for key, value in given_row.items():
            assert stored[key] == value or json.loads(stored[key]) == value
