import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from nl2sql_assets.errors import ConfigError, ResultNotFound, StoreError
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.retention import claims
from nl2sql_assets.storage.retention.scratch import scratch_folders_of
from nl2sql_assets.storage.state import leases, tables
from nl2sql_assets.storage.state.requests import claim_name
from nl2sql_assets.storage.state.tables import transient
from nl2sql_assets.storage.state.variables import Variables
from nl2sql_assets.stores.local import LocalResultStore
from tests.support.stores import FourMethodStore, backdate, open_workspace, publish, remember, stored_keys

AT_ONCE = {"max_age_days": 0}
TEMPLATES = [
    "<tenant_id>/<request_id>/<sub_query_id>.parquet",
    "lake/<tenant_id>/<request_id>.parquet",
    "<tenant_id>/<subgraph_name>/<schema_version>/<request_id>/<dag_node_id>.pq",
]
CLAIMS_AND_DIES = """
import sys
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.workspace import Workspace
assert Workspace(Project(sys.argv[1])).leases.acquire(sys.argv[2], "killed run")
"""


class Watched(LocalResultStore):
    """Calls `before(method, key)` ahead of each list and delete."""

    def __init__(self, root, before):
        super().__init__(root, max_age_days=0)
        self.before = before

    def list(self, prefix):
        self.before("list", prefix)
        return super().list(prefix)

    def delete(self, key):
        self.before("delete", key)
        super().delete(key)


@pytest.fixture
def local(tmp_path):
    return open_workspace(tmp_path)


def owners(workspace):
    return sorted({workspace.artifacts.template.owner(key)[:2] for key in stored_keys(workspace)})


def leave_scratch(workspace, name, days):
    (folder := workspace.scratch / name).mkdir(parents=True)
    (folder / "head.parquet").write_bytes(b"x")
    backdate(folder, days)


@pytest.mark.parametrize("template", TEMPLATES)
def test_each_tenant_has_its_own_age(listable_project, template):
    tenants = {"acme": None, "acme2": {"max_age_days": 1}, "globex": {"max_age_days": None}}
    workspace = listable_project(AT_ONCE, tenants=tenants, results={"path_template": template})
    for tenant_id in (*tenants, "former"):
        publish(workspace, tenant_id, "r-1")
    publish(workspace, "acme", "r", manifest=False)
    before = stored_keys(workspace)
    assert Storage(workspace).purge(dry_run=True) == 8
    assert stored_keys(workspace) == before
    assert Storage(workspace).purge() == 8
    assert owners(workspace) == [("acme2", "r-1"), ("globex", "r-1")]
    assert Storage(workspace).purge() == 0


def test_a_request_is_as_old_as_its_newest_file(local):
    for request_id in ("r1", "r2"):
        publish(local, "acme", request_id)
    backdate(local.results.root, 8)
    backdate(local.results.local_path("acme/r1/manifest.json"), 6)
    assert Storage(local).purge() == 3
    assert local.reader("acme").page("r1", "top").total_rows == 3
    assert stored_keys(local) == ["acme/r1/manifest.json", "acme/r1/result_top.parquet", "acme/r1/sales.parquet"]


def test_only_emptied_folders_go(local):
    publish(local)
    (local.results.root / "mine").mkdir()
    backdate(local.results.root, 8)
    Storage(local).purge()
    assert [path.name for path in local.results.root.iterdir()] == ["mine"]


def test_files_that_match_no_template_stay(listable_project):
    workspace = listable_project(AT_ONCE)
    strays = ["README.txt", "acme/notes.parquet", "acme/r1/notes.txt", "acme/r1/old/sales.parquet"]
    publish(workspace)
    for key in strays:
        workspace.results.write(key, [b"mine"])
    assert Storage(workspace).purge() == 3
    assert stored_keys(workspace) == strays


def test_a_store_with_no_age_is_never_purged(tmp_path):
    workspace = open_workspace(tmp_path, {"max_age_days": None})
    publish(workspace)
    remember(workspace, "acme", "r0", days_ago=9000)
    leave_scratch(workspace, "acme.r0.x", 9000)
    backdate(workspace.results.root, 9000)
    assert Storage(workspace).purge() == 0
    assert len(stored_keys(workspace)) == 3
    assert workspace.requests.get("acme", "r0")


def test_a_running_request_is_left_alone(listable_project):
    workspace = listable_project(AT_ONCE)
    publish(workspace, "acme", "Run-1", manifest=False)
    publish(workspace, "globex", "Run-1")
    remember(workspace, "acme", "Run-1", days_ago=9)
    leave_scratch(workspace, "acme.Run-1.x", 9)
    workspace.leases.acquire(claim_name("acme", "Run-1"), "run")
    assert Storage(workspace).purge(dry_run=True) == Storage(workspace).purge() == 3
    assert owners(workspace) == [("acme", "Run-1")]
    assert workspace.requests.get("acme", "Run-1")
    assert workspace.leases.holder(claim_name("acme", "Run-1")) == "run"
    workspace.leases.release(claim_name("acme", "Run-1"), "run")
    assert Storage(workspace).purge() == 3


