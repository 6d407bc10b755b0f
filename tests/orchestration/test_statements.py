"""A saved statement as a Dagster asset of several ops."""

import dagster as dg
import pyarrow as pa
import pytest

from nl2sql_assets import Engine, build_definitions, tenant_partitions
from nl2sql_assets.errors import Nl2sqlError
from tests.support.projects import write_project

SQL = "SELECT id, name FROM one.picks JOIN two.names USING (id) WHERE kind = :kind ORDER BY id"
ROWS = [[1, "name 1"], [2, "name 2"]]


@pytest.fixture
def project(tmp_path, sqlite):
    sqlite.run("CREATE TABLE picks (id INT, kind TEXT)")
    sqlite.run("INSERT INTO picks VALUES (1, 'a'), (2, 'a'), (3, 'b')")
    sqlite.run("CREATE TABLE names (id INT, name TEXT)")
    numbers = "WITH n (id) AS (SELECT 1 UNION SELECT id + 1 FROM n LIMIT 5000)"
    sqlite.run(f"INSERT INTO names {numbers} SELECT id, 'name ' || id FROM n")

    def write(two=(), plan=(), **config):
        datasources = {"one": {"url": sqlite.url}, "two": {"url": sqlite.url, **dict(two)}}
        plan = {"parameters": {"kind": "a"}, "sql": SQL, **dict(plan)}
        return write_project(tmp_path, {"p": plan}, datasources=datasources, **config)

    return write


@pytest.mark.parametrize("executor", ["in_process", pytest.param("multiprocess", marks=pytest.mark.slow)])
def test_one_sub_query_waits_for_the_keys_of_another(project, executor):
    with Engine.load(project(execution={"executor": executor})) as engine:
        outcome = engine.run("p", tenant="acme")
    assert outcome.terminal_results["answer"].rows == ROWS
    assert [each.row_count for each in outcome.manifest.sub_queries] == [2, 2]


def test_resume_keeps_the_split_and_what_was_read(project, sqlite):
    with Engine.load(project(two={"max_rows": 1})) as engine, pytest.raises(Nl2sqlError, match=r"two\.names"):
        engine.run("p", tenant="acme", request_id="r")
    sqlite.run("DROP TABLE picks")
    with Engine.load(project(execution={"pushdown": 0})) as engine:
        assert engine.resume("r", tenant="acme").terminal_results["answer"].rows == ROWS


def test_it_is_one_asset_downstream_of_its_tables_and_loads_with_no_connection(project):
    graph = build_definitions(project(two={"url": "sqlite:///gone.db"})).resolve_asset_graph()
    result = graph.get(dg.AssetKey(["p", "result"]))
    assert {key.to_user_string() for key in result.parent_keys} == {"source/one/picks", "source/two/names"}
    assert {check.name for check in result.check_keys} == {"not_truncated", "no_warnings"}


def test_a_deployment_of_ones_own_materializes_it_and_reads_it_downstream(project):
    seen = []

    @dg.asset(partitions_def=tenant_partitions, ins={"rows": dg.AssetIn(["p", "result"])})
    def report(rows: pa.Table) -> None:
        seen.append(rows["name"].to_pylist())

    ours = build_definitions(project())
    job = dg.Definitions.merge(ours, dg.Definitions(assets=[report])).resolve_implicit_global_asset_job_def()
    with dg.instance_for_test() as instance:
        instance.add_dynamic_partitions("nl2sql_tenants", ["acme"])
        selection = [dg.AssetKey(["p", "result"]), report.key]
        run = job.execute_in_process(instance=instance, partition_key="acme", asset_selection=selection)
    assert seen == [["name 1", "name 2"]]
    assert [check.passed for check in run.get_asset_check_evaluations()] == [True, True]
    [made] = [each for each in run.get_asset_materialization_events() if each.asset_key == selection[0]]
    [origin] = made.materialization.metadata["dagster/column_lineage"].value.deps_by_column["name"]
    assert (origin.asset_key.path, origin.column_name) == (["source", "two", "names"], "name")
