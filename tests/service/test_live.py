import pytest

from tests.support.projects import write_project

REQUESTS = "/api/v1/requests"


def statuses(client, *tokens):
    return [client.get(REQUESTS, token).status for token in tokens]


@pytest.fixture
def client(tmp_path, serve):
    return serve(write_project(tmp_path, tenants={"acme": {"token": "one"}, "globex": {"token": "two"}}))


def test_tenants_and_tokens_follow_the_config(tmp_path, client):
    assert statuses(client, "one", "two", "new", "six") == [200, 200, 401, 401]
    write_project(tmp_path, tenants={"acme": {"token": "new"}, "zenith": {"token": "six"}})
    assert statuses(client, "one", "two", "new", "six") == [401, 401, 200, 200]


def test_tokens_follow_the_env_file(tmp_path, serve):
    (tmp_path / ".env").write_text("ACME_TOKEN=one\n")
    client = serve(write_project(tmp_path, tenants={"acme": {"token": "${env:ACME_TOKEN}"}}))
    assert statuses(client, "one", "other") == [200, 401]
    (tmp_path / ".env").write_text("ACME_TOKEN=other\n")
    assert statuses(client, "one", "other") == [401, 200]


def test_a_config_that_does_not_load_leaves_the_last_one_in_force(tmp_path, client, caplog):
    config = tmp_path / "nl2sql.yaml"
    good = config.read_text()
    for broken in ("", "tenants: [", good + "storage: {results: {type: locall}}"):
        config.write_text(broken)
        assert statuses(client, "one", None) == [200, 401]
        assert client.get("/health").json() == {"status": "ok", "config": "stale"}
    assert "Did you mean 'local'?" in caplog.text
    config.write_text(good)
    assert client.get("/health").json() == {"status": "ok", "config": "current"}


def test_a_token_that_becomes_shared_or_unset_locks_out_only_its_tenants(tmp_path, client):
    tokens = {"acme": "one", "globex": "two", "twin": "two", "late": "${env:NOT_SET_ANYWHERE}", "blank": ""}
    write_project(tmp_path, tenants={name: {"token": token} for name, token in tokens.items()})
    assert statuses(client, "one", "two", "${env:NOT_SET_ANYWHERE}", "") == [200, 401, 401, 401]


def test_removing_the_last_token_does_not_open_a_public_service(tmp_path, serve):
    client = serve(write_project(tmp_path, tenants={"acme": {"token": "one"}}), loopback_only=False)
    write_project(tmp_path, tenants={"acme": None})
    assert client.get(f"{REQUESTS}?tenant=acme", Host="localhost").status == 401
