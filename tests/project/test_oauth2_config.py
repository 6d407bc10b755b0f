import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.folder import Project
from tests.support.projects import datasource_of_tenant

SHARED = "{token_url: 'https://login.example/token', client_id: shared, client_secret: '${env:CRM_SECRET}'}"


def project_with(folder, tenant="", oauth2=SHARED, location="base_url: 'https://crm.example'"):
    (folder / "nl2sql.yaml").write_text(
        f"tenants:\n  acme: {{datasources: {{crm: {{{tenant}}}}}}}\n"
        f"datasources:\n  crm: {{{location}, oauth2: {oauth2}}}\n"
    )
    return Project(folder)


def test_secrets_are_filled_in_on_use_and_never_shown(tmp_path, monkeypatch):
    project = project_with(tmp_path, "oauth2: {client_id: own, refresh_token: refresh-me}")
    with pytest.raises(ConfigError, match="CRM_SECRET is not set"):
        datasource_of_tenant(project, "acme", "crm")

    monkeypatch.setenv("CRM_SECRET", "hush")
    settings = datasource_of_tenant(project, "acme", "crm").settings

    oauth2 = settings.oauth2
    assert (oauth2.client_id, oauth2.client_secret, oauth2.refresh_token) == ("own", "hush", "refresh-me")
    assert "hush" not in repr(settings)
    assert "refresh-me" not in repr(settings)


@pytest.mark.parametrize("tenant", ["base_url: 'https://other.example'", "oauth2: null"])
def test_a_tenant_with_its_own_address_or_none_set_inherits_no_credentials(tmp_path, tenant):
    assert datasource_of_tenant(project_with(tmp_path, tenant), "acme", "crm").settings.oauth2 is None


def test_each_tenant_must_end_up_with_every_needed_key(tmp_path):
    partial = "{token_url: 'https://login.example/token'}"
    with pytest.raises(ConfigError, match="tenant 'acme' has no client_secret"):
        project_with(tmp_path, "oauth2: {client_id: own}", partial)

    project = project_with(tmp_path, "oauth2: {client_id: own, refresh_token: r}", partial)

    assert datasource_of_tenant(project, "acme", "crm").settings.oauth2.token_url == "https://login.example/token"


def test_only_an_api_takes_oauth2(tmp_path):
    with pytest.raises(ConfigError, match="applies only to a datasource with base_url"):
        project_with(tmp_path, location="files: uploads")


def test_a_datasource_named_like_a_secret_key_has_its_references_filled_in(tmp_path, monkeypatch):
    monkeypatch.setenv("CAP", "7")
    (tmp_path / "nl2sql.yaml").write_text(
        "tenants: {acme: }\ndatasources: {files: {files: up, max_rows: '${env:CAP}'}}"
    )

    assert datasource_of_tenant(Project(tmp_path), "acme", "files").settings.max_rows == 7
