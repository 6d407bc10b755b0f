"""What SQL over files can reach, and how it is bounded."""

import os
import threading
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from nl2sql_assets import Engine, RunFailed
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.combine import workers
from nl2sql_assets.errors import Cancelled, ConfigError, LimitExceeded, SourceError
from nl2sql_assets.orchestration.defs.build import build_definitions
from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime.health import findings
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.stopping import Stop, stoppable
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

ORDERS = "id,tenant,amount,card\n1,acme,19.99,4111\n2,globex,5.00,n/a\n3,acme,0.01,4333\n"
GUARDED = {"Orders": {"where": "tenant = :tenant_id -- its own", "hide": ["CARD"], "description": "Sales."}}
ENDLESS = "SELECT count(*) FROM range(1000000000000) r(n), orders WHERE n % 7 = id"


@pytest.fixture
def uploads(uploads):
    uploads.put("orders.csv", ORDERS)
    uploads.put("theirs.csv", "secret\nx\n", "globex")
    return uploads


def plan_of(sql, **keys):
    return {"sub_queries": {"rows": {"datasource": "uploads", "sql": sql, **keys}}}


@pytest.mark.parametrize(
    "sql",
    [
        "FROM theirs",
        "FROM '../globex/theirs.csv'",
        "FROM '{path}'",
        "FROM read_csv('{path}')",
        "FROM glob('*')",
        "FROM query('FROM orders')",
        "FROM information_schema.tables",
        "SELECT current_setting('temp_directory')",
        "COPY orders TO '{path}'",
    ],
)
def test_sql_reaches_only_the_tenants_tables(uploads, sql):
    with pytest.raises((ConfigError, SourceError), match=r"no table|not allowed|not one query"):
        uploads.read(sql.format(path=uploads.path("theirs.csv", "globex")))


def test_no_link_leads_out_of_the_tenants_folder(uploads):
    uploads.path("out.csv").symlink_to(uploads.path("theirs.csv", "globex"))
    uploads.path("latest.csv").symlink_to("orders.csv")
    assert len(uploads.read("FROM latest").rows) == 3
    with pytest.raises(SourceError, match="no table 'out'"):
        uploads.read("FROM out")

    uploads.configure({"tenants": {"initech": None}})
    (uploads.folder / "uploads" / "initech").symlink_to("globex")
    with pytest.raises(SourceError, match="is a link"):
        uploads.read("FROM theirs", tenant="initech")


def test_a_table_may_have_capitals_beyond_ascii(uploads):
    uploads.put("Übersicht.csv", "a,b\n,1.5\n")
    assert uploads.read('SELECT coalesce(a, b) FROM "Übersicht"').rows == [(Decimal("1.5"),)]


def test_two_files_with_one_stem_are_not_chosen_between(uploads):
    uploads.put("Orders.tsv", "id\n1\n")
    with pytest.raises(SourceError, match=r"'Orders\.tsv' and 'orders\.csv'"):
        uploads.read("FROM orders")


def test_tables_leave_only_the_tenants_rows_and_columns(uploads):
    uploads.put("notes.csv", "id,card,card,CARD,CARD\n1,2,3,4,5\n")
    uploads.configure(tables=GUARDED)
    result = uploads.read("SELECT o.*, 1 / (id - 2) FROM orders o", parameters={"tenant_id": "globex"})
    assert result.rows == [(1, "acme", Decimal("19.99"), -1), (3, "acme", Decimal("0.01"), 1)]
    assert result.warnings == []

    def refusal(sql, name):
        with pytest.raises(SourceError) as error:
            uploads.read(sql.format(name))
        return str(error.value).replace(name, "")

    assert refusal("FROM {}", "notes") == refusal("FROM {}", "nutes")
    assert refusal("SELECT {} FROM orders", "card") == refusal("SELECT {} FROM orders", "carx")

    uploads.configure(tables={**GUARDED, "*": {"hide": ["card", "pin"]}})
    assert uploads.read("FROM notes").rows == [(1,)]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"orders": {"where": "region = 'hush'"}}, "cannot be applied"),
        ({"orders": {"where": "tenant = :who"}}, "cannot be applied"),
        ({"orders": {"hide": ["hush"]}}, "hides a column that it does not have"),
        ({"ordres": {"hide": ["card"]}, "*": None}, "matches no file"),
    ],
)
def test_a_mistake_in_tables_shows_nothing(uploads, tables, message):
    uploads.configure(files="uploads/acme", tables=tables)
    with pytest.raises((SourceError, ConfigError), match=message) as error:
        uploads.read("FROM orders", parameters={"who": "globex"})
    assert "hush" not in str(error.value)


