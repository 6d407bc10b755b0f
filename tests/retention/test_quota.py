import pytest

from nl2sql_assets.errors import QuotaExceeded
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.retention.quota import Usage, check_quota
from tests.support.stores import publish, read_all, stored_keys


def bytes_of(workspace, tenant_id):
    keys = [key for key in stored_keys(workspace) if key.startswith(f"{tenant_id}/")]
    return sum(len(read_all(workspace.results, key)) for key in keys)


def test_usage_covers_failed_requests_idle_tenants_and_former_ones(listable_project):
    workspace = listable_project(tenants={"acme": None, "globex": {"max_bytes": 5}})
    publish(workspace, "acme", "r1")
    publish(workspace, "acme", "r2", manifest=False)
    publish(workspace, "former")
    assert Storage(workspace).usage() == {
        "acme": Usage(requests=1, files=5, bytes=bytes_of(workspace, "acme")),
        "former": Usage(requests=1, files=3, bytes=bytes_of(workspace, "former")),
        "globex": Usage(max_bytes=5),
    }


def test_a_tenant_at_its_quota_is_told_its_usage_and_the_remedy(listable_project):
    workspace = listable_project()
    publish(workspace, "acme")
    publish(workspace, "acme2")
    used = bytes_of(workspace, "acme")
    check_quota(workspace, "acme")
    check_quota(listable_project(tenants={"acme": {"max_bytes": used + 1}}), "acme")
    with pytest.raises(QuotaExceeded, match=rf"stores {used} bytes.*tenants.acme.max_bytes.*storage purge"):
        check_quota(listable_project(tenants={"acme": {"max_bytes": used}}), "acme")
    with pytest.raises(QuotaExceeded):
        check_quota(listable_project(tenants={"globex": {"max_bytes": 0}}), "globex")
