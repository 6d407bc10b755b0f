import pytest

from nl2sql_assets.errors import ConfigError, RequestRefused
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.state.requests import claim_name
from nl2sql_assets.storage.state.variables import Variables
from tests.support.stores import open_workspace, publish, remember, stored_keys


@pytest.mark.parametrize("folder", ["", "lake/"])
def test_erase_takes_all_of_one_tenant_and_nothing_of_another(listable_project, folder):
    template = f"{folder}<tenant_id>/runs/<request_id>/<sub_query_id>.parquet"
    workspace = listable_project({"max_age_days": None}, tenants={"acme2": None}, results={"path_template": template})
    for tenant_id in ("acme", "acme2"):
        publish(workspace, tenant_id, "r1")
        publish(workspace, tenant_id, "failed", manifest=False)
        workspace.results.write(f"{folder}{tenant_id}/r0/under_an_earlier_template.parquet", [b"x"])
        remember(workspace, tenant_id, "r1")
        Variables(workspace.state, tenant_id, "only_here", "items").save({"rows": f"rows of {tenant_id}." * 2000})
        (workspace.scratch / f"{tenant_id}.failed.x").mkdir()
        (workspace.scratch / f"{tenant_id}.failed.x" / "head.parquet").write_bytes(b"x")
    others = [key for key in stored_keys(workspace) if "acme2" in key]
    assert Storage(workspace).erase("acme") == 7
    assert stored_keys(workspace) == others
    assert [path.name for path in workspace.scratch.iterdir()] == ["acme2.failed.x"]
    assert list(workspace.requests.started()) == [("acme2", "r1")]
    state = b"".join(path.read_bytes() for path in workspace.project.storage_path.glob("state.db*"))
    assert b"rows of acme2." in state
    assert b"rows of acme." not in state
    assert Storage(workspace).erase("acme") == 0


def test_erase_aborts_the_tenants_uploads_and_clears_a_shared_state_database(tmp_path, minio, postgres):
    bucket = minio.new_bucket()
    workspace = open_workspace(tmp_path, bucket, storage={"state_url": postgres.url})
    for tenant_id in ("acme", "acme2"):
        minio.client.create_multipart_upload(Bucket=bucket["bucket"], Key=f"nl2sql/results/{tenant_id}/r1/a.parquet")
        remember(workspace, tenant_id, "r1")
    assert Storage(workspace).erase("acme") == 1
    assert minio.uploads(bucket["bucket"]) == ["nl2sql/results/acme2/r1/a.parquet"]
    assert postgres.run("SELECT tenant_id FROM requests") == [("acme2",)]


def test_erase_is_refused_while_a_request_of_the_tenant_runs(tmp_path):
    workspace = open_workspace(tmp_path)
    publish(workspace, "acme")
    publish(workspace, "globex")
    workspace.leases.acquire(claim_name("acme", "no_file_yet"), "run")
    with pytest.raises(RequestRefused, match="'no_file_yet' is running"):
        Storage(workspace).erase("acme")
    assert Storage(workspace).erase("globex") == 3
    assert [path.name for path in workspace.results.root.iterdir()] == ["acme"]
    assert len(stored_keys(workspace)) == 3


@pytest.mark.parametrize("tenant_id", ["", "..", "acme/r1", "a*", None])
def test_a_wrong_tenant_id_erases_nothing(tmp_path, tenant_id):
    workspace = open_workspace(tmp_path)
    publish(workspace)
    with pytest.raises(ConfigError, match="not a valid tenant id"):
        Storage(workspace).erase(tenant_id)
    assert len(stored_keys(workspace)) == 3
