"""OAuth2 against a token server and an API on different ports."""

import logging
import threading
from base64 import b64decode
from urllib.parse import unquote

import pyarrow.parquet as pq
import pytest

from nl2sql_assets import Engine
from nl2sql_assets.errors import ConnectionLost, RunFailed, SourceError, Stopped
from nl2sql_assets.sources.http import oauth
from nl2sql_assets.sources.http.access import check_datasource
from nl2sql_assets.streaming import stopping
from tests.support.api import MARKER, Api, Raw, Reply, datasource, records
from tests.support.projects import cli, write_project

SECRET = f"{MARKER}+/%41"
PAGE = {"type": "page", "param": "page"}


class Issuer:
    """Only its latest access token is good, and each refresh token works once."""

    def __init__(self, server):
        self.server, self.style, self.issued = server, "basic", 0
        self.access, self.refresh = None, f"{MARKER}-refresh"
        self.config = {"token_url": f"{server.url}/token?key={MARKER}", "client_id": "me", "client_secret": SECRET}
        server.answer = self.answer

    def answer(self, asked):
        basic = b64decode(asked.headers.get("authorization", "").removeprefix("Basic ")).decode()
        in_body = f"{asked.form.get('client_id')}:{asked.form.get('client_secret', SECRET * (self.style == 'public'))}"
        if {"basic": unquote(basic), "unescaped": basic}.get(self.style, in_body) != f"me:{SECRET}":
            return Reply({"error": "invalid_client", "error_description": SECRET}, 401)
        if asked.form["grant_type"] == "refresh_token" and asked.form["refresh_token"] != self.refresh:
            return Reply({"error": "invalid_grant"}, 400)
        self.issued += 1
        self.access, self.refresh = f"{MARKER}-access{self.issued}", f"{MARKER}-refresh{self.issued}"
        return {
            "access_token": self.access,
            "token_type": "bearer",
            "expires_in": "3600",
            "refresh_token": self.refresh,
        }

    def guard(self, answer):
        return lambda asked: answer(asked) if self.admits(asked) else Reply(status=401)

    def admits(self, asked):
        return asked.headers["authorization"] == f"Bearer {self.access}"


@pytest.fixture
def issuer(api, read, monkeypatch):
    monkeypatch.setattr(oauth, "_grants", {})
    with Api() as server:
        issuer = Issuer(server)
        read.settings["oauth2"] = issuer.config
        api.answer = issuer.guard(lambda asked: records(1))
        yield issuer


@pytest.mark.parametrize(("style", "calls"), [("basic", 1), ("body", 2), ("unescaped", 3)])
def test_the_way_to_present_the_secret_is_found_once(issuer, read, style, calls):
    issuer.style, issuer.config["scope"] = style, "a b"
    read.settings["headers"] = {"X-Key": "for the API"}
    assert read.ids() == [1]
    issuer.access = None
    assert read.ids() == [1]
    assert len(issuer.server.calls) == calls + 1
    last = issuer.server.calls[-1]
    assert (last.form["grant_type"], last.form["scope"], last.headers["x-key"]) == ("client_credentials", "a b", None)


def test_a_token_is_shared_only_between_equal_credentials(issuer, read, failure):
    assert read.ids() == read.ids(tenant="globex") == [1]
    assert issuer.issued == 1
    issuer.config["scope"] = "other"
    read()
    assert issuer.issued == 2
    issuer.config["client_secret"] = "wrong"
    assert "invalid_client. Check client_id and client_secret." in failure()


@pytest.mark.parametrize("style", ["basic", "public"])
def test_a_token_is_renewed_before_it_expires_with_the_latest_refresh_token(api, issuer, read, monkeypatch, style):
    issuer.style, issuer.config["refresh_token"] = style, issuer.refresh
    if style == "public":
        del issuer.config["client_secret"]
    monkeypatch.setattr(oauth, "monotonic", lambda: len(api.calls) * 1790)
    api.answer = issuer.guard(lambda asked: records(len(api.calls)) if len(api.calls) < 6 else [])
    assert read.ids(paginate=PAGE) == [1, 2, 3, 4, 5]
    assert [asked.form["grant_type"] for asked in issuer.server.calls] == ["refresh_token"] * 3


def test_threads_that_meet_a_401_renew_once_between_them(api, issuer, read):
    issuer.config["refresh_token"] = issuer.refresh
    together = threading.Barrier(8, timeout=20)

    def answer(asked):
        if asked.headers["authorization"].endswith("access1"):
            together.wait()
            return Reply(status=401)
        return records(int(asked.path[1:]))

    api.answer = answer
    assert read.ids(http={"path": "/{{ item }}"}, loop={"in": list(range(20)), "concurrency": 8}) == list(range(20))
    assert len(issuer.server.calls) == 2


def test_a_second_401_is_the_answer(api, issuer, failure):
    api.answer = lambda asked: Reply(status=401)
    assert "401 Unauthorized. Check the datasource's oauth2 scope" in failure()
    assert len(api.calls) == issuer.issued == 2


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply({"error": MARKER}, 400), "refused, with 400 Bad Request"),
        (Reply({"error": [MARKER]}), "refused, with 200 OK"),
        (Reply({"error": "invalid_grant"}, 400), "Get a new refresh_token"),
        (Reply({"access_token": MARKER}, 404), "refused, with 404"),
        (Reply(MARKER.encode()), "not JSON"),
        ([MARKER], "not a token"),
        ({"token": MARKER}, "no access_token"),
        ({"access_token": MARKER, "expires_in": MARKER}, "not a token"),
        ({"access_token": f"{MARKER}\r\nX: y"}, "line break"),
        ({"access_token": MARKER * 999}, "over max_response_bytes"),
    ],
)
def test_answers_that_hold_no_token(api, issuer, read, failure, reply, said):
    read.settings["max_response_bytes"] = 999
    issuer.server.answer = lambda asked: reply
    assert said in failure()
    assert api.calls == []


