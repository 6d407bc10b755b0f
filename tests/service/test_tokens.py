import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.folder import Project
from nl2sql_assets.service.tokens import Tokens, check_tokens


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
