"""Requests through Engine: real Dagster runs in this process."""

import json
import sqlite3
import threading
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from nl2sql_assets import ConfigError, Engine, ResultNotFound, RunFailed
from tests.support.projects import write_project
from tests.support.relay import Relay
from tests.support.stores import FourMethodStore

CHINOOK = Path(__file__).parents[3] / "shared" / "data" / "chinook.sqlite"
VERSIONED = "<tenant_id>/<request_id>/<schema_version>/<sub_query_id>.parquet"


def stored(shop):
    root = shop.folder / ".nl2sql" / "results"
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


@pytest.mark.skipif(not CHINOOK.exists(), reason=f"needs the Chinook sample database at {CHINOOK}")
@pytest.mark.parametrize("saved", [True, False], ids=["saved", "adhoc"])
def test_a_join_over_two_databases_equals_one_query_over_both(tmp_path, postgres, saved):
    rebates = [
        (tenant, customer, Decimal(customer * 7 % 100).scaleb(-2))
        for tenant, step in (("acme", 2), ("globex", 3))
        for customer in range(1, 60, step)
    ]
    with closing(sqlite3.connect(f"{CHINOOK.as_uri()}?mode=ro", uri=True)) as chinook:
        invoices = chinook.execute("SELECT CustomerId, InvoiceDate, BillingCountry, Total FROM Invoice").fetchall()
    postgres.run("CREATE TABLE rebates (tenant text, customer int, rate numeric(3,2))")
    postgres.run("CREATE TABLE invoices (customer int, day timestamp, country text, total numeric(10,2))")
    for table, rows in (("rebates", rebates), ("invoices", invoices)):
        postgres.run(f"INSERT INTO {table} VALUES {', '.join(['%s'] * len(rows))}", rows)
    totals = "SELECT country, count(*) AS n, sum(total * rate) AS rebate FROM {} GROUP BY country ORDER BY country"
    plan = {
        "parameters": {"since": date(2000, 1, 1)},
        "sub_queries": {
            "invoices": {
                "datasource": "chinook",
                "sql": "SELECT CustomerId, BillingCountry country, Total total FROM Invoice "
                "WHERE InvoiceDate >= :since",
                "types": {"total": "decimal(10,2)"},
            },
            "rebates": {"datasource": "crm", "sql": "SELECT customer, rate FROM rebates WHERE tenant = :tenant_id"},
        },
        "combine": {
            "both": {"join": {"left": "invoices", "right": "rebates", "keys": {"CustomerId": "customer"}}},
            "totals": {"sql": totals.format('"both"')},
        },
    }
    datasources = {"chinook": {"url": f"sqlite:///{CHINOOK}"}, "crm": {"url": postgres.url}}
    engine = Engine.load(write_project(tmp_path, {"rebates": plan}, datasources=datasources))
    for tenant in ("acme", "globex"):
        engine.run("rebates" if saved else plan, tenant=tenant, parameters={"since": date(2011, 1, 1)}, request_id="r1")
        one_query = totals.format("invoices JOIN rebates USING (customer) WHERE tenant = %s AND day >= '2011-01-01'")
        expected = [[country, n, str(rebate)] for country, n, rebate in postgres.run(one_query, [tenant])]
        assert len(expected) > 5
        assert engine.results(tenant).page("r1", "totals").rows == expected
        files = sorted(path.name for path in (tmp_path / ".nl2sql" / "results" / tenant / "r1").iterdir())
        assert files == ["invoices.parquet", "manifest.json", "rebates.parquet", "result_totals.parquet"]


def test_the_outcome_and_the_manifest(shop):
    shop.write(numbers={"max_rows": 1, "schema_version": "v1.2"}, plan={"combine": {"few": {"union": ["numbers"]}}})
    outcome = shop.engine.run("p", tenant="acme")
    manifest, results = outcome.manifest, shop.folder / ".nl2sql" / "results"
    assert outcome.request_id == outcome.run_id == manifest.request_id
    assert (manifest.plan, manifest.tenant_id, manifest.parameters) == ("p", "acme", {"least": 1})
    assert {result.node_id: result.truncated for result in manifest.results} == {"names": False, "few": True}
    assert [(query.sub_query_id, query.row_count, query.truncated) for query in manifest.sub_queries] == [
        ("numbers", 1, True),
        ("names", 3, False),
    ]
    assert outcome.terminal_results["few"].rows == [[1]]
    linked = outcome.computed_artifacts["names"]
    assert (linked.uri, linked.sub_query_id) == (f"acme/{outcome.request_id}/result_names.parquet", None)
    assert (results / linked.uri).samefile(results / manifest.sub_queries[1].uri)
    assert json.loads((results / "acme" / outcome.request_id / "manifest.json").read_text())["format_version"] == 1
    with pytest.raises(ResultNotFound):
        shop.engine.results("globex").manifest(outcome.request_id)


