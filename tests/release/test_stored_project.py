"""The requests, state and Dagster history that each release stored."""

import sqlite3
from collections import Counter
from contextlib import closing

import dagster as dg
import pytest

from nl2sql_assets import Engine
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project
from tests.release.surface import command_output
from tests.support.service import serving

ROWS = [[1, "19.99", "2024-03-01", "Jazz"], [2, "0.49", "2025-02-03", "Forró"], [1, None, "2025-06-30", "Jazz"]]
RUNS = {"0.1.0": {"FAILURE": 1, "STARTED": 1, "SUCCESS": 2}, "0.2.0": {"FAILURE": 2, "STARTED": 1, "SUCCESS": 4}}


def history(project):
    with open_instance(Project(project)) as instance:
        runs = instance.get_runs()
        return {run.run_id: (run.status.value, instance.all_logs(run.run_id)) for run in runs}


def test_its_published_request_is_listed(project):
    [listed] = command_output(project, "results list --tenant acme --json")
    assert (listed["request_id"], listed["plan"], listed["expires_at"]) == ("published", "revenue", None)
    assert listed["bytes"] == sum(file.stat().st_size for file in (project / "stored/results/acme/published").iterdir())


@pytest.mark.parametrize(("request_id", "tenant", "rows"), [("failed", "acme", ROWS[1:]), ("killed", "globex", ROWS)])
def test_its_unfinished_requests_resume(project, request_id, tenant, rows):
    assert Engine.load(project).resume(request_id, tenant=tenant).terminal_results["named"].rows == rows


@pytest.mark.parametrize("release", ["0.2.0"])
def test_its_failed_sql_combine_resumes(project):
    rows = Engine.load(project).resume("failed_totals", tenant="acme").terminal_results["by_genre"].rows
    assert rows == [["Forró", "0.49"], ["Jazz", "19.99"]]


@pytest.mark.parametrize("release", ["0.2.0"])
def test_its_watermark_holds(project):
    with closing(sqlite3.connect(project / "shop.db")) as shop:
        shop.executescript("INSERT INTO sales VALUES (7, 'globex', 1, 5, '2025-07-01')")
    Engine.load(project).run("load", tenant="globex")
    with closing(sqlite3.connect(project / "warehouse.db")) as warehouse:
        assert warehouse.execute("SELECT id FROM sales ORDER BY id").fetchall() == [(4,), (5,), (6,), (7,)]


def test_its_results_are_served_whatever_the_rules_are_now(project):
    config = project / "nl2sql.yaml"
    config.write_text(config.read_text().replace("hide: [tenant]", "hide: [tenant, amount]").replace("shop:", "old:"))
    with serving(project) as client:
        assert client.get("/api/v1/query/published/results/named?tenant=acme").json()["rows"] == ROWS


@pytest.mark.embedded
def test_its_history_stays_whole_beside_new_runs(project, release):
    before = history(project)
    assert Counter(status for status, _ in before.values()) == RUNS[release]
    outcome = Engine.load(project).run("revenue", tenant="acme")
    after = history(project)
    for run_id, (status, events) in before.items():
        assert len(events) > 10
        assert after[run_id][1][: len(events)] == events
        # The killed run is closed.
        assert after[run_id][0] == status.replace("STARTED", "FAILURE")
    with open_instance(Project(project)) as instance:
        records = instance.fetch_materializations(dg.AssetKey(["revenue", "result"]), limit=10).records
    assert [record.asset_materialization.metadata["request_id"].value for record in records] == [
        outcome.request_id,
        "published",
    ]
