"""The requests, state and Dagster history that 42f8b71 stored."""

import dagster as dg
import pytest

from nl2sql_assets import Engine
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project
from tests.release.surface import command_output

ROWS = [[1, "19.99", "2024-03-01", "Jazz"], [2, "0.49", "2025-02-03", "Forró"], [1, None, "2025-06-30", "Jazz"]]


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


def test_its_history_stays_whole_beside_new_runs(project):
    before = history(project)
    assert sorted(status for status, _ in before.values()) == ["FAILURE", "STARTED", "SUCCESS", "SUCCESS"]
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
