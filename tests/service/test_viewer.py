"""The viewer in a real browser. Its way from Dagster is tested in tests/browser."""

import re
from datetime import UTC, datetime
from decimal import Decimal

import fastexcel
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from nl2sql_assets.orchestration.defs.links import viewer_url
from tests.support.browser import new_page
from tests.support.projects import write_project
from tests.support.service import publish, serving

ACME = {"Authorization": "Bearer one"}
MARKUP = '<img src=x onerror="document.title=1">&amp;{{ 7*7 }}'
ODD = pa.table(
    {
        "id": [9007199254740993, -(2**63), None, 0],
        "price": pa.array([Decimal("1" * 30 + ".00000049"), None, None, 0], pa.decimal128(38, 8)),
        MARKUP: [MARKUP, "NULL", "", " a  b\n\x00"],
        "list": [[9007199254740993, None], [], None, [0]],
        "flag": [True, False, None, False],
    }
)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    tenants = {"acme": {"token": "one"}, "globex": {"token": "twö", "max_age_days": None}, "idle": {"token": "six"}}
    folder = write_project(tmp_path_factory.mktemp("viewer"), tenants=tenants)
    warnings = [
        {"node_id": "sales", "column": MARKUP, "message": MARKUP},
        {"code": "file_doubt", "node_id": "long", "message": "Only about long."},
    ]
    results = {"odd": ODD, "long": pa.table({"n": range(1, 1235)}), "wordy": pa.table({"text": ["x" * 1600]})}
    results["phones"] = pa.table({"phone": ["+44 20", None, "-5"]})
    results["genres"] = pa.table({"id": [1, 2, 3], "genre": ["Jazz", "Folk", "<script>"], "revenue": [40, 20, -5]})
    publish(folder, "acme", "r0", {"none": ODD[:0]}, created_at=datetime(2020, 1, 2, 3, 4, tzinfo=UTC))
    publish(folder, "acme", "r1", results, truncated=True, warnings=warnings, plan=MARKUP, parameters={MARKUP: MARKUP})
    wide = pa.table({f"c{column}": [f"c{column} row {row}" for row in range(50)] for column in range(12)})
    publish(folder, "acme", "r2", {"wide": wide})
    publish(folder, "globex", "g1", {"odd": ODD})
    publish(folder, "globex", "r1", {"odd": pa.table({"owner": ["globex's own"]})})
    with serving(folder) as client:
        yield client


@pytest.fixture
def page(browser):
    with new_page(browser, extra_http_headers=ACME) as opened:
        complaints = []
        opened.on("console", lambda message: complaints.append(message.text))
        yield opened
        assert (opened.refused, [text for text in complaints if "Content Security Policy" in text]) == ([], [])


def fact(page, name):
    return page.locator(".facts div", has=page.get_by_text(name, exact=True)).locator("dd")


def rows(page):
    return [row.locator("td").all_text_contents() for row in page.locator("tbody tr").all()]


def test_values_and_types_show_exactly(page, service):
    page.goto(viewer_url(service.url, "acme", "r1", "odd"))
    assert page.locator("thead small").all_text_contents() == ["int", "decimal(38,8)", "text", "list<int>", "bool"]
    assert rows(page) == [
        ["9007199254740993", "1" * 30 + ".00000049", MARKUP, "[9007199254740993,null]", "true"],
        ["-9223372036854775808", "NULL", "NULL", "[]", "false"],
        ["NULL", "NULL", "empty", "NULL", "NULL"],
        ["0", "0.00000000", " a  b\n␀", "[0]", "false"],
    ]
    assert page.locator("tbody tr").nth(1).locator(".note").count() == 1


def test_a_long_cell_says_how_much_is_left_out(page, service):
    page.goto(viewer_url(service.url, "acme", "r1", "wordy"))
    assert rows(page) == [["x" * 500 + "… 1,100 more characters"]]


@pytest.mark.parametrize("path", ["/", "/requests/r1", "/requests/r1/odd"])
def test_markup_stays_text(page, service, path):
    page.goto(service.url + path)
    expect(page.get_by_text(MARKUP).first).to_be_visible()
    assert page.locator("img, script").count() == 0


