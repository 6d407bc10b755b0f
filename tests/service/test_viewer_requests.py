"""What the viewer tells of real runs, in a real browser."""

import sqlite3
import time
from contextlib import closing

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from nl2sql_assets import Engine, RunFailed
from nl2sql_assets.errors import ErrorDetail
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.state.requests import NodeProgress, RequestRecord, RunKey, claim_name
from nl2sql_assets.storage.workspace import Workspace
from tests.support.browser import new_page
from tests.support.projects import write_project
from tests.support.service import publish, serving

PLAN = """
dialect: duckdb
parameters: {kinds: [a, b]}
sub_queries:
  cut: {datasource: shop, sql: SELECT id FROM orders, max_rows: 2}
  mixed: {datasource: shop, sql: SELECT note FROM orders}
combine:
  total: {sql: SELECT count(*) AS n FROM cut}
  notes: {sql: SELECT * FROM mixed}
"""
FAILING = {
    "dialect": "duckdb",
    "sub_queries": {"ids": {"datasource": "shop", "sql": "SELECT id FROM orders"}},
    "combine": {"ratio": {"sql": "SELECT 1 / (id - id) AS x FROM ids"}},
}


def record(workspace, request_id, state, errors=()):
    fields = "acme", request_id, "other", None, "f", "{}", ["run"], time.time()
    workspace.requests.save(RequestRecord(*fields, state=state, errors=list(errors)), ["slow"])


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    shop = {"url": "sqlite:///secret_place.db", "tables": {"orders": {"where": "id <> 987654"}}}
    folder = write_project(
        tmp_path_factory.mktemp("runs"), {"report": PLAN}, tenants={"acme": None}, datasources={"shop": shop}
    )
    with closing(sqlite3.connect(folder / "secret_place.db")) as database:
        database.executescript("CREATE TABLE orders(id int, note); INSERT INTO orders VALUES (1,1), (2,'x'), (3,3)")
    with Engine.load(folder) as engine:
        engine.run("report", tenant="acme", request_id="good")
        with pytest.raises(RunFailed):
            engine.run(FAILING, tenant="acme", request_id="bad")
    with closing(Workspace(Project(folder))) as opened:
        record(opened, "stopped", "cancelled", [ErrorDetail("cancelled", None, "The request was cancelled.")])
        record(opened, "offline", "failed", [ErrorDetail("source_unavailable", "slow", "No secret_place here.")])
        record(opened, "live", "running")
        opened.leases.acquire(claim_name("acme", "live"), "run")
        yield opened


@pytest.fixture(scope="module")
def service(workspace):
    with serving(workspace.project.folder) as client:
        yield client


@pytest.fixture
def page(browser, service):
    with new_page(browser, base_url=service.url) as opened:
        yield opened


def test_the_list_has_every_state_with_filters_a_total_parameters_and_marks(page):
    page.goto("/")
    states = dict(zip(*(page.locator(part).all_inner_texts() for part in (".id", "td .state")), strict=True))
    assert states == {
        "live": "running",
        "offline": "failed",
        "stopped": "cancelled",
        "bad": "failed",
        "good": "published",
    }
    for text in ("5 requests", "kinds: a, b", "2 warnings", "truncated"):
        expect(page.get_by_text(text)).to_be_visible()
    page.get_by_label("State").select_option("failed")
    page.get_by_label("Plan").fill("adhoc")
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_text("1 request")).to_be_visible()
    expect(page.locator(".id")).to_have_text(["bad"])


def test_a_request_with_no_results_says_what_happened(page):
    page.goto("/requests/bad/ratio")
    expect(page.locator(".notice")).to_contain_text("division by zero")
    expect(page.locator(".node.failed .name")).to_have_text("ratio")
    expect(page.locator("#step-ratio pre")).to_have_text(FAILING["combine"]["ratio"]["sql"])
    page.goto("/requests/stopped")
    expect(page.locator(".notice")).to_contain_text("This request was cancelled")
    page.goto("/requests/offline")
    expect(page.locator(".notice")).to_contain_text("A datasource cannot be reached")


def test_a_running_requests_page_follows_it(page, workspace):
    page.goto("/requests/live")
    expect(page.locator(".notice")).to_contain_text("This request is running")
    workspace.requests.save_progress(RunKey("acme", "live", "run"), {"slow": NodeProgress("running", 1200)})
    expect(page.locator(".node")).to_contain_text("running · 1,200 rows", timeout=20_000)


def test_a_result_shows_only_what_went_wrong_upstream_of_it(page):
    page.goto("/requests/good/total")
    expect(page.locator(".notice")).to_have_text(
        "Truncated. “cut” from shop stopped at its cap of 2 rows, and the source has more. "
        "Rows are missing, so totals, counts and averages are wrong."
    )
    page.goto("/requests/good/notes")
    expect(page.locator(".notice")).to_contain_text("Column note of mixed: Its values are not all of one kind")


def test_the_plan_is_a_graph_whose_sql_shows_only_while_it_is_the_one_that_ran(page, workspace):
    page.goto("/requests/good")
    page.locator(".node", has_text="mixed").click()
    expect(page.locator(":target pre")).to_have_text("SELECT note FROM orders")
    file = workspace.project.folder / "plans" / "report.yaml"
    file.write_text(PLAN.replace("SELECT note", "SELECT id"))
    page.reload()
    file.write_text(PLAN)
    expect(page.get_by_text("the plan has changed since")).to_be_visible()
    expect(page.locator("pre")).to_have_count(0)
    expect(page.locator(".arrow")).to_have_count(2)
    for node, rows in {"cut": "2 rows", "mixed": "3 rows", "total": "1 row", "notes": "3 rows"}.items():
        figures = page.locator(f".node[href='#step-{node}'] .figures").text_content()
        assert figures.startswith(f"{rows} · ")
        assert float(figures.split()[3]) >= 0


def test_no_page_tells_the_operators_rules_or_paths(service, workspace):
    for path in ("", "requests/good", "requests/good/total", "requests/bad", "requests/offline"):
        answer = service.get(f"/{path}")
        assert answer.status == 200
        assert not [word for word in ("987654", "secret_place", str(workspace.project.folder)) if word in answer.text]


def test_a_lost_file_is_a_logged_storage_error(tmp_path, serve, page, caplog):
    folder = write_project(tmp_path, tenants={"acme": None})
    publish(folder, "acme", "r1", {"top": pa.table({"n": [1]})})["top"].unlink()
    assert page.goto(f"{serve(folder).url}/requests/r1/top").status == 503
    expect(page.get_by_role("heading")).to_have_text("The results cannot be read")
    assert "result_top.parquet is damaged: it is missing" in caplog.text
