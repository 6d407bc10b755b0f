import gc
import json
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nl2sql_assets.errors import ConfigError, StoreError
from nl2sql_assets.stores import s3
from tests.support.stores import read_all, store_from

MIB = 1 << 20
CONTENT = random.Random(0).randbytes(11 * MIB)
DIES_AFTER_A_PART = """
import json, os, signal, sys
from nl2sql_assets.stores.s3 import PART_BYTES, S3ResultStore

def chunks():
    yield bytes(PART_BYTES)
    os.kill(os.getpid(), signal.SIGKILL)

S3ResultStore(**json.loads(sys.argv[1])).write("acme/r1/big.parquet", chunks())
"""


@pytest.fixture
def bucket(minio):
    return minio.new_bucket()


@pytest.fixture
def store(tmp_path, bucket):
    return store_from(tmp_path, bucket)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 * MIB)
    monkeypatch.setattr("s3fs.core.MANAGED_COPY_THRESHOLD", 5 * MIB)


@pytest.mark.parametrize(
    ("setting", "folder"),
    [({}, "nl2sql/results/"), ({"prefix": ""}, ""), ({"prefix": "/a [1]+é*"}, "a [1]+é*/")],
)
def test_keys_live_under_the_prefix_and_nothing_else_is_touched(tmp_path, minio, bucket, setting, folder):
    store = store_from(tmp_path, {**bucket, **setting})
    store.write("acme/r1/x", [b"x"])
    assert minio.keys(bucket["bucket"]) == [f"{folder}acme/r1/x"]
    assert [file.key for file in store.list("")] == ["acme/r1/x"]
    neighbours = [f"{folder[:-1]}-old/x"] if folder else []
    for key in neighbours:
        minio.client.put_object(Bucket=bucket["bucket"], Key=key, Body=b"x")
        minio.client.create_multipart_upload(Bucket=bucket["bucket"], Key=key)
    assert store.purge(datetime.now(UTC) + timedelta(hours=1)) == 1
    assert minio.keys(bucket["bucket"]) == minio.uploads(bucket["bucket"]) == neighbours


@pytest.mark.parametrize(("size", "parts"), [(5 * MIB, 1), (10 * MIB, 2), (10 * MIB + 1, 3)])
def test_large_files_go_in_parts(store, minio, bucket, small_parts, size, parts):
    assert store.write("x", [CONTENT[:7], CONTENT[7:size]]) == size
    stored = minio.client.get_object(Bucket=bucket["bucket"], Key="nl2sql/results/x")
    assert stored["Body"].read() == CONTENT[:size]
    assert stored["ETag"].endswith(f'-{parts}"')


def test_an_interrupted_upload_is_aborted(store, minio, bucket, small_parts):
    def chunks():
        yield CONTENT
        assert minio.uploads(bucket["bucket"]) == ["nl2sql/results/x"]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.write("x", chunks())
    assert minio.keys(bucket["bucket"]) == minio.uploads(bucket["bucket"]) == []


@pytest.mark.parametrize("size", [10, 6 * MIB])
def test_an_abandoned_upload_that_cannot_be_aborted_still_commits_nothing(store, small_parts, monkeypatch, size):
    def chunks():
        yield CONTENT[:size]
        raise KeyboardInterrupt

    def unreachable(*_):
        raise ConnectionError

    store.write("x", [b"earlier"])
    monkeypatch.setattr("s3fs.S3File.discard", unreachable)
    with pytest.raises(KeyboardInterrupt):
        store.write("x", chunks())
    gc.collect()
    assert read_all(store, "x") == b"earlier"


def test_a_writer_that_dies_after_a_part_leaves_no_object(store, minio, bucket):
    options = json.dumps({key: value for key, value in bucket.items() if key != "type"})
    assert subprocess.run([sys.executable, "-c", DIES_AFTER_A_PART, options], check=False).returncode == -signal.SIGKILL
    assert not store.exists("acme/r1/big.parquet")
    assert [write.key for write in store.unfinished("acme/")] == ["acme/r1/big.parquet"]
    assert store.purge(datetime.now(UTC) + timedelta(hours=1)) == 1
    assert minio.keys(bucket["bucket"]) == minio.uploads(bucket["bucket"]) == []


def test_threads_upload_in_parts_through_a_store_that_none_has_used(store, small_parts):
    contents = {f"acme/r1/{number}": CONTENT[number : 6 * MIB] for number in range(4)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: store.write(key, [contents[key]]), contents))
        assert list(pool.map(lambda key: read_all(store, key), contents)) == list(contents.values())


def test_another_buckets_uploads_are_not_ours(store, minio):
    minio.client.create_multipart_upload(Bucket=minio.new_bucket()["bucket"], Key="nl2sql/results/acme/r1/x")
    assert list(store.unfinished("")) == []


