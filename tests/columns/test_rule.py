from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nl2sql_assets import SourceError
from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.spelling import NumberText
from tests.support.extracting import store_batches

NOON = datetime(2025, 1, 1, 12)


def column(folder, *arrays, **options):
    batches = [pa.record_batch({"v": array if isinstance(array, pa.Array) else from_python(array)}) for array in arrays]
    return store_batches(folder, batches, **options)


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1, 2.5], "float", [1, 2.5]),
        ([1, 2**64], "decimal(38,0)", [1, 2**64]),
        ([2**53 + 1, 0.25], "decimal(38,2)", [2**53 + 1, Decimal("0.25")]),
        ([Decimal("1.10"), 19.99, 3], "decimal(38,2)", [Decimal("1.10"), Decimal("19.99"), 3]),
        ([NumberText("1e3"), NumberText("-2.5E-2"), 1], "decimal(38,3)", [1000, Decimal("-0.025"), 1]),
        ([date(2025, 1, 1), NOON], "timestamp", [datetime(2025, 1, 1), NOON]),
        ([{"a": [NumberText("1.10"), None]}, []], "text", ['{"a":[1.10,null]}', "[]"]),
        ([timedelta(days=1, seconds=61.5), UUID(int=0)], "text", ["P1DT1M1.5S", str(UUID(int=0))]),
        ([None], "null", [None]),
    ],
)
def test_the_narrowest_exact_type(tmp_path, values, kind, expected):
    stored = column(tmp_path, values)
    assert (stored.ref.types, stored.values, stored.warned) == ([kind], expected, [])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, 1], ["true", "1"]),
        ([10**38, 1], [str(10**38), "1"]),
        ([Decimal("1.5"), float("nan")], ["1.5", "NaN"]),
        ([NumberText("1e400"), 1], ["1e400", "1"]),
        ([NumberText("0e999999999999999999999")], ["0e999999999999999999999"]),
        ([NOON, NOON.replace(tzinfo=UTC)], ["2025-01-01 12:00:00", "2025-01-01 12:00:00+00"]),
        ([time(1), date(2025, 1, 1)], ["01:00:00", "2025-01-01"]),
        (["a", {"b": 1}], ["a", '{"b":1}']),
        (["\ud800"], ["\\ud800"]),
    ],
)
def test_failing_that_text_and_a_warning(tmp_path, values, expected):
    stored = column(tmp_path, values)
    assert (stored.values, stored.warned) == (expected, ["v"])


@pytest.mark.parametrize(
    ("arrays", "kind", "expected"),
    [
        ([pa.array([1], pa.uint8()), pa.array([2**64 - 1], pa.uint64())], "decimal(38,0)", [1, 2**64 - 1]),
        ([pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.string_view())], "text", ["a", "b"]),
        ([pa.array([{"a": Decimal("1.50")}])], "text", ['{"a":1.50}']),
        ([pa.array([[1]], pa.large_list(pa.int8())), pa.array([[0.5], None])], "list<float>", [[1], [0.5], None]),
        ([pa.array([[1, 2]], pa.list_(pa.int8(), 2))], "list<int>", [[1, 2]]),
        ([pa.array([0], pa.timestamp("s", "Asia/Tokyo"))], "timestamptz", [datetime(1970, 1, 1, tzinfo=UTC)]),
        ([pa.array([Decimal(1)], pa.decimal256(50, 0))], "decimal(38,0)", [1]),
        ([pa.array([], pa.string()), pa.array([1])], "int", [1]),
    ],
)
def test_any_arrow_type_is_taken_in(tmp_path, arrays, kind, expected):
    stored = column(tmp_path, *arrays)
    assert (stored.ref.types, stored.values, stored.warned) == ([kind], expected, [])


def test_nanoseconds_are_kept(tmp_path):
    stored = column(tmp_path, pa.array([1000], pa.timestamp("ns")), pa.array([1001], pa.timestamp("ns")))
    assert stored.table["v"].cast(pa.int64()).to_pylist() == [1000, 1001]


ANY_VALUE = st.one_of(
    st.none(),
    st.integers(-9, 9),
    st.integers(),
    st.floats(),
    st.decimals(-1000, 1000, places=3),
    st.text(max_size=3),
    st.dates(),
    st.datetimes(),
    st.booleans(),
)


@given(st.lists(ANY_VALUE, min_size=1, max_size=5), st.integers(1, 3))
def test_the_file_does_not_depend_on_the_batch_size(tmp_path, values, size):
    whole = column(tmp_path, values)
    split = column(tmp_path, *(values[start : start + size] for start in range(0, len(values), size)))
    assert (split.ref.content_hash, split.warned) == (whole.ref.content_hash, whole.warned)
    assert [value is None for value in whole.values] == [value is None for value in values]


@pytest.mark.parametrize(
    ("kind", "fitting", "expected", "unfit"),
    [
        ("int", [1.0, "-2", Decimal("3.00"), True], [1, -2, 3, 1], [1.5, "0x10", "1_0", 2**63, "", float("nan"), b"1"]),
        ("float", [1, "0.1", Decimal("19.99")], [1, 0.1, 19.99], [2**53 + 1, "0.12345678901234567891", "1e999"]),
        (
            "decimal(5,2)",
            [19.99, 1, "1.500", 1e2],
            [Decimal("19.99"), 1, Decimal("1.5"), 100],
            [0.1 + 0.2, 1000, "1.001", "9" * 39, Decimal(2**128), 1e-9, float("inf"), "1,5"],
        ),
        ("bool", [0, 1, "TRUE", "f"], [False, True, True, False], [2, "maybe"]),
        (
            "date",
            ["2025-01-31", "2025-01-31 00:00:00", datetime(2025, 1, 31)],
            [date(2025, 1, 31)] * 3,
            ["01/02/2025", "2025-02-30", NOON, 20250131, "0000-01-01"],
        ),
        (
            "timestamp",
            ["2025-01-01T12:00:00", date(2025, 1, 1)],
            [NOON, datetime(2025, 1, 1)],
            ["2025-01-01T12:00:00+02:00", "2025-01-01T12:00:00.0000001", NOON.replace(tzinfo=UTC)],
        ),
        ("timestamptz", ["2025-01-01T14:00:00+02:00", "2025-01-01 12:00", NOON], [NOON.replace(tzinfo=UTC)] * 3, ["x"]),
        ("text", [1, 2.5, Decimal("1.10"), NOON], ["1", "2.5", "1.10", "2025-01-01 12:00:00"], []),
    ],
)
def test_a_required_type_takes_only_what_fits_exactly(tmp_path, kind, fitting, expected, unfit):
    for batches in ([fitting], [[value] for value in fitting]):
        stored = column(tmp_path, *batches, [None], types={"v": kind})
        assert (stored.ref.types, stored.values, stored.warned) == ([kind], [*expected, None], [])
    for value in unfit:
        with pytest.raises(SourceError, match=f"Column 'v', row {len(fitting) + 2}"):
            column(tmp_path, fitting, [None, value], types={"v": kind})


def test_a_required_type_for_no_column_offers_the_nearest(tmp_path):
    with pytest.raises(SourceError, match="Did you mean 'v'"):
        column(tmp_path, [1], types={"V": "int"})
