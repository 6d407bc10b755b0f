"""In a real browser: charts, filters and downloads show what the rows hold, and a question can be asked."""

import codecs
import csv
import shutil
import subprocess
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from openpyxl import load_workbook
from playwright.sync_api import expect

from nl2sql_assets.demo.project import ensure_demo
from tests.support.browser import new_page
from tests.support.projects import write_project
from tests.support.service import Client, ServeCommand, publish, serving

ZONE = ZoneInfo("Pacific/Auckland")
LONG = "A customer with a very long name, branch "
MIDNIGHT = datetime(2025, 3, 5, tzinfo=ZONE)
AROUND = [MIDNIGHT + timedelta(seconds=seconds) for seconds in (-1, 0, 86_399, 86_400)]
RESULTS = {
    "months": {"month": [8, 9, 10, 11, 12], "revenue": [None, 500, 0, None, 9000]},
    "names": {"name": [f"{LONG}1", f"{LONG}2", "Müller", "_x0041_x0042_"], "revenue_this_year": [9, 0, None, -3]},
    "times": {
        "at": pa.array(AROUND, pa.timestamp("us", "UTC")),
        "local": [each.replace(tzinfo=None) for each in AROUND],
    },
    "padded": {"word": ["a", "b "], "day": [date(2025, 1, 1)] * 2},
    "wide": {f"column_{n}": [f"a value of some length {row}" for row in range(60)] for n in range(20)},
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("viewer"), tenants={"acme": {"time_zone": ZONE.key}})
    results = {name: pa.table(columns) for name, columns in RESULTS.items()}
    publish(folder, "acme", "r1", results, parameters={"region": "north"})
    publish(folder, "acme", "r2", {"names": results["names"]})
    early = datetime.now(ZONE).replace(hour=0, minute=0, second=1)
    publish(folder, "acme", "early", {"names": results["names"]}, created_at=early.astimezone(UTC))
    with serving(folder) as client:
        yield client


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = ensure_demo(tmp_path_factory.mktemp("demo"))
    (folder / "uploads" / "acme" / "visits.csv").write_text("day,n\n01/02/2025,1\n03/04/2025,2\n")
    with ServeCommand(folder) as server:
        yield Client(server.port)


@pytest.fixture
def page(browser):
    with new_page(browser) as opened:
        yield opened


def saved(page, button, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=button, exact=True).click()
    return shutil.copy(started.value.path(), folder / started.value.suggested_filename)


def in_libreoffice(soffice, file, formula=None):
    """The cells as it shows them, with the formula's value last."""
    if formula:
        book = load_workbook(file)
        book.active.append([formula])
        book.save(file)
    profile = f"-env:UserInstallation={(file.parent / 'profile').as_uri()}"
    command = [soffice, profile, "--headless", "--convert-to", "csv:Text - txt - csv (StarCalc):44,34,76"]
    command += ["--infilter=CSV:44,34,76"] if file.suffix == ".csv" else []
    subprocess.run([*command, "--outdir", file.parent / "out", file], check=True, capture_output=True, timeout=180)
    return list(csv.reader((file.parent / "out" / f"{file.stem}.csv").read_text("utf-8-sig").splitlines()))


def narrow(page, column, value, condition="is"):
    page.get_by_label("Column", exact=True).select_option(column)
    page.get_by_label("Condition").select_option(label=condition)
    page.get_by_label("Value").fill(value)
    page.get_by_role("button", name="Apply").click()
    page.wait_for_load_state()
    return page.locator("tbody tr").count()


def ask(page, sql, question=""):
    page.get_by_label("Statement").fill(sql)
    page.get_by_label("Your question").fill(question)
    page.get_by_role("button", name="Run").click()


def test_a_line_has_a_mark_for_every_value_and_another_for_null(page, service):
    page.goto(f"{service.url}/requests/r1/months")
    assert page.locator("circle title").all_text_contents() == ["9: 500", "10: 0", "12: 9000"]
    assert page.locator(".missing title").all_text_contents() == ["8: NULL", "11: NULL"]
    for mark in page.locator("circle, .missing").all():
        expect(mark).to_be_in_viewport()


def test_bars_have_their_values_and_whole_names(page, service):
    page.goto(f"{service.url}/requests/r1/names")
    assert page.locator(".bars .label").all_inner_texts()[:2] == [f"{LONG}1", f"{LONG}2"]
    assert page.locator(".bars .amount").all_inner_texts() == ["9", "0", "NULL", "-3"]
    page.goto(f"{service.url}/requests/r1/padded")
    expect(page.get_by_text("No chart. No column holds amounts.")).to_be_visible()


@pytest.mark.parametrize("column", ["at", "local"])
def test_a_date_is_a_whole_day_in_the_tenants_zone(page, service, column):
    found = {}
    for condition in ("is", "is not", "is less than", "is at most", "is more than", "is at least"):
        page.goto(f"{service.url}/requests/r1/times")
        found[condition] = narrow(page, column, "2025-03-05 ", condition)
    assert list(found.values()) == [2, 2, 1, 3, 1, 3]


