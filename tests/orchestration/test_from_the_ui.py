"""Runs as Dagster's UI and daemon make them: re-executions, backfills, and a user's own definitions beside ours."""

import uuid

import dagster as dg
import pytest
from dagster._core.execution.backfill import PartitionBackfill

from nl2sql_assets import build_definitions, tenant_partitions
from nl2sql_assets.orchestration.defs.names import Names
from nl2sql_assets.orchestration.defs.run_config import request_config
from nl2sql_assets.orchestration.embedded import internals
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.orchestration.launcher import reconstructable_job
from nl2sql_assets.project.folder import Project

pytestmark = [pytest.mark.slow, pytest.mark.embedded]

TAGS = {"dagster/partition": "acme", "nl2sql/request_id": "r"}


@pytest.fixture
def instance(shop):
    with open_instance(Project(shop.folder)) as opened:
        Names(None).register_tenants(opened, ["acme", "globex"])
        yield opened


def execute(job, instance, tags):
    """With the job's own executor, which execute_in_process would replace."""
    run_id = str(uuid.uuid4())
    list(internals.execute(job, instance, run_id, {}, tags))
    return instance.get_run_by_id(run_id)


def reexecute(shop, instance, options, **parameters):
    job = reconstructable_job(Project(shop.folder), "p", str(uuid.uuid4()))
    config = request_config(parameters=parameters)
    with dg.execute_job(job, instance, run_config=config, tags=TAGS, reexecution_options=options) as result:
        return result


def test_a_tenants_failed_request_is_reexecuted_under_its_id_and_stays_untrusted(shop, instance):
    shop.write(db={"tables": {"numbers": {"where": "tenant = :tenant_id"}, "names": {"shared": True}}})
    shop.break_names()
    failed = execute(build_definitions(shop.folder).resolve_job_def("p"), instance, TAGS | {"nl2sql/untrusted": "true"})
    shop.database.run("ALTER TABLE hidden RENAME TO names")
    again = reexecute(shop, instance, dg.ReexecutionOptions(failed.run_id))
    assert (failed.is_success, again.success, shop.read("r")) == (False, True, shop.rows)
    assert "nl2sql/untrusted" in instance.get_run_by_id(again.run_id).tags


def test_a_reexecution_does_not_resume_another_request_that_took_the_id(shop, instance):
    shop.break_names()
    job = build_definitions(shop.folder).resolve_job_def("p")
    first = execute(job, instance, TAGS)
    job.execute_in_process(
        request_config(parameters={"least": 2}), instance, partition_key="acme", tags=TAGS, raise_on_error=False
    )
    shop.database.run("ALTER TABLE hidden RENAME TO names")
    steps = ["p__numbers", "p__names", "p__result"]
    reexecute(shop, instance, dg.ReexecutionOptions(first.run_id, steps), least=1)
    assert shop.read("r") == shop.rows


@pytest.mark.parametrize("nodes", [("names", "numbers", "result"), ("result",)], ids=["plan", "statement"])
def test_an_asset_backfill_gets_an_answer_for_a_tenant_that_the_plan_is_not_for(shop, instance, nodes):
    shop.write(plan={"tenants": ["acme"]})
    if len(nodes) == 1:
        (shop.folder / "plans" / "p.yaml").write_text("{tenants: [acme], sql: FROM db.names}")
    definitions = build_definitions(shop.folder)
    keys = [dg.AssetKey(["p", node]) for node in nodes]
    instance.add_backfill(
        PartitionBackfill.from_asset_partitions(
            backfill_id="all",
            asset_graph=definitions.resolve_asset_graph(),
            partition_names=["acme", "globex"],
            asset_selection=keys,
            backfill_timestamp=1.0,
            tags={},
            dynamic_partitions_store=instance,
            all_partitions=False,
            title=None,
            description=None,
            run_config=None,
        )
    )
    run = execute(
        reconstructable_job(Project(shop.folder), "p", "backfill"),
        instance,
        {"dagster/partition": "globex", "dagster/backfill": "all"},
    )
    assert run.is_success
    for key in keys:
        said = instance.get_latest_materialization_event(key).asset_materialization
        assert (said.partition, said.description) == ("globex", "Skipped: plan 'p' is not for tenant 'globex'.")
    assert not (shop.folder / ".nl2sql" / "results" / "globex").exists()


def test_hooks_on_a_plans_job_are_called(shop, instance):
    succeeded = []

    @dg.success_hook
    def remember(context):
        succeeded.append(context.op.name)

    execute(build_definitions(shop.folder).resolve_job_def("p").with_hooks({remember}), instance, TAGS)
    assert sorted(succeeded) == ["p__names", "p__numbers", "p__result"]
    assert not instance._subscribers


def test_a_users_asset_that_looks_like_ours_keeps_its_events_and_outlives_a_purge(shop, instance):
    key = dg.AssetKey(["mine", "result"])

    @dg.asset(key=key, partitions_def=tenant_partitions, check_specs=[dg.AssetCheckSpec("no_warnings", asset=key)])
    def mine():
        return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=True)])

    shop.write(tenants={"acme": {"max_age_days": 0}, "globex": None}, storage={"history_days": 0})
    merged = dg.Definitions.merge(build_definitions(shop.folder), dg.Definitions(assets=[mine]))
    result = merged.resolve_implicit_global_asset_job_def().execute_in_process(instance=instance, partition_key="acme")
    shop.engine.storage.purge()
    stored = [entry.dagster_event for entry in instance.all_logs(result.run_id) if entry.step_key == "mine__result"]
    emitted = result.events_for_node("mine__result")
    assert [event.event_type for event in stored if event and event.node_handle] == [
        event.event_type for event in emitted
    ]
    assert instance.get_materialized_partitions(key) == {"acme"}
    assert instance.get_materialized_partitions(dg.AssetKey(["p", "result"])) == set()
