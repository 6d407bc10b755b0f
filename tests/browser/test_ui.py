"""`nl2sql-assets ui` on the demo, as an operator uses it."""

import csv
import json
import re
from contextlib import suppress

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from nl2sql_assets.engine import open_workspace
from tests.support.dagster_api import DagsterApi
from tests.support.projects import cli, cli_json
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

LOCATION = "/locations/nl2sql_assets"


def expect_status(page, status):
    expect(page.get_by_text(re.compile("^(Success|Failure)$")).first).to_have_text(status)


def choose_partition(page, tenant):
    """The menu closes again if the Launchpad is still loading, and holds only what had loaded when it opened."""
    field = page.get_by_placeholder("Partition")

    def chosen():
        with suppress(PlaywrightTimeout):
            field.blur()
            field.click()
            page.get_by_role("menuitem").filter(has_text=tenant).click(timeout=3000)
            return True

    wait_until(chosen, f"the partition {tenant}")


def test_materialize_a_tenant_then_follow_the_lineage_to_the_viewer(page, ui, snap):
    page.goto(f"{LOCATION}/jobs/activity")
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("Select a partition or create one").click()
    page.get_by_role("menuitem").filter(has_text="globex").click()
    snap(page, "materialize")
    dialog.get_by_role("button", name="Launch 1 run").click()
    page.goto(page.get_by_role("link", name="View", exact=True).get_attribute("href"))
    expect_status(page, "Success")
    snap(page, "run")

    page.goto("/assets/activity/result?view=lineage&lineageScope=upstream&lineageDepth=2")
    for icon, names in (("source_asset", ["orders", "tickets"]), ("asset", ["orders", "tickets", "result"])):
        nodes = page.locator("foreignObject", has=page.get_by_role("img", name=icon, exact=True))
        expect(nodes).to_have_count(len(names))
        for name in names:
            expect(nodes.get_by_text(name, exact=True)).to_be_visible()
    snap(page, "lineage")

    page.get_by_role("tab", name="Overview").click()
    link = page.get_by_role("link", name=f"{ui.service.url}/requests/")
    link.scroll_into_view_if_needed()
    snap(page, "asset")
    with page.context.expect_page() as opened:
        link.click()
    viewer = opened.value
    expect(viewer.get_by_role("heading")).to_have_text("timeline")
    expect(viewer.get_by_role("navigation", name="Breadcrumb")).to_contain_text("globex")
    snap(viewer, "viewer")
    viewer.get_by_role("link", name="Next").click()
    expect(viewer.get_by_text("Rows 51–100 of")).to_be_visible()
    with viewer.expect_download() as download:
        viewer.get_by_role("link", name="CSV", exact=True).click()
    header, *rows = csv.reader(download.value.path().read_text("utf-8-sig").splitlines())
    assert header == ["day", "event", "order_id", "amount", "subject"]
    expect(viewer.get_by_text(f"Rows 51–100 of {len(rows):,}")).to_be_visible()
    assert viewer.locator("td").all_text_contents() == [value or "NULL" for row in rows[50:100] for value in row]


def test_a_plans_launchpad_holds_its_parameters(page, snap):
    page.goto(f"{LOCATION}/jobs/revenue")
    expect(page.get_by_role("button", name="Materialize all")).to_be_enabled()
    page.get_by_role("button", name="arrow_drop_down", exact=True).click()
    page.get_by_role("menuitem", name="Open launchpad").click()
    editor = page.locator(".CodeMirror-code").last
    expect(editor).to_contain_text("since: 2025-01-01")
    snap(page, "parameters")
    retype(page, editor, "{parameters: {since: '2025-06-01'}}")
    choose_partition(page, "acme")
    expect(page.get_by_text("partition: acme")).to_be_visible()
    expect(editor).to_contain_text("2025-06-01")


def test_a_backfill_runs_with_its_own_parameters(ui):
    api = DagsterApi(ui.dagster.port)
    config = {"resources": {"request": {"config": {"parameters": {"since": "2025-06-01"}}}}}
    for tenant, run_id in api.backfill("revenue", ["acme", "globex"], config).items():
        assert api.outcome(run_id) == "SUCCESS"
        manifest = ui.service.get(f"/api/v1/query/{run_id}/results?tenant={tenant}").json()
        assert manifest["parameters"] == {"since": "2025-06-01"}


def test_a_backfill_of_all_skips_the_tenants_that_a_plan_is_not_for(page, ui, snap):
    api = DagsterApi(ui.dagster.port)
    runs = api.backfill("for_acme", ["acme", "initech"])
    assert [api.outcome(run_id) for run_id in runs.values()] == ["SUCCESS"] * 2
    published = {
        name: ui.service.get(f"/api/v1/query/{run}/results?tenant={name}").status for name, run in runs.items()
    }
    assert published == {"acme": 200, "initech": 404}
    page.goto("/assets/for_acme/result?view=partitions&partition=initech")
    expect(page.get_by_text("Materialized (1)")).to_be_visible()
    page.goto(f"/runs/{runs['initech']}")
    expect(page.get_by_text("plan 'for_acme' is not for tenant 'initech'").first).to_be_visible()
    snap(page, "skipped")


