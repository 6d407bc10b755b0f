"""Users' own assets, downstream of a plan's."""

import dagster as dg
import polars as pl
import pyarrow as pa
import pytest

from nl2sql_assets import build_definitions, tenant_partitions
from nl2sql_assets.orchestration.defs.names import Names
from nl2sql_assets.orchestration.events import failure_message
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project

pytestmark = pytest.mark.slow

RESULT = ["p", "result"]


@pytest.fixture
def load(shop):
    """What an asset with this input gets, or the failure's message."""

    def run(key=RESULT, annotation=None, *, tenant="acme", metadata=None):
        got = []

        def mine(x):
            got.append(x)

        if annotation:
            mine.__annotations__["x"] = annotation
        partitions = tenant_partitions if tenant else None
        asset = dg.asset(ins={"x": dg.AssetIn(key, metadata=metadata)}, partitions_def=partitions)(mine)
        job = dg.define_asset_job("theirs", [asset])
        definitions = dg.Definitions.merge(build_definitions(shop.folder), dg.Definitions([asset], jobs=[job]))
        with open_instance(Project(shop.folder)) as instance:
            Names(None).register_tenants(instance, ["acme", "globex"])
            result = definitions.resolve_job_def("theirs").execute_in_process(
                instance=instance, partition_key=tenant, raise_on_error=False
            )
        return got[0] if result.success else failure_message(result.get_step_failure_events()[0])

    return run


def rows(frame):
    return list(map(list, pl.DataFrame(frame.collect() if isinstance(frame, pl.LazyFrame) else frame).rows()))


def test_rows_come_as_the_annotation_asks(shop, load):
    shop.engine.run("p", tenant="acme")
    for annotation in (None, pl.LazyFrame, pl.DataFrame, pa.Table):
        loaded = load(annotation=annotation)
        assert (type(loaded), rows(loaded)) == (annotation or pl.LazyFrame, shop.rows)
    assert rows(load(["p", "numbers"])) == [[1], [2]]
    assert "Annotate the input as" in load(annotation=str)


def test_the_tenants_latest_published_request_is_loaded(shop, load):
    with shop.engine as engine:
        engine.run("p", tenant="acme")
        engine.run("p", tenant="acme", parameters={"least": 2})
        engine.run("p", tenant="globex")
        engine.run(shop.plan, tenant="acme")
        shop.break_names()
        with pytest.raises(Exception, match="no such table"):
            engine.run("p", tenant="acme")
    assert rows(load()) == [[2, "two"]]


def test_the_same_runs_request_wins_over_a_later_one(shop):
    @dg.asset(deps=[RESULT], partitions_def=tenant_partitions)
    def overtake():
        shop.engine.run("p", tenant="acme", parameters={"least": 2})

    ins = {"result": dg.AssetIn(RESULT), "numbers": dg.AssetIn(["p", "numbers"])}

    @dg.asset(ins=ins, deps=[overtake], partitions_def=tenant_partitions)
    def mine(result, numbers):
        return rows(result), rows(numbers)

    definitions = dg.Definitions.merge(build_definitions(shop.folder), dg.Definitions([overtake, mine]))
    with open_instance(Project(shop.folder)) as instance:
        Names(None).register_tenants(instance, ["acme"])
        job = definitions.resolve_implicit_global_asset_job_def()
        result = job.execute_in_process(instance=instance, partition_key="acme")
    assert result.output_for_node("mine") == (shop.rows, [[1], [2]])


def test_metadata_chooses_among_several_results(shop, load):
    shop.write(plan={"combine": {}})
    shop.engine.run("p", tenant="acme")
    assert rows(load(metadata={"result": "numbers"})) == [[1], [2]]
    assert "Choose from: names, numbers" in load()
    assert "Did you mean 'numbers'" in load(metadata={"result": "number"})


def test_missing_or_purged_rows_fail_the_step_and_say_what_to_materialize(shop, load):
    shop.write(storage={"results": {"max_age_days": 0}})
    shop.engine.run("p", tenant="acme")
    assert "Tenant 'globex' has no rows of p/result" in load(tenant="globex")
    shop.engine.storage.purge()
    assert "press Materialize" in load()
    assert "has no rows of p/names" in load(["p", "names"])


def test_an_input_that_spans_tenants_gets_a_dict(shop, load):
    for tenant in ("acme", "globex"):
        shop.engine.run("p", tenant=tenant)
    for annotation, kind in ((None, pl.LazyFrame), (dict[str, pa.Table], pa.Table)):
        loaded = load(annotation=annotation, tenant=None)
        assert {tenant: rows(frame) for tenant, frame in loaded.items()} == {
            "acme": shop.rows,
            "globex": [[3, "three"]],
        }
        assert type(loaded["acme"]) is kind
    shop.write(plan={"tenants": ["globex"]})
    assert list(load(tenant=None)) == ["globex"]
