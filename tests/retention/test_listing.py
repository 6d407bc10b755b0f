import time
from datetime import UTC, datetime, timedelta

import pytest

from nl2sql_assets.errors import ConfigError, RequestRefused
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.retention.inventory import discard_request
from nl2sql_assets.storage.retention.listing import Listing
from nl2sql_assets.storage.state.requests import RequestRecord, claim_name
from tests.support.stores import FourMethodStore, backdate, open_workspace, publish, publish_many, stored_keys


def ids(summaries):
    return [summary.request_id for summary in summaries]


def test_only_the_tenants_published_requests_are_listed(listable_project):
    workspace = listable_project(tenants={"acme": {"max_age_days": 30}, "acme2": {"max_age_days": None}})
    manifest = publish(workspace, "acme", "r1")
    size = Storage(workspace).usage()["acme"].bytes
    publish(workspace, "acme", "failed", manifest=False)
    publish(workspace, "acme2", "r2")
    [found] = Listing(workspace, "acme").page()
    assert (found.request_id, found.plan, found.bytes, found.error) == ("r1", "revenue", size, None)
    assert found.created_at == manifest["created_at"]
    assert abs(found.expires_at - found.created_at - timedelta(days=30)) < timedelta(minutes=5)
    assert [(result.node_id, result.row_count) for result in found.results] == [("top", 3)]
    assert Listing(workspace, "acme2").page()[0].expires_at is None


def test_the_newest_come_first_and_only_their_manifests_are_read(tmp_path, monkeypatch):
    workspace = open_workspace(tmp_path)
    for request_id, days in {"a": 2, "b": 4, "c": 1, "d": 3}.items():
        publish(workspace, "acme", request_id)
        backdate(workspace.results.root / "acme" / request_id, days)
    assert ids(Listing(workspace, "acme").page()) == ["c", "a", "d", "b"]
    opened, real_open = [], workspace.results.open
    monkeypatch.setattr(workspace.results, "open", lambda key: opened.append(key) or real_open(key))
    assert ids(Listing(workspace, "acme").page(offset=1, limit=2)) == ["a", "d"]
    assert Listing(workspace, "acme").page(limit=0) == Listing(workspace, "acme").page(offset=4) == []
    assert opened == ["acme/a/manifest.json", "acme/d/manifest.json"]
    with pytest.raises(ConfigError, match="negative"):
        Listing(workspace, "acme").page(offset=-1)


def record(workspace, request_id, state, *, plan="revenue", hours_ago=0, tenant_id="acme"):
    at = time.time() - hours_ago * 3600
    fields = tenant_id, request_id, plan, None, "f", "year: 2025", ["run"], at
    workspace.requests.save(RequestRecord(*fields, state=state, created_at=at))


def test_a_listing_is_narrowed_by_state_plan_and_time(tmp_path):
    workspace = open_workspace(tmp_path)
    for hours_ago, state in enumerate(["queued", "running", "failed", "cancelled"], 1):
        record(workspace, state, state, plan="other" if state == "failed" else "revenue", hours_ago=hours_ago)
        workspace.leases.acquire(claim_name("acme", state), "run")
    record(workspace, "killed", "running", hours_ago=5)
    record(workspace, "purged", "published")
    record(workspace, "theirs", "failed", tenant_id="globex")
    record(workspace, "end_not_recorded", "running")
    created_at = publish(workspace, "acme", "end_not_recorded")["created_at"]

    def listed(**wanted):
        listing = Listing(workspace, "acme", **wanted)
        assert listing.total() == len(listing.page())
        assert listing.page(1, 2) == listing.page()[1:3]
        return ids(listing.page())

    assert listed(state="failed") == ["failed", "killed"]
    assert listed() == listed(since=created_at) == listed(plan="revenue") == ["end_not_recorded"]
    assert listed(state="any") == ["end_not_recorded", "queued", "running", "failed", "cancelled", "killed"]
    assert [listed(state=state) for state in ("queued", "running")] == [["queued"], ["running"]]
    assert listed(state="any", plan="other") == ["failed"]
    assert listed(state="any", since=datetime.now(UTC) - timedelta(hours=1.5)) == ["end_not_recorded", "queued"]
    assert listed(since=created_at + timedelta(microseconds=1)) == listed(state="any", plan="\x00") == []
    assert Listing(workspace, "acme", state="cancelled").page()[0].parameters == {"year": 2025}


def test_a_page_of_any_state_and_its_total_do_not_walk_a_large_store(tmp_path, monkeypatch):
    workspace = open_workspace(tmp_path)
    publish_many(workspace, "acme", 1000)
    record(workspace, "failed", "failed", hours_ago=-1)
    listing = Listing(workspace, "acme", state="any")
    assert listing.total() == 1001
    opened, real_open = [], workspace.results.open
    monkeypatch.setattr(workspace.results, "open", lambda key: opened.append(key) or real_open(key))
    monkeypatch.setattr(workspace.results, "list", lambda prefix: pytest.fail("The store was walked."))
    assert (ids(listing.page(0, 2)), ids(listing.page(501, 1)), listing.total()) == (["failed", "r999"], ["r499"], 1001)
    assert len(opened) == 2


def test_a_damaged_manifest_hides_no_other(listable_project):
    workspace = listable_project()
    for request_id in ("r1", "r2"):
        publish(workspace, "acme", request_id)
    workspace.results.write("acme/r2/manifest.json", [b'{"request_id": "r'])
    errors = {summary.request_id: summary.error for summary in Listing(workspace, "acme").page()}
    assert errors["r1"] is None
    assert "acme/r2/manifest.json is damaged" in errors["r2"]


@pytest.mark.parametrize("template", ["<tenant_id>/<request_id>.parquet", "<tenant_id>/<subgraph_name>/<request_id>/x"])
def test_starting_afresh_discards_that_unpublished_request_alone(listable_project, template):
    workspace = listable_project(results={"path_template": template})
    publish(workspace, "acme", "r-1")
    publish(workspace, "globex", "r", manifest=False)
    others = stored_keys(workspace)
    publish(workspace, "acme", "r", manifest=False)
    discard_request(workspace, "acme", "r")
    with pytest.raises(RequestRefused, match="is published"):
        discard_request(workspace, "acme", "r-1")
    assert stored_keys(workspace) == others


def test_a_store_that_cannot_list_says_what_it_lacks(tmp_path):
    workspace = open_workspace(tmp_path, given=FourMethodStore())
    publish(workspace, manifest=False)
    discard_request(workspace, "acme", "r1")
    storage = Storage(workspace)
    for call in (Listing(workspace, "acme").page, storage.usage, lambda: storage.erase("acme")):
        with pytest.raises(ConfigError, match=r"list\(prefix\) and delete\(key\). Add them to FourMethodStore"):
            call()
    assert len(stored_keys(workspace)) == 2