def test_a_path_template_of_the_projects_own(shop):
    shop.write(results={"path_template": "x/<tenant_id>/<subgraph_name>/<schema_version>/<request_id>.parquet"})
    shop.engine.run("p", tenant="acme", request_id="r")
    assert shop.read("r") == shop.rows
    assert stored(shop) == [
        "x/acme/aggregator/result/r-manifest.json",
        "x/acme/aggregator/result/r-result_named.parquet",
        "x/acme/p/unversioned/r-names.parquet",
        "x/acme/p/unversioned/r-numbers.parquet",
    ]


def test_a_store_object_with_four_methods(shop):
    engine = Engine.load(shop.folder, results=FourMethodStore())
    assert engine.run("p", tenant="acme").terminal_results["named"].rows == shop.rows
    assert stored(shop) == []
    shop.write(execution={"executor": "multiprocess"})
    with pytest.raises(ConfigError, match="store object"):
        Engine.load(shop.folder, results=FourMethodStore()).run("p", tenant="acme")


def test_an_id_is_used_once_per_tenant(shop):
    shop.engine.run("p", tenant="acme", request_id="r")
    shop.engine.run("p", tenant="globex", request_id="r")
    for request_id, message in (
        ("r", "already published"),
        ("R", "only in case"),
        ("r\n", "not a valid"),
        ("", "not a valid"),
    ):
        with pytest.raises(ConfigError, match=message):
            shop.engine.run("p", tenant="acme", request_id=request_id, parameters={"least": 2})
    with pytest.raises(ConfigError, match="already published"):
        shop.engine.resume("r", tenant="acme")
    assert (shop.read("r"), shop.read("r", "globex")) == (shop.rows, [[3, "three"]])


@pytest.mark.parametrize(
    ("changes", "adhoc", "message"),
    [
        ({"names": {"datasource": "bd"}}, False, r"plans/p.yaml, line \d+: sub_queries.names.datasource: .*'bd'"),
        ({"names": {"sql": "DROP TABLE names"}}, False, "sub_queries.names.sql: a statement that starts with DROP"),
        ({"names": {"sql": "SELECT :laest"}}, False, "Did you mean 'least'"),
        ({"plan": {"tenants": ["globex"]}}, False, "not for tenant 'acme'"),
        ({"db": {"tenants": ["globex"]}}, False, "not given datasource 'db'"),
        ({"db": {"url": "${env:NOT_SET_ANYWHERE}"}}, False, "NOT_SET_ANYWHERE is not set"),
        ({"db": {"url": "postgress://u@127.0.0.1/d"}}, False, "No driver for 'postgress'"),
        ({"db": {"writable": True}}, True, "ad-hoc plans may not use 'db'"),
        ({"names": {"sink": {"datasource": "db", "table": "t"}}}, False, "not writable"),
        (
            {
                "db": {"writable": True},
                "names": {"sink": {"datasource": "db", "table": "t", "mode": "upsert", "key": "n", "stamp": False}},
            },
            False,
            "'globex' uses this one too",
        ),
        ({"tenants": {"globex": None}}, False, "no tenant 'acme'"),
        ({"execution": {"executor": "celery"}}, False, "share no disk"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(shop, changes, adhoc, message):
    shop.write(**changes)
    with pytest.raises(ConfigError, match=message):
        shop.engine.run(shop.plan if adhoc else "p", tenant="acme")
    assert not (shop.folder / ".nl2sql" / "dagster").exists()


@pytest.mark.parametrize("adhoc", [False, True])
def test_resume_keeps_finished_sub_queries_and_the_parameters(shop, adhoc):
    shop.break_names()
    with pytest.raises(RunFailed, match=r"^Sub-query 'names': .*no such table: names. Correct the SQL.$"):
        shop.engine.run(shop.plan if adhoc else "p", tenant="acme", request_id="r", parameters={"least": "2"})
    assert stored(shop) == ["acme/r/numbers.parquet"]
    with pytest.raises(ResultNotFound):
        shop.read("r")
    shop.mend_names_and_change_numbers()
    outcome = shop.engine.resume("r", tenant="acme")
    assert (shop.read("r"), outcome.manifest.parameters) == ([[2, "two"]], {"least": 2})


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"names": {"max_rows": 9}}, [[1, "one"], [2, "two"]]),
        ({"plan": {"combine": {"named": {"union": ["numbers"]}}}}, [[1], [2]]),
        ({"numbers": {"sql": "SELECT 2 + :least AS n"}}, [[3, "three"]]),
        ({"numbers": {"schema_version": "v2"}, "results": {"path_template": VERSIONED}}, []),
        ({"db": {"url": "sqlite:///../source.db"}}, []),
    ],
)
def test_resume_runs_again_what_has_changed_and_keeps_the_rest(shop, changes, expected):
    shop.break_names()
    with pytest.raises(RunFailed):
        shop.engine.run("p", tenant="acme", request_id="r")
    shop.mend_names_and_change_numbers()
    shop.write(**changes)
    assert shop.engine.resume("r", tenant="acme").terminal_results["named"].rows == expected


