"""With limits made small, so that cells of a few kilobytes count as huge."""

import csv
import io
import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nl2sql_assets.storage.artifacts import parquet, reader, row_groups, sizes
from nl2sql_assets.storage.artifacts.encoder import Encoder
from nl2sql_assets.storage.artifacts.store import ArtifactStore
from nl2sql_assets.stores.local import LocalResultStore

LIMIT, CELL = 20_000, 5_000
PLACE = {"tenant_id": "acme", "request_id": "r1", "sub_query_id": "result_top"}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for module in (sizes, parquet):
        monkeypatch.setattr(module, "BATCH_BYTES", LIMIT)
    monkeypatch.setattr(row_groups, "_ROW_GROUP_BYTES", 4 * LIMIT)
    monkeypatch.setattr(parquet, "_WHOLE_GROUP_BYTES", 8 * LIMIT)
    monkeypatch.setattr(reader, "MAX_PAGE_BYTES", 2 * LIMIT)


def table_of(kind, rows=120):
    rng = random.Random(3)
    cells = {
        "distinct": lambda: rng.randbytes(CELL // 2).hex(),
        "repeated": lambda: rng.choice(["a" * CELL, "b" * CELL, None]),
        "skewed": lambda: rng.choice(["", None, rng.randbytes(rng.randrange(CELL // 2)).hex()]),
        "lists": lambda: rng.choice([None, [], [rng.randbytes(CELL // 4).hex(), None, "x" * (CELL // 2)]]),
    }[kind]
    columns = {"id": range(rows), "cell": [cells() for _ in range(rows)], "price": [Decimal("1.5")] * rows}
    return pa.table({**columns, "nothing": pa.nulls(rows), "flag": [True] * rows})


KINDS = pytest.mark.parametrize("kind", ["distinct", "repeated", "skewed", "lists"])


@KINDS
@pytest.mark.parametrize("spooled", [False, True])
def test_row_groups_are_bounded_whatever_the_batch_size(tmp_path, kind, spooled):
    table, stored = table_of(kind), set()
    for batch_size in (1, 7, 1000):
        (folder := tmp_path / str(batch_size)).mkdir()
        encoder = Encoder(folder, {})
        for batch in ([pa.record_batch({"id": pa.nulls(0)})] if spooled else []) + table.to_batches(batch_size):
            encoder.add(batch)
        stored.add(encoder.finish().read_bytes())
    (content,) = stored
    file = pq.ParquetFile(io.BytesIO(content))
    assert file.read().to_pylist() == table.to_pylist()
    assert file.num_row_groups > 1
    assert all(file.read_row_group(group).nbytes < 4 * LIMIT + 2 * CELL for group in range(file.num_row_groups))


def published(folder, table, *, one_group):
    store = ArtifactStore(LocalResultStore(folder))
    if one_group:
        pq.write_table(table, folder / "old.parquet", use_dictionary=table["cell"].type == pa.string())
        staging = store.writer.staged(folder / "old.parquet", PLACE, [])
    else:
        staging = store.writer.stage([table], PLACE)
    with staging as staged:
        ref = store.writer.commit(staged)
    summary = {"node_id": "top", "row_count": ref.row_count, "columns": ref.columns}
    store.write_manifest("acme", "r1", {"request_id": "r1", "results": [summary]})
    return store, ref, reader.ResultReader(store, "acme")


@KINDS
@pytest.mark.parametrize("one_group", [False, True])
def test_pages_batches_and_exports_are_bounded_and_whole(tmp_path, kind, one_group):
    table = table_of(kind)
    store, ref, results = published(tmp_path, table, one_group=one_group)
    cells, offset, pages = table["cell"].to_pylist(), 0, []
    while offset is not None:
        pages.append(results.page("r1", "top", offset, 1000))
        offset = pages[-1].next_offset
    assert [row[1] for page in pages for row in page.rows] == cells
    assert all(len(json.dumps(page.rows)) < 3 * LIMIT for page in pages)
    with store.files.parquet(ref.uri) as file:
        assert all(batch.nbytes < LIMIT + 200 and batch.schema == file.schema for batch in file.batches())
        assert [n for batch in file.batches(33, 50, ["id"]) for n in batch["id"].to_pylist()] == list(range(33, 83))
    lines, text = list(results.jsonl("r1", "top")), list(results.csv("r1", "top", raw=True))
    assert max(map(len, lines + text)) < 2 * LIMIT
    assert [json.loads(line)["cell"] for line in b"".join(lines).splitlines()] == cells
    assert [row["id"] for row in csv.DictReader(io.StringIO(b"".join(text).decode()))] == list(map(str, range(120)))
    assert results.scan("r1", "top").collect()["cell"].to_list() == cells


def test_a_row_larger_than_a_page_is_on_one(tmp_path):
    *_, results = published(tmp_path, pa.table({"cell": ["x" * 10 * LIMIT] * 2}), one_group=False)
    page = results.page("r1", "top")
    assert (page.rows, page.next_offset) == ([["x" * 10 * LIMIT]], 1)


@pytest.mark.parametrize("one_group", [False, True])
def test_the_footer_shows_large_rows(tmp_path, one_group):
    ordinary = pa.table({"cell": ["a", None] * 5000})
    for table, is_large in ((table_of("distinct"), True), (table_of("repeated"), True), (ordinary, False)):
        store, ref, _ = published(tmp_path, table, one_group=one_group)
        with store.files.parquet(ref.uri) as file:
            assert file.has_large_rows() == is_large
