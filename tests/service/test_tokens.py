import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.folder import Project
from nl2sql_assets.service.auth.tokens import Tokens, check_tokens
from nl2sql_assets.service.live import LiveProject
from tests.support.projects import write_project


def project(folder, token):
    (folder / ".env").write_text("SAME=s3cret\nBLANK=\n")
    (folder / "nl2sql.yaml").write_text(
        f"datasources:\ntenants:\n  acme: {{token: s3cret}}\n  initech:\n  globex:\n    token: {token}\n"
    )
    return Project(folder)


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        *((blank, "the token is empty") for blank in ("", "null", '""', '"  "', "${env:BLANK}")),
        *((same, "tenant 'acme' has the same token") for same in ("s3cret", '" s3cret "', "${env:SAME}")),
        ("${env:NOT_SET_ANYWHERE}", "the environment variable NOT_SET_ANYWHERE is not set"),
    ],
)
def test_a_bad_token_is_refused_by_place_and_never_shown(tmp_path, token, cause):
    with pytest.raises(ConfigError, match=f"^nl2sql.yaml, line 6: tenants.globex.token: {cause}") as raised:
        check_tokens(project(tmp_path, token))
    assert "s3cret" not in str(raised.value)


def test_each_token_selects_its_tenant(tmp_path):
    tokens = Tokens(project(tmp_path, "12345"))
    assert [tokens.tenant_of(token) for token in (b"s3cret", b"12345", b"", b"1234")] == ["acme", "globex", None, None]
    assert tokens.problems == []


def test_a_token_in_the_env_file_that_the_environment_overrides_is_logged(tmp_path, monkeypatch, caplog):
    write_project(tmp_path, tenants={"acme": {"token": "${env:ACME_TOKEN}"}})
    monkeypatch.setenv("ACME_TOKEN", "old-s3cret")
    (tmp_path / ".env").write_text("ACME_TOKEN=old-s3cret")
    live = LiveProject(tmp_path)
    assert caplog.text == ""
    (tmp_path / ".env").write_text("ACME_TOKEN=rotated-s3cret")
    assert live.current().tokens.tenant_of(b"old-s3cret") == "acme"
    assert "tenant 'acme' in .env is not used, as ACME_TOKEN is set" in caplog.text
    assert "s3cret" not in caplog.text
