import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.errors import Stopped
from nl2sql_assets.storage.artifacts.encoder import Encoder
from nl2sql_assets.storage.artifacts.store import ArtifactStore
from nl2sql_assets.stores.local import LocalResultStore
from nl2sql_assets.streaming.stopping import Stop, stoppable

ORIGIN = {b"origin": b"padded"}
PLACE = {"tenant_id": "acme", "request_id": "r1", "sub_query_id": "rows"}


def batch(key, other=(1,), metadata=ORIGIN):
    arrays = [pa.array(key), pa.array(other)]
    schema = pa.schema([pa.field("key", arrays[0].type, metadata=metadata), ("other", arrays[1].type)])
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def encode(folder, batches, types=None):
    encoder = Encoder(folder, types or {})
    for rows in batches:
        encoder.add(rows)
    return encoder.finish()


@pytest.mark.parametrize(
    ("batches", "types", "stored"),
    [
        ([batch(["a"]), batch([None], metadata=None), batch(["b"])], {}, ORIGIN),
        ([batch(["a"]), batch(["b"], other=["spooled"])], {}, ORIGIN),
        ([batch([None], metadata=None), batch(["b"])], {}, ORIGIN),
        ([batch(pa.array(["a"], pa.large_string()))], {}, ORIGIN),
        ([batch([None]), batch([1])], {"key": "int"}, ORIGIN),
        ([batch([1])], {"key": "text"}, None),
        ([batch(["a"]), batch([1])], {}, {b"nl2sql.origin": b"not in order"}),
        ([batch([0.5]), batch([1])], {}, None),
        ([batch(["a"]), batch(["b"], metadata=None), batch(["c"])], {}, None),
        ([batch(["a"], metadata={**ORIGIN, b"_PL_ENUM_VALUES2": b"1;a"})], {}, ORIGIN),
    ],
)
def test_a_fields_metadata_is_stored_unless_its_type_changes(tmp_path, batches, types, stored):
    table = pq.read_table(encode(tmp_path, batches, types))
    assert table.schema.field("key").metadata == stored
    assert table.num_rows == len(batches)


def test_a_finished_file_can_be_staged_and_a_stop_commits_nothing(tmp_path):
    store = ArtifactStore(LocalResultStore(tmp_path / "store"))
    path = encode(tmp_path, [batch(["a"])])
    stop = Stop()
    stop.set(Stopped("cancelled"))
    with store.writer.staged(path, PLACE, [ColumnWarning("other", "key", "Mind this.")]) as staged:
        with stoppable(stop), pytest.raises(Stopped):
            store.writer.commit(staged)
        assert not store.files.exists(store.template.render(PLACE))
        ref = store.writer.commit(staged)
    assert [warning.message for warning in ref.warnings] == ["Mind this."]
    assert store.scan_parquet(ref).collect().rows() == [("a", 1)]