def test_every_reexecution_of_a_failed_request_keeps_its_id_and_runs_what_has_changed(ui):
    api, file = DagsterApi(ui.dagster.port), ui.project / "plans" / "mended.yaml"
    broken, overflow = file.read_text(), "abs(-9223372036854775807 - id) > 0"

    def failed(request_id):
        file.write_text(broken)
        assert cli(ui.project, "run", "mended", "--tenant", "acme", "--request-id", request_id).returncode == 1
        return json.loads(cli(ui.project, "events", request_id, "--tenant", "acme", "--json").stdout.split("\n")[0])

    for strategy, was_refused in (("FROM_FAILURE", True), ("FROM_ASSET_FAILURE", False), ("ALL_STEPS", False)):
        run_id = failed(strategy)["run_id"]
        if was_refused:
            file.write_text(broken.replace(overflow, "id = :unknown"))
            run_id = api.reexecute(run_id, strategy)
            assert api.outcome(run_id) == "FAILURE"
        file.write_text(broken.replace(overflow, "id = 1").replace("'old'", "'new'"))
        assert api.outcome(api.reexecute(run_id, strategy)) == "SUCCESS"
        page = ui.service.get(f"/api/v1/query/{strategy}/results/both?tenant=acme").json()
        assert page["rows"] == [["new"], ["mended"]]


def test_columns_say_where_they_come_from(page, snap):
    page.goto("/assets/revenue/result")
    expect(page.get_by_role("row", name="revenue datatype")).to_contain_text("shop.orders.amount")
    page.get_by_role("row", name="revenue datatype").scroll_into_view_if_needed()
    snap(page, "columns")
    page.goto("/assets/source/shop/orders")
    expect(page.get_by_role("row", name="ordered_on")).to_contain_text("revenue")
    snap(page, "source-columns")


def test_a_column_that_a_sub_query_computes_is_not_shown_as_a_sources(page, ui):
    assert cli(ui.project, "run", "for_acme", "--tenant", "acme").returncode == 0
    page.goto("/assets/for_acme/result")
    expect(page.get_by_text("From what sub-query")).to_be_visible()


def test_the_homes_settings_hold(ui):
    instance = DagsterApi(ui.dagster.port).ask("{instance {info}}")
    assert "telemetry:\n  enabled: false" in instance["info"]
    assert " - DEBUG - " not in ui.log.read_text()


def retype(page, editor, config):
    editor.click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(f"resources: {{request: {{config: {config}}}}}")


def launch_adhoc(page, snap, config=None):
    if "/runs/" in page.url:
        # The Launchpad would open as it was left.
        page.evaluate("localStorage.clear()")
    page.goto(f"{LOCATION}/jobs/adhoc/playground")
    editor = page.locator(".CodeMirror-code").first
    expect(editor).to_contain_text("sql: SELECT :tenant_id AS tenant")
    snap(page, "launchpad")
    if config:
        retype(page, editor, config)
    choose_partition(page, "initech")
    expect(page.get_by_text("partition: initech")).to_be_visible()
    assert ("AS tenant" in editor.inner_text()) == (config is None)
    page.get_by_role("button", name="Launch Run").click()
    page.wait_for_url("**/runs/*")
    return re.search(r"/runs/([\w-]+)", page.url)[1]


def test_the_launchpads_example_plan_runs(page, ui, snap):
    run_id = launch_adhoc(page, snap)
    expect_status(page, "Success")
    snap(page, "adhoc-run")
    assert ui.service.get(f"/api/v1/query/{run_id}/results/answer?tenant=initech").json()["rows"] == [["initech"]]


def test_a_mistake_in_the_launchpad_gets_our_message(page, snap):
    launch_adhoc(page, snap, "{plan: {sub_queries: {q: {datasource: shopp, sql: SELECT 1}}}}")
    expect_status(page, "Failure")
    expect(page.get_by_text("Did you mean 'shop'?").first).to_be_visible()
    snap(page, "adhoc-mistake")


def test_a_code_with_a_leading_zero_is_refused_or_kept(page, ui, snap):
    launch_adhoc(page, snap, "{plan: {sql: 'SELECT :zip'}, parameters: {zip: 01234}}")
    expect(page.get_by_text("the Launchpad reads 01234 as 668").first).to_be_visible()
    launch_adhoc(page, snap, "{plan: {sql: 'SELECT :zip'}, parameters: 'zip: 01234', request_id: zip}")
    expect_status(page, "Success")
    assert ui.service.get("/api/v1/query/zip/results/answer?tenant=initech").json()["rows"] == [["01234"]]


