from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from nl2sql_assets.errors import CombineError


def join(**options):
    return {"join": {"left": "a", "right": "b", "keys": ["k"], **options}}


UNION = {"union": ["a", "b"]}
COMPARE = {"compare": {"left": "a", "right": "b", "keys": ["k"]}}


def decimals(precision, scale, *texts):
    return pl.Series(list(map(Decimal, texts)), dtype=pl.Decimal(precision, scale))


def test_union_widens_without_loss(combined):
    stored = combined(UNION, a={"v": decimals(10, 0, "10")}, b={"v": decimals(10, 2, "19.99")})
    assert (list(map(str, stored.values)), stored.notes) == (["10.00", "19.99"], [])
    assert combined(UNION, a={"v": [2**53 + 1]}, b={"v": [0.5]}).values == [2**53 + 1, 0.5]
    mixed = combined(UNION, a={"v": [1]}, b={"v": ["x"]})
    assert (mixed.values, [note.column for note in mixed.notes]) == (["1", "x"], ["v"])


def test_union_goes_by_name_and_keeps_order_and_duplicates(combined):
    empty = pl.DataFrame(schema={"x": pl.String, "y": pl.Null})
    stored = combined({"union": ["e", "a", "b", "a"]}, e=empty, a={"y": ["p"], "x": [1]}, b={"z": [True], "x": [2]})
    assert (stored.table.column_names, stored.notes) == (["x", "y", "z"], [])
    assert stored.rows == [(1, "p", None), (2, None, True), (1, "p", None)]


def test_compare_reports_each_kind_of_difference(combined):
    stored = combined(
        COMPARE, a={"k": [1, 2, 4, None], "v": [5, 6, None, 0]}, b={"k": [3, 1, 4, None], "v": [7, None, None, 0]}
    )
    assert stored.table.column_names == ["k", "change", "v", "v_right"]
    assert stored.rows == [(1, "changed", 5, None), (2, "removed", 6, None), (3, "added", None, 7)]


def test_compare_sees_through_types_and_loses_no_digit(combined):
    assert combined(COMPARE, a={"k": [1], "v": decimals(9, 2, "19.99")}, b={"k": [1.0], "v": [19.99]}).rows == []
    assert len(combined(COMPARE, a={"k": [1], "v": [2**53 + 1]}, b={"k": [1], "v": [float(2**53)]}).rows) == 1
    assert combined(COMPARE, a={"k": [1], "v": [float("nan")]}, b={"k": [1], "v": [float("nan")]}).rows == []


def test_compare_keeps_a_column_called_change_and_one_that_a_side_lacks(combined):
    stored = combined(COMPARE, a={"k": [1], "change": [1]}, b={"k": [1], "change": [1], "new": ["x"]})
    assert stored.table.to_pylist() == [
        {"k": 1, "change": "changed", "change_2": 1, "change_right": 1, "new": None, "new_right": "x"}
    ]
    assert {note.column for note in stored.notes} == {"change_2", "new"}


@pytest.mark.parametrize("keys", [["secret", "secret"], [None, None]])
def test_compare_refuses_a_duplicate_key_without_quoting_it(combined, keys):
    with pytest.raises(CombineError, match="'b' has 1 duplicate key") as raised:
        combined(COMPARE, a={"k": ["x"]}, b={"k": pl.Series(keys, dtype=pl.String)})
    assert "secret" not in str(raised.value)


def test_join_of_integers_with_text_counts_what_cannot_meet(combined):
    stored = combined(join(), a={"k": [1, 2]}, b={"k": ["1", "x", None]})
    assert stored.rows == [(1,)]
    assert [note.message[:20] for note in stored.notes] == ["1 value of the key b"]
    full = combined(join(how="full"), a={"k": [1, 2]}, b={"k": ["1", "x", "01"]})
    assert full.values == ["1", "2", "x", "01"]


@pytest.mark.parametrize(
    ("left", "right", "matches"),
    [
        (["a "], ["a"], 0),
        ([2**53 + 1], [float(2**53)], 0),
        ([1, 2], [1.0, 2.5], 1),
        (decimals(9, 2, "1.50"), ["1.5"], 1),
        (decimals(9, 0, "1"), decimals(9, 2, "1.00", "1.01"), 1),
        ([date(2025, 1, 1)], ["2025-01-01"], 1),
        ([date(2025, 1, 1)], [datetime(2025, 1, 1), datetime(2025, 1, 1, 1)], 1),
        ([True], [1, 2], 1),
        ([None], [None], 0),
        ([None], [1], 0),
    ],
)
def test_keys_meet_only_where_they_are_equal(combined, left, right, matches):
    assert len(combined(join(), a={"k": left}, b={"k": right}).rows) == matches
    assert len(combined(join(), a={"k": right}, b={"k": left}).rows) == matches


def test_a_time_without_a_zone_meets_a_zoned_one_with_a_warning(combined):
    stored = combined(join(), a={"k": [datetime(2025, 1, 1)]}, b={"k": [datetime(2025, 1, 1, tzinfo=UTC)]})
    assert (len(stored.rows), "taken as UTC" in stored.notes[0].message) == (1, True)


def test_join_names(combined):
    stored = combined(
        join(keys={"k": "id"}, how="right"),
        a={"v": [1], "k": [1], "*": [2], "^v$": [3], "key0": [9]},
        b={"id": [1, 2], "k": [4, 4], "v": [5, 5], "v_right": [6, 6]},
    )
    assert stored.table.column_names == ["v", "k", "*", "^v$", "key0", "k_right", "v_right_2", "v_right"]
    assert stored.rows == [(1, 1, 2, 3, 9, 4, 5, 6), (None, 2, None, None, None, 4, 5, 6)]


def test_validate_ignores_null_keys(combined):
    inputs = {"a": {"k": [1, 1]}, "b": {"k": [1, None, None]}}
    assert len(combined(join(validate="m:1"), **inputs).rows) == 2
    for cardinality in ("1:1", "1:m"):
        with pytest.raises(CombineError, match="'a' has 1 duplicate key"):
            combined(join(validate=cardinality), **inputs)


def test_an_unknown_key_column_offers_the_nearest(combined):
    with pytest.raises(CombineError, match=r"'out'.*'b' has no column 'k'. Did you mean 'K'"):
        combined(join(), a={"k": [1]}, b={"K": [1]})
