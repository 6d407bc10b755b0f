import gzip
import logging
import ssl
import subprocess
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime

import pytest

from nl2sql_assets.errors import ConfigError, ConnectionLost
from nl2sql_assets.sources.http.access import check_datasource
from tests.support.api import MARKER, Api, Raw, Reply, datasource, records

PAGE = {"type": "page", "param": "page"}
HEAD = b"HTTP/1.1 200 OK\r\n"
HALF = Raw([HEAD + b'Content-Length: 500\r\n\r\n[{"id": "' + MARKER.encode()])


@pytest.fixture(autouse=True)
def secret_key(read):
    read.settings["headers"] = {"Authorization": f"Bearer {MARKER}"}


def test_a_500_a_429_and_a_broken_connection_cost_no_row(api, read, waits):
    busy = Reply(status=429, headers={"Retry-After": "7"})
    api.serve(records(1), Reply(records(9), 500), records(2), busy, HALF, records(3), [])
    assert read.ids(paginate=PAGE) == [1, 2, 3]
    assert [asked.query["page"] for asked in api.calls] == list("1223334")
    assert waits[1] == 7


def test_retry_after_as_a_date(api, read, waits):
    moment = format_datetime(datetime.now(UTC) + timedelta(seconds=200), usegmt=True)
    api.serve(Reply(status=503, headers={"Retry-After": moment}), Reply(status=503, headers={"Retry-After": "?"}), [])
    read()
    assert 100 < waits[0] <= 200
    assert waits[1] <= 1


def test_a_retry_after_over_five_minutes_fails_at_once(api, failure, waits):
    api.serve(Reply(status=429, headers={"Retry-After": "301"}))
    assert "Retry-After of 301 seconds" in failure(ConnectionLost)
    assert waits == []


def test_no_wait_outlasts_the_timeout(api, read, failure, waits):
    read.settings["timeout_seconds"] = 60
    api.serve(Reply(status=429, headers={"Retry-After": "100"}))
    assert "timeout_seconds (60)" in failure()
    assert waits == []


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply(MARKER, 503), "503 Service Unavailable"),
        (HALF, "the connection broke"),
        (Raw([MARKER.encode() + b"\r\n"]), "the connection broke"),
    ],
)
def test_attempts_run_out(api, failure, waits, reply, said):
    api.answer = lambda asked: reply
    message = failure(ConnectionLost, http={"params": {"key": MARKER}})
    assert message.startswith("Datasource 'api', GET /items, page 1: ")
    assert said in message
    assert len(api.calls) == 5
    assert waits == sorted(waits)


def test_a_server_that_is_down(read, failure):
    with Api() as gone:
        read.settings |= {"base_url": gone.url, "max_attempts": 2}
    assert "no connection could be made, after 2 attempts" in failure(ConnectionLost)


def test_another_error_status_is_not_retried(api, failure):
    api.serve(Raw([f"HTTP/1.1 403 {MARKER}\r\n\r\n{MARKER}".encode()]))
    assert "GET /items, page 1: the server answered 403 Forbidden" in failure(http={"path": f"/items?key={MARKER}"})
    assert len(api.calls) == 1


@pytest.mark.parametrize(
    "pieces",
    [
        [b""] * 500,
        [HEAD, *[b"x"] * 500],
        [HEAD + b"Content-Length: 600\r\n\r\n", *[b" "] * 500],
        [HEAD + b"Connection: close\r\n\r\n[]", *[b" "] * 5000],
    ],
    ids=["silent", "headers", "body", "body of no length"],
)
def test_the_timeout_stops_a_server_that_stalls_or_trickles(api, read, failure, pieces):
    read.settings["timeout_seconds"] = 0.2
    api.serve(Raw(pieces, pause=0.1))
    assert "timeout_seconds (0.2)" in failure()


@pytest.mark.parametrize("compress", [False, True])
def test_the_size_limit_counts_decompressed_bytes(api, read, failure, compress):
    body = b"[" + b" " * 4998 + b"]"
    api.answer = lambda asked: Reply(gzip.compress(body), headers={"Content-Encoding": "gzip"}) if compress else body
    read.settings["max_response_bytes"] = 5000
    assert read.ids() == []
    read.settings["max_response_bytes"] = 4999
    assert "over max_response_bytes (4999)" in failure()


def test_a_body_that_is_not_compressed_as_it_says(api, failure):
    api.serve(Reply(MARKER, headers={"Content-Encoding": "gzip"}))
    assert "Content-Encoding" in failure()


@pytest.mark.parametrize("way", ["redirect", "next_url", "link", "path", "scheme-relative", "userinfo", "scheme"])
def test_nothing_leaves_the_origin(api, failure, way):
    with Api() as other:
        away = {
            "scheme-relative": other.url.removeprefix("http:"),
            "userinfo": f"{api.url}@{other.url.removeprefix('http://')}",
            "scheme": api.url.replace("http:", "https:"),
        }.get(way, other.url) + f"/x?{MARKER}"
        status = 302 if way == "redirect" else 200
        api.serve(Reply({"data": [], "next": away}, status, {"Location": away, "Link": f"<{away}>; rel=next"}))
        paginate = {"type": "link"} if way == "link" else {"type": "next_url", "next": "next"}
        http = {"records": "data", "path": away if way == "path" else "/items"}
        assert "leads away from the datasource" in failure(http=http, paginate=paginate)
        assert other.calls == []