def test_a_failed_adhoc_run_is_corrected_and_goes_on_under_its_id(page, ui, snap):
    def launch(bad):
        good = {"datasource": "shop", "sql": "SELECT 'good' AS word"}
        plan = {
            "sub_queries": {"good": good, "bad": good | {"sql": bad}},
            "combine": {"both": {"union": ["good", "bad"]}},
        }
        launch_adhoc(page, snap, json.dumps({"plan": plan, "request_id": "corrected"}))

    launch("SELECT abs(-9223372036854775807 - id) AS word FROM genres")
    expect_status(page, "Failure")
    expect(page.get_by_text("add request_id: 'corrected'").first).to_be_visible()
    expect(page.get_by_role("link", name="Open in Launchpad")).to_be_visible()
    launch("SELECT 'mended' AS word")
    expect_status(page, "Success")
    assert len(open_workspace(ui.project).requests.get("initech", "corrected").run_ids) == 2
    assert ui.service.get("/api/v1/query/corrected/results/both?tenant=initech").json()["rows"] == [
        ["good"],
        ["mended"],
    ]


def test_a_result_whose_sub_queries_are_missing_names_the_button_to_press(page, ui):
    run_id = DagsterApi(ui.dagster.port).launch("mended", "globex", assetSelection=[{"path": ["mended", "result"]}])
    page.goto(f"/runs/{run_id}")
    expect(page.get_by_text("Materialize all on the job mended").first).to_be_visible()


def test_the_purge_schedule_is_running(page, snap):
    page.goto("/automation")
    page.get_by_role("link", name="purge_schedule").click()
    expect(page.get_by_role("row", name="Running").get_by_role("checkbox")).to_be_checked()
    expect(page.get_by_text("Next tick")).to_be_visible()
    snap(page, "schedule")


def test_a_run_from_the_command_line_shows(page, ui, snap):
    run_id = cli_json(ui.project, "run", "price_changes", "--tenant", "acme", "--json")["run_id"]
    page.goto("/runs")
    page.get_by_role("link", name=run_id[:8]).first.click()
    expect_status(page, "Success")
    snap(page, "cli-run")


def test_a_broken_plan_says_why(page, snap):
    page.goto("/assets/broken_plans/typo/result")
    expect(page.get_by_text("plans/typo.yaml, line 2: sub_queries.q.sqll: unknown key. Did you mean")).to_be_visible()
    snap(page, "broken-plan")


def test_tenants_follow_the_config_without_a_restart(page, ui):
    config = ui.project / "nl2sql.yaml"
    config.write_text(config.read_text().replace("  initech:\n", "  hooli:\n"))
    query = '{assetNodeOrError(assetKey: {path: ["revenue", "result"]}) {... on AssetNode {partitionKeys}}}'

    def partitions():
        return page.request.post("/graphql", data={"query": query}).json()["data"]["assetNodeOrError"]["partitionKeys"]

    wait_until(lambda: sorted(partitions()) == ["acme", "globex", "hooli"], "the partitions to follow")
    page.goto("/assets/revenue/result?view=partitions")
    expect(page.get_by_text("hooli", exact=True).first).to_be_visible()
    assert ui.service.get("/api/v1/requests?tenant=hooli").json()["requests"] == []


def test_an_erased_tenants_partition_is_missing_again(page, ui, snap):
    page.goto("/assets/price_changes/result?view=partitions&partition=acme")
    expect(page.get_by_text("Materialized (1)")).to_be_visible()
    assert cli(ui.project, "storage", "erase", "--tenant", "acme", "--yes").returncode == 0
    page.reload()
    expect(page.get_by_text("Missing (3)")).to_be_visible()
    expect(page.get_by_text("Materialized (0)")).to_be_visible()
    snap(page, "missing")


def test_a_statement_is_launched_and_its_run_shows_its_sub_queries(ui, page):
    api = DagsterApi(ui.dagster.port)
    run_id = api.launch("at_risk", "globex")
    assert api.outcome(run_id) == "SUCCESS"
    page.goto(f"/runs/{run_id}")
    for name in ("shop_orders", "help_desk_tickets", "uploads_targets"):
        expect(page.get_by_text(f"sub_query[{name}]").first).to_be_visible()
    assert api.outcome(api.reexecute(run_id, "ALL_STEPS")) == "SUCCESS"


def test_a_failed_statement_is_reexecuted_from_its_failure(ui):
    api, file = DagsterApi(ui.dagster.port), ui.project / "uploads" / "acme" / "targets.xlsx"
    config = ui.project / "nl2sql.yaml"
    written = config.read_text()
    config.write_text(written.replace("timeout_seconds: 60", "max_rows: 1"))
    try:
        run_id = api.launch("at_risk", "acme")
        assert api.outcome(run_id) == "FAILURE"
    finally:
        config.write_text(written)
    # Its rows were read in the first attempt.
    moved = file.rename(file.with_name("moved.xlsx"))
    try:
        assert api.outcome(api.reexecute(run_id, "FROM_FAILURE")) == "SUCCESS"
    finally:
        moved.rename(file)
    assert ui.service.get(f"/api/v1/query/{run_id}/results/answer?tenant=acme").json()["total_rows"] > 0
