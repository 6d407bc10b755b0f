"""Search, filters and sorting, held against plain Python."""

import io
import json
import math
import operator
import random
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.errors import ConfigError, Damaged
from nl2sql_assets.storage.artifacts import parquet, row_groups
from tests.support.stores import open_workspace, publish

ODD_NAME = "x\"); DROP TABLE t; --'$p0 ?"
POOLS = {
    "n": (pa.int64(), [0, -1, 7, 2**53, 2**53 + 1, -(2**63), 2**63 - 1]),
    "N": (pa.decimal128(38, 8), [Decimal(text) for text in ("0", "1E-8", "-19.99", "9" * 30 + ".00000001", "9" * 30)]),
    "share": (pa.decimal128(2, 2), [Decimal("0.50"), Decimal("-0.05"), Decimal(0)]),
    "ratio": (pa.float64(), [0.0, -0.0, 0.1 + 0.2, 0.3, 1e16, 1e-5, 5.0, math.nan, math.inf, -math.inf]),
    "real": (pa.float32(), [0.1, 16777216.0, 1e15, -2.5, math.nan]),
    ODD_NAME: (
        pa.string(),
        ["", "a%b", "a_b", "A\\b", "ÉCOLE", "école", "it's", "null", "a\x00b", "a:b", "😀", "\uffff"],
    ),
    "": (pa.bool_(), [True, False]),
    "day": (pa.date32(), [date(5, 1, 1), date(2025, 1, 31), date(9999, 12, 31)]),
    "clock": (pa.time64("us"), [time(0), time(9, 30, 0, 500_000), time(23, 59, 59, 999_999)]),
    "local": (
        pa.timestamp("us"),
        [datetime(1500, 1, 1), datetime(2025, 1, 31, 9, 30), datetime(2025, 1, 31, 0, 0, 0, 60)],
    ),
    "at": (pa.timestamp("us", "UTC"), [datetime(1500, 1, 1, tzinfo=UTC), datetime(2025, 1, 31, 9, 30, 0, 10, UTC)]),
    "fine": (pa.timestamp("ns", "UTC"), [10**18, 10**18 + 1, -5]),
    "blob": (pa.binary(), [b"", b"\x00\xff", b"abc"]),
    "tags": (pa.list_(pa.string()), [[], ["a", None], ['q"\n', "É"]]),
    "grid": (pa.list_(pa.list_(pa.float64())), [[[1.0, math.nan], None], [[]]]),
    "nothing": (pa.null(), [None]),
}
COMPARE = {name: getattr(operator, name.replace("te", "e")) for name in ("eq", "ne", "lt", "lte", "gt", "gte")}


def spelling(value):
    return value if isinstance(value, str) else json_text(value)


def contains(value, text):
    return value is not None and text.lower() in spelling(value).lower()


def sort_keys(column):
    """NaN is above every number, and NULL above all."""
    values = (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist()
    return [(2, 0) if value is None else (1, 0) if value != value else (0, value) for value in values]


@pytest.fixture
def local(tmp_path):
    return open_workspace(tmp_path / "a [b]*")


def found(workspace, **wanted):
    return [row[0] for row in workspace.reader("acme").page("r1", "top", **wanted).rows]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "id_column"), [(1, "id"), (2, "File_Row_Number")])
def test_any_selection_gives_the_rows_that_python_finds(local, monkeypatch, seed, id_column):
    monkeypatch.setattr(row_groups, "ROW_GROUP_ROWS", 16)
    dice, count = random.Random(seed), 90
    columns = {name: pa.array(dice.choices([*pool, None], k=count), kind) for name, (kind, pool) in POOLS.items()}
    table = pa.table({id_column: range(count), **columns})
    publish(local, rows=table)
    reader = local.reader("acme")
    rows = reader.page("r1", "top").rows
    shown = dict(zip(table.column_names, zip(*rows, strict=True), strict=True))
    comparable = [name for name in POOLS if name not in ("tags", "grid")]

    def holding(name, op, like):
        text = spelling(shown[name][like])
        if op == "contains":
            text = text[dice.randrange(2) :].swapcase()
            return f"contains:{text}", {row for row in range(count) if contains(shown[name][row], text)}
        if op in ("null", "notnull") or shown[name][like] is None:
            op = "null" if op == "null" else "notnull"
            return f"{op}:", {row for row in range(count) if (shown[name][row] is None) == (op == "null")}
        keys = sort_keys(table[name])
        present = [row for row in range(count) if shown[name][row] is not None]
        return f"{op}:{text}", {row for row in present if COMPARE[op](keys[row], keys[like])}

    for turn, name in enumerate([*POOLS] * 3):
        operators = [*COMPARE, "null", "notnull"] if name in comparable and turn >= len(POOLS) else ["contains"]
        condition, matching = holding(name, dice.choice(operators), dice.randrange(count))
        wanted = {"filters": {name: [condition]}}
        if turn % 3 == 0:
            wanted["search"] = text = spelling(dice.choice(dice.choice(rows)))[:3]
            matching &= {row[0] for row in rows if any(contains(value, text) for value in row)}
        expected = sorted(matching)
        if turn % 2:
            wanted |= {"sort": dice.choice(comparable), "order": dice.choice(["asc", "desc"])}
            expected.sort(key=sort_keys(table[wanted["sort"]]).__getitem__, reverse=wanted["order"] == "desc")
        offset, limit = dice.choice([0, 0, 5, 80]), dice.choice([0, 7, 100, 100])
        page = reader.page("r1", "top", offset, limit, **wanted)
        assert (page.rows, page.total_rows) == ([rows[n] for n in expected[offset:][:limit]], len(expected)), wanted
        if turn % 5 == 0:
            lines = b"".join(reader.jsonl("r1", "top", **wanted)).splitlines()
            assert [list(json.loads(line).values()) for line in lines] == [rows[n] for n in expected], wanted


