"""Sub-queries with inputs, in real runs."""

import json

import dagster as dg
import pyarrow as pa
import pytest

from nl2sql_assets import ConfigError, Engine, RunFailed, build_definitions
from nl2sql_assets.demo.project import ensure_demo
from nl2sql_assets.errors import SourceError
from nl2sql_assets.orchestration.defs.run_config import request_config
from nl2sql_assets.orchestration.launcher import reconstructable_job
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.project.plan import InputColumn
from nl2sql_assets.runtime import inputs
from tests.support.api import Api, Reply
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

TICKETS = {"datasource": "db", "sql": "SELECT customer FROM tickets"}
CUSTOMERS = {
    "datasource": "db",
    "sql": "SELECT number FROM customers WHERE name IN :names",
    "inputs": {"names": "tickets.customer"},
}
ORDERS = {
    "datasource": "db",
    "sql": "SELECT amount FROM orders WHERE customer IN :ids ORDER BY amount",
    "inputs": {"ids": "customers.number"},
}
PARTITION = {"dagster/partition": "acme"}


class Echo:
    def execute(self, sql, parameters):
        return pa.table({"got": [repr(parameters["names"])]})


class Desk:
    """A project whose plan `p` is a chain of three sub-queries, written last to first."""

    def __init__(self, folder, database):
        self.folder, self.database = folder, database
        database.run("CREATE TABLE tickets (customer text)")
        database.run("INSERT INTO tickets VALUES ('zebedee'), (NULL), ('annabelle'), ('zebedee')")
        database.run("CREATE TABLE customers (number text, name text)")
        database.run("INSERT INTO customers VALUES ('1', 'annabelle'), ('2', 'bartholomew'), ('3', 'zebedee')")
        database.run("CREATE TABLE orders (customer integer, amount integer)")
        database.run("INSERT INTO orders VALUES (1, 10), (2, 20), (3, 30)")
        self.write()

    def write(self, orders=(), customers=(), tickets=(), db=(), more=(), **config):
        queries = {"orders": ORDERS | dict(orders), "customers": CUSTOMERS | dict(customers)}
        self.plan = {"sub_queries": queries | {"tickets": TICKETS | dict(tickets)}}
        datasources = {"db": {"url": self.database.url, **dict(db)}, **dict(more)}
        write_project(self.folder, {"p": self.plan}, datasources=datasources, **config)

    def run(self, plan="p", **options):
        with Engine.load(self.folder) as engine:
            return engine.run(plan, tenant="acme", **options)

    def read(self, request_id, node="orders"):
        return [row[0] for row in Engine.load(self.folder).results("acme").page(request_id, node).rows]

    def all_but_rows(self):
        """The bytes of the state, the history and the manifests."""
        files = [path for path in (self.folder / ".nl2sql").rglob("*") if path.is_file() and path.suffix != ".parquet"]
        return b"".join(path.read_bytes() for path in files)


@pytest.fixture
def desk(tmp_path, sqlite):
    return Desk(tmp_path / "project", sqlite)


@pytest.fixture
def instance(tmp_path):
    with dg.instance_for_test(temp_dir=str(tmp_path)) as instance:
        instance.add_dynamic_partitions("nl2sql_tenants", ["acme"])
        yield instance


@pytest.mark.parametrize(
    ("adhoc", "executor"),
    [(False, "in_process"), (True, "in_process"), pytest.param(True, "multiprocess", marks=pytest.mark.slow)],
)
def test_a_chain_runs_in_order_with_one_slot_of_each_kind(desk, adhoc, executor):
    desk.write(db={"max_concurrent": 1}, execution={"executor": executor, "max_concurrent": 1})
    outcome = desk.run(desk.plan if adhoc else "p")
    assert [result.node_id for result in outcome.manifest.results] == ["orders"]
    assert desk.read(outcome.request_id) == [10, 30]
    assert b"zebedee" not in desk.all_but_rows()


def test_a_long_adhoc_chain_beside_free_threads(desk):
    step = {"datasource": "db", "sql": "SELECT value + 1 AS n FROM json_each(:ns)"}
    chain = {f"n{n}": step | {"inputs": {"ns": f"n{n - 1}.n"}} for n in range(12, 0, -1)}
    outcome = desk.run({"sub_queries": chain | {"n0": {"datasource": "db", "sql": "SELECT 0 AS n"}}})
    assert desk.read(outcome.request_id, "n12") == [12]


def test_truncation_is_passed_on(desk):
    desk.write(tickets={"max_rows": 1})
    outcome = desk.run()
    assert desk.read(outcome.request_id) == [30]
    assert [each.truncated for each in (*outcome.manifest.sub_queries, *outcome.manifest.results)] == [True] * 4