def test_the_secret_follows_no_redirect_to_another_origin(api, issuer, failure):
    issuer.server.serve(Reply(status=307, headers={"Location": api.url}))
    assert "Set token_url to" in failure()
    assert api.calls == []


def test_a_token_call_has_its_attempts_once_for_all_threads(issuer, failure):
    issuer.server.answer = lambda asked: Reply(status=503)
    message = failure(ConnectionLost, http={"path": "/{{ item }}"}, loop={"in": [1, 2, 3], "concurrency": 3})
    assert "token_url: the server answered 503 Service Unavailable, after 5 attempts" in message
    assert len(issuer.server.calls) == 5


def test_a_timeout_or_a_stop_ends_a_token_call_and_blocks_no_later_one(issuer, read, failure):
    issuer.server.answer = lambda asked: Raw([b""], pause=600)
    stop = stopping.Stop()
    threading.Timer(0.2, stop.set, [Stopped("cancelled")]).start()
    with stopping.stoppable(stop), pytest.raises(Stopped):
        read()
    read.settings["timeout_seconds"] = 0.2
    assert "timed out" in failure()
    del read.settings["timeout_seconds"]
    issuer.server.answer = issuer.answer
    assert read.ids() == [1]


def test_check_asks_for_a_token_only_with_connect(read, api, issuer, tmp_path):
    source = datasource("api", tmp_path, base_url=api.url, oauth2=issuer.config | {"client_secret": "wrong"})
    check_datasource(source, read.workspace, connect=False)
    assert issuer.server.calls == []
    with pytest.raises(SourceError, match="invalid_client"):
        check_datasource(source, read.workspace, connect=True)
    check_datasource(datasource("api", tmp_path, base_url=api.url, oauth2=issuer.config), read.workspace, connect=True)
    assert issuer.issued == 1


def test_a_real_run_keeps_secrets_and_inputs_out_of_logs_events_and_state(
    api, issuer, tmp_path, monkeypatch, caplog, capfd
):
    monkeypatch.setenv("SECRET", SECRET)
    monkeypatch.setenv("REFRESH", issuer.refresh)
    monkeypatch.setenv("TOKEN_URL", issuer.config["token_url"])
    secrets = {"client_secret": "${env:SECRET}", "refresh_token": "${env:REFRESH}", "token_url": "${env:TOKEN_URL}"}
    scores = {
        "datasource": "api",
        "inputs": {"ids": "tickets.customer"},
        "loop": {"in": "{{ ids }}", "column": "customer", "concurrency": 2},
        "http": {"path": "/score/{{ item }}", "records": "[@]"},
        "case": [{"when": True, "then": [{"vars": {"last": "{{ item }}"}}]}],
    }
    plan = {
        "sub_queries": {"tickets": {"datasource": "api", "http": {"path": "/tickets"}}, "scores": scores},
        "combine": {"joined": {"join": {"left": "tickets", "right": "scores", "keys": ["customer"]}}},
    }
    folder = tmp_path / "project"
    write_project(folder, {"p": plan}, datasources={"api": {"base_url": api.url, "oauth2": issuer.config | secrets}})
    tickets = [{"customer": f"k3yvalue{number}"} for number in (2, 1, 2)]
    pages = {"/tickets": tickets, "/score/k3yvalue1": {"score": 10}, "/score/k3yvalue2": {"score": 20}}
    api.answer = issuer.guard(lambda asked: pages.get(asked.path, Reply(status=404)))
    for name in ("authlib", "urllib3"):
        caplog.set_level(logging.DEBUG, name)
    engine = Engine.load(folder)
    engine.run("p", tenant="acme", request_id="r1")
    (joined,) = (path for path in folder.rglob("*.parquet") if "joined" in str(path.relative_to(folder)))
    assert sorted(pq.read_table(joined)["score"].to_pylist()) == [10, 20, 20]
    issuer.access = None
    del pages["/score/k3yvalue2"]
    with pytest.raises(RunFailed, match="loop item 2") as failed:
        engine.run("p", tenant="acme", request_id="r2")
    assert issuer.issued == 2
    told = str((caplog.text, capfd.readouterr(), failed.value))
    assert MARKER not in told
    assert "k3yvalue" not in told
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        assert MARKER.encode() not in path.read_bytes(), path
        assert path.suffix == ".parquet" or b"k3yvalue" not in path.read_bytes(), path


def test_parameters_go_to_the_token_server_and_a_null_error_is_none(issuer, read):
    issuer.config["parameters"] = {"audience": "https://api.example.com"}
    issuer.server.answer = lambda asked: issuer.answer(asked) | {"error": None}
    assert read.ids() == [1]
    assert issuer.server.calls[-1].form["audience"] == "https://api.example.com"


@pytest.mark.slow
def test_a_replaced_refresh_token_serves_the_next_process_and_is_stored_encrypted(issuer, api, tmp_path):
    settings = {"base_url": api.url, "oauth2": issuer.config | {"refresh_token": issuer.refresh}}
    plan = {"sub_queries": {"items": {"datasource": "api", "http": {"path": "/items"}}}}
    folder = write_project(tmp_path / "project", {"p": plan}, datasources={"api": settings})
    for command in (["run", "p", "--tenant", "acme"], ["check", "--connect"], ["run", "p", "--tenant", "globex"]):
        done = cli(folder, *command)
        assert done.returncode == 0, done.stderr
    assert issuer.issued == 3
    assert not any(MARKER.encode() in path.read_bytes() for path in (folder / ".nl2sql").glob("state.db*"))
