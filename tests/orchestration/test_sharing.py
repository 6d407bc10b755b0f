"""Projects in a deployment of the user's own, and beside each other."""

import json

import dagster as dg
import pytest

from nl2sql_assets import Engine, RunFailed, build_definitions
from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration import versions
from nl2sql_assets.orchestration.defs.history import RunHistory
from nl2sql_assets.orchestration.defs.names import Names
from nl2sql_assets.orchestration.defs.run_config import request_config
from nl2sql_assets.orchestration.events import events_of
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.workspace import Workspace
from tests.orchestration.conftest import Shop
from tests.support.projects import write_project

pytestmark = pytest.mark.slow
RESULT = dg.AssetKey(["p", "result"])


@pytest.fixture
def instance(tmp_path):
    (tmp_path / "theirs").mkdir()
    with dg.DagsterInstance.local_temp(str(tmp_path / "theirs"), {"telemetry": {"enabled": False}}) as opened:
        yield opened


@pytest.fixture
def other(shop, tmp_path):
    other = Shop.__new__(Shop)
    other.folder, other.database = tmp_path / "other", shop.database
    return other


def tick(definitions, instance, name="nl2sql_tenants", cursor=None):
    context = dg.build_sensor_context(instance, cursor=cursor)
    definitions.resolve_sensor_def(name)(context)
    return context.cursor


def run(definitions, instance, job="p", tenant="acme", **options):
    return definitions.resolve_job_def(job).execute_in_process(instance=instance, partition_key=tenant, **options)


def test_projects_with_no_names_keep_each_others_tenants_and_runs(shop, other, instance):
    shop.write(storage={"history_days": 0})
    other.write(tenants={"initech": None})
    first, second = build_definitions(shop.folder), build_definitions(other.folder)
    for definitions in (first, second, first):
        tick(definitions, instance)
    assert sorted(instance.get_dynamic_partitions("nl2sql_tenants")) == ["acme", "globex", "initech"]
    run(first, instance)
    kept = run(second, instance, tenant="initech").run_id
    purge = first.resolve_job_def("purge").execute_in_process(instance=instance).run_id
    assert {each.run_id for each in instance.get_runs()} == {kept, purge}


def test_projects_with_names_fit_in_one_code_location(shop, other, instance):
    shop.write(name="eu")
    other.write(name="us", numbers={"sql": "SELECT 3 AS n"})
    definitions = dg.Definitions.merge(build_definitions(shop.folder), build_definitions(other.folder))
    dg.Definitions.validate_loadable(definitions)
    for name in ("eu", "us"):
        tick(definitions, instance, f"{name}__nl2sql_tenants")
    assert shop.read(run(definitions, instance, "eu__p").run_id) == shop.rows
    assert other.read(run(definitions, instance, "us__p").run_id) == [[3, "three"]]
    adhoc = run(definitions, instance, "us__adhoc", run_config=request_config("us", plan=json.dumps(shop.plan)))
    assert other.read(adhoc.run_id) == shop.rows
    assert {key.path[0] for key in instance.get_asset_keys()} == {"eu", "us"}
    assert [shop.read(shop.engine.run(plan, tenant="acme").request_id) for plan in ("p", shop.plan)] == [shop.rows] * 2


@pytest.mark.parametrize("name", ["a__b", "a_", "9", "a b"])
def test_a_name_that_could_meet_another_is_refused(shop, name):
    shop.write(name=name)
    with pytest.raises(ConfigError, match="single underscores"):
        Project(shop.folder)


def test_each_project_uses_its_own_adapter(tmp_path):
    engines = {}
    plan = {"sub_queries": {"out": {"datasource": "own", "sql": "SELECT 1"}}}
    for name in ("first", "second", "without"):
        write_project(tmp_path / name, {"p": plan}, datasources={"own": {"adapter": "twin_adapters:Rows"}})
        if name != "without":
            (tmp_path / name / "twin_helpers.py").write_text(f"NAME = {name!r}")
            (tmp_path / name / "twin_adapters.py").write_text(
                "import pyarrow, twin_helpers\n"
                "class Rows:\n"
                "    def execute(self, sql, parameters): return pyarrow.table({'of': [twin_helpers.NAME]})"
            )
        engines[name] = Engine.load(tmp_path / name)
    for name in ("first", "second", "first"):
        outcome = engines[name].run("p", tenant="acme")
        assert engines[name].results("acme").page(outcome.request_id, "out").rows == [[name]]
    with pytest.raises((ConfigError, RunFailed), match="Cannot import the adapter"):
        engines["without"].run("p", tenant="acme")