def test_the_settlements_of_combines_hold(uploads):
    uploads.configure({"time_zone": "Asia/Tokyo"})
    uploads.put("t.csv", "moment,n\n2024-01-01T20:00:00Z,1\n2024-01-01T10:00:00Z,\n")
    assert uploads.read("SELECT moment::DATE FROM t ORDER BY n DESC").rows == [(date(2024, 1, 1),), (date(2024, 1, 2),)]
    with pytest.raises(SourceError, match="division by zero"):
        uploads.read("SELECT n / 0 FROM t")


@pytest.mark.parametrize(("ids", "found"), [([], []), ([3, 1], [1, 3]), (list(range(3, 70_000)), [3]), (["2"], [2])])
def test_lists_come_from_parameters_and_inputs(uploads, ids, found):
    sql = "SELECT id FROM orders WHERE id IN :ids AND tenant <> :name"
    expected = [(each,) for each in found]
    name = {"name": "it's"}
    assert uploads.read(sql, parameters={"ids": ids, **name}).rows == expected
    assert uploads.read(sql, parameters=name, inputs={"ids": Keys("a.id", pa.array(ids))}).rows == expected


@pytest.mark.parametrize(
    ("condition", "keys", "found", "warnings"),
    [
        ("id IN :k", ["01", "2", "x"], [2], 1),
        ("id NOT IN :k", ["x"], [1, 2, 3], 1),
        ("card IN :k", [4111], [1], 0),
        ("amount IN :k", ["19.99", "5"], [1, 2], 0),
        ("amount IN :k", [0.01, 0.011], [3], 0),
        ("card IN :k OR id + 0 IN (:k)", [2, 4333], [2, 3], 0),
    ],
)
def test_keys_of_another_type_meet_as_in_a_join(uploads, condition, keys, found, warnings):
    result = uploads.read(
        f"SELECT id FROM orders WHERE {condition} ORDER BY id", inputs={"k": Keys("a.b", pa.array(keys))}
    )
    assert [id for (id,) in result.rows] == found
    assert sum("of the input a.b" in message for message in result.warnings) == warnings


def test_a_files_keys_select_from_another_file(uploads):
    uploads.put("wanted.csv", "code\n3\n007\n")
    plan = plan_of("SELECT amount FROM orders WHERE id IN :ids", inputs={"ids": "wanted.code"})
    plan["sub_queries"]["wanted"] = {"datasource": "uploads", "sql": "FROM wanted"}
    with Engine.load(uploads.folder) as engine:
        assert engine.run(plan, tenant="acme").terminal_results["rows"].rows == [["0.01"]]


@pytest.mark.parametrize(("cap", "truncated"), [(0, True), (2, True), (3, False)])
def test_max_rows_caps_the_result_and_not_the_file(uploads, cap, truncated):
    result = uploads.read("SELECT count(*) OVER () FROM orders", query={"max_rows": cap})
    assert (result.rows, result.truncated) == ([(3,)] * cap, truncated)


def test_a_runaway_query_is_ended_and_leaves_no_file(uploads):
    stop = Stop()
    threading.Timer(0.3, stop.set, [Cancelled("Cancelled.")]).start()
    with stoppable(stop), pytest.raises(Cancelled):
        uploads.read(ENDLESS)
    with pytest.raises(LimitExceeded, match=r"limits\.memory_mb \(100 MB\)"):
        uploads.read("SELECT length(string_agg(repeat('x', 1000) || n)) FROM range(10000000) r(n)", memory_limit_mb=100)
    uploads.configure(timeout_seconds=0.5)
    with pytest.raises(SourceError, match="timeout_seconds"):
        uploads.read(ENDLESS)
    assert list((uploads.folder / "scratch").iterdir()) == []


def test_a_query_gives_way_to_the_requests_beside_it(uploads):
    workers.pool.close()
    uploads.read("FROM orders")
    with workers.pool.worker() as worker:
        assert worker.call("os:nice", 0) == min(os.nice(0) + 5, 19)