def test_a_failure_skips_its_dependents_and_a_resume_keeps_the_inputs(desk):
    desk.database.run("ALTER TABLE customers RENAME TO hidden")
    with pytest.raises(RunFailed) as failure:
        desk.run(desk.plan, request_id="r")
    assert [error.node_id for error in failure.value.errors] == ["customers"]
    desk.database.run("ALTER TABLE hidden RENAME TO customers")
    desk.database.run("DELETE FROM tickets")
    with Engine.load(desk.folder) as engine:
        states = {name: node.state for name, node in engine.status("r", tenant="acme").nodes.items()}
        assert states == {"tickets": "done", "customers": "failed", "orders": "skipped"}
        engine.resume("r", tenant="acme")
    assert desk.read("r") == [10, 30]


def test_a_resume_reads_a_dependent_again_if_its_inputs_were(desk):
    desk.database.run("ALTER TABLE orders RENAME TO hidden")
    with pytest.raises(RunFailed):
        desk.run(request_id="r")
    desk.database.run("ALTER TABLE hidden RENAME TO orders")
    desk.database.run("UPDATE tickets SET customer = 'bartholomew'")
    [artifact] = (desk.folder / ".nl2sql").rglob("*tickets*.parquet")
    artifact.unlink()
    with Engine.load(desk.folder) as engine:
        engine.resume("r", tenant="acme")
    assert desk.read("r") == [20]


def test_reuse_needs_the_same_inputs(desk):
    desk.write(customers={"reuse_seconds": 600})

    def extracted_by(request_id):
        summaries = desk.run(request_id=request_id).manifest.sub_queries
        return next(each.request_id for each in summaries if each.sub_query_id == "customers")

    assert [extracted_by("a"), extracted_by("b")] == ["a", "a"]
    desk.database.run("UPDATE tickets SET customer = 'bartholomew'")
    assert (extracted_by("c"), desk.read("c")) == ("c", [20])


def test_a_dependent_alone_borrows_the_latest_upstream(desk, instance):
    definitions = build_definitions(desk.folder)
    graph = definitions.resolve_asset_graph()
    assert dg.AssetKey(["p", "customers"]) in graph.get(dg.AssetKey(["p", "orders"])).parent_keys

    def materialize(*nodes):
        return definitions.resolve_job_def("p").execute_in_process(
            instance=instance,
            partition_key="acme",
            asset_selection=[dg.AssetKey(["p", node]) for node in nodes],
            raise_on_error=False,
        )

    def complaint(run):
        return run.get_step_failure_events()[0].event_specific_data.error.message

    assert "'tickets' (never made, or purged)" in complaint(materialize("orders"))
    desk.run()
    desk.database.run("UPDATE tickets SET customer = 'bartholomew'")
    desk.database.run("UPDATE orders SET amount = amount + 1")
    assert desk.read(materialize("orders", "result").run_id) == [11, 31]
    assert "'customers' (made with other inputs" in complaint(materialize("tickets", "result"))


def test_an_adhoc_chain_is_reexecuted_from_its_failure(desk, instance):
    job = reconstructable_job(Project(desk.folder), None, "")
    config = request_config(plan=dump_yaml(desk.plan))

    def execute(**options):
        with dg.execute_job(job, instance, run_config=config, **options) as result:
            return result

    desk.database.run("ALTER TABLE customers RENAME TO hidden")
    failed = execute(tags=PARTITION | {"nl2sql/request_id": "r"})
    desk.database.run("ALTER TABLE hidden RENAME TO customers")
    desk.database.run("DELETE FROM tickets")
    resumed = execute(reexecution_options=dg.ReexecutionOptions.from_failure(failed.run_id, instance))
    assert (failed.success, resumed.success, desk.read("r")) == (False, True, [10, 30])


def test_an_adhoc_chain_runs_under_dagsters_own_in_process_executor(desk, instance):
    job = build_definitions(desk.folder).resolve_job_def("adhoc")
    run = job.execute_in_process(request_config(plan=dump_yaml(desk.plan)), instance, partition_key="acme")
    assert desk.read(run.run_id) == [10, 30]


def test_a_tenant_checks_and_sends_a_plan_with_inputs(desk):
    tables = {"*": {"shared": True}, "orders": {"where": "amount > 10", "shared": True}}
    desk.write(db={"tables": tables})
    misspelt = json.loads(json.dumps(desk.plan).replace("tickets.customer", "tickets.costumer"))
    with Engine.load(desk.folder) as engine:
        assert [column.name for column in engine.check(desk.plan, tenant="acme").columns["orders"]] == ["amount"]
        [error] = engine.check(misspelt, tenant="acme").errors
        assert (error.node_id, error.message.endswith("Did you mean 'customer'?")) == ("customers", True)
        engine.submit(desk.plan, tenant="acme", request_id="r")
        assert engine.status("r", tenant="acme", wait_seconds=60).results["orders"].rows == [[30]]


