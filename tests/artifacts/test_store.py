import hashlib
import io

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nl2sql_assets.storage.artifacts.store import ArtifactStore
from tests.support.stores import FourMethodStore, publish, read_all, stored_keys

IDS = {"tenant_id": "acme", "request_id": "r1", "sub_query_id": "sales"}


def test_a_reference_describes_the_stored_bytes(workspace):
    batches = (pa.record_batch({"id": [n, n + 1], "name": ["é", None]}) for n in (0, 2))
    ref = workspace.artifacts.write_batches(batches, {**IDS, "schema_version": "v1.2"})
    content = read_all(workspace.results, "acme/r1/sales.parquet")
    assert ref.model_dump(exclude={"created_at", "types", "warnings"}) == {
        "uri": "acme/r1/sales.parquet",
        "format": "parquet",
        "row_count": 4,
        "columns": ["id", "name"],
        "bytes": len(content),
        "content_hash": hashlib.sha256(content).hexdigest(),
        "schema_version": "v1.2",
        "sub_query_id": "sales",
        "path_template": "<tenant_id>/<request_id>/<sub_query_id>.parquet",
        "truncated": False,
    }
    expected = {"id": [0, 1, 2, 3], "name": ["é", None, "é", None]}
    assert pq.read_table(io.BytesIO(content)).to_pydict() == expected
    assert workspace.artifacts.scan_parquet(ref).collect().to_dict(as_series=False) == expected
    assert list(workspace.scratch.iterdir()) == []


def test_two_different_rows_have_different_hashes(workspace):
    hashes = [workspace.artifacts.create_artifact_ref(pa.table({"n": [n]}), IDS).content_hash for n in (1, 2, 1)]
    assert hashes[0] == hashes[2] != hashes[1]


def test_a_lazy_frame_over_a_scan_is_streamed_into_a_result(workspace):
    artifacts = workspace.artifacts
    sales = artifacts.create_artifact_ref(pa.table({"n": range(50_000), "unused": range(50_000)}), IDS)
    frame = artifacts.scan_parquet(sales).filter(pl.col("n") % 2 == 1).select("n")
    ref = artifacts.write_lazy(frame, {**IDS, "sub_query_id": "result_odd"})
    assert (ref.row_count, ref.columns, ref.sub_query_id) == (25_000, ["n"], None)
    odd = artifacts.scan_result("acme", "r1", "odd")
    assert odd.collect()["n"].to_list() == list(range(1, 50_000, 2))
    assert odd.select(pl.len()).collect().item() == 25_000
    assert odd.filter(pl.col("n") > 40_000).head(2).collect()["n"].to_list() == [40_001, 40_003]
    assert odd.slice(20_000, 1).collect().item() == 40_001
    assert artifacts.scan_result("acme", "r1", "even") is None


def test_an_empty_result_keeps_its_columns(workspace):
    frame = pl.LazyFrame(schema={"day": pl.Date, "n": pl.Int64})
    ref = workspace.artifacts.write_lazy(frame, IDS)
    assert ref.row_count == 0
    assert workspace.artifacts.scan_parquet(ref).collect().schema == frame.collect_schema()


def test_a_failure_stores_nothing_and_leaves_no_scratch(workspace):
    def batches():
        yield pa.table({"n": range(40_000)})
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        workspace.artifacts.write_batches(batches(), IDS)
    with pytest.raises(pl.exceptions.PolarsError):
        workspace.artifacts.write_lazy(pl.LazyFrame({"n": ["x"]}).cast(pl.Int64), IDS)
    assert stored_keys(workspace) == list(workspace.scratch.iterdir()) == []


@pytest.mark.parametrize("wrong", ["t[1]", "a/", "v1.2", "r\n", "..", "-r", "é", "r" * 129])
@pytest.mark.parametrize("name", ["tenant_id", "request_id"])
def test_an_id_that_is_no_token_is_refused_on_write(name, wrong):
    store, ids = FourMethodStore(), {**IDS, name: wrong}
    with pytest.raises(ValueError, match=f"not a valid {name}"):
        ArtifactStore(store).create_artifact_ref(pa.table({"n": [1]}), ids)
    with pytest.raises(ValueError, match=f"not a valid {name}"):
        ArtifactStore(store).write_manifest(ids["tenant_id"], ids["request_id"], {"request_id": "r", "results": []})
    assert store.files == {}


def test_the_longest_ids_work(workspace):
    publish(workspace, "t" * 128, "r" * 128)
    assert workspace.reader("t" * 128).page("r" * 128, "top").total_rows == 3


def test_the_store_is_handed_chunks_of_a_mebibyte():
    class Measuring(FourMethodStore):
        def write(self, key, chunks):
            self.sizes = [len(chunk) for chunk in chunks]
            return sum(self.sizes)

    store, noise = Measuring(), [hashlib.sha512(str(n).encode()).digest() for n in range(40_000)]
    ref = ArtifactStore(store, "<tenant_id>/<request_id>.parquet").create_artifact_ref(pa.table({"x": noise}), IDS)
    assert store.sizes == [1 << 20, 1 << 20, ref.bytes - (2 << 20)]
    assert (ref.uri, ref.path_template) == ("acme/r1-sales.parquet", "<tenant_id>/<request_id>-<sub_query_id>.parquet")


def test_a_manifest_reads_back_as_it_was_written(workspace):
    assert workspace.artifacts.read_manifest("acme", "r1") is None
    written = publish(workspace)
    manifest = workspace.artifacts.read_manifest("acme", "r1")
    assert (manifest.format_version, manifest.plan, manifest.created_at) == (1, "revenue", written["created_at"])
    assert manifest.sub_queries[0].content_hash == written["sub_queries"][0]["content_hash"]
