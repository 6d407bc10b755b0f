"""The definitions as Dagster itself loads and runs them."""

import json
import shutil
from pathlib import Path

import dagster as dg
import pytest
from dagster.components.testing import create_defs_folder_sandbox

from nl2sql_assets import ResultNotFound, build_definitions
from nl2sql_assets.orchestration.defs.event_log import FoldingLog
from nl2sql_assets.orchestration.defs.names import Names
from nl2sql_assets.orchestration.defs.run_config import request_config
from nl2sql_assets.orchestration.events import events_of, failure_message
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.orchestration.launcher import reconstructable_job
from nl2sql_assets.project.folder import Project
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture
def instance(shop):
    with open_instance(Project(shop.folder)) as opened:
        Names(None).register_tenants(opened, ["acme", "globex", "../x"])
        yield opened


@pytest.fixture
def materialize(shop, instance):
    def run(*nodes, tenant="acme", tags=None, job="p", **config):
        return (
            build_definitions(shop.folder)
            .resolve_job_def(job)
            .execute_in_process(
                request_config(**config),
                instance,
                partition_key=tenant,
                tags=tags,
                asset_selection=[dg.AssetKey(["p", node]) for node in nodes] or None,
                raise_on_error=False,
            )
        )

    return run


def failure(result):
    return failure_message(result.get_step_failure_events()[0])


def test_assets_jobs_and_schedules(shop):
    shop.write(plan={"schedule": "0 6 * * *", "tenants": ["globex"]})
    for name, text in (("broken", "sub_queries: ["), ("purge", None), ("class", None)):
        (shop.folder / "plans" / f"{name}.yaml").write_text(text or (shop.folder / "plans" / "p.yaml").read_text())

    @dg.asset
    def theirs():
        return 1

    definitions = dg.Definitions.merge(
        build_definitions(shop.folder), dg.Definitions([theirs], executor=dg.in_process_executor)
    )
    dg.Definitions.validate_loadable(definitions)
    specs = {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}
    assert {dep.asset_key.to_user_string() for dep in specs["p/result"].deps} == {"p/numbers", "p/names"}
    assert [dep.asset_key.to_user_string() for dep in specs["p/names"].deps] == ["source/db/names"]
    assert (specs["p/names"].group_name, specs["p/names"].kinds) == ("p", {"sqlite", "parquet"})
    assert "SELECT n, name FROM names" in specs["p/names"].description
    listed = specs["source/db/numbers"].metadata["dagster/column_schema"].columns
    assert {column.name: column.description for column in listed} == dict.fromkeys(
        ["n", "tenant"], "Read by `class`, `p`, `purge`"
    )
    assert "plans/broken.yaml, line 1" in specs["broken_plans/broken/result"].description
    assert {"p", "adhoc", "purge", "_purge", "_class"} <= {job.name for job in definitions.resolve_all_job_defs()}
    purge = definitions.resolve_schedule_def("purge_schedule")
    assert (purge.cron_schedule, purge.default_status) == ("0 3 * * *", dg.DefaultScheduleStatus.RUNNING)
    assert definitions.resolve_job_def("purge").execute_in_process().success

    shop.write(names={"sql": "SELECT * FROM names"}, numbers={"description": "Only words."})
    changed = {spec.key.to_user_string(): spec for spec in build_definitions(shop.folder).resolve_all_asset_specs()}
    assert [changed[key].code_version == specs[key].code_version for key in ("p/names", "p/numbers")] == [False, True]


def test_the_schedule_and_the_sensor_follow_the_config(shop, instance):
    shop.write(plan={"schedule": "0 6 * * *"})
    definitions = build_definitions(shop.folder)
    shop.write(plan={"schedule": "0 6 * * *"}, tenants={"acme": None, "newcomer": None})
    context = dg.build_schedule_context(instance, repository_def=definitions.get_repository_def())
    requests = definitions.resolve_schedule_def("p_schedule").evaluate_tick(context).run_requests
    assert [request.partition_key for request in requests] == ["acme", "newcomer"]
    assert requests[0].run_config == {}
    definitions.resolve_sensor_def("nl2sql_tenants")(dg.build_sensor_context(instance))
    # The first was never this project's.
    assert sorted(instance.get_dynamic_partitions("nl2sql_tenants")) == ["../x", "acme", "newcomer"]


