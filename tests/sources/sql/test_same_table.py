"""Both paths and any batch size give the same file, and it holds the database's own values."""

from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.extracting import extract

TEXT = st.text(
    st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from('",\n\r\\{}\ufeff'), max_size=300
)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
FINITE = st.floats(allow_nan=False, allow_infinity=False)
DECIMALS = st.integers(-(10**20) + 1, 10**20 - 1).map(lambda number: Decimal(number).scaleb(-8))
ANY_SCALE = st.builds(
    lambda number, scale: Decimal(number).scaleb(-scale), st.integers(-(10**15), 10**15), st.integers(0, 20)
)
COLUMNS = {
    "postgres": {
        "bigint": INTEGERS,
        "float8": st.floats(allow_nan=False),
        "numeric(20,8)": DECIMALS,
        "numeric": ANY_SCALE,
        "text": TEXT,
        "bytea": st.binary(),
        "bool": st.booleans(),
        "date": st.dates(),
        "time": st.times(),
        "timestamp": st.datetimes(),
        "timestamptz": st.datetimes(timezones=st.just(UTC)),
        "text[]": st.lists(st.none() | TEXT, max_size=3),
    },
    "mysql": {
        "bigint": INTEGERS,
        "bigint unsigned": st.integers(0, 2**64 - 1),
        "double": FINITE,
        "decimal(20,8)": DECIMALS,
        "decimal(60,20)": ANY_SCALE,
        "text": TEXT,
        "blob": st.binary(max_size=300),
        "date": st.dates(date(1000, 1, 1)),
        "datetime(6)": st.datetimes(datetime(1000, 1, 1)),
    },
    "sqlite": {
        "integer": INTEGERS,
        "real": FINITE,
        "text": TEXT,
        "blob": st.binary(),
        "numeric": st.integers(-(2**53), 2**53) | st.floats(-1e15, 1e15),
        "": INTEGERS | FINITE | TEXT | st.binary(),
    },
}


def is_same(stored, original):
    """A column that became text must still spell its value."""
    if isinstance(original, memoryview):
        original = bytes(original)
    if not isinstance(stored, str) or isinstance(original, str):
        return stored == original or (isinstance(stored, Decimal) and stored == Decimal(repr(original)))
    return stored == f"\\x{original.hex()}" if isinstance(original, bytes) else type(original)(stored) == original


@pytest.mark.parametrize("kind", COLUMNS)
@settings(max_examples=25)
@given(data=st.data())
def test_every_way_of_reading_gives_the_databases_values(request, tmp_path, kind, data):
    database, columns = request.getfixturevalue(kind), COLUMNS[kind]
    rows = data.draw(st.lists(st.tuples(*(st.none() | values for values in columns.values())), max_size=12))
    database.run("DROP TABLE IF EXISTS t")
    database.run(f"CREATE TABLE t (i int, {', '.join(f'c{n} {declared}' for n, declared in enumerate(columns))})")
    marks = ", ".join(["?" if kind == "sqlite" else "%s"] * (len(columns) + 1))
    with closing(database.connect()) as connection:
        for index, row in enumerate(rows):
            connection.cursor().execute(f"INSERT INTO t VALUES ({marks})", (index, *row))
        connection.commit()

    sql = "SELECT * FROM t ORDER BY i"
    reference = extract(tmp_path, database.url, sql, fast_path=False)
    for stored_row, original_row in zip(reference.rows, database.run(sql), strict=True):
        assert all(map(is_same, stored_row, original_row)), (stored_row, original_row)
    for fast_path, batch_size in ((True, 10_000), (True, 1), (False, data.draw(st.integers(1, 5)))):
        other = extract(tmp_path, database.url, sql, fast_path=fast_path, batch_size=batch_size)
        assert other.table.equals(reference.table)
        assert (other.ref.content_hash, other.ref.warnings) == (reference.ref.content_hash, reference.ref.warnings)
