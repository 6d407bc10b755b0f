import pytest

from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.storage.retention.settings import max_age_days
from tests.support.projects import write_project
from tests.support.servers import wait_until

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


@pytest.mark.parametrize(
    "entry",
    [
        {"time_zone": "Europe/Zurch"},
        {"max_age_dais": 9},
        {"limits": {"memory_mb": "${env:NOT_SET_ANYWHERE}"}},
        {"parameters": {"org": "${ORG}"}},
        {"parameters": {"tenant_id": 1}},
        {"datasources": {"nothing": {"url": "sqlite:///a.db"}}},
    ],
)
def test_a_mistake_in_one_tenants_entry_stops_that_tenant_alone(tmp_path, client, caplog, entry):
    tenants = {"*": None, "acme": {"token": "one", **entry}, "zenith": {"token": "six"}, "a b": {"token": "ten"}}
    write_project(tmp_path, tenants=tenants)
    assert statuses(client, "one", "two", "six", "ten") == [401, 401, 200, 401]
    assert "tenants.acme" in caplog.text
    workspace = LiveProject(tmp_path).current().workspace
    assert (workspace.project.has_tenant("acme"), max_age_days(workspace, "acme")) == (False, None)


def test_a_faulty_tenants_own_address_stays_common_to_another_that_has_it(tmp_path):
    own = {"datasources": {"db": {"url": "sqlite:///both.db"}}}
    write_project(tmp_path, tenants={"acme": own, "globex": own | {"time_zone": "x"}}, datasources={"db": {}})
    project = LiveProject(tmp_path).current().workspace.project
    assert project.datasource(project.caller("acme"), "db").is_common


def test_a_large_config_is_loaded_while_calls_are_answered(tmp_path, client):
    write_project(tmp_path, tenants={f"t{number}": {"token": f"token{number}"} for number in range(2000)})
    assert statuses(client, "one") == [200]
    wait_until(lambda: statuses(client, "one", "token1999") == [401, 200], "the new config")
