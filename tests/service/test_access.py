import base64
import re
from urllib.parse import quote, urljoin, urlsplit

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nl2sql_assets.service.api import results as api
from nl2sql_assets.service.viewer import pages as viewer
from tests.support.projects import write_project
from tests.support.service import publish, serving

ACME, GLOBEX = "acme-s3cret", "globex-sécret:2"
TENANTS = {"acme": {"token": ACME}, "globex": {"token": GLOBEX}, "initech": None}
# Taken from the routers, so that a new route is tested without being listed here.
ROUTES = [route.path for router in (api.router, viewer.router) for route in router.routes]
BY_REQUEST = [route for route in ROUTES if "{request_id}" in route]
BY_RESULT = [route for route in ROUTES if "{result_id}" in route]
MALFORMED = [
    *("..", ".", "%2e%2e", "..%2Facme%2Fr1", "..%5Cacme", "%2Fr1", "r1%2F", "r1%0A", "r%0A1", "%00", "%20r1", "%FF"),
    *("%", "%C3%A9", "*", "r%5B1%5D", "-r1", "v1.2", "R1", "top%0A", "TOP", "x" * 128, "x" * 129, "x" * 5000),
    *("%3Cscript%3E", "%3Ctenant_id%3E", "manifest", "result_top"),
]


def path(route, request_id="r1", result_id="top"):
    return route.format(request_id=request_id, result_id=result_id)


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


def message(answer):
    """A viewer page's links depend on its depth; all else in a refusal must be the same."""
    return answer.status, re.sub(r'href="[./]*', "", answer.text)


def project(folder, tenants):
    write_project(folder, tenants=tenants)
    publish(folder, "acme", "r1", {"top": pa.table({"owner": ["acme's row"]})})
    publish(folder, "globex", "g1", {"top": pa.table({"owner": ["globex's row"]})})
    return folder


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with serving(project(tmp_path_factory.mktemp("guarded"), TENANTS)) as client:
        yield client


@pytest.fixture(scope="module")
def tokenless(tmp_path_factory):
    with serving(project(tmp_path_factory.mktemp("tokenless"), {"acme": None, "globex": None})) as client:
        yield client


@pytest.mark.parametrize("route", ROUTES)
def test_the_right_token_is_admitted_as_bearer_or_basic(guarded, route):
    for header in (f"Bearer {ACME}", f"bearer  {ACME}", basic(f"anyone:{ACME}"), basic(f"{ACME}:")):
        assert guarded.get(path(route), Authorization=header).status == 200


@pytest.mark.parametrize("route", ROUTES)
def test_no_token_or_a_wrong_one_is_401(guarded, route):
    wrong = ["", "Bearer", "Bearer ", "Bearer wrong", f"Bearer {ACME[:-1]}", f"Bearer {ACME}x", "Bearer \xff\xfe", ACME]
    wrong += [f"Bearer {ACME.upper()}", f"Digest {ACME}", "Basic", "Basic !", "Basic A", "Basic \xe9", f"Basic {ACME}"]
    wrong += [basic(":"), basic("acme:"), basic("acme:wrong"), basic("initech:"), "Bearer None"]
    for headers in ({}, *({"Authorization": header} for header in wrong)):
        for query in ("", "?tenant=acme", "?tenant=initech", "?offset=x"):
            answer = guarded.get(path(route) + query, **headers)
            assert answer.status == 401, (headers, query)
            # Basic would bring up the browser's password box.
            schemes = ["Basic", "Bearer"] if route.startswith("/api") else ["Bearer"]
            assert [each.split()[0] for each in answer.headers.get_all("WWW-Authenticate")] == schemes


@pytest.mark.parametrize("route", BY_REQUEST)
def test_another_tenants_request_is_the_same_404_as_an_unknown_one(guarded, route):
    unknown = guarded.get(path(route, "nothing"), GLOBEX)
    assert unknown.status == 404
    assert message(guarded.get(path(route), GLOBEX)) == message(unknown)
    assert guarded.get(path(route, "g1"), Authorization=basic(f"x:{GLOBEX}")).status == 200


def test_a_token_lists_only_its_own_tenants_requests(guarded):
    listed = guarded.get("/api/v1/requests", GLOBEX).json()["requests"]
    assert [entry["request_id"] for entry in listed] == ["g1"]
    assert "requests/r1" not in guarded.get("/", GLOBEX).text


@pytest.mark.parametrize("route", ROUTES)
def test_a_link_for_another_tenant_never_gives_ones_own_request_of_that_id(guarded, route):
    for query in ("tenant=globex", "tenant=nobody", "tenant=", "tenant=globex&tenant=acme"):
        assert guarded.get(f"{path(route)}?{query}", ACME).status == 404