def test_a_dead_runs_claim_protects_nothing(tmp_path):
    workspace = open_workspace(tmp_path, AT_ONCE)
    publish(workspace, manifest=False)
    subprocess.run([sys.executable, "-c", CLAIMS_AND_DIES, tmp_path, claim_name("acme", "r1")], check=True)
    assert Storage(workspace).purge() == 2
    assert workspace.leases.liveness("") == {}


def test_a_resume_that_ends_during_the_purge_keeps_its_request(tmp_path):
    def resume_before_second_look(method, prefix):
        if (method, prefix) == ("list", "acme/"):
            workspace.artifacts.write_manifest("acme", "r1", manifest)
            backdate(workspace.results.local_path("acme/r1/manifest.json"), -1)

    workspace = open_workspace(tmp_path, given=Watched(tmp_path / "results", resume_before_second_look))
    manifest = publish(workspace, manifest=False)
    backdate(workspace.results.root, 1)
    assert Storage(workspace).purge() == 0
    assert workspace.reader("acme").page("r1", "top").total_rows == 3


@pytest.mark.parametrize("state", ["sqlite", "postgres"])
def test_no_run_can_claim_a_request_while_its_files_go(tmp_path, request, state):
    attempts = []

    def try_to_resume(method, _key):
        if method == "delete":
            attempts.append(workspace.leases.acquire(claim_name("acme", "r1"), "resume"))

    storage = {"state_url": request.getfixturevalue("postgres").url} if state == "postgres" else {}
    workspace = open_workspace(tmp_path, given=Watched(tmp_path / "results", try_to_resume), storage=storage)
    publish(workspace, "acme", "r1", manifest=False)
    publish(workspace, "acme", "r2", manifest=False)
    workspace.leases.acquire(claim_name("acme", "r2"), "run")
    assert Storage(workspace).purge() == 2
    assert attempts == [False, False]
    assert workspace.leases.acquire(claim_name("acme", "r1"), "resume")


def test_claims_are_renewed_for_other_machines(local, monkeypatch):
    def renewed_at():
        with local.state.transaction() as connection:
            return connection.scalar(sa.select(sa.func.min(tables.leases.c.renewed_at)))

    monkeypatch.setattr(leases, "_RENEW_SECONDS", 0.05)
    with claims.claimed(local, "acme", ["r1"], "purge"):
        first, deadline = renewed_at(), time.monotonic() + 30
        while renewed_at() == first and time.monotonic() < deadline:
            time.sleep(0.05)
        assert renewed_at() > first


def test_purges_at_the_same_time_count_each_file_once(tmp_path):
    workspace = open_workspace(tmp_path, AT_ONCE)
    for number in range(20):
        publish(workspace, "acme", f"r{number}")
    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(lambda _: Storage(workspace).purge(), range(3))) == 60
    assert stored_keys(workspace) == []


@pytest.mark.parametrize("deletes_before", range(6))
def test_a_purge_that_breaks_off_leaves_each_request_whole_or_absent(tmp_path, deletes_before):
    deleted = []

    def fail_once(method, key):
        if method == "delete":
            deleted.append(key)
            if len(deleted) == deletes_before + 1:
                raise PermissionError(13, "Permission denied")

    workspace = open_workspace(tmp_path, given=Watched(tmp_path / "results", fail_once))
    for request_id in ("r1", "r2"):
        publish(workspace, "acme", request_id)
    with pytest.raises(StoreError, match=r"Cannot delete acme/.*Permission denied"):
        Storage(workspace).purge()
    for request_id in ("r1", "r2"):
        left = [key for key in stored_keys(workspace) if key.startswith(f"acme/{request_id}/")]
        assert len(left) == 3 or f"acme/{request_id}/manifest.json" not in left
    assert Storage(workspace).purge() == 6 - deletes_before


@pytest.mark.parametrize("stuck", ["acme", "globex"])
def test_one_tenants_undeletable_file_does_not_shield_the_others(tmp_path, stuck):
    def refuse(method, key):
        if method == "delete" and key.startswith(stuck):
            raise PermissionError(13, "Permission denied")

    workspace = open_workspace(tmp_path, given=Watched(tmp_path / "results", refuse))
    for tenant_id in ("acme", "globex"):
        publish(workspace, tenant_id)
    with pytest.raises(StoreError, match="Permission denied"):
        Storage(workspace).purge()
    assert owners(workspace) == [(stuck, "r1")]


