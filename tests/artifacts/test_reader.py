import csv
import io
import json
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nl2sql_assets.errors import ConfigError, Damaged, ResultNotFound
from tests.support.stores import FourMethodStore, open_workspace, publish, read_all

VALUES = {
    "amount": pa.array([Decimal("0.00000001"), None], pa.decimal128(20, 8)),
    "big": [9007199254740993, None],
    "day": [date(2025, 1, 2), None],
    "clock": [time(3, 4, 5), None],
    "at": [datetime(2025, 1, 2, 3, 4, 5, 600, UTC), None],
    "blob": [b"\x00\xffA", None],
    "ratio": [float("nan"), float("-inf")],
    "tags": [["a", None], None],
    "note": ["", None],
}


@pytest.fixture
def in_memory(tmp_path):
    return open_workspace(tmp_path, given=FourMethodStore())


def exported(workspace, rows, **options):
    publish(workspace, rows=rows)
    return b"".join(workspace.reader("acme").csv("r1", "top", **options)).decode()


def test_pages_cover_a_result_across_row_groups(workspace):
    publish(workspace, rows={"n": range(40_000)})
    reader = workspace.reader("acme")
    assert reader.page("r1", "top", 16_383, 2).model_dump() == {
        "request_id": "r1",
        "result_id": "top",
        "columns": ["n"],
        "types": ["int"],
        "rows": [[16_383], [16_384]],
        "offset": 16_383,
        "limit": 2,
        "total_rows": 40_000,
        "next_offset": 16_385,
        "truncated": False,
    }
    assert reader.page("r1", "top").next_offset == 100

    @settings(max_examples=15)
    @given(st.integers(0, 41_000) | st.integers(39_000, 40_001), st.integers(1, 3000))
    def check(offset, limit):
        page, end = reader.page("r1", "top", offset, limit), offset + min(limit, 1000)
        assert page.rows == [[n] for n in range(offset, min(end, 40_000))]
        assert (page.limit, page.next_offset) == (min(limit, 1000), end if end < 40_000 else None)

    check()
    with pytest.raises(ConfigError):
        reader.page("r1", "top", offset=-1)


def test_a_page_from_s3_fetches_little_and_an_export_each_byte_once(tmp_path, relayed_bucket):
    relay, bucket = relayed_bucket
    workspace, generator = open_workspace(tmp_path, bucket), random.Random(0)
    numbers = [generator.getrandbits(62) for _ in range(40 * 16_384)]
    size = publish(workspace, rows={"n": numbers})["results"][0]["bytes"]
    before = relay.received
    assert workspace.reader("acme").page("r1", "top", 300_000).rows == [[n] for n in numbers[300_000:300_100]]
    assert relay.received - before < size / 20
    before = relay.received
    assert b"".join(workspace.reader("acme").csv("r1", "top")).split()[1:] == [b"%d" % n for n in numbers]
    assert relay.received - before < size * 1.05


def test_all_that_a_tenant_cannot_read_is_the_same_not_found(workspace):
    publish(workspace)
    publish(workspace, "acme", "unpublished", manifest=False)
    publish(workspace, "acme", "r2")
    asks = [("globex", "r1", "top"), *((tenant, "r1", "top") for tenant in ("t[1]", "a/", "v1.2", "globex/../acme"))]
    asks += [("acme", request, "top") for request in ("r9", "R1", "r1\n", "r*", "", "unpublished")]
    asks += [("acme", "r1", result) for result in ("sales", "result_top", "top\n", "../r2/result_top", "")]
    messages = set()
    for tenant_id, request_id, result_id in asks:
        reader = workspace.reader(tenant_id)
        for read in (reader.page, reader.csv, reader.jsonl, reader.parquet, reader.scan):
            with pytest.raises(ResultNotFound) as refused:
                read(request_id, result_id)
            messages.add(str(refused.value))
    assert len(messages) == 1


def test_a_lost_file_is_a_storage_error_but_one_that_is_being_purged_is_not_found(tmp_path, monkeypatch):
    workspace = open_workspace(tmp_path)
    store, reader = workspace.results, workspace.reader("acme")
    publish(workspace)
    store.delete("acme/r1/result_top.parquet")
    for read in (reader.page, reader.csv, reader.jsonl, reader.xlsx, reader.parquet, reader.scan):
        with pytest.raises(Damaged, match=r"result_top.parquet is damaged: it is missing"):
            read("r1", "top")

    def open_as_the_purge_goes_by(key, real_open=store.open):
        if key.endswith(".parquet"):
            store.delete("acme/r1/manifest.json")
        return real_open(key)

    monkeypatch.setattr(store, "open", open_as_the_purge_goes_by)
    with pytest.raises(ResultNotFound):
        reader.page("r1", "top")


def test_a_store_that_purges_file_by_file_may_leave_a_manifest_behind(in_memory):
    publish(in_memory)
    del in_memory.results.files["acme/r1/result_top.parquet"]
    with pytest.raises(ResultNotFound):
        in_memory.reader("acme").page("r1", "top")


