"""Stores and retention under real Dagster runs."""

import signal
import subprocess
import sys

import pytest

from nl2sql_assets import Engine, ResultNotFound
from nl2sql_assets.errors import QuotaExceeded
from tests.support.stores import stored_keys

pytestmark = pytest.mark.slow

PLANS = {
    "plan": {
        "sub_queries": {
            "sales": {"datasource": "shop", "sql": "SELECT n FROM sales"},
            "all_sales": {"datasource": "shop", "sql": "SELECT n FROM sales"},
        },
        "combine": {"total": {"sql": "SELECT sum(n) AS n FROM sales"}},
    }
}
DIES_BEFORE_THE_MANIFEST = """
import os, signal, sys
from nl2sql_assets import ArtifactStore, Engine
ArtifactStore.write_manifest = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
Engine.load(sys.argv[1]).run("plan", tenant="acme", request_id="r1")
"""


@pytest.fixture
def shop(sqlite):
    sqlite.run("CREATE TABLE sales AS SELECT 1 AS n UNION ALL SELECT 2")
    return {"plans": PLANS, "datasources": {"shop": {"url": sqlite.url}}}


def rows_of(outcome):
    return {node_id: page.rows for node_id, page in outcome.terminal_results.items()}


def test_a_plan_runs_on_each_kind_of_store(any_project, shop):
    workspace = any_project(**shop)
    engine = Engine.load(workspace.project.folder, results=workspace.given_store)
    assert rows_of(engine.run("plan", tenant="acme", request_id="r1")) == {"all_sales": [[1], [2]], "total": [[3]]}
    assert len(stored_keys(workspace)) == 5


def test_killed_between_result_and_manifest_is_not_found_until_resumed(listable_project, shop, sqlite):
    workspace = listable_project(**shop)
    killed = subprocess.run([sys.executable, "-c", DIES_BEFORE_THE_MANIFEST, workspace.project.folder], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert "acme/r1/result_total.parquet" in stored_keys(workspace)
    engine = Engine.load(workspace.project.folder)
    with pytest.raises(ResultNotFound):
        engine.results("acme").page("r1", "total")
    sqlite.run("DROP TABLE sales")
    assert rows_of(engine.resume("r1", tenant="acme")) == {"all_sales": [[1], [2]], "total": [[3]]}


@pytest.mark.parametrize("listable_project", ["local"], indirect=True)
def test_a_tenant_over_its_quota_runs_again_once_it_has_room(listable_project, shop):
    workspace = listable_project(**shop, tenants={"acme": {"max_bytes": 1, "max_age_days": 0}})
    engine = Engine.load(workspace.project.folder)
    engine.run("plan", tenant="acme", request_id="r1")
    with pytest.raises(QuotaExceeded):
        engine.run("plan", tenant="acme", request_id="r2")
    assert engine.storage.purge() == 5
    assert engine.run("plan", tenant="acme", request_id="r1").request_id == "r1"