def test_a_tenant_sees_checks_and_asks(uploads):
    uploads.put("broken.xlsx", "?")
    uploads.put("~$lock.xlsx", "?")
    uploads.put_workbook("book.xlsx", One=[["a"], [1]], Two=[["b"], ["x"]])
    uploads.configure(tables={**GUARDED, "*": None})
    plan = plan_of("FROM orders SELECT sum(amount) AS total", types={"total": "decimal(9,2)"})
    with Engine.load(uploads.folder) as engine:
        described = engine.catalog("acme").datasources["uploads"]
        columns = {name: [(each.name, each.type) for each in table.columns] for name, table in described.tables.items()}
        assert described.dialect == "duckdb"
        assert columns == {
            "book": [("a", "int")],
            "book__Two": [("b", "text")],
            "broken": [],
            "orders": [("id", "int"), ("tenant", "text"), ("amount", "decimal(38,2)")],
        }
        assert "is no workbook" in described.tables["broken"].description
        assert engine.check(plan, tenant="acme").model_dump()["columns"] == {
            "rows": [{"name": "total", "type": "decimal(9,2)"}]
        }
        assert "amout" in engine.check(plan_of("SELECT amout FROM orders"), tenant="acme").errors[0].message

        asked = engine.submit(plan, tenant="acme")
        assert engine.status(asked.request_id, tenant="acme", wait_seconds=60).results["rows"].rows == [["20.00"]]

        uploads.put("book.xlsx", "?")
        assert engine.catalog("acme").datasources["uploads"].tables["book"].columns == []


def test_a_request_resumes_and_reuse_ends_with_the_file(uploads):
    plan = plan_of("SELECT count(*) AS n FROM late", reuse_seconds=600)
    with Engine.load(uploads.folder) as engine:
        with pytest.raises(RunFailed, match="no table 'late'"):
            engine.run(plan, tenant="acme", request_id="r1")
        uploads.put("late.csv", "a\n1\n")
        assert engine.resume("r1", tenant="acme").terminal_results["rows"].rows == [[1]]
        uploads.put("late.csv", "a\n1\n2\n")
        assert engine.run(plan, tenant="acme").terminal_results["rows"].rows == [[2]]


def test_files_are_in_the_lineage_and_in_check(tmp_path):
    plans = {"sales": plan_of("SELECT id FROM orders"), "bad": plan_of("FROM read_csv('x.csv')")}
    write_project(tmp_path, plans, datasources={"uploads": {"files": "uploads/<tenant_id>"}})

    def problems(connecting):
        found = findings(Workspace(Project(tmp_path)), connecting=connecting)
        return {each.subject for each in found if each.problem}

    assert problems(False) == {"plan bad"}
    assert problems(True) == {"plan bad", "datasource uploads"}
    (tmp_path / "uploads").mkdir()
    (tmp_path / "plans" / "bad.yaml").unlink()
    assert problems(True) == set()
    graph = build_definitions(tmp_path).resolve_asset_graph()
    rows = next(key for key in graph.get_all_asset_keys() if key.path == ["sales", "rows"])
    assert [key.path[-2:] for key in graph.get(rows).parent_keys] == [["uploads", "orders"]]


def test_an_s3_prefix_is_read_with_the_stores_settings(uploads, minio):
    store = minio.new_bucket()
    uploads.put_workbook("book.xlsx", One=[["n"], [2]])
    objects = {
        "in/acme/orders.csv": ORDERS.encode("utf-16"),
        "in/acme/book.xlsx": uploads.path("book.xlsx").read_bytes(),
        "in/acme/old/theirs.csv": b"a\n1\n",
        "in/acme2/theirs.csv": b"a\n1\n",
    }
    for key, body in objects.items():
        minio.client.put_object(Bucket=store["bucket"], Key=key, Body=body)
    uploads.configure({"storage": {"results": store}}, files=f"s3://{store['bucket']}/in/<tenant_id>")

    assert uploads.read("SELECT sum(amount * n) FROM orders, book").rows == [(Decimal("50.00"),)]
    with pytest.raises(SourceError, match="Choose from: book, old, orders"):
        uploads.read("FROM hidden")
    uploads.configure({"storage": {"results": store}}, files="s3://no-such-bucket")
    with pytest.raises(SourceError, match="no such bucket"):
        uploads.read("FROM orders")