@pytest.mark.parametrize(
    ("route", "place"), [*((r, "request_id") for r in BY_REQUEST), *((r, "result_id") for r in BY_RESULT)]
)
def test_malformed_ids_are_401_without_a_token_and_else_the_same_404(guarded, tokenless, route, place):
    unknown = guarded.get(path(route, "nothing"), ACME)
    for bad in MALFORMED:
        target = path(route, **{place: bad})
        assert guarded.get(target).status == 401, bad
        assert message(guarded.get(target, ACME)) == message(unknown), bad
        assert tokenless.get(f"{target}?tenant=acme").status == 404, bad


@pytest.mark.parametrize("route", ROUTES)
def test_a_line_break_after_a_route_is_not_that_route(guarded, route):
    assert guarded.get(path(route) + "%0A", ACME).status == 404


@settings(max_examples=150)
@given(
    st.sampled_from(ROUTES), st.just(b"r1") | st.binary(max_size=12), st.just("top") | st.text(max_size=12), st.data()
)
def test_no_input_gives_a_server_error(guarded, route, request_id, result_id, data):
    names = st.sampled_from(
        ["offset", "limit", "tenant", "raw", "search", "sort", "filter.owner", "plan", "since", "page"]
    )
    values = st.text(max_size=8) | st.integers(-5, 10**30).map(str)
    query = "&".join(f"{name}={quote(value)}" for name, value in data.draw(st.dictionaries(names, values)).items())
    target = path(route, quote(request_id, safe=""), quote(result_id, safe=""))
    assert guarded.get(f"{target}?{query}", ACME).status in (200, 307, 401, 404, 422)


@pytest.mark.parametrize("route", ["/health", "/openapi.json", "/docs"])
def test_routes_that_tell_nothing_of_tenants_need_no_token(guarded, route):
    answer = guarded.get(route)
    assert answer.status == 200
    assert "acme" not in answer.text


def test_signing_in_leads_to_no_other_host(guarded):
    for elsewhere in ("//other.test/", "https://other.test/", "\\\\other.test", "a\r\nSet-Cookie: x"):
        form = f"token={ACME}&to={quote(elsewhere)}".encode()
        location = guarded.post("/signin", form, content_type="application/x-www-form-urlencoded").headers["Location"]
        assert urlsplit(urljoin(f"{guarded.url}/signin", location)).hostname == "127.0.0.1"


@pytest.mark.parametrize("route", BY_REQUEST)
def test_without_tokens_the_query_names_the_tenant(tokenless, route):
    assert tokenless.get(path(route) + "?tenant=acme").status == 200
    for other in ("globex", "nobody", "", "..", "acme%2F", "acme%0A", "ACME"):
        assert tokenless.get(f"{path(route)}?tenant={other}").status == 404


def test_without_tokens_an_unnamed_tenant_is_asked_for(tokenless):
    answer = tokenless.get("/api/v1/requests")
    assert (answer.status, answer.json()) == (400, {"detail": "No tenant is named. Add ?tenant=ID to the address."})
    assert 'href="../requests/r1?tenant=globex"' in tokenless.get("/requests/r1").text


def test_a_sole_tenant_need_not_be_named(tmp_path, serve):
    client = serve(project(tmp_path, {"acme": None}))
    assert client.get("/api/v1/query/r1/results/top").json()["rows"] == [["acme's row"]]


@pytest.mark.parametrize("route", [*ROUTES, "/health", "/openapi.json", "/docs", "/nothing"])
def test_without_tokens_a_foreign_host_header_is_refused(tokenless, route):
    for host in (
        "rebound.test",
        "localhost.rebound.test",
        "127.0.0.1.rebound.test:80",
        "a.test@localhost",
        "[::2]",
        "",
    ):
        assert tokenless.get(path(route) + "?tenant=acme", Host=host).status == 400, host


@pytest.mark.parametrize("header", [{"Forwarded": "for=192.0.2.1"}, {"X-Forwarded-For": "127.0.0.1"}])
def test_without_tokens_a_call_through_a_proxy_is_refused(tokenless, guarded, header):
    for route in ("/api/v1/requests?tenant=acme", "/?tenant=acme", "/health"):
        assert tokenless.get(route, **header).status == 400
    assert tokenless.get("/mcp?tenant=acme", method="POST", **header).status == 400
    assert guarded.get("/api/v1/requests", ACME, **header).status == 200


def test_the_host_header_may_be_any_loopback_name_or_with_tokens_anything(tokenless, guarded):
    for host in ("localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"):
        assert tokenless.get("/health", Host=host).status == 200
    assert guarded.get("/api/v1/requests", ACME, Host="results.test").status == 200


def test_only_get_is_served(guarded):
    answer = guarded.get("/api/v1/query/r1/results", ACME, method="DELETE")
    assert (answer.status, answer.headers["Allow"]) == (405, "GET")
