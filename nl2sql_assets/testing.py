"""A pytest kit that tells a store's author whether the store keeps its side of the bargain."""

import io
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

import pyarrow as pa
import pytest

from nl2sql_assets.errors import ResultNotFound
from nl2sql_assets.storage.artifacts.files import chunks_of
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.artifacts.store import ArtifactStore
from nl2sql_assets.storage.artifacts.template import result_metadata
from nl2sql_assets.stores.keys import CHUNK_BYTES
from nl2sql_assets.stores.protocol import LISTING_METHODS, ListableStore, ResultStore, lacking

__all__ = ["ResultStoreConformance"]

_KEY = "acme/r1/sales.parquet"
# Room for a server's clock to differ from ours.
_SKEW = timedelta(minutes=15)


class ResultStoreConformance:
    """Subclass this as Test<YourStore>, and override the `store` fixture. Checks of methods that it lacks are skipped.

    pytest does not explain the assertions of an installed module, so each says what it means.
    """

    @pytest.fixture
    def store(self) -> ResultStore:
        """An empty store that holds nothing of value: the checks purge it."""
        raise NotImplementedError("Override the `store` fixture to return an empty store.")

    @pytest.fixture
    def listable(self, store: ResultStore) -> ListableStore:
        if lacking(store, LISTING_METHODS):
            pytest.skip("the store has no list and delete")
        return cast(ListableStore, store)

    @pytest.mark.parametrize("sizes", [[], [0, 1, 0], [70_000, 3], [CHUNK_BYTES] * 20 + [1]], ids=lambda s: str(sum(s)))
    def test_it_returns_the_bytes_that_it_was_given(self, store: ResultStore, sizes: list[int]) -> None:
        chunks = list(map(random.Random(0).randbytes, sizes))
        assert store.write(_KEY, iter(chunks)) == sum(sizes), "write must return the number of bytes"
        assert store.exists(_KEY), "exists must be true after a write"
        assert _read(store, _KEY) == b"".join(chunks), "open must give the bytes that were written"

    def test_a_missing_key_is_missing_until_it_is_written(self, store: ResultStore) -> None:
        assert not store.exists(_KEY), "exists must be false for a key that was never written"
        with pytest.raises(Exception):  # noqa: B017
            store.open(_KEY)
        store.write(_KEY, [b"now"])
        assert store.exists(_KEY), "exists must not remember an earlier answer"
        for part in ("acme/r1", "acme/r1/sales"):
            assert not store.exists(part), "the start of a key is not a file"

    def test_a_second_write_replaces_the_first(self, store: ResultStore) -> None:
        for content in (b"a longer first attempt", b"short", b"the longest of all the attempts"):
            store.write(_KEY, [content])
            assert _read(store, _KEY) == content, "open must give what was written last"

    def test_a_file_is_invisible_until_it_is_whole(self, store: ResultStore) -> None:
        def chunks() -> Iterator[bytes]:
            yield bytes(CHUNK_BYTES)
            assert not store.exists(_KEY), "a file must not exist before its last chunk is stored"
            yield b"end"

        store.write(_KEY, chunks())

    @pytest.mark.parametrize("chunks_before", [1, 20])
    def test_a_failed_write_changes_nothing(self, store: ResultStore, chunks_before: int) -> None:
        def chunks() -> Iterator[bytes]:
            yield from [bytes(CHUNK_BYTES)] * chunks_before
            raise InterruptedError

        store.write("acme/r1/kept.parquet", [b"kept"])
        for key in (_KEY, "acme/r1/kept.parquet"):
            with pytest.raises(InterruptedError):
                store.write(key, chunks())
        assert not store.exists(_KEY), "a failed write must leave no file"
        assert _read(store, "acme/r1/kept.parquet") == b"kept", "a failed write must not harm the earlier file"

    def test_a_stream_that_says_it_can_seek_can(self, store: ResultStore) -> None:
        content = random.Random(1).randbytes(200_000)
        store.write(_KEY, [content])
        with closing(store.open(_KEY)) as stream:
            if not getattr(stream, "seekable", bool)():
                pytest.skip("the store's streams cannot seek")
            stream.seek(0, io.SEEK_END)
            assert stream.tell() == len(content), "the end of a stream must be at the file's size"
            for start in (150_000, 0, 199_990, 7):
                stream.seek(start)
                assert stream.read(40_000) == content[start : start + 40_000], "a read must start where seek left it"

    def test_threads_may_share_it(self, store: ResultStore) -> None:
        def round_trip(number: int) -> bool:
            key, content = f"acme/r1/part{number}.parquet", bytes([number]) * 100_000
            store.write(key, [content[:9], content[9:]])
            return _read(store, key) == content

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(round_trip, range(12))), "writes and reads at the same time must not mix"

    def test_purge_goes_by_age(self, store: ResultStore) -> None:
        keys = [_KEY, "globex/r2/manifest.json"]
        for key in keys:
            store.write(key, [b"x"])
        assert store.purge(datetime.now(UTC) - _SKEW) == 0, "purge must count no newer file"
        assert all(map(store.exists, keys)), "purge must keep newer files"
        assert store.purge(datetime.now(UTC) + _SKEW) == 2, "purge must return how many files went"
        assert not any(map(store.exists, keys)), "purge must delete older files"

    def test_list_gives_the_files_under_a_prefix(self, listable: ListableStore) -> None:
        keys = ["acme/r1-b.parquet", "acme/r1/a.parquet", "acme/r10/a.parquet", "acme2/r1/a.parquet"]
        for key in keys:
            listable.write(key, [key.encode()])
        for prefix in ("", "acme/", "acme/r1", "acme/r1/", "acme/r1-", "acme/r1/a.parquet", "acme/r_", "nobody/"):
            found = sorted(key for key, _, _ in listable.list(prefix))
            assert found == [key for key in keys if key.startswith(prefix)], f"list({prefix!r}) gave {found}"
        for key, size, modified in listable.list(""):
            assert size == len(key), "list must give each file's size in bytes"
            assert modified.tzinfo, "list must give zoned times"
            assert abs(datetime.now(UTC) - modified) < _SKEW, "list must give the time of the write"

    def test_delete_removes_one_file_and_may_be_repeated(self, listable: ListableStore) -> None:
        for key in (_KEY, f"{_KEY}2"):
            listable.write(key, [b"x"])
        listable.delete(_KEY)
        listable.delete(_KEY)
        assert not listable.exists(_KEY), "delete must remove the file"
        assert [key for key, _, _ in listable.list("")] == [f"{_KEY}2"], "delete must remove nothing else"

    def test_a_copy_is_independent_of_its_source(self, store: ResultStore) -> None:
        if not hasattr(store, "copy"):
            pytest.skip("the store has no copy")
        store.write(_KEY, [b"first"])
        for _ in range(2):
            store.copy(_KEY, "acme/r2/sales.parquet")
        store.write(_KEY, [b"second"])
        assert _read(store, "acme/r2/sales.parquet") == b"first", "a copy must not follow its source"

    def test_a_request_is_published_and_read_through_it(self, store: ResultStore, tmp_path: Path) -> None:
        artifacts = ArtifactStore(store, scratch=tmp_path / "conformance-scratch")
        ref = artifacts.create_artifact_ref(pa.table({"n": range(40_000)}), result_metadata("acme", "r1", "top"))
        reader = ResultReader(artifacts, "acme")
        with pytest.raises(ResultNotFound):
            reader.manifest("r1")
        artifacts.write_manifest("acme", "r1", {"request_id": "r1", "results": [{"node_id": "top", **dict(ref)}]})
        assert reader.page("r1", "top", 32_767, 2).rows == [[32_767], [32_768]], "a page has the wrong rows"
        assert b"".join(reader.csv("r1", "top")).count(b"\n") == 40_001, "an export has the wrong length"
        assert reader.scan("r1", "top").sum().collect().item() == sum(range(40_000)), "a scan has the wrong rows"


def _read(store: ResultStore, key: str) -> bytes:
    with closing(store.open(key)) as stream:
        return b"".join(chunks_of(stream))
