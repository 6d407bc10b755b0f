"""The viewer in a real browser. Its way from Dagster is tested in tests/browser."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from nl2sql_assets.orchestration.links import viewer_url
from tests.support.browser import new_page
from tests.support.projects import write_project
from tests.support.service import publish, serving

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
        {"node_id": "long", "message": "Only about long."},
    ]
    results = {"odd": ODD, "long": pa.table({"n": range(1, 1235)}), "wordy": pa.table({"text": ["x" * 1600]})}
    publish(folder, "acme", "r0", {"none": ODD[:0]}, created_at=datetime(2020, 1, 2, 3, 4, tzinfo=UTC))
    publish(folder, "acme", "r1", results, truncated=True, warnings=warnings, plan=MARKUP, parameters={MARKUP: MARKUP})
    publish(folder, "globex", "g1", {"odd": ODD})
    with serving(folder) as client:
        yield client


@pytest.fixture
def page(browser):
    with new_page(browser, http_credentials={"username": "acme", "password": "one"}) as opened:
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
    page.goto(f"{service.url}/?limit=1")
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="r0").click()
    expect(fact(page, "Request")).to_have_text("r0")


def test_a_download_uses_the_browsers_token(page, service):
    page.goto(viewer_url(service.url, "acme", "r1", "long"))
    with page.expect_download() as started:
        page.get_by_role("link", name="CSV").click()
    assert started.value.suggested_filename == "long.csv"
    assert started.value.path().read_text().split() == ["n", *map(str, range(1, 1235))]


def test_light_and_dark_follow_the_system(page, service):
    page.goto(f"{service.url}/docs")
    for scheme, colour in (("light", "rgb(247, 248, 250)"), ("dark", "rgb(15, 17, 23)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_a_link_for_another_tenant_offers_to_switch(page, service):
    assert page.goto(viewer_url(service.url, "globex", "g1", "odd")).status == 404
    expect(page.get_by_role("link", name="Switch tenant")).to_be_visible()


def test_a_tenant_that_keeps_results_and_one_that_has_none(service):
    assert "never" in service.get("/requests/g1/odd", "twö").text
    assert "Nothing is published for idle yet" in service.get("/", "six").text