def test_a_result_tells_its_size_expiry_truncation_and_warnings(page, service):
    page.goto(viewer_url(service.url, "acme", "r1", "long"))
    assert (fact(page, "Rows").inner_text(), fact(page, "Expires").inner_text()) == ("1,234", "in 7 days")
    expect(page.get_by_text("Truncated.")).to_be_visible()
    expect(page.get_by_text("Only about long.")).to_be_visible()
    page.goto(viewer_url(service.url, "acme", "r1", "odd"))
    expect(page.locator("summary")).to_have_text("1 warning")
    page.goto(viewer_url(service.url, "acme", "r0", "none"))
    assert fact(page, "Created").inner_text() == "2020-01-02 03:04 UTC"
    assert fact(page, "Expires").inner_text() == "at the next purge"
    expect(page.get_by_text("This result has no rows.")).to_be_visible()
    assert page.locator(".notice").count() == 0


def test_paging(page, service):
    page.goto(service.url)
    page.get_by_role("link", name="long").click()
    steps = [("Next", 51, 100), ("Last", 1201, 1234), ("Previous", 1151, 1200), ("First", 1, 50), ("200", 1, 200)]
    for button, first, last in steps:
        page.get_by_role("link", name=button, exact=True).click()
        expect(page.get_by_text(f"Rows {first:,}–{last:,} of 1,234")).to_be_in_viewport()
        assert page.locator("td").all_text_contents() == [str(n) for n in range(first, last + 1)]
        assert page.get_by_role("link", name="Next").count() == (last < 1234)
    page.goto(viewer_url(service.url, "acme", "r1", "long") + "&offset=9999")
    page.get_by_role("link", name="Previous").click()
    expect(page.get_by_text("Rows 1,201–1,234")).to_be_visible()


def test_requests_are_paged(page, service):
    page.goto(f"{service.url}/?limit=2")
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="r0").click()
    expect(fact(page, "Request")).to_have_text("r0")


def saved(page, button):
    with page.expect_download() as started:
        page.get_by_role("link", name=button, exact=True).click()
    return started.value


def test_rows_are_found_with_no_script_and_the_downloads_follow(browser, service):
    with new_page(browser, extra_http_headers=ACME, java_script_enabled=False) as page:
        page.goto(viewer_url(service.url, "acme", "r1", "long"))
        page.get_by_label("Search", exact=True).fill("1")
        page.get_by_label("Column", exact=True).select_option("n")
        page.get_by_label("Condition").select_option(label="is at most")
        page.get_by_label("Value").fill("500")
        page.get_by_role("button", name="Apply").click()
        for _ in ("ascending", "descending"):
            page.get_by_role("columnheader").get_by_role("link").click()
        page.get_by_role("spinbutton").fill("3")
        page.get_by_role("button", name="Go").click()
        matching = [str(n) for n in range(500, 0, -1) if "1" in str(n)]
        expect(page.get_by_text(f"Rows 101–150 of {len(matching)} that match")).to_be_visible()
        assert page.locator("td").all_text_contents() == matching[100:150]
        assert page.url.endswith("long?tenant=acme&search=1&filter.n=lte:500&sort=n&order=desc&offset=100#sorted")
        download = saved(page, "CSV")
        assert download.path().read_text("utf-8-sig").split() == ["n", *matching]
        assert re.fullmatch(r"acme_[\w-]+_long_\d{4}-\d\d-\d\d_r1_truncated\.csv", download.suggested_filename)
        page.get_by_role("link", name="any column contains 1").click()
        expect(page.get_by_text("Rows 1–50 of 500 that match")).to_be_visible()


def test_a_faulty_filter_is_explained_and_can_be_taken_away(page, service):
    assert page.goto(viewer_url(service.url, "acme", "r1", "long") + "&filter.n=gt:many").status == 422
    expect(page.get_by_text("needs a whole number")).to_be_visible()
    page.get_by_role("link", name="n is more than many").click()
    expect(page.get_by_text("Rows 1–50 of 1,234")).to_be_visible()


