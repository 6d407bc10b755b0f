"""Which signed tokens are taken, and how the issuer's keys are followed."""

import base64
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet, OctKey

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.folder import Project
from tests.support.api import Api, Reply
from tests.support.projects import cli
from tests.support.service import serving
from tests.support.users import AUTH, CLAIMS, claims_of, token_of

READ_ONLY = {"service": {"runs": "none"}}


def status(client, token):
    return client.get("/api/v1/requests", token).status


def unsigned(header, claims):
    parts = (base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in (header, claims))
    return ".".join([*parts, ""])


def test_every_bad_token_gets_the_same_401(crm):
    now = time.time()
    changes = [
        *({"exp": each} for each in (now - 1, None, "soon", [now + 99])),
        *({"iss": each} for each in ("https://other.example.com/", None)),
        *({"aud": each} for each in ("other", ["other"], None)),
        *({"org": each} for each in (None, "", "*", "../acme", "a b", "ACME", "shut", ["acme"], {"a": 1}, True)),
        *({"sub": each} for each in (None, "", " ", "a\r\nb", "x" * 256, ["ann"])),
        *({"org_number": each} for each in (None, {"a": 1}, [[7]], "7\0")),
        *({"nbf": now + 300}, {"roles": [{"a": 1}]}, {"zoneinfo": "../../etc/passwd"}, {"padding": "x" * 9000}),
    ]
    bad = [token_of("ann", **each) for each in changes]
    bad += [unsigned({"alg": name}, claims_of("ann")) for name in ("none", "HS256", ["HS256"])]
    bad += [jwt.encode({"alg": "HS256"}, claims_of("ann"), OctKey.import_key("x" * 32)), "a.b.c", "..", "W10.W10.W10"]
    with serving(crm.write(tenants={"*": None, "acme": None, "shut": {"disabled": True}}, **READ_ONLY)) as client:
        good = [token_of("ann", **each) for each in ({}, {"aud": ["x", "ask-your-data"]}, {"org": 7, "roles": "rep"})]
        assert [status(client, token) for token in good] == [200] * 3
        none = client.get("/api/v1/requests")
        for number, token in enumerate(bad):
            answer = client.get("/api/v1/requests", token)
            assert (answer.status, answer.text) == (401, none.text), changes[number:][:1] or token


def test_without_the_star_only_listed_tenants_are_taken_and_static_tokens_overlap(crm):
    with serving(crm.write(tenants={"acme": {"token": ["old", "new"]}}, **READ_ONLY)) as client:
        tokens = [token_of("ann"), token_of("ann", org="acme"), "old", "new"]
        assert [status(client, token) for token in tokens] == [401, 200, 200, 200]
        crm.write(tenants={"*": None, "acme": {"token": "new", "disabled": True}}, **READ_ONLY)
        assert [status(client, token) for token in tokens] == [200, 401, 401, 401]


def test_keys_follow_a_rotation_outlast_the_issuer_and_are_not_fetched_in_a_flood(crm):
    first, second = (ECKey.generate_key("P-256", {"kid": name}) for name in ("first", "second"))
    with Api() as issuer:

        def token(key, kid=None):
            return jwt.encode({"alg": "ES256", "kid": kid or key.kid}, claims_of("ann", iss=issuer.url), key)

        def publish(key):
            document = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
            issuer.answer = lambda asked: KeySet([key]).as_dict(private=False) if asked.path == "/keys" else document

        auth = {"issuer": issuer.url, "audience": AUTH["audience"], "claims": CLAIMS}
        with serving(crm.write(auth=auth, **READ_ONLY)) as client:
            publish(first)
            assert [status(client, token(first)) for _ in range(3)] == [200] * 3
            assert len(issuer.calls) == 2
            public = OctKey.import_key(json.dumps(first.as_dict(private=False)))
            confused = jwt.encode({"alg": "HS256", "kid": "first"}, claims_of("ann", iss=issuer.url), public)
            assert (status(client, confused), status(client, token(second, "first"))) == (401, 401)
            publish(second)
            assert status(client, token(second)) == 200
            issuer.answer = lambda _: Reply(status=503)
            assert {status(client, token(first, f"unknown{number}")) for number in range(100)} == {401}
            assert len(issuer.calls) < 10
            assert (status(client, token(second)), status(client, token(first))) == (200, 401)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"auth": {"issuer": "http://login.example.com", "audience": "a", "claims": CLAIMS}}, "only on loopback"),
        ({"auth": {"issuer": "https://login.example.com", "claims": CLAIMS}}, "needs issuer and audience"),
        ({"auth": AUTH | {"jwks_url": "https://login.example.com/keys"}}, "one of secret and jwks_url"),
        ({"auth": AUTH | {"claims": {}}}, "tenant"),
        ({"tenants": {"*": {"token": "x"}}}, "one tenant's"),
        ({"service": {"origins": ["app.example.com"]}}, "scheme and host"),
    ],
)
def test_a_faulty_setting_is_refused(crm, config, message):
    with pytest.raises(ConfigError, match=message):
        Project(crm.write(**config))


def test_the_command_signs_a_token_that_is_taken(crm):
    asked = ["token", "--tenant", "newco", "--user", "ann", "--role", "rep"]
    with serving(crm.write(**READ_ONLY)) as client:
        assert status(client, cli(crm.folder, *asked, "--param", "org_id=7").stdout.strip()) == 200
    assert "Add or remove 'org_id'" in cli(crm.folder, *asked).stderr
    assert "so short" in cli(crm.write(auth=AUTH | {"secret": "abc"}), *asked, "--param", "org_id=7").stderr
    assert "needs auth.secret" in cli(crm.write(auth=None), *asked).stderr


def test_with_the_star_an_entry_that_shows_all_the_same_rows_fails_check(crm):
    assert cli(crm.folder, "check").returncode == 0
    assert "same rows" in cli(crm.write({"stages": {"hide": []}}, tenants={"*": None}), "check").stderr
    misspelt = {"stages": {"shared": True, "roles": {"rep": {"hide": ["x"]}}}}
    assert "hides a column" in cli(crm.write(misspelt), "check", "--connect").stderr
