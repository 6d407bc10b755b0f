import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import Ui, browser, new_page  # noqa: F401
from tests.support.projects import cli

PATIENCE_MS = 90_000
MORE_PLANS = {
    "typo": "sub_queries:\n  q: {datasource: shop, sqll: SELECT 1}\n",
    "for_acme": "tenants: [acme]\nsub_queries:\n  q: {datasource: shop, sql: SELECT 1}\n",
    "mended": """
        sub_queries:
          good: {datasource: shop, sql: "SELECT 'old' AS word"}
          bad: {datasource: shop, sql: "SELECT 'mended' AS word FROM genres WHERE abs(-9223372036854775807 - id) > 0"}
        combine:
          both: {union: [good, bad]}
    """,
}


@pytest.fixture(scope="module")
def ui(tmp_path_factory, browser):  # noqa: F811
    """The demo and a few more plans, in a folder whose name looks like a glob pattern."""
    folder = tmp_path_factory.mktemp("ui") / "demo [2025]"
    done = cli(folder.parent, "demo", folder)
    assert done.returncode == 0, done.stderr
    for name, text in MORE_PLANS.items():
        (folder / "plans" / f"{name}.yaml").write_text(text)
    with Ui(folder) as running:
        yield running


@pytest.fixture
def page(browser, ui):  # noqa: F811
    expect.set_options(timeout=PATIENCE_MS)
    with new_page(browser, base_url=ui.dagster.url) as opened:
        opened.context.set_default_timeout(PATIENCE_MS)
        # Dagster may greet a first visit with a sign-up dialog.
        opened.add_locator_handler(opened.get_by_role("button", name="Skip"), lambda skip: skip.click())
        yield opened
    expect.set_options(timeout=None)


@pytest.fixture
def snap():
    """With SCREENSHOTS=DIR, saves a page in light and in dark for a person to look over."""

    def save(page, name):
        for scheme in ("dark", "light") if (folder := os.environ.get("SCREENSHOTS")) else ():
            page.emulate_media(color_scheme=scheme)
            page.wait_for_timeout(1000)
            page.screenshot(path=Path(folder, f"{name}-{scheme}.png"))

    return save