def test_state_and_variables_go_with_their_request(local):
    for request_id, days_ago in {"old": 9, "left_no_file": 9, "just_failed": 1, "ended_late": 9}.items():
        remember(local, "acme", request_id, days_ago=days_ago)
        Variables(local.state, "acme", request_id, "items").save({"seen": "1"})
    publish(local, "acme", "old")
    backdate(local.results.root, 8)
    publish(local, "acme", "ended_late")
    Storage(local).purge(dry_run=True)
    assert len(local.requests.started()) == 4
    assert Storage(local).purge() == 3
    assert sorted(local.requests.started()) == [("acme", "ended_late"), ("acme", "just_failed")]
    with local.state.transaction() as connection:
        assert sorted(connection.scalars(sa.select(transient.c.request_id))) == ["ended_late", "just_failed"]


def test_scratch_files_age_out_unless_a_run_may_own_them(local):
    long_tenant, long_request = "t" * 128, "r" * 128
    cut_short = f"{long_tenant}.{long_request}"[:240] + "x"
    for name, days in {"acme.r1.x": 8, "acme.r10.x": 8, "acme.r2.x": 6, "spill": 8, cut_short: 8}.items():
        leave_scratch(local, name, days)
    running = [claim_name("acme", "r1"), claim_name(long_tenant, long_request)]
    for name in running:
        local.leases.acquire(name, "run")
    assert Storage(local).purge(dry_run=True) == Storage(local).purge() == 1
    for name in running:
        local.leases.release(name, "run")
    assert Storage(local).purge() == 3
    assert [path.name for path in local.scratch.iterdir()] == ["acme.r2.x"]


@pytest.mark.parametrize("ids", [("acme", "r1"), ("t" * 128, "r" * 128)], ids=["short", "longest"])
def test_a_requests_scratch_folders_are_found_by_its_ids(local, ids):
    files = local.artifacts.files
    with files.scratch_folder(*ids) as own, files.scratch_folder("acme", "r10"):
        assert list(scratch_folders_of(local.scratch, *ids)) == [own]


def test_abandoned_temporary_files_age_out(local):
    for request_id, days in {"old": 8, "new": 6, "running": 8}.items():
        (folder := local.results.root / "acme" / request_id).mkdir(parents=True)
        (folder / "sales.parquet.unfinished-0a1b2c3d").write_bytes(b"x")
        backdate(folder, days)
    local.leases.acquire(claim_name("acme", "running"), "run")
    assert Storage(local).purge(dry_run=True) == Storage(local).purge() == 1
    assert sorted(path.name for path in (local.results.root / "acme").iterdir()) == ["new", "running"]


def test_abandoned_uploads_age_out(tmp_path, minio):
    bucket = minio.new_bucket()
    workspace = open_workspace(tmp_path, {**bucket, **AT_ONCE}, tenants={"acme": None, "globex": {"max_age_days": 1}})
    kept = [f"nl2sql/results/{key}" for key in ("acme/running/a.parquet", "globex/r1/a.parquet", "notes.bin")]
    for key in (*kept, "nl2sql/results/acme/r1/a.parquet"):
        minio.client.create_multipart_upload(Bucket=bucket["bucket"], Key=key)
    workspace.leases.acquire(claim_name("acme", "running"), "run")
    assert Storage(workspace).purge() == 1
    assert sorted(minio.uploads(bucket["bucket"])) == kept


def test_an_export_during_a_purge_completes_or_fails_loudly(listable_project):
    workspace = listable_project(AT_ONCE)
    publish(workspace, rows={"n": range(200_000)})
    chunks = workspace.reader("acme").csv("r1", "top")
    exported = next(chunks) + next(chunks)
    assert Storage(workspace).purge() == 3
    if isinstance(workspace.results, LocalResultStore):
        assert (exported + b"".join(chunks)).count(b"\n") == 200_001
    else:
        with pytest.raises(StoreError, match="removed while it was being read"):
            list(chunks)


def test_four_methods_purge_file_by_file_but_not_under_a_run(tmp_path):
    store = FourMethodStore()
    workspace = open_workspace(tmp_path, given=store)
    publish(workspace)
    remember(workspace, "acme", "r1", days_ago=9)
    key = "acme/r1/result_top.parquet"
    store.files[key] = store.files[key][0], datetime.now(UTC) - timedelta(days=8)
    assert Storage(workspace).purge() == 0
    store.max_age_days = 7
    with pytest.raises(ConfigError, match="dry run of purge needs a store with list"):
        Storage(workspace).purge(dry_run=True)
    workspace.leases.acquire(claim_name("acme", "r1"), "run")
    assert Storage(workspace).purge() == 0
    workspace.leases.release(claim_name("acme", "r1"), "run")
    assert Storage(workspace).purge() == 1
    assert workspace.requests.started() == {}
    with pytest.raises(ResultNotFound):
        workspace.reader("acme").page("r1", "top")