def test_every_store_finds_rows_and_leaves_no_scratch(workspace):
    publish(workspace, rows={"n": range(40_000), "kind": ["a", "b"] * 20_000})
    reader, wanted = (
        workspace.reader("acme"),
        {"filters": {"n": ["gte:3", "lt:39999"]}, "sort": "kind", "order": "desc"},
    )
    page = reader.page("r1", "top", 19_997, 2, **wanted)
    assert (page.rows, page.total_rows, page.next_offset) == ([[39_997, "b"], [4, "a"]], 39_996, 19_999)
    file = pq.read_table(io.BytesIO(b"".join(reader.parquet("r1", "top", **wanted))))
    assert file["n"].to_pylist() == [*range(3, 39_999, 2), *range(4, 39_999, 2)]
    assert b"".join(reader.csv("r1", "top", search="nowhere")) == b"n,kind\n"
    assert list(workspace.scratch.iterdir()) == []


def test_a_number_is_never_rounded_to_fit_its_column(local):
    prices = pa.array([Decimal("-1.00"), Decimal("19.99"), Decimal("20.00"), None], pa.decimal128(4, 2))
    publish(local, rows={"id": range(4), "price": prices})
    cases = {"eq:19.999": [], "ne:19.999": [0, 1, 2], "gte:19.991": [2], "lt:19.999": [0, 1], "eq:2e1": [2]}
    cases |= {"lt:1e99": [0, 1, 2], "gt:1e99": [], "gt:-1e99": [0, 1, 2], "lte:-1e99": [], "lte:-1.001": []}
    assert {condition: found(local, filters={"price": condition}) for condition in cases} == cases


def test_instants_and_letters_match_however_they_are_written(local):
    publish(local, rows={"id": [0], "at": [datetime(2025, 1, 31, 9, 30, tzinfo=UTC)], "word": ["οδος"]})
    for condition in ("eq:2025-01-31T11:30:00+02:00", "eq:2025-01-31 09:30", "gt:2025-01-30", "eq:2025-01-31"):
        assert found(local, filters={"at": condition}) == [0]
    assert found(local, search="ΟΔΟΣ") == [0]


@pytest.mark.parametrize("rows", [1, 0])
def test_what_does_not_fit_the_result_is_refused_before_any_output(local, rows):
    publish(local, rows=pa.table({name: pa.array(pool[:rows], kind) for name, (kind, pool) in POOLS.items()}))
    misfits = {"n": "eq:1.5", "N": "gt:NaN", "ratio": "lt:1_0", "real": "eq:1e39", "": "eq:yes", "day": "eq:2025-02-30"}
    misfits |= {"clock": "eq:25:00", "local": "eq:2025-01-31T09:30Z", "blob": "eq:*", "tags": "gt:[]"}
    misfits |= {"at": "eq:2025-01-31T09:30:00.0000001Z", "nope": "null:", "share": "like:1", "fine": "null:1"}
    asks = [{"filters": {name: condition}} for name, condition in misfits.items()]
    asks += [{"sort": "Day"}, {"order": "up"}, {"search": "\udc80"}, {"filters": {"n": ["null:"] * 101}}]
    reader = local.reader("acme")
    for wanted in asks:
        for read in (reader.page, reader.csv, reader.jsonl, reader.xlsx, reader.parquet):
            with pytest.raises(ConfigError):
                read("r1", "top", **wanted)
    with pytest.raises(ConfigError, match=r"no column 'Day'. Did you mean 'day'"):
        found(local, sort="Day")


def test_large_rows_are_gathered_a_few_at_a_time(local, monkeypatch):
    monkeypatch.setattr(row_groups, "ROW_GROUP_ROWS", 8)
    monkeypatch.setattr(parquet, "_GATHERED_BYTES", 30_000)
    keys = random.Random(0).sample(range(60), 60)
    publish(local, rows={"key": keys, "text": [f"{key:02}" * 5_000 for key in keys]})
    assert found(local, sort="key") == list(range(60))
    lines = b"".join(local.reader("acme").csv("r1", "top", sort="key", order="desc")).split()[1:]
    assert lines == [b"%d," % key + b"%02d" % key * 5_000 for key in reversed(range(60))]


def test_a_changed_byte_gives_no_wrong_rows(local):
    numbers = [random.Random(n).getrandbits(62) for n in range(500)]
    path = local.results.local_path(publish(local, rows={"n": numbers})["results"][0]["uri"])
    content = bytearray(path.read_bytes())
    content[2000] ^= 1
    path.write_bytes(content)
    with pytest.raises(Damaged):
        found(local, sort="n")
    with pytest.raises(Damaged):
        next(local.reader("acme").csv("r1", "top", sort="n"))


def test_a_plain_page_does_not_import_duckdb(local):
    publish(local)
    program = """
import sys
from nl2sql_assets import ArtifactStore, LocalResultStore, ResultReader
from pathlib import Path
print(ResultReader(ArtifactStore(LocalResultStore(Path(sys.argv[1]))), "acme").page("r1", "top").rows)
print("duckdb" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, local.results.root], text=True)
    assert printed.splitlines() == ["[[1], [2], [3]]", "False"]
