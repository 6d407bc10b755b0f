"""Values from two databases meet where they are the same value."""

import random
import uuid
from collections import namedtuple
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import combinations_with_replacement

import pyarrow as pa
import pytest

from nl2sql_assets.columns.origins import Origin, marked
from tests.support.combining import combine, result_of
from tests.support.extracting import extract

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
SIDES = {"left": "a", "right": "b", "keys": ["k"]}


def keys(values, origin=None, kind=None):
    column = pa.array(values, kind)
    return pa.table([column], pa.schema([marked(pa.field("k", column.type), origin)]))


PADDED, UUIDS = keys(["ox    "], Origin.PADDED), keys([UUID], Origin.UUID)


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        (PADDED, keys(["ox"]), True),
        (PADDED, keys(["ox "]), False),
        (PADDED, keys(["ox  "], Origin.PADDED), True),
        # As an artifact from before there were marks has it.
        (PADDED, keys(["ox    "]), True),
        (keys(["7  "], Origin.PADDED), keys([7]), True),
        (UUIDS, keys([UUID.upper()]), True),
        (UUIDS, keys([UUID.replace("-", "")]), True),
        (UUIDS, keys([uuid.UUID(UUID).bytes]), True),
        (keys([UUID]), keys([UUID.upper()]), False),
        (keys([0.1], kind=pa.float32()), keys([0.1]), True),
        (keys([0.1], kind=pa.float32()), keys([0.1000001]), False),
        (keys([True]), keys([1]), True),
        (keys([True]), keys([2], Origin.BOOLEAN), False),
        (keys([datetime(2025, 1, 1, 9)]), keys(["2025-01-01T09:00:00"]), True),
        (keys([Decimal("1.50")]), keys(["1.5"]), True),
        (keys([7]), keys(["07"]), False),
    ],
)
def test_join_and_compare_agree_on_what_is_the_same(folders, left, right, same):
    nodes = {
        "joined": {"join": {**SIDES, "how": "full"}},
        "by_key": {"compare": SIDES},
        "by_value": {"compare": {"left": "b", "right": "a", "keys": ["row"]}},
    }
    inputs = {"a": left.append_column("row", [[1]]), "b": right.append_column("row", [[1]])}
    combined = combine(next(folders), nodes, inputs)
    assert [len(result_of(combined, name).rows) for name in nodes] == ([1, 0, 0] if same else [2, 2, 1])


@pytest.mark.parametrize(
    ("left", "right", "values"),
    [
        (keys([0.1], kind=pa.float32()), keys([0.2]), [0.1, 0.2]),
        (keys([True]), keys([0], Origin.BOOLEAN), [True, False]),
        (keys([True]), keys([2], Origin.BOOLEAN), [1, 2]),
        (PADDED, keys(["a"]), ["ox    ", "a"]),
        (PADDED, keys(["a "]), ["ox", "a "]),
    ],
)
def test_union_keeps_each_value(combined, left, right, values):
    stored = combined({"union": ["a", "b"]}, a=left, b=right)
    assert (repr(stored.values), stored.notes) == (repr(values), [])


@pytest.mark.parametrize(("marked_keys", "text"), [(PADDED, "ox"), (UUIDS, UUID.upper())])
def test_marks_go_from_node_to_node(folders, marked_keys, text):
    nodes = {
        "stacked": {"union": ["a", "a"]},
        "picked": {"sql": "WITH u AS (SELECT k AS key FROM stacked) SELECT max(key) AS k FROM u"},
        "joined": {"join": {"left": "picked", "right": "a", "keys": ["k"], "how": "full"}},
        "changes": {"compare": {"left": "joined", "right": "none", "keys": ["k"]}},
        "out": {"join": {"left": "changes", "right": "b", "keys": ["k"]}},
    }
    inputs = {"a": marked_keys, "none": marked_keys[:0], "b": keys([text])}
    assert len(result_of(combine(next(folders), nodes, inputs)).rows) == 1


def test_a_column_that_is_worked_on_loses_its_mark(folders):
    nodes = {"a": {"sql": "SELECT k || ' ' AS k FROM padded"}, "out": {"join": SIDES}}
    assert result_of(combine(next(folders), nodes, {"padded": PADDED, "b": keys(["ox"])})).rows == []