def test_a_dg_project_adds_it_as_a_component(shop):
    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.defs_folder_path / "reports"
        shutil.copytree(shop.folder, folder / "project")
        (folder / "defs.yaml").write_text("type: nl2sql_assets.ProjectComponent\nattributes: {project_dir: project}\n")
        with sandbox.build_all_defs() as definitions:
            assert definitions.resolve_job_def("p").name == "p"


def test_the_checkouts_dagster_settings_are_the_packaged_ones():
    assert (ROOT / "dagster.yaml").read_text() == (ROOT / "nl2sql_assets/orchestration/dagster.yaml").read_text()


def test_a_materialization_shows_references_checks_and_lineage(shop, materialize):
    shop.write(numbers={"max_rows": 1})
    result = materialize(tags={"nl2sql/request_id": "r"})
    shown = {
        event.asset_key.path[-1]: event.materialization.metadata for event in result.get_asset_materialization_events()
    }
    assert (shown["names"]["dagster/row_count"].value, shown["names"]["key"].value) == (3, "acme/r/names.parquet")
    assert shown["names"]["reference"].value["content_hash"] == shown["names"]["content_hash"].value
    assert [column.type for column in shown["result"]["dagster/column_schema"].value.columns] == ["int", "text"]
    for node, upstream in (("names", "source/db/names"), ("result", "p/names")):
        [dep] = shown[node]["dagster/column_lineage"].value.deps_by_column["name"]
        assert (dep.asset_key.to_user_string(), dep.column_name) == (upstream, "name")
    described = [column.description for column in shown["result"]["dagster/column_schema"].value.columns]
    assert described == ["From ` db.names.n `, ` db.numbers.n `", "From ` db.names.name `"]
    assert shown["result"]["viewer"].value.startswith("http://127.0.0.1:8000/")
    failed = {
        (check.asset_key.path[-1], check.check_name)
        for check in result.get_asset_check_evaluations()
        if not check.passed
    }
    assert failed == {(node, check) for node in ("numbers", "result") for check in ("not_truncated", "no_warnings")}


@pytest.mark.embedded
def test_a_check_is_of_its_own_runs_materialization_though_a_later_one_exists(shop, instance, monkeypatch):
    store = instance.event_log_storage.store_event

    def overtaken(event):
        store(event)
        if event.asset_materialization and event.run_id:
            instance.report_runless_asset_event(dg.AssetMaterialization(["p", "names"], partition="acme"))

    monkeypatch.setattr(instance.event_log_storage, "store_event", overtaken)
    job = reconstructable_job(Project(shop.folder), "p", "check").get_definition()
    result = job.execute_in_process(None, instance, "acme", asset_selection=[dg.AssetKey(["p", "names"])])
    later, own = instance.fetch_materializations(dg.AssetKey(["p", "names"]), 9).records
    assert (later.run_id, own.run_id) == ("", result.run_id)
    targets = [check.target_materialization_data for check in result.get_asset_check_evaluations()]
    assert [(each.run_id, each.storage_id) for each in targets] == [(own.run_id, own.storage_id)] * 2
    assert targets[0].timestamp == pytest.approx(own.timestamp, abs=1e-5)


def test_every_event_is_small_and_free_of_rows_however_wide_the_result(shop, instance, materialize):
    wide = ", ".join(f'name AS "{"列" * 40}{index // 2}"' for index in range(600))
    shop.write(names={"sql": f"SELECT n, {wide} FROM names"})
    result = materialize()
    events = list(events_of(instance, result.run_id))
    assert result.success
    assert max(event["bytes"] for event in events) < 8192
    assert "three" not in json.dumps(events)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tenant": "../x"}, "not a valid tenant id"),
        ({"parameters": {"least": "many"}}, "'least' must be a whole number"),
        ({"tags": {"nl2sql/request_id": "a/b"}}, "not a valid request id"),
        ({"job": "adhoc", "plan": {"sub_querys": {}}}, "Did you mean 'sub_queries'"),
        ({"job": "adhoc", "plan": ""}, "needs a plan"),
    ],
)
def test_a_mistake_in_the_launchpad_gets_our_message(materialize, options, message):
    assert message in failure(materialize(**options))


