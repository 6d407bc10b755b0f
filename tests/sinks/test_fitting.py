import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nl2sql_assets.errors import SinkError
from tests.support.api import MARKER

MOMENT = datetime(2025, 1, 31, 9, 30, 0, 123456)


def pages(*values):
    """One page for each JSON value."""
    return [f'[{{"id": {number}, "v": {value}}}]' for number, value in enumerate(values)]


def stored(database):
    return [value for (value,) in database.run("SELECT v FROM t ORDER BY id")]


def numbers(values):
    return [Decimal(str(value)) for value in values]


@pytest.mark.parametrize("keys", [{}, {"mode": "upsert", "key": "id"}])
def test_text_and_bytes_arrive_unchanged(database, write, keys):
    texts = ["", None, "NULL", "\\N", "\\.", 'a,"b"\r\n\\.\n', "it's \\' 100%s", " 007 ", "😀", "1e3"]
    blobs = [b"", None, b"\x00\xff'\\", *[b"A"] * 7]
    write(database, pa.record_batch({"id": range(10), "v": texts, "b": blobs}), **keys)
    rows = database.run("SELECT v, b FROM t ORDER BY id")
    assert [(text, blob if blob is None else bytes(blob)) for text, blob in rows] == list(
        zip(texts, blobs, strict=True)
    )


def test_each_stored_type(database, write):
    row = {"i": 2**63 - 1, "f": 0.1 + 0.2, "d": Decimal("19.90"), "b": True, "day": MOMENT.date(), "at": MOMENT}
    row |= {"zoned": MOMENT.replace(tzinfo=UTC), "clock": time(9, 30), "list": [1, None]}
    write(database, pa.RecordBatch.from_pylist([row, dict.fromkeys(row)]))
    spelled = {"day": "2025-01-31", "at": str(MOMENT), "zoned": f"{MOMENT}+00", "clock": "09:30:00", "d": 19.9}
    native = {"postgresql": {}, "mysql": {"zoned": MOMENT, "clock": timedelta(hours=9.5)}, "sqlite": spelled}
    expected = row | {"list": "[1,null]"} | native[database.kind]
    assert [found[:-3] for found in database.run("SELECT * FROM t")] == [tuple(expected.values()), (None,) * len(row)]


@pytest.mark.parametrize("keys", [{}, {"mode": "upsert", "key": "id"}])
def test_numbers_widen(database, write, keys):
    values = ["9007199254740993", "19.99", "0.000001234", "-7", "1.5e3", "2.50"]
    write(database, *pages(*values), **keys)
    assert numbers(stored(database)) == numbers(values)


def test_long_numbers_are_exact_or_refused(database, write):
    values = ["1", "18446744073709551615", "0.12345678901234567890123"]
    if database.kind == "sqlite":
        for value in values[1:]:
            assert "does not fit INTEGER exactly" in write.refused(database, *pages(1, value))
    else:
        write(database, *pages(*values))
        assert stored(database) == numbers(values)


@pytest.mark.parametrize("value", [f'"{MARKER}"', '"00123"', "true", "[1]", '""'])
def test_a_number_column_never_widens_to_text(database, write, value):
    assert "column 'v', row 1 of this page or batch, does not fit" in write.refused(database, *pages(1, value))
    assert stored(database) == [1]


def test_a_text_column_takes_numbers_as_they_were_written(database, write):
    write(database, *pages('"a"', "1.10", '{"b": 2.0}'))
    assert stored(database) == ["a", "1.10", '{"b":2.0}']


def test_declared_types_apply_to_pages(postgres, write):
    write(postgres, *pages('"2025-01-31"'), types={"v": "date"})
    assert stored(postgres) == [date(2025, 1, 31)]
    assert "Widen its entry in types:" in write.refused(postgres, *pages(f'"{MARKER}"'), types={"v": "date"})


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
@pytest.mark.parametrize(
    ("declaration", "value"),
    [("smallint", "40000"), ("integer", "0.49"), ("decimal(5,2)", "1.005"), ("decimal(5,2)", "1000")],
)
def test_an_existing_column_widens_and_keeps_its_constraints(request, write, kind, declaration, value):
    database = request.getfixturevalue(kind)
    database.run(f"CREATE TABLE t (id integer, v {declaration} NOT NULL DEFAULT 7)")
    write(database, *pages(3, value), '[{"id": 2}]')
    assert stored(database) == numbers([3, value, 7])
    write.refused(database, *pages("null"))


