"""Signing in: to the viewer in a real browser, and by the official MCP client through an OpenID provider."""

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect

from tests.support.api import Api, Reply
from tests.support.asking import rows_of
from tests.support.browser import new_page
from tests.support.node import OpenIdProvider
from tests.support.users import AUTH, CLAIMS, token_of

pytestmark = pytest.mark.slow


def test_an_mcp_client_finds_the_issuer_signs_in_and_gets_its_users_rows(served, started):
    provider = started(OpenIdProvider())
    served.write(auth={"issuer": provider.issuer, "audience": AUTH["audience"], "claims": CLAIMS})
    served.database.run("INSERT INTO deals VALUES (9, 'fresh', 'ann@fresh', 'figs', 90)")

    async def fill_in_the_forms(url):
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as person:
            page = await person.get(url)
            for form in ({"prompt": "login", "login": "ann@fresh", "password": "any"}, {"prompt": "consent"}):
                page = await person.post(page.url, data=form)

    async def converse():
        async with anyio.create_task_group() as tasks:

            async def open_url(url):
                tasks.start_soon(fill_in_the_forms, url)

            auth = BrowserAuth("tests", open_url=open_url)
            async with (
                httpx2.AsyncClient(auth=auth, timeout=90, trust_env=False) as http,
                Client(streamable_http_client(f"{served.client.url}/mcp", http_client=http)) as client,
            ):
                return (await client.call_tool("query", {"sql": "FROM app.deals"})).structured_content

    assert rows_of(anyio.run(converse)) == [[9, "fresh", "ann@fresh", "figs"]]


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_signing_in_switching_and_signing_out_in_two_tabs(served, browser):
    served.user("ann").run({"sql": "SELECT name FROM app.deals"}, "anns")
    address = f"{served.client.url}/requests/anns/answer?tenant=newco"
    with new_page(browser) as first:
        second = first.context.new_page()
        assert first.goto(address).status == 401
        sign_in(first, "wrong")
        expect(first.get_by_role("alert")).to_contain_text("wrong, or has expired")
        sign_in(first, token_of("ann", padding="x" * 4000) + " ")
        expect(first).to_have_url(address)
        second.goto(address)
        expect(second.get_by_role("cell", name="anvils")).to_be_visible()
        for cookie in first.context.cookies():
            assert (cookie["httpOnly"], cookie["sameSite"], cookie["expires"] > 0) == (True, "Lax", True)

        first.get_by_role("link", name="Switch").click()
        sign_in(first, "wrong")
        first.get_by_role("link", name="Stay with newco").click()
        expect(first.get_by_role("link", name="anns")).to_be_visible()
        first.get_by_role("link", name="Switch").click()
        sign_in(first, "new")
        expect(first.get_by_role("link", name="acme")).to_be_visible()
        second.reload()
        second.get_by_role("link", name="Switch to newco").click()
        sign_in(second, token_of("ann"))
        expect(second).to_have_url(address)

        first.get_by_role("button", name="Sign out").click()
        expect(first.get_by_role("heading")).to_have_text("You are signed out")
        assert (second.reload().status, first.context.cookies()) == (401, [])


def test_another_site_cannot_act_with_the_cookie(served, browser):
    with new_page(browser) as page, Api() as other_site:
        page.goto(served.client.url)
        sign_in(page, "new")
        for action in ("signout", "signin", "ask", "api/v1/query"):
            form = f'<form method=post action="{served.client.url}/{action}"><button name=token value=old>Go</button>'
            other_site.answer = lambda _, form=form: Reply(form.encode(), headers={"Content-Type": "text/html"})
            # Another port is the same site, so the browser sends the cookie along.
            page.goto(other_site.url)
            with page.expect_response(f"{served.client.url}/{action}") as answer:
                page.get_by_role("button").click()
            if action.startswith("api"):
                # The API takes no cookie at all.
                assert answer.value.status == 401
            else:
                assert answer.value.status == 403
                expect(page.locator("body")).to_contain_text("A page of another site")
        assert page.context.new_page().goto(served.client.url).status == 200