def test_redirects_keep_the_headers_and_only_303_drops_the_body(api, read):
    api.serve(Reply(status=307, headers={"Location": "/b"}), Reply(status=303, headers={"Location": "/c"}), [])
    read(http={"method": "POST", "json": {"a": 1}})
    assert [(asked.method, asked.body) for asked in api.calls] == [("POST", b'{"a":1}')] * 2 + [("GET", b"")]
    assert api.calls[2].headers["authorization"] == f"Bearer {MARKER}"


def test_a_circle_of_redirects(api, failure):
    api.answer = lambda asked: Reply(status=301, headers={"Location": "/items"})
    assert "redirected it more than 10 times" in failure()


def test_what_a_call_sends(api, read):
    api.serve([])
    read.settings["base_url"] = api.url.replace("//", "//me:p%40ss@") + "/v1/?key=k"
    read.settings["headers"] = {"X-Team": "a", "X-Gone": "b"}
    parameters = {"day": date(2025, 1, 31), "price": Decimal("0.10000000000000000001"), "name": "a/b?c #é"}
    http = {
        "method": "POST",
        "path": "users/{{ parameters.name }}?fixed=1&on=no",
        "params": {"on": True, "id": [1, 2], "none": None, "day": "{{ parameters.day }}"},
        "json": {"price": "{{ parameters.price }}", "day": "{{ parameters.day }}", "who": "{{ tenant_id }}!"},
        "headers": {"x-TEAM": "{{ request_id }}", "X-Gone": None},
    }
    read(http=http, parameters=parameters)
    (asked,) = api.calls
    assert asked.target == "/v1/users/a%2Fb%3Fc%20%23%C3%A9?fixed=1&key=k&on=true&id=1&id=2&day=2025-01-31"
    assert asked.body == b'{"price":0.10000000000000000001,"day":"2025-01-31","who":"acme!"}'
    assert [item for item in asked.headers.items() if item[0].lower() == "x-team"] == [("x-TEAM", "r1")]
    assert (asked.headers["x-gone"], asked.headers["authorization"]) == (None, "Basic bWU6cEBzcw==")
    assert read.report.metadata["url"] == f"{api.url}/v1/users/a%2Fb%3Fc%20%23%C3%A9"


def test_a_line_break_cannot_add_a_header(api, failure):
    parameters = {"value": f"{MARKER}\r\nX-Admin: 1"}
    assert "header 'X-A'" in failure(http={"headers": {"X-A": "{{ parameters.value }}"}}, parameters=parameters)
    assert api.calls == []


def test_metadata_and_logs_hold_no_query_cursor_or_secret(api, read, caplog):
    headers = {"X-RateLimit-Remaining": "9", "X-RateLimit-Key": MARKER, "Set-Cookie": MARKER}
    api.serve(Reply(records(1), headers={"Link": f"</after/{MARKER}>; rel=next"}), Reply(records(2), headers=headers))
    with caplog.at_level(logging.DEBUG):
        read(http={"params": {"key": MARKER}}, paginate={"type": "link"})
    assert MARKER not in caplog.text
    assert read.report.metadata.pop("elapsed") > 0
    assert read.report.metadata == {
        "url": f"{api.url}/items",
        "status_code": 200,
        "pages": 2,
        "headers": {"content-type": "application/json", "x-ratelimit-remaining": "9"},
    }


def test_the_environments_proxy_is_used_unless_no_proxy_names_the_host(api, read, monkeypatch):
    with Api() as proxy:
        proxy.serve(records(1))
        api.serve(records(2))
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert (read.ids(), proxy.targets) == ([1], [f"{api.url}/items"])
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert read.ids() == [2]


def test_certificates_are_checked(read, failure, tmp_path, monkeypatch):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=t"
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with Api(tls) as secure:
        secure.serve(records(1))
        read.settings["base_url"] = secure.url
        assert "certificate is not trusted" in failure()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert read.ids() == [1]


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": f"{MARKER}.example"},
        {"base_url": f"ftp://{MARKER}"},
        {"base_url": f"http://127.0.0.1:{MARKER}"},
        {"base_url": "http://127.0.0.1", "headers": {"Key": f"{MARKER}\nb"}},
        {"base_url": "http://127.0.0.1", "headers": {f"Key: {MARKER}": "b"}},
    ],
)
def test_bad_settings_are_refused_without_being_quoted(tmp_path, settings):
    with pytest.raises(ConfigError, match="datasource 'api'") as raised:
        check_datasource(datasource("api", tmp_path, **settings), None, connect=False)
    assert MARKER not in str(raised.value)


def test_checking_the_connection(tmp_path):
    with Api() as server:
        source = datasource("api", tmp_path, base_url=server.url)
        check_datasource(source, None, connect=True)
    assert [asked.method for asked in server.calls] == ["HEAD"]
    with pytest.raises(ConnectionLost, match="Cannot connect to datasource 'api'"):
        check_datasource(source, None, connect=True)