# How to draw a value, and each database's column type with the spelling that it is given.
Kind = namedtuple("Kind", "draw postgresql mysql sqlite")
MOMENT = datetime(2025, 1, 1)
KINDS = {
    "integer": Kind(
        lambda draw: draw.choice([0, 2**53, -(2**62)]) + draw.randrange(9),
        *(("BIGINT", str), ("DECIMAL(25,0)", str), ("TEXT", str)),
    ),
    "decimal": Kind(
        lambda draw: Decimal(draw.randrange(-2000, 2000)) / 100,
        *(("NUMERIC", str), ("DECIMAL(12,4)", str), ("REAL", float)),
    ),
    "float": Kind(
        lambda draw: draw.randrange(1, 10_000) / 1000,
        *(("REAL", str), ("DOUBLE", str), ("REAL", float)),
    ),
    "padded": Kind(
        lambda draw: "".join(draw.choices("aA é", k=3)).rstrip(),
        *(("CHAR(6)", str), ("CHAR(8)", str), ("TEXT", str)),
    ),
    "text": Kind(
        lambda draw: "".join(draw.choices("aA é", k=draw.randrange(4))),
        *(("TEXT", str), ("VARCHAR(8)", str), ("TEXT", str)),
    ),
    "uuid": Kind(
        lambda draw: uuid.UUID(int=draw.getrandbits(122) | 4 << 76 | 1 << 63, version=4),
        *(("UUID", str), ("UUID", str), ("UUID", lambda value: str(value).upper())),
    ),
    "boolean": Kind(lambda draw: draw.random() < 0.5, ("BOOLEAN", bool), ("BOOLEAN", int), ("BOOLEAN", int)),
    "date": Kind(
        lambda draw: date(2025, 1, 1) + timedelta(draw.randrange(99)),
        *(("DATE", str), ("DATETIME", str), ("TEXT", str)),
    ),
    "timestamp": Kind(
        lambda draw: MOMENT + timedelta(milliseconds=draw.randrange(99) * 250),
        *(("TIMESTAMP", str), ("DATETIME(6)", str), ("TEXT", datetime.isoformat)),
    ),
}


def stored_in(database, folder, name, kind, rows):
    column_type, spell = getattr(KINDS[kind], database.kind)
    database.run(f"CREATE TABLE {name} (n INTEGER, k {column_type})")
    mark = "?" if database.kind == "sqlite" else "%s"
    values = [each for number, value in enumerate(rows) for each in (number, None if value is None else spell(value))]
    database.run(f"INSERT INTO {name} VALUES {', '.join([f'({mark}, {mark})'] * len(rows))}", values)
    return extract(folder, database.url, f"SELECT n, k FROM {name} ORDER BY n").table


@pytest.mark.parametrize("kind", KINDS)
def test_every_pair_of_databases_agrees_with_python(folders, postgres, mysql, sqlite, kind):
    draw = random.Random(kind)
    pool = [None, *(KINDS[kind].draw(draw) for _ in range(12))]
    left = draw.choices(pool, k=40)
    right = [value if draw.random() < 0.5 else draw.choice(pool) for value in left]
    matches = [(i, j) for i, ours in enumerate(left) for j, theirs in enumerate(right) if ours == theirs is not None]
    changed = [i for i, (ours, theirs) in enumerate(zip(left, right, strict=True)) if ours != theirs]
    assert matches
    assert changed

    databases = {database.kind: database for database in (postgres, mysql, sqlite)}
    inputs = {
        f"{side}_{name}": stored_in(database, next(folders), f"{side}_side", kind, rows)
        for name, database in databases.items()
        for side, rows in (("left", left), ("right", right))
    }
    nodes, pairs = {}, list(combinations_with_replacement(databases, 2))
    for ours, theirs in pairs:
        sides = {"left": f"left_{ours}", "right": f"right_{theirs}"}
        nodes[f"join_{ours}_{theirs}"] = {"join": {**sides, "keys": ["k"]}}
        nodes[f"compare_{ours}_{theirs}"] = {"compare": {**sides, "keys": ["n"]}}
    combined = combine(next(folders), nodes, inputs)
    for ours, theirs in pairs:
        assert [(row[0], row[2]) for row in result_of(combined, f"join_{ours}_{theirs}").rows] == matches
        assert result_of(combined, f"compare_{ours}_{theirs}").values == changed
