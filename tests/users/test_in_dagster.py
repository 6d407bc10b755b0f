"""A user's request keeps its rights when an operator runs it again, and schedules know the tenants from tokens."""

import uuid

import dagster as dg
import pytest

from nl2sql_assets import Engine, build_definitions
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.orchestration.launcher import reconstructable_job
from nl2sql_assets.project.folder import Project
from tests.support.asking import rows_of

pytestmark = pytest.mark.slow


def reexecute(folder, request_id):
    project = Project(folder)
    with open_instance(project) as instance:
        [*_, run] = instance.get_runs(dg.RunsFilter(tags={"nl2sql/request_id": request_id}))
        job, options = reconstructable_job(project, None, str(uuid.uuid4())), dg.ReexecutionOptions(run.run_id)
        with dg.execute_job(job, instance, run_config=run.run_config, reexecution_options=options) as result:
            return result


def test_a_resumed_request_has_its_users_rights(served):
    sql = "SELECT id, abs(-9223372036854775807 - (SELECT count(*) FROM stages)) > 0 FROM deals"
    assert served.user("ann").run({"sub_queries": {"a": {"datasource": "app", "sql": sql}}}, "failed")["errors"]
    served.database.run("DELETE FROM stages")
    with Engine.load(served.folder) as engine:
        engine.resume("failed", tenant="newco")
    assert rows_of(served.user("ann").status("failed")) == [[1, 1]]
    assert served.user("bob").get("query/failed").status == 404


def test_a_reexecuted_run_has_its_users_rights_or_fails(served):
    ann = served.user("ann")
    ann.run({"sql": "SELECT id FROM app.deals"}, "asked")
    again = reexecute(served.folder, "asked")
    assert rows_of(ann.status(again.run_id)) == [[1]]
    assert served.user("bob").get(f"query/{again.run_id}").status == 404
    served.client.get("/api/v1/query/asked", ann.token, method="DELETE")
    assert not reexecute(served.folder, "asked").success


def test_a_schedule_includes_a_new_tenant_unless_a_table_needs_a_token(served):
    served.user("ann").run("stages")
    definitions = build_definitions(served.folder)
    with open_instance(Project(served.folder)) as instance:
        context = dg.build_schedule_context(instance, repository_def=definitions.get_repository_def())
        stages, quotas = (
            definitions.resolve_schedule_def(f"{name}_schedule").evaluate_tick(context) for name in ("stages", "quotas")
        )
    assert [request.partition_key for request in stages.run_requests] == ["acme", "newco"]
    assert (quotas.run_requests, "needs :org_id" in quotas.skip_message) == ([], True)