@pytest.mark.parametrize(
    ("kind", "declaration", "fits", "misses"),
    [
        ("postgres", "varchar(2)", '"ab"', '"ab "'),
        ("postgres", "timestamp(0)", '"2025-01-31T09:30:00"', '"2025-01-31T09:30:00.5"'),
        ("postgres", "timestamp", '"2025-01-31"', '"2025-01-31T09:30:00+02:00"'),
        ("postgres", "date", '"2025-01-31"', '"2025-01-31T09:30:00"'),
        ("postgres", "jsonb", '{"a": 1}', f'"{MARKER}"'),
        ("postgres", "text", '"a"', f'"{MARKER}\\u0000"'),
        ("postgres", "money", "1.25", "1.255"),
        ("mysql", "datetime(3)", '"2025-01-31T09:30:00.125Z"', '"2025-01-31T09:30:00.1255"'),
        ("mysql", "time", '"09:30:00"', '"09:30:00.5"'),
        ("mysql", "float", "0.1", "16777217"),
        ("mysql", "double", "0.1", "9007199254740993"),
        ("mysql", "bigint", "1", "1e-31"),
        ("mysql", "text CHARACTER SET latin1", '"é"', f'"{MARKER}😀"'),
        ("sqlite", "REAL", "0.1", "9007199254740993"),
        ("sqlite", "STRING", '"abc"', '"007"'),
    ],
)
def test_what_the_database_would_round_or_trim_is_refused(request, write, kind, declaration, fits, misses):
    database = request.getfixturevalue(kind)
    database.run(f"CREATE TABLE t (id integer, v {declaration})")
    write.refused(database, *pages(fits, misses))
    assert database.run("SELECT id FROM t") == [(0,)]


def test_a_float_column_widens_without_losing_its_floats(postgres, write):
    write(postgres, pa.record_batch({"id": [-1], "v": [0.1 + 0.2]}), *pages(2**53 + 1))
    assert stored(postgres) == numbers(["0.30000000000000004", 2**53 + 1])


def test_a_column_that_another_run_widens_between_two_pages_loses_no_digit(postgres, write):
    sink, sinks = write.attempt(postgres, mode="upsert", key="id")
    with sinks:
        sinks.write(sink, pa.record_batch({"id": [1], "v": [0.5]}))
        write(postgres, *pages(2**53 + 1), tenant="globex", mode="upsert", key="id")
        sinks.write(sink, pa.record_batch({"id": [1], "v": [0.1 + 0.2]}))
    assert stored(postgres) == numbers([2**53 + 1, "0.30000000000000004"])


def test_nan_is_kept_or_refused(database, write):
    batch = pa.record_batch({"id": [1], "v": [math.nan]})
    if database.kind == "postgresql":
        write(database, batch)
        assert math.isnan(stored(database)[0])
    else:
        assert "does not fit" in write.refused(database, batch)


json_numbers = st.one_of(
    st.integers(-(10**22), 10**22),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.integers(0, 12).flatmap(lambda places: st.decimals(-(10**9), 10**9, places=places)),
)


@pytest.mark.slow
@settings(max_examples=15)
@given(values=st.lists(json_numbers, min_size=1, max_size=4))
def test_any_numbers_are_stored_exactly_up_to_the_first_refusal(database, write, values):
    database.run("DROP TABLE IF EXISTS t")
    database.run("CREATE TABLE t (id integer, v integer)")
    try:
        write(database, *pages(*values))
    except SinkError:
        assert database.kind != "postgresql"
    written = len(write.events.of("sink.done"))
    for held, given_value in zip(stored(database), numbers(values)[:written], strict=True):
        assert given_value in (Decimal(str(held)), Decimal(held))