def test_resume_writes_to_a_sink_that_was_added_since(shop):
    shop.break_names()
    with pytest.raises(RunFailed):
        shop.engine.run("p", tenant="acme", request_id="r")
    shop.database.run("ALTER TABLE hidden RENAME TO names")
    shop.write(db={"writable": True}, numbers={"sink": {"datasource": "db", "table": "copied"}})
    shop.engine.resume("r", tenant="acme")
    assert shop.database.run("SELECT n FROM copied") == [(1,), (2,)]


def test_a_new_run_under_a_failed_id_starts_afresh(shop):
    shop.break_names()
    with pytest.raises(RunFailed):
        shop.engine.run("p", tenant="acme", request_id="r")
    shop.mend_names_and_change_numbers()
    with pytest.raises(ResultNotFound):
        shop.engine.resume("r", tenant="globex")
    assert shop.engine.run("p", tenant="acme", request_id="r").terminal_results["named"].rows == []


def test_reuse_borrows_only_an_equal_and_recent_artifact_of_the_same_tenant(shop):
    def origins(request_id, tenant="acme", **parameters):
        manifest = shop.engine.run("p", tenant=tenant, request_id=request_id, parameters=parameters).manifest
        return [query.request_id for query in manifest.sub_queries], manifest

    names = {"sql": "SELECT n, name, name FROM names", "max_rows": 2}
    shop.write(numbers={"reuse_seconds": 3600}, names={**names, "reuse_seconds": 3600})
    _, first = origins("a")
    borrowed, second = origins("b", least=2)
    assert borrowed == ["b", "a"]
    assert (second.warnings, second.results[0].truncated) == (first.warnings, True)
    assert second.warnings and second.sub_queries[1].uri == "acme/b/names.parquet"
    assert origins("c", "globex")[0] == ["c", "c"]
    (shop.folder / ".nl2sql/results/acme/a/numbers.parquet").unlink()
    shop.write(numbers={"reuse_seconds": 3600}, names={**names, "reuse_seconds": 0.001})
    assert origins("d")[0] == ["d", "d"]


@pytest.mark.parametrize(("retries", "succeeds"), [(1, True), (0, False)])
def test_retries_follow_a_lost_connection(tmp_path, postgres, postgres_server, retries, succeeds):
    query = {"datasource": "db", "sql": "SELECT generate_series(1, 200000) AS n", "retries": retries}
    with Relay(postgres_server.port) as relay:
        url = postgres.url.replace(str(postgres_server.port), str(relay.port))
        engine = Engine.load(write_project(tmp_path, datasources={"db": {"url": url}}))
        relay.cut_after(100_000, once=True)
        if succeeds:
            assert engine.run({"sub_queries": {"q": query}}, tenant="acme").manifest.results[0].row_count == 200_000
        else:
            with pytest.raises(RunFailed, match="was lost"):
                engine.run({"sub_queries": {"q": query}}, tenant="acme")


def test_a_run_from_another_thread(shop):
    thread = threading.Thread(target=shop.engine.run, args=["p"], kwargs={"tenant": "acme", "request_id": "r"})
    thread.start()
    thread.join()
    assert shop.read("r") == shop.rows


def test_a_damaged_artifact_is_extracted_again_and_never_kept(shop):
    shop.break_names()
    with pytest.raises(RunFailed):
        shop.engine.run("p", tenant="acme", request_id="r")
    artifact = shop.folder / ".nl2sql/results/acme/r/numbers.parquet"
    content = bytearray(artifact.read_bytes())
    content[30] ^= 1
    artifact.write_bytes(content)
    shop.mend_names_and_change_numbers()
    assert shop.engine.resume("r", tenant="acme").manifest.sub_queries[0].row_count == 0