def test_a_null_alone_on_its_line_is_no_blank_line(in_memory):
    assert exported(in_memory, {"é": [1, None, 3]}, bom=True) == '\ufeffé\n1\n""\n3\n'


def test_the_key_is_never_taken_from_the_manifest(in_memory):
    publish(in_memory, "globex", rows={"n": [7, 8, 9]})
    publish(in_memory)
    manifest = json.loads(read_all(in_memory.results, "acme/r1/manifest.json"))
    manifest["results"][0]["uri"] = "globex/r1/result_top.parquet"
    in_memory.results.write("acme/r1/manifest.json", [json.dumps(manifest).encode()])
    assert in_memory.reader("acme").page("r1", "top").rows == [[1], [2], [3]]


def test_the_short_manifest_of_nl2sql_engine_reads(workspace):
    publish(workspace)
    short = {"request_id": "r1", "results": [{"node_id": "top", "columns": ["n"], "row_count": 3, "truncated": True}]}
    workspace.results.write("acme/r1/manifest.json", [json.dumps(short).encode()])
    reader = workspace.reader("acme")
    assert reader.manifest("r1").results[0].truncated
    assert reader.scan("r1", "top").collect()["n"].to_list() == [1, 2, 3]
    assert b"".join(reader.parquet("r1", "top")) == read_all(workspace.results, "acme/r1/result_top.parquet")


def test_values_in_json(in_memory):
    publish(in_memory, rows=VALUES)
    reader = in_memory.reader("acme")
    first, second = rows = json.loads(reader.page("r1", "top").model_dump_json())["rows"]
    assert datetime.fromisoformat(first[4]) == VALUES["at"][0]
    assert first[:4] == ["0.00000001", 9007199254740993, "2025-01-02", "03:04:05"]
    assert first[5:] == ["AP9B", "NaN", ["a", None], ""]
    assert second == [None] * 6 + ["-Infinity", None, None]
    lines = b"".join(reader.jsonl("r1", "top")).splitlines()
    assert [json.loads(line) for line in lines] == [dict(zip(VALUES, row, strict=True)) for row in rows]


def test_values_in_csv(in_memory):
    text = exported(in_memory, VALUES)
    header, first, second = csv.reader(io.StringIO(text))
    assert header == list(VALUES)
    assert first[:4] == ["0.00000001", "9007199254740993", "2025-01-02", "03:04:05"]
    assert json.loads(first[7]) == ["a", None]
    assert float(second[6]) == float("-inf")
    assert [line.rpartition(",")[2] for line in text.splitlines()[1:]] == ['""', ""]


@pytest.mark.parametrize("day", [-800_000, -719_163, -719_162, 0, 2_932_896, 2_932_897, 4_000_000])
def test_a_csv_spells_any_date_as_a_page_does(in_memory, day):
    text = exported(in_memory, {"day": pa.array([day, 1], pa.date32())})
    assert [[line] for line in text.splitlines()[1:]] == in_memory.reader("acme").page("r1", "top").rows


def test_text_that_a_spreadsheet_would_run_is_quoted_unless_raw(in_memory):
    texts = ["=1+1", "+1", "-1", "@A1", "\t=1", " =1"]
    rows = {"=name": [*texts, "a=b"], "n": [-1] * 7, "d": [Decimal("-1.5")] * 7}
    for raw, quote in ((False, "'"), (True, "")):
        header, *lines = csv.reader(io.StringIO(exported(in_memory, rows, raw=raw)))
        assert header == [f"{quote}=name", "n", "d"]
        assert lines == [[text, "-1", "-1.5"] for text in [*(quote + text for text in texts), "a=b"]]


@pytest.mark.parametrize("formula", ["=1", "+1", "-1", "@A", "\t1", "\r1", "\n =1"])
def test_one_formula_among_plain_words_is_quoted(in_memory, formula):
    lines = csv.reader(io.StringIO(exported(in_memory, {"text": ["A", None, formula, "zebra"]}), newline=""))
    assert list(lines)[3] == [f"'{formula}"]


def test_a_request_id_that_is_used_again_reads_as_its_new_file(in_memory):
    reader = in_memory.reader("acme")
    for name, value in (("a", 1), ("b", 2)):
        publish(in_memory, rows={name: [value]})
        for page in (reader.page("r1", "top"), reader.page("r1", "top")):
            assert (page.columns, page.rows) == ([name], [[value]])


def test_any_text_survives_a_raw_export(in_memory):
    @settings(max_examples=40)
    @given(st.lists(st.text(st.sampled_from('a,"\n\r é=\\')), min_size=1))
    def check(texts):
        lines = csv.reader(io.StringIO(exported(in_memory, {"text": texts}, raw=True), newline=""))
        assert list(lines) == [[text] for text in ["text", *texts]]

    check()


def test_csv_comes_a_row_group_at_a_time(workspace):
    publish(workspace, rows={"n": range(35_000)})
    publish(workspace, "acme", "empty", rows={"n": pa.array([], pa.int64())})
    reader = workspace.reader("acme")
    assert [chunk.count(b"\n") for chunk in reader.csv("r1", "top")] == [1, 16_384, 16_384, 2_232]
    assert list(reader.csv("empty", "top")) == [b"n\n"]