def test_sub_queries_alone_publish_nothing_and_the_result_alone_borrows_them(shop, materialize):
    assert "'numbers' (never made" in failure(materialize("result"))
    first = materialize("numbers", "names")
    assert first.success
    with pytest.raises(ResultNotFound):
        shop.read(first.run_id)
    shop.database.run("DELETE FROM numbers")
    second = materialize("result")
    manifest = shop.engine.results("acme").manifest(second.run_id)
    assert shop.read(second.run_id) == shop.rows
    assert {(query.request_id, query.uri.split("/")[1]) for query in manifest.sub_queries} == {
        (first.run_id, second.run_id)
    }
    assert "never made" in failure(materialize("result", tenant="globex"))
    stale = failure(materialize("result", parameters={"least": 2}))
    assert "'numbers' (made with other SQL, parameters" in stale and "'names'" not in stale
    shop.write(storage={"results": {"max_age_days": 0}})
    shop.engine.storage.purge()
    assert "purged" in failure(materialize("result"))


def test_one_run_over_two_plans_is_two_requests(shop, instance):
    write_project(shop.folder, {"q": shop.plan}, datasources={"db": {"url": shop.database.url}})
    job = build_definitions(shop.folder).resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(instance=instance, partition_key="acme")
    assert shop.read(f"{result.run_id}-p") == shop.read(f"{result.run_id}-q") == shop.rows


@pytest.mark.parametrize("adhoc", [False, True])
def test_reexecution_from_failure_resumes_and_of_all_is_a_new_request(shop, instance, adhoc):
    job = reconstructable_job(Project(shop.folder), None if adhoc else "p", "")
    config = request_config(**({"plan": json.dumps(shop.plan)} if adhoc else {}))
    tags = {"dagster/partition": "acme", "nl2sql/request_id": "r"}

    def execute(**options):
        with dg.execute_job(job, instance, run_config=config, **options) as result:
            return result

    shop.break_names()
    failed = execute(tags=tags)
    shop.mend_names_and_change_numbers()
    resumed = execute(
        tags={**tags, "dagster/is_resume_retry": "true"},
        reexecution_options=dg.ReexecutionOptions.from_failure(failed.run_id, instance),
    )
    assert (failed.success, resumed.success, shop.read("r")) == (False, True, shop.rows)
    again = execute(tags=tags, reexecution_options=dg.ReexecutionOptions(resumed.run_id))
    assert (shop.read(again.run_id), shop.read("r")) == ([], shop.rows)
    assert instance.get_run_by_id(again.run_id).tags["nl2sql/request_id"] == again.run_id


def test_folded_events_still_add_up_and_errors_are_never_folded():
    written = []
    log = FoldingLog(lambda *event: written.append(event))
    for page in range(1000):
        log.emit(
            "sink.done",
            "a.sink",
            {"table": f"t{page % 2}", "rows_affected": page, "columns_added": ["c"] * (page == 700)},
        )
    for _ in range(60):
        log.emit("sink.error", "a.sink", {"error": "x" * 100_000})
    done = [result for event_type, _, result in written if event_type == "sink.done"]
    assert (len(done), len(written)) == (52, 112)
    assert [sum(result[key] for result in done) for key in ("count", "rows_affected")] == [1000, sum(range(1000))]
    assert [result["columns_added"] for result in done if result.get("folded")] == [["c"], []]
    assert max(len(json.dumps(event)) for event in written) < 4096


def test_loading_goes_through_the_tenants_once_and_not_once_for_each_plan(tmp_path, monkeypatch):
    plan = {"sub_queries": {"rows": {"datasource": "shop", "sql": "SELECT id FROM orders"}}}
    write_project(
        tmp_path,
        dict.fromkeys(["a", "b", "c"], plan),
        tenants={"acme": {}, "globex": {}},
        datasources={"shop": {"url": "sqlite:///shop.db", "tenants": ["globex"]}},
    )
    asked = []
    settings = Project.datasource_settings

    def noting(project, tenant_id, name):
        asked.append(tenant_id)
        return settings(project, tenant_id, name)

    monkeypatch.setattr(Project, "datasource_settings", noting)
    assert build_definitions(tmp_path).resolve_job_def("c").name == "c"
    assert asked.count("acme") == 1
