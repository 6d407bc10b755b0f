import random
import shutil
import time
from types import SimpleNamespace

import pytest

from nl2sql_assets.errors import QuotaExceeded
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.retention import index
from nl2sql_assets.storage.retention.index import note_request
from nl2sql_assets.storage.retention.inventory import Inventory
from nl2sql_assets.storage.retention.listing import Listing
from nl2sql_assets.storage.retention.quota import check_quota
from nl2sql_assets.storage.state.requests import ArtifactRecord
from nl2sql_assets.storage.state.store_index import StoreIndex
from tests.support.stores import FourMethodStore, backdate, open_workspace, publish, publish_many

MANY = index.FEW_REQUESTS + 10
ROOMY = {"acme": {"max_bytes": 10**9}}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The index's time stands still until a test moves it."""
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr(index, "time", clock)
    return clock


@pytest.fixture(params=["sqlite", "postgres"])
def storage(request):
    return {"state_url": request.getfixturevalue("postgres").url} if request.param == "postgres" else {}


def surveyed(folder, **config):
    workspace = open_workspace(folder, **{"tenants": ROOMY, **config})
    publish_many(workspace, "acme", MANY)
    check_quota(workspace, "acme")
    return workspace


def watch_listings(workspace):
    prefixes, real_list = [], workspace.results.list
    workspace.results.list = lambda prefix: prefixes.append(prefix) or real_list(prefix)
    return prefixes


def newest(workspace):
    return Listing(workspace, "acme").page(limit=1)[0].request_id


def indexed_and_stored(workspace):
    total, stored = StoreIndex(workspace.state).total("acme"), Inventory(workspace, "Testing").requests("acme")
    return (total.requests, total.bytes), (len(stored), sum(request.bytes for request in stored))


def test_pages_and_quota_checks_walk_nothing_and_agree_with_the_store(tmp_path, storage):
    workspace = surveyed(tmp_path, storage=storage)
    everything = Listing(workspace, "acme").page()
    listings = watch_listings(workspace)
    pages = [Listing(workspace, "acme").page(offset=offset, limit=25) for offset in range(0, MANY + 25, 25)]
    assert [summary for page in pages for summary in page] == everything
    assert len(everything) == MANY
    assert Listing(workspace, "acme").page(offset=10**30, limit=5) == Listing(workspace, "acme").page(limit=0) == []
    check_quota(workspace, "acme")
    assert listings == []


@pytest.mark.parametrize("middle", ["<request_id>", "<subgraph_name>/<request_id>"])
def test_an_ended_run_is_indexed_from_its_own_files(tmp_path, middle):
    workspace = surveyed(tmp_path, results={"path_template": f"<tenant_id>/{middle}/<sub_query_id>.parquet"})
    publish(workspace, "acme", "new")
    [reference] = publish(workspace, "acme", "failed", manifest=False)["sub_queries"]
    workspace.results.delete(workspace.artifacts.template.result_key("acme", "failed", "top"))
    stored = {"artifact": {"uri": reference["uri"]}}
    workspace.requests.save_artifact(ArtifactRecord("acme", "failed", "sales", None, "f", 0, stored))
    listings = watch_listings(workspace)
    for request_id in ("new", "failed", "new", "left_no_file"):
        note_request(workspace, "acme", request_id)
    assert newest(workspace) == "new"
    assert "acme/" not in listings
    indexed, stored = indexed_and_stored(workspace)
    assert indexed == stored


def test_what_others_write_shows_once_a_survey_is_due(tmp_path, clock):
    workspace = surveyed(tmp_path)
    publish(workspace, "acme", "theirs")
    assert newest(workspace) != "theirs"
    clock.now += (MANY + 1) * index.TRUSTED_SECONDS_PER_REQUEST
    assert newest(workspace) == "theirs"


@pytest.mark.parametrize("walk", [Storage.usage, Storage.purge])
def test_usage_and_purge_correct_the_index(tmp_path, walk):
    workspace = surveyed(tmp_path)
    publish(workspace, "acme", "theirs")
    walk(Storage(workspace))
    assert newest(workspace) == "theirs"


def test_a_tenant_with_few_requests_is_always_walked(tmp_path):
    workspace = open_workspace(tmp_path)
    for request_id in ("r1", "r2", "r3"):
        publish(workspace, "acme", request_id)
        assert newest(workspace) == request_id


def test_a_request_deleted_by_hand_is_neither_listed_nor_held_against_the_quota(tmp_path):
    workspace = surveyed(tmp_path)
    gone, *others = Listing(workspace, "acme").page(limit=3)
    full = open_workspace(tmp_path, tenants={"acme": {"max_bytes": Storage(workspace).usage()["acme"].bytes}})
    with pytest.raises(QuotaExceeded):
        check_quota(full, "acme")
    shutil.rmtree(workspace.results.root / "acme" / gone.request_id)
    assert Listing(workspace, "acme").page(limit=2) == others
    check_quota(full, "acme")


def test_a_survey_does_not_undo_a_run_that_ends_during_it(tmp_path):
    def list_then_end_a_run(prefix):
        del workspace.results.list
        files = list(workspace.results.list(prefix))
        publish(workspace, "acme", "meanwhile")
        note_request(workspace, "acme", "meanwhile")
        return files

    workspace = surveyed(tmp_path)
    publish(workspace, "acme", "meanwhile", manifest=False)
    workspace.results.list = list_then_end_a_run
    Storage(workspace).usage()
    assert newest(workspace) == "meanwhile"


def test_the_total_stays_the_sum_of_what_is_stored(tmp_path, storage):
    workspace, chance = open_workspace(tmp_path, storage=storage), random.Random(0)
    for _ in range(25):
        request_id = f"r{chance.randrange(5)}"
        publish(workspace, "acme", request_id, {"n": range(chance.randrange(1, 99))}, manifest=chance.random() < 0.7)
        note_request(workspace, "acme", request_id)
        if chance.random() < 0.3:
            backdate(workspace.results.root / "acme" / request_id, 99)
            assert Storage(workspace).purge()
        indexed, stored = indexed_and_stored(workspace)
        assert indexed == stored
    Storage(workspace).erase("acme")
    assert StoreIndex(workspace.state).total("acme") is None
    assert StoreIndex(workspace.state).entries(None) == {}


@pytest.mark.parametrize("state_url", ["sqlite:///nl2sql.yaml/state.db", "${env:NOT_SET_HERE}"])
def test_listing_needs_no_state_database(tmp_path, state_url):
    workspace = surveyed(tmp_path, storage={"state_url": state_url})
    publish(workspace, "acme", "new")
    note_request(workspace, "acme", "new")
    assert newest(workspace) == "new"


def test_a_store_that_cannot_list_is_not_indexed(tmp_path):
    workspace = open_workspace(tmp_path, given=FourMethodStore())
    publish(workspace)
    note_request(workspace, "acme", "r1")
    assert StoreIndex(workspace.state).total("acme") is None