def test_a_pasted_blank_counts_only_where_the_rows_have_it_and_no_value_is_dropped(page, service):
    for value in ("a ", "b "):
        page.goto(f"{service.url}/requests/r1/padded")
        assert narrow(page, "word", value) == 1
    page.goto(f"{service.url}/requests/r1/padded")
    narrow(page, "", "a")
    expect(page.get_by_role("alert")).to_contain_text("Choose the column")
    expect(page.get_by_label("Value")).to_have_value("a")


def test_since_today_has_this_mornings_requests(page, service):
    page.goto(service.url)
    page.get_by_label("Since").fill(str(datetime.now(ZONE).date()))
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_role("link", name="early")).to_be_visible()


def test_a_result_shows_its_parameters_and_keeps_the_sorted_column_in_view(page, service):
    page.goto(f"{service.url}/requests/r1/wide")
    expect(page.locator(".facts")).to_contain_text("north")
    header = page.get_by_role("columnheader").get_by_role("link", name="column_17")
    for link in (header, page.get_by_role("link", name="Next")):
        link.click()
        page.wait_for_load_state()
        expect(header).to_be_in_viewport(ratio=0.9)


@pytest.mark.slow
def test_downloads_have_names_of_their_own_and_open_as_they_are(page, service, soffice, tmp_path):
    files = []
    for request_id, button in (("r1", "Excel"), ("r1", "CSV"), ("r2", "CSV")):
        page.goto(f"{service.url}/requests/{request_id}/names")
        files.append(saved(page, button, tmp_path))
    assert len(set(files)) == 3
    assert files[1].read_bytes().startswith(codecs.BOM_UTF8)
    for file in files[:2]:
        assert [row[0] for row in in_libreoffice(soffice, file)[1:]] == RESULTS["names"]["name"]


@pytest.mark.slow
def test_a_spreadsheet_sums_the_demos_months_to_their_total(page, demo, soffice, tmp_path):
    page.goto(f"{demo.url}/ask?tenant=acme")
    ask(page, "SELECT date_trunc('month', ordered_on::date), sum(amount::double) * 1.1 FROM shop.orders GROUP BY 1")
    amounts = page.locator("td.number")
    expect(amounts.first).to_be_visible(timeout=60_000)
    shown = amounts.all_inner_texts()
    assert any(len(each) > 16 for each in shown)
    total = in_libreoffice(soffice, saved(page, "Excel", tmp_path), f"=SUM(B2:B{len(shown) + 1})")[-1][0]
    assert float(total) == pytest.approx(sum(map(float, shown)), abs=0.005)


@pytest.mark.slow
def test_asking_shows_errors_and_warnings_in_place_and_leads_to_the_answer(page, demo):
    page.goto(f"{demo.url}/?tenant=acme")
    page.get_by_role("link", name="Ask a question").click()
    expect(page.get_by_label("Tables")).to_contain_text("closed, open")
    sql = "SELECT count(*) AS n -- <b>\nFROM help_desk.tickets WHERE status = 'open'"
    ask(page, sql.replace("tickets", "ticket"))
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'help_desk.tickets'?")
    expect(page.get_by_label("Statement")).to_have_value(sql.replace("tickets", "ticket"))
    ask(page, sql.replace("open", "Open"))
    expect(page.get_by_text("Its nearest are 'open'")).to_be_visible(timeout=60_000)
    ask(page, sql, "How many are <i>open</i>?")
    expect(page.get_by_role("heading")).to_have_text("How many are <i>open</i>?")
    page.get_by_text("The statement", exact=True).click()
    assert page.locator(".statement pre").inner_text() == sql
    page.get_by_role("link", name="How it was split").click()
    expect(page.locator("#step-help_desk_tickets")).to_contain_text("'open'")
    page.get_by_role("link", name="Change it and ask again").click()
    expect(page.get_by_label("Statement")).to_have_value(sql)


@pytest.mark.slow
def test_a_files_warning_says_what_its_uploader_can_do(page, demo):
    page.goto(f"{demo.url}/ask?tenant=acme")
    ask(page, "FROM uploads.visits")
    expect(page.get_by_text("Save them as 2025-01-31")).to_be_visible(timeout=60_000)
    page.get_by_role("link", name="See the answer as it is").click()
    expect(page.get_by_text("Save them as 2025-01-31")).to_be_visible()
    assert not any(word in page.content() for word in ("date_format", "TRY_CAST", "strptime"))


def test_there_is_no_page_to_ask_on_where_runs_are_off(page, service):
    assert page.goto(f"{service.url}/ask").status == 403
    expect(page.get_by_text("service.runs")).to_be_visible()
    assert page.get_by_role("link", name="Ask").count() == 0