def test_the_csv_button_says_what_it_changes_and_two_others_change_nothing(page, service):
    page.goto(viewer_url(service.url, "acme", "r1", "phones"))
    expect(page.get_by_text("CSV puts an apostrophe")).to_contain_text("for both NULL and empty text")
    assert saved(page, "CSV").path().read_text("utf-8-sig") == "phone\n'+44 20\n\"\"\n'-5\n"
    assert saved(page, "Exact CSV").path().read_text("utf-8-sig") == 'phone\n+44 20\n""\n-5\n'
    sheet = fastexcel.read_excel(saved(page, "Excel").path().read_bytes()).load_sheet(0)
    assert sheet.to_arrow().to_pydict() == {"phone": ["+44 20", None, "-5"]}


def test_a_small_result_has_a_chart_of_the_rows_that_match(page, service):
    page.goto(viewer_url(service.url, "acme", "r1", "genres"))
    assert page.locator("figcaption").all_text_contents() == ["revenue by genre"]
    jazz, folk, _ = (bar.bounding_box() for bar in page.locator(".bars rect").all())
    assert jazz["width"] == pytest.approx(2 * folk["width"], rel=0.01)
    expect(page.locator("figure").get_by_text("<script>")).to_be_visible()
    page.goto(page.url + "&filter.revenue=gt:0")
    expect(page.locator(".bars rect")).to_have_count(2)


def test_a_phone_keeps_tenant_plan_date_headers_and_first_column_in_sight(page, service):
    page.set_viewport_size({"width": 390, "height": 844})
    for path in ("/", "/requests/r2", "/requests/r2/wide"):
        page.goto(service.url + path)
        for part in (page.get_by_role("link", name="acme"), page.get_by_text("revenue"), page.locator("time")):
            expect(part.first).to_be_in_viewport(ratio=0.99)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(".rows").evaluate("rows => rows.scrollTo(rows.scrollWidth, 600)")
    for name in ("c0", "c11"):
        expect(page.get_by_role("columnheader").get_by_role("link", name=name)).to_be_in_viewport(ratio=0.9)
    expect(page.get_by_role("cell", name="c0 row 22", exact=True)).to_be_in_viewport(ratio=0.9)
    expect(page.get_by_role("cell", name="c5 row 22", exact=True)).not_to_be_in_viewport()


@pytest.mark.parametrize(
    "path", ["/?offset=x", "/?since=soon", "/requests/r1/long.xlsx?sort=m", "/requests/r1/long?page=0"]
)
def test_a_faulty_address_gets_a_page_in_plain_words(page, service, path):
    assert page.goto(service.url + path).status == 422
    expect(page.get_by_role("heading")).to_have_text("That cannot be done")
    assert not re.search("Unprocessable|[{}]", page.locator("body").inner_text())


def test_an_unknown_id_says_how_long_results_are_kept(page, service):
    assert page.goto(f"{service.url}/requests/gone/top").status == 404
    expect(page.get_by_text("Results of acme are kept for 7 days")).to_be_visible()


def test_light_and_dark_follow_the_system(page, service):
    page.goto(f"{service.url}/docs")
    for scheme, colour in (("light", "rgb(247, 248, 250)"), ("dark", "rgb(15, 17, 23)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_a_link_for_another_tenant_switches_and_returns_and_old_buttons_deliver_nothing(browser, service):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(viewer_url(service.url, "acme", "r1", "odd"))
        sign_in(page, "one")
        acmes_button = page.get_by_role("link", name="CSV", exact=True).evaluate("link => link.href")
        link = viewer_url(service.url, "globex", "r1", "odd") + "&search=globex"
        assert page.goto(link).status == 404
        expect(page.get_by_role("heading")).to_have_text("This link is for globex")
        page.get_by_role("link", name="Switch to globex").click()
        sign_in(page, "twö")
        expect(page).to_have_url(link)
        assert rows(page) == [["globex's own"]]
        assert page.goto(acmes_button).status == 404
        expect(page.get_by_role("heading")).to_have_text("This link is for acme")


def test_the_page_of_routes_names_the_keys_of_a_body(service):
    assert "<dt><code>parameters</code></dt>" in service.get("/docs").text


def test_a_tenant_that_keeps_results_and_one_that_has_none(service):
    assert "never" in service.get("/requests/g1/odd", "twö").text
    assert "idle has no requests yet" in service.get("/", "six").text