def test_a_request_is_running_between_its_steps_until_its_run_ends(shop, instance):
    shop.write(execution={"executor": "multiprocess"})
    Names(None).register_tenants(instance, ["acme"])
    definitions = build_definitions(shop.folder)
    job, tags = definitions.resolve_job_def("p"), {"dagster/partition": "acme", "nl2sql/request_id": "r"}
    started = instance.create_run_for_job(job, tags=tags, status=dg.DagsterRunStatus.STARTED)
    # One step, as a process of Dagster's multiprocess executor runs it.
    from dagster._core.definitions.job_base import InMemoryJob
    from dagster._core.execution.api import create_execution_plan, execute_plan

    plan = create_execution_plan(job, step_keys_to_execute=["p__names"], tags=tags)
    assert any(event.is_step_success for event in execute_plan(plan, InMemoryJob(job), instance, started))
    tick(definitions, instance)
    assert shop.engine.status("r", tenant="acme").state == "running"
    instance.report_run_canceled(started)
    tick(definitions, instance)
    assert shop.engine.status("r", tenant="acme").state == "failed"


@pytest.mark.embedded
def test_the_sensor_learns_of_a_purge_by_another_process(shop, instance):
    shop.write(tenants={"acme": {"max_age_days": 0}, "globex": None})
    definitions = build_definitions(shop.folder)
    tick(definitions, instance)
    for tenant in ("acme", "globex"):
        run(definitions, instance, tenant=tenant)
    cursor = tick(definitions, instance)
    assert instance.get_materialized_partitions(RESULT) == {"acme", "globex"}
    shop.engine.storage.purge()
    tick(definitions, instance, cursor=cursor)
    assert instance.get_materialized_partitions(RESULT) == {"globex"}


def test_a_storage_that_is_not_sql_is_asked_to_wipe_the_purged_partitions(shop, instance, monkeypatch):
    shop.write(storage={"results": {"max_age_days": 0}, "history_days": None})
    definitions = build_definitions(shop.folder)
    tick(definitions, instance)
    for tenant in ("acme", "globex"):
        run(definitions, instance, tenant=tenant)
    storage, wiped = instance.event_log_storage, []

    class NotSql:
        def __getattr__(self, name):
            if name.startswith(("index_", "run_connection")):
                raise AttributeError(name)
            return getattr(storage, name)

        def wipe_asset_partitions(self, key, partitions):
            wiped.extend((key.path[-1], each) for each in partitions)

    monkeypatch.setattr(instance, "_event_storage", NotSql())
    assert definitions.resolve_job_def("purge").execute_in_process(instance=instance).success
    assert sorted(wiped) == [(node, each) for node in ("names", "numbers", "result") for each in ("acme", "globex")]
    assert RunHistory(Workspace(Project(shop.folder)), instance).erase("acme") == 1


def test_a_backfill_skips_the_tenants_that_a_plan_is_not_for(shop, instance):
    shop.write(plan={"tenants": ["globex"]})
    definitions = build_definitions(shop.folder)
    tick(definitions, instance)
    result = run(definitions, instance, tags={"dagster/backfill": "b"})
    assert all(
        "Skipped" in each.materialization.metadata["note"].value for each in result.get_asset_materialization_events()
    )
    assert shop.engine.storage.usage()["acme"].bytes == 0


@pytest.mark.embedded
def test_a_home_opens_whole_with_and_without_the_fast_path(shop, monkeypatch):
    run_ids = []
    for installed in (versions._INSTALLED, "1.99.0", versions._INSTALLED):
        monkeypatch.setattr(versions, "_INSTALLED", installed)
        with shop.engine as engine:
            run_ids.append(engine.run("p", tenant="acme").run_id)
        with open_instance(Project(shop.folder)) as opened:
            assert (type(opened) is dg.DagsterInstance) == (installed == "1.99.0")
            for run_id in run_ids:
                assert {"sink.done", "PIPELINE_SUCCESS"} <= {each["event_type"] for each in events_of(opened, run_id)}