def test_an_adapter_gets_distinct_ascending_values(desk):
    desk.write(more={"own": {"adapter": f"{__name__}:Echo", "allow_adhoc": True}})
    echo = {"datasource": "own", "sql": "SELECT :names", "inputs": {"names": "tickets.customer"}}
    outcome = desk.run({"sub_queries": {"tickets": TICKETS, "echo": echo}})
    assert desk.read(outcome.request_id, "echo") == ["['annabelle', 'zebedee']"]


def test_an_api_is_called_for_each_value_and_none_is_recorded(desk):
    scores = {
        "datasource": "crm",
        "inputs": {"names": "tickets.customer"},
        "loop": {"in": "{{ names }}", "iterator": "name"},
        "http": {"path": "/score/{{ name }}"},
        "case": [
            {"when": "{{ response.status_code == 200 }}", "then": [{"vars": {"last": "{{ name }}"}}]},
            {"when": "{{ response.status_code == 404 }}", "then": [{"fail": "No {{ name }} after {{ vars.last }}"}]},
        ],
    }
    plan = {"sub_queries": {"tickets": TICKETS, "scores": scores}}
    with Api() as api:
        desk.write(more={"crm": {"base_url": api.url, "allow_adhoc": True}})
        api.serve([{"score": 1}], [{"score": 2}], [{"score": 1}], Reply({}, status=404))
        assert desk.read(desk.run(plan).request_id, "scores") == [1, 2]
        assert api.targets[:2] == ["/score/annabelle", "/score/zebedee"]
        with pytest.raises(RunFailed) as failure:
            desk.run(plan)
    recorded = str(failure.value).encode() + desk.all_but_rows()
    assert [name for name in (b"annabelle", b"zebedee") if name in recorded] == []


def test_an_api_with_no_records_gives_an_empty_list(desk):
    flagged = {"datasource": "crm", "http": {"path": "/flagged"}, "types": {"reason": "text"}}
    plan = {"sub_queries": {"flagged": flagged, "orders": ORDERS | {"inputs": {"ids": "flagged.customer"}}}}
    with Api() as api:
        desk.write(more={"crm": {"base_url": api.url, "allow_adhoc": True}})
        api.serve([])
        assert desk.read(desk.run(plan).request_id) == []


def test_a_sink_reports_no_range_of_an_inputs_values(desk):
    desk.database.run("UPDATE customers SET number = '7654321' WHERE number = '3'")
    desk.database.run("UPDATE orders SET customer = 7654321 WHERE customer = 3")
    sink = {"datasource": "out", "table": "copy", "mode": "upsert", "key": ["customer"]}
    orders = {"sql": "SELECT customer FROM orders WHERE customer IN :ids ORDER BY 1", "sink": sink}
    desk.write(orders, more={"out": {"url": "sqlite:///out.db", "writable": True}})
    assert desk.read(desk.run().request_id) == [1, 7654321]
    assert b"7654321" not in desk.all_but_rows()


def test_the_demo_reads_only_the_orders_with_open_tickets(tmp_path):
    with Engine.load(ensure_demo(tmp_path)) as engine:
        manifest = engine.run("complaints", tenant="acme").manifest
    tickets, orders = (each.row_count for each in manifest.sub_queries)
    assert 0 < tickets == orders == manifest.results[0].row_count < 80


def test_a_million_values_are_the_limit_however_many_rows_repeat_them():
    source, million = InputColumn("up", "k"), pa.arange(0, 1_000_000)
    assert len(inputs._distinct([million] * 3, pa.int64(), source, inputs.MAX_BYTES)) == 1_000_000

    def endless():
        for start in range(0, 3_000_000, 100_000):
            yield pa.arange(start, start + 100_000)
        pytest.fail("It read on past the limit.")

    with pytest.raises(SourceError, match=r"up\.k has more than 1,000,000 distinct values"):
        inputs._distinct(endless(), pa.int64(), source, inputs.MAX_BYTES)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"ids": "tickets"}, "must name a sub-query and its column"),
        ({"ids": "ticket.id"}, "Did you mean 'tickets'"),
        ({"ids": "both.id"}, "is a combine node"),
        ({"ids": "orders.id"}, "form a cycle"),
        ({"since": "tickets.id"}, "a parameter has this name too"),
        ({"tenant_id": "tickets.id"}, "reserved"),
        ({"a b": "tickets.id"}, "use letters"),
    ],
)
def test_mistakes_in_inputs(given, complaint):
    queries = {"tickets": TICKETS, "orders": ORDERS | {"inputs": given}}
    plan = {"parameters": {"since": 1}, "sub_queries": queries, "combine": {"both": {"union": ["tickets"]}}}
    with pytest.raises(ConfigError, match=complaint):
        parse_plan(dump_yaml(plan).encode())
