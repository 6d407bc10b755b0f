"""Each failure of storage is a clear StoreError: never 'not found', and never harm to a published result."""

import errno
import os
import random
import resource
from contextlib import contextmanager
from functools import partial

import pytest

from nl2sql_assets.errors import StoreError
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.retention.listing import Listing
from nl2sql_assets.storage.retention.quota import check_quota
from nl2sql_assets.storage.retention.settings import probe_store
from nl2sql_assets.storage.retention.verify import verify_request
from nl2sql_assets.stores import s3_bucket
from tests.support.s3 import Minio
from tests.support.stores import FourMethodStore, open_workspace, publish, read_all, stored_keys

RESULT = "acme/r1/result_top.parquet"
NOISE = {"n": random.Random(0).sample(range(1 << 60), 60_000)}
QUOTA = {"acme": {"max_bytes": 1 << 40}}


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setitem(s3_bucket._CLIENT_SETTINGS, "retries", {"mode": "standard", "total_max_attempts": 1})


def reads(workspace):
    reader = workspace.reader("acme")
    downloads = (reader.csv, reader.jsonl, reader.parquet)
    return [partial(reader.page, "r1", "top"), *(lambda get=get: list(get("r1", "top")) for get in downloads)]


def everything(workspace):
    storage = Storage(workspace)
    return [
        *reads(workspace),
        partial(workspace.artifacts.scan_result, "acme", "r1", "top"),
        partial(publish, workspace, "acme", "r2"),
        partial(verify_request, workspace, "acme", "r1"),
        Listing(workspace, "acme").page,
        partial(check_quota, workspace, "acme"),
        partial(probe_store, workspace),
        partial(storage.erase, "acme"),
        storage.usage,
        storage.purge,
    ]


def all_fail(calls, message):
    for call in calls:
        with pytest.raises(StoreError, match=message) as failed:
            call()
        assert failed.value.__cause__ is None
        assert not any(secret in str(failed.value) for secret in (Minio.key, Minio.secret, "wrong-word", "\n"))


def assert_unharmed(workspace):
    assert [check.ok for check in verify_request(workspace, "acme", "r1")] == [True, True]
    assert len(stored_keys(workspace)) == 3
    assert list(workspace.scratch.iterdir()) == []


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_no_room_in_the_scratch_folder(workspace):
    publish(workspace)
    with files_limited_to(100_000):
        all_fail([partial(publish, workspace, "acme", "r2", NOISE)], "scratch folder.*Free some disk space")
    assert_unharmed(workspace)


def test_no_room_in_the_store(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    workspace = open_workspace(tmp_path)
    publish(workspace)
    with files_limited_to(100_000):
        all_fail([partial(workspace.artifacts.files.write, RESULT, [bytes(200_000)])], "Free some disk space")
    monkeypatch.setattr(os, "fsync", full)
    all_fail([partial(publish, workspace, "acme", "r2")], "store acme/r2/sales.parquet: No space left.*Free some")
    assert_unharmed(workspace)
    assert list(workspace.results.unfinished("")) == []


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"bucket": "no-such-bucket"}, "there is no such bucket. Create it"),
        ({"key": "wrong-word"}, "refuses the credentials. Check storage.results.key"),
        ({"secret": "wrong-word"}, "refuses the credentials. Check storage.results.key"),
    ],
)
def test_wrong_keys_or_bucket(tmp_path, minio, no_backoff, wrong, message):
    bucket = minio.new_bucket()
    publish(right := open_workspace(tmp_path / "right", bucket))
    all_fail(everything(open_workspace(tmp_path / "wrong", {**bucket, **wrong}, tenants=QUOTA)), message)
    assert_unharmed(right)


def test_s3_is_down_and_comes_back(tmp_path, started, no_backoff):
    server = started(Minio())
    workspace = open_workspace(tmp_path, server.new_bucket(), tenants=QUOTA)
    publish(workspace)
    server.stop()
    all_fail(everything(workspace), f"at 127.0.0.1:{server.port}: the server cannot be reached")
    server.start()
    assert_unharmed(workspace)
    server.stop()


def test_s3_goes_away_in_the_middle_of_a_file(tmp_path, relayed_bucket, no_backoff):
    relay, bucket = relayed_bucket
    publish(workspace := open_workspace(tmp_path, bucket), rows=NOISE)
    for call in (*reads(workspace), partial(verify_request, workspace, "acme", "r1")):
        relay.cut_after(100_000)
        all_fail([call], "the server cannot be reached")


def test_a_store_of_ones_own_is_down(tmp_path):
    class Down(FourMethodStore):
        def write(self, *_):
            raise RuntimeError("the vault is sealed\nTraceback")

        open = exists = write

    workspace = open_workspace(tmp_path, given=Down())
    all_fail([*reads(workspace), partial(publish, workspace)], "RuntimeError: the vault is sealed")


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: content[: len(content) // 2], id="cut short"),
        pytest.param(lambda content: b"", id="emptied"),
        pytest.param(lambda content: content[:-200] + bytes(200), id="footer zeroed"),
        pytest.param(lambda content: content[:4] + bytes(40) + content[44:], id="page header zeroed"),
        pytest.param(lambda content: content[:5000] + bytes([content[5000] ^ 1]) + content[5001:], id="one bit"),
    ],
)
def test_a_damaged_result(workspace, damage):
    publish(workspace, rows=NOISE)
    workspace.results.write(RESULT, [damage(read_all(workspace.results, RESULT))])
    all_fail(reads(workspace), f"{RESULT} is damaged")


def test_a_damaged_manifest(workspace):
    publish(workspace)
    calls = [*reads(workspace), partial(verify_request, workspace, "acme", "r1")]
    for content in (b"", b'{"request_id": "r1", "resu', b"[]", b"null", b"{}", b"\xff\xfe\x00", b"[" * 100_000):
        workspace.results.write("acme/r1/manifest.json", [content])
        all_fail(calls, "acme/r1/manifest.json is damaged")
    workspace.results.write("acme/r1/manifest.json", [b'{"format_version": 2}'])
    all_fail(calls, "newer nl2sql-assets")