def test_what_another_client_does_is_seen_at_once(store, minio, bucket):
    place = {"Bucket": bucket["bucket"], "Key": "nl2sql/results/acme/x"}
    assert not store.exists("acme/x")
    assert list(store.list("acme/")) == []
    for content in (b"new", b"newer and longer"):
        minio.client.put_object(**place, Body=content)
        assert store.exists("acme/x")
        assert read_all(store, "acme/x") == content
        assert [file.size for file in store.list("acme/")] == [len(content)]
    minio.client.delete_object(**place)
    assert not store.exists("acme/x")


def test_listing_follows_every_page(store, minio, bucket, monkeypatch):
    keys = [f"acme/r{number}/x" for number in range(5)]
    for key in keys:
        store.write(key, [b"x"])
        minio.client.create_multipart_upload(Bucket=bucket["bucket"], Key=f"nl2sql/results/{key}")
    call = s3.Bucket.call
    # s3fs drops whichever of the two limits a call does not take.
    monkeypatch.setattr(s3.Bucket, "call", lambda *given, **named: call(*given, **named, MaxKeys=2, MaxUploads=2))
    assert [file.key for file in store.list("acme/")] == keys
    assert sorted(write.key for write in store.unfinished("acme/")) == keys


@pytest.mark.parametrize("size", [MIB, 11 * MIB])
def test_a_copy_stays_on_the_server(tmp_path, relayed_bucket, small_parts, size):
    relay, bucket = relayed_bucket
    store = store_from(tmp_path, bucket)
    store.write("x", [CONTENT[:size]])
    before = relay.sent + relay.received
    store.copy("x", "y")
    assert relay.sent + relay.received - before < 100_000
    assert read_all(store, "y") == CONTENT[:size]
    with pytest.raises(FileNotFoundError):
        store.copy("missing", "z")


def test_any_series_of_reads_gives_the_objects_bytes(store):
    content = CONTENT[:300_000]
    store.write("x", [content])

    @settings(max_examples=25)
    @given(st.lists(st.tuples(st.none() | st.integers(0, 310_000), st.integers(0, 70_000)), min_size=6, max_size=14))
    def check(reads):
        with store.open("x") as stream:
            for start, size in reads:
                start = stream.tell() if start is None else stream.seek(start)
                assert stream.read(size) == content[start : start + size]

    check()


def test_only_a_long_streak_of_reads_fetches_ahead(tmp_path, relayed_bucket):
    relay, bucket = relayed_bucket
    store = store_from(tmp_path, bucket)
    store.write("x", [CONTENT])
    with store.open("x") as stream:
        received = relay.received
        for start in (5 * MIB, 5 * MIB + 100_000, MIB):
            stream.seek(start)
            stream.read(100_000)
        assert relay.received - received < 305_000
        sent = relay.sent
        stream.seek(0)
        assert b"".join(iter(lambda: stream.read(10_000), b"")) == CONTENT
        # 1,154 reads; a call is some 700 bytes.
        assert relay.sent - sent < 20_000


def test_a_body_that_breaks_off_is_fetched_again(tmp_path, relayed_bucket):
    relay, bucket = relayed_bucket
    store = store_from(tmp_path, bucket)
    store.write("x", [CONTENT[: 2 * MIB]])
    relay.cut_after(MIB // 2, once=True)
    assert read_all(store, "x") == CONTENT[: 2 * MIB]
    assert relay.cuts == 1


def test_a_stream_never_mixes_two_objects_or_ends_short(store):
    store.write("x", [CONTENT[:MIB]])
    with store.open("x") as stream:
        store.write("x", [CONTENT[MIB : 2 * MIB]])
        with pytest.raises(StoreError, match="replaced while it was being read"):
            stream.read(10)
        store.delete("x")
        with pytest.raises(StoreError, match="removed while it was being read"):
            stream.read(10)


def test_credentials_may_come_from_the_environment(tmp_path, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", bucket.pop("key"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", bucket.pop("secret"))
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    assert store_from(tmp_path, bucket).write("x", [b"abc"]) == 3


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"bucket": "s3://b/folder"}, "storage.results.bucket: must be the bucket's name alone"),
        ({"prefix": "a/../b"}, "storage.results.prefix: .* without '..'"),
        ({"endpoint_url": "127.0.0.1:9000"}, "storage.results.endpoint_url: must look like"),
        ({"endpoint_url": "http://me:s3-s3cret-word@127.0.0.1"}, "Credentials go in key and secret"),
        ({"secret": None}, "key and secret go together"),
        ({"key": "", "secret": ""}, "storage.results.key"),
        ({"endpoint": "x"}, "Did you mean 'endpoint_url'"),
    ],
)
def test_wrong_settings_are_refused_by_line_and_key(tmp_path, bucket, wrong, message):
    with pytest.raises(ConfigError, match=rf"nl2sql.yaml, line \d+: .*{message}") as refused:
        store_from(tmp_path, {**bucket, **wrong})
    assert bucket["secret"] not in str(refused.value)
