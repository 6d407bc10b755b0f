"""loop.column, and the values of inputs in templates."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.origins import Origin, origin_of
from nl2sql_assets.sources.http.checks import check_http
from tests.support.api import MARKER, Reply, records, sub_query

BY_ITEM = {"path": "/items/{{ item }}"}
OVER_IDS = {"in": "{{ ids }}", "column": "key"}


def ids(values, kind=None, origin=None):
    return {"ids": Keys("tickets.customer_id", pa.array(values, kind), origin)}


def test_the_item_joins_records_and_scalars_in_the_artifact_and_the_sink(api, read, tmp_path):
    read.sink_url = f"sqlite:///{tmp_path}/sink.db"
    api.serve(records(1, 2), [], [7])
    case = [{"when": True, "then": [{"sink": {"datasource": "w", "table": "t", "mode": "append"}}]}]
    table = read(http=BY_ITEM, loop={"in": ["a", "b", "c"], "column": "key"}, case=case)
    assert table.to_pydict() == {"key": ["a", "a", "c"], "id": [1, 2, None], "value": [None, None, 7]}
    with closing(sqlite3.connect(tmp_path / "sink.db")) as sink:
        assert sink.execute("SELECT key, id, value FROM t").fetchall() == [
            ("a", 1, None),
            ("a", 2, None),
            ("c", None, 7),
        ]


@pytest.mark.parametrize("batch_size", [1, 1000])
@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        ([[{"id": 1}], [{"id": 9}]], {"id_2": [1, 9]}),
        ([[{"id": 8, "id_2": 5}], [{"id": 9}]], {"id_3": [8, 9], "id_2": [5, None]}),
        ([[{"id": 8}], [{"id": 9, "id_2": 5}]], {"id_2": [8, 9], "id_2_2": [None, 5]}),
    ],
)
def test_a_records_own_key_moves_aside(api, read, batch_size, pages, expected):
    api.serve(*pages)
    table = read(http=BY_ITEM, loop={"in": [1, 2], "column": "id"}, batch_size=batch_size)
    assert table.to_pydict() == {"id": [1, 2], **expected}
    assert "the records' own 'id' is in the column 'id_" in read.warnings[0]


@pytest.mark.parametrize(
    ("value", "kind", "origin", "target"),
    [
        (2**62 + 1, pa.int64(), None, "4611686018427387905"),
        ("01/'\\ é", pa.string(), Origin.UUID, "01%2F%27%5C%20%C3%A9"),
        (Decimal(7), pa.decimal128(12, 0), None, "7"),
        (Decimal("1.50"), pa.decimal128(12, 2), None, "1.50"),
        (date(2025, 3, 1), pa.date32(), None, "2025-03-01"),
        (datetime(2025, 3, 1, tzinfo=UTC), pa.timestamp("us", "UTC"), None, "2025-03-01T00%3A00%3A00%2B00%3A00"),
    ],
)
def test_an_inputs_values_keep_their_type_also_with_no_rows(api, read, value, kind, origin, target):
    api.serve(records(1), [])
    full, bare, empty = (
        read(http=BY_ITEM, loop=OVER_IDS, input_keys=ids(values, kind, origin), types={"id": "int"})
        for values in ([value], [value], [])
    )
    assert api.targets == [f"/items/{target}"] * 2
    assert full.to_pylist() == [{"key": value, "id": 1}]
    assert bare.num_rows == empty.num_rows == 0
    for table in (full, bare, empty):
        assert table.schema.types == [kind, pa.int64()]
        assert origin_of(table.field("key")) == origin


@pytest.mark.parametrize(
    ("items", "expected"),
    [("{{ ids | batch(2) }}", ["[1,2]", "[3]"]), ("{{ ids[1:] | map('string') }}", ["2", "3"]), ([0.5], [0.5])],
)
def test_items_that_are_not_an_inputs_values_have_their_own_type(api, read, items, expected):
    keys = {"http": {"params": {"id": "{{ item }}"}}, "loop": {"in": items, "column": "key"}}
    api.answer = lambda asked: records(1)
    full = read(input_keys=ids([1, 2, 3]), **keys)
    assert full["key"].to_pylist() == expected
    api.answer = lambda asked: []
    assert read(input_keys=ids([1, 2, 3]), **keys).column_names == ["key"]


def test_inputs_stay_out_of_metadata_warnings_events_and_state(api, read):
    api.serve([{"key": 1}])
    case = [{"when": True, "then": [{"vars": {"last": "{{ item }}", "all": "{{ ids }}"}}]}]
    read(http=BY_ITEM, loop=OVER_IDS, input_keys=ids([MARKER]), case=case)
    assert api.targets == [f"/items/{MARKER}"]
    assert read.report.metadata["url"].endswith("/items/{{ item }}")
    assert read.warnings
    assert MARKER not in str((read.report, read.events, read.variables()))


@pytest.mark.parametrize(
    "keys",
    [
        {"http": BY_ITEM, "loop": OVER_IDS},
        {"http": BY_ITEM, "loop": {"in": ["{{ ids[0] }}"], "concurrency": 2}},
        {"http": {"path": "/{{ ids | join(',') }}"}},
        {"http": {"path": "/{{ {}[item] }}"}, "loop": OVER_IDS},
        {"loop": OVER_IDS, "case": [{"when": "{{ response.status_code > 0 }}", "then": [{"fail": "no {{ item }}"}]}]},
    ],
)
def test_inputs_stay_out_of_errors(api, failure, keys):
    api.serve(Reply(status=404))
    assert failure(input_keys=ids([MARKER]), **keys).startswith("Datasource 'api', GET /")


@pytest.mark.parametrize("table", ["t_{{ item }}", "{{ ids[0] }}", "{{ vars.x | default('t') }}"])
def test_no_table_is_named_after_an_input(table):
    case = [{"when": True, "then": [{"sink": {"datasource": "w", "table": table}}]}]
    query = sub_query(http=BY_ITEM, loop=OVER_IDS, case=case).model_copy(update={"inputs": {"ids": "tickets.id"}})
    ((at, problem),) = check_http(query, [])
    assert at == ("case", 0, "then", 0, "sink", "table")
    assert "row data" in problem
