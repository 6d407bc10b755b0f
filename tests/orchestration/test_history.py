"""Dagster's history is bounded: by storage.history_days, and by erase."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest

from nl2sql_assets import Engine, build_definitions, tenant_partitions
from nl2sql_assets.orchestration.defs.metadata import purge_metadata
from nl2sql_assets.orchestration.embedded.asset_status import move_links
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.orchestration.versions import is_tested
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.retention.purge import PurgeReport
from tests.support.projects import cli

pytestmark = pytest.mark.slow


@dg.op
def theirs():
    pass


@dg.job(name="p")
def namesake():
    theirs()


def run_ids(folder):
    with open_instance(Project(folder)) as instance:
        return {run.run_id for run in instance.get_runs()}


def run_of_other_definitions(folder):
    with open_instance(Project(folder)) as instance:
        tags = {"dagster/partition": "acme", "nl2sql/request_id": "r"}
        return namesake.execute_in_process(instance=instance, tags=tags).run_id


@pytest.mark.parametrize("shared_storage", [False, True])
def test_purge_deletes_our_old_runs_and_no_others(request, shop, shared_storage):
    execution = {"instance_url": request.getfixturevalue("postgres").url} if shared_storage else {}
    shop.write(execution=execution)
    ours = {shop.engine.run(plan, tenant="acme", request_id=str(n)).run_id for n, plan in enumerate(["p", shop.plan])}
    other = run_of_other_definitions(shop.folder)
    for days, dry_run in ((None, False), (1, False), (0, True)):
        shop.write(execution=execution, storage={"history_days": days})
        shop.engine.storage.purge(dry_run=dry_run)
        assert run_ids(shop.folder) == {*ours, other}
    shop.engine.storage.purge()
    assert run_ids(shop.folder) == {other}
    assert shop.read("0") == shop.rows
    with open_instance(Project(shop.folder)) as instance:
        check = dg.AssetCheckKey(dg.AssetKey(["p", "result"]), "no_warnings")
        if is_tested():
            assert instance.event_log_storage.get_asset_check_execution_history(check, 10) == []
        assert [instance.all_logs(run_id) for run_id in ours] == [[], []]


def test_the_purge_job_deletes_old_runs_and_spares_its_own(shop):
    shop.write(storage={"history_days": 0})
    shop.engine.run("p", tenant="acme")
    job = build_definitions(shop.folder).resolve_job_def("purge")
    with open_instance(Project(shop.folder)) as instance:
        job.execute_in_process(instance=instance)
        last = job.execute_in_process(instance=instance).run_id
    assert run_ids(shop.folder) == {last}


def test_erase_deletes_the_tenants_runs_and_leaves_no_trace_of_their_parameters(shop):
    kept = {shop.engine.run("p", tenant="globex").run_id, run_of_other_definitions(shop.folder)}
    shop.engine.run("p", tenant="acme", parameters={"least": -918273645})
    assert cli(shop.folder, "storage", "erase", "--tenant", "acme", "--yes").returncode == 0
    assert run_ids(shop.folder) == kept
    files = [path for path in (shop.folder / ".nl2sql").rglob("*") if path.is_file()]
    assert [path.name for path in files if b"-918273645" in path.read_bytes()] == []
    with closing(sqlite3.connect(shop.folder / ".nl2sql" / "state.db")) as state:
        assert state.execute("SELECT DISTINCT tenant_id FROM nodes").fetchall() == [("globex",)]


def test_runs_with_a_database_of_their_own_are_deleted_with_it(tmp_path):
    project = shutil.copytree(Path(__file__).parents[1] / "data" / "format_1_with_history", tmp_path / "project")
    databases = project / "stored/dagster/history/runs"
    Engine.load(project).storage.erase("globex")
    left = run_ids(project)
    assert len(left) == 2
    assert {path.stem for path in databases.glob("*.db") if not path.is_symlink()} == {"index", *left}


def materialized(instance):
    key = dg.AssetKey(["p", "result"])
    latest = instance.get_latest_materialization_event(key)
    states = instance.get_status_by_partition(key, ["acme", "globex"], tenant_partitions) or {}
    checks = instance.event_log_storage.get_asset_check_execution_history(dg.AssetCheckKey(key, "no_warnings"), 10)
    return [tenant for tenant, state in states.items() if state], latest and latest.run_id, len(checks)


@pytest.mark.parametrize("shared_storage", [False, True])
@pytest.mark.embedded
def test_a_purged_or_erased_partition_is_missing_and_the_purged_run_stays(request, shop, shared_storage):
    execution = {"instance_url": request.getfixturevalue("postgres").url} if shared_storage else {}
    shop.write(tenants={"acme": {"max_age_days": 0}, "globex": None}, execution=execution)
    with shop.engine as engine, open_instance(Project(shop.folder)) as instance:
        kept = engine.run("p", tenant="globex")
        purged = engine.run("p", tenant="acme", request_id="june")
        events = instance.all_logs(purged.run_id)
        assert materialized(instance) == (["acme", "globex"], purged.run_id, 2)
        size = engine.storage.usage()["acme"].bytes
        result = build_definitions(shop.folder).resolve_job_def("purge").execute_in_process(instance=instance)
        assert materialized(instance) == (["globex"], kept.run_id, 1)
        assert instance.all_logs(purged.run_id) == events
        [said] = [event.step_output_data.metadata for event in result.all_events if event.is_successful_output]
        assert (said["files"].value, said["bytes"].value) == (4, size)
        assert f"| `acme` | `june` | {size:,} |" in said["by request"].value
        engine.storage.erase("globex")
        assert materialized(instance) == ([], None, 0)


def test_a_large_purge_still_fits_in_an_event():
    report = PurgeReport(1, {("t" * 120 + str(n), "r" * 128): n for n in range(5000)})
    assert len(dg.serialize_value(dg.AssetMaterialization("size", metadata=purge_metadata(report)))) < 7000


@pytest.mark.embedded
def test_earlier_links_follow_the_viewer_to_another_port(shop):
    shop.engine.run("p", tenant="acme", request_id="r")
    key = dg.AssetKey(["p", "result"])
    with open_instance(Project(shop.folder)) as instance:
        move_links(instance, "http://127.0.0.1:8000", "http://127.0.0.1:9000")
        shown = [
            instance.get_latest_materialization_event(key).asset_materialization,
            instance.fetch_materializations(key, 1).records[0].asset_materialization,
        ]
    assert {each.metadata["viewer"].value for each in shown} == {"http://127.0.0.1:9000/requests/r/named?tenant=acme"}
