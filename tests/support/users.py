"""A project whose tenants and users come from signed tokens."""

import time

from joserfc import jwt
from joserfc.jwk import OctKey

from tests.support.asking import Asker
from tests.support.projects import write_project
from tests.support.shared_shop import new_sqlite

SECRET = "0123456789abcdef0123456789abcdef"
CLAIMS = {"tenant": "org", "roles": "roles", "time_zone": "zoneinfo", "parameters": {"org_id": "org_number"}}
AUTH = {"issuer": "https://login.example.com/", "audience": "ask-your-data", "secret": SECRET, "claims": CLAIMS}
ROLES = {"manager": None, "rep": {"where": "owner = :user_id", "hide": ["margin"]}}
TABLES = {
    "deals": {"where": "tenant = :tenant_id", "roles": ROLES},
    "notes": {"where": "deal IN (SELECT id FROM deals)"},
    "quotas": {"where": "org_id = :org_id"},
    "stages": {"shared": True},
}
PLANS = {
    "deals": {"sub_queries": {"rows": {"datasource": "app", "sql": "SELECT id FROM deals", "reuse_seconds": 600}}},
    "quotas": {"sql": "FROM app.quotas", "schedule": "0 6 * * *"},
    "stages": {"sql": "FROM app.stages", "schedule": "0 6 * * *"},
}


def claims_of(user, role="rep", org="newco", **changes):
    claims = {"iss": AUTH["issuer"], "aud": AUTH["audience"], "exp": time.time() + 600, "org_number": 7}
    claims |= {"sub": user, "org": org, "roles": [role], **changes}
    return {name: value for name, value in claims.items() if value is not None}


def token_of(*who, **changes):
    return jwt.encode({"alg": "HS256"}, claims_of(*who, **changes), OctKey.import_key(SECRET))


class Crm:
    """newco is in no file. acme is, with a static token. Both have the users ann and bob."""

    def __init__(self, folder):
        self.folder, self.database = folder, new_sqlite(folder)
        for sql in (
            "CREATE TABLE deals (id INTEGER PRIMARY KEY, tenant TEXT, owner TEXT, name TEXT, margin INTEGER)",
            """INSERT INTO deals VALUES (1, 'newco', 'ann', 'anvils', 10), (2, 'newco', 'bob', 'bolts', 20),
               (3, 'acme', 'ann', 'cogs', 30), (4, 'acme', 'bob', 'drills', 40), (5, 'newco', 'ANN', 'eggs', 50)""",
            "CREATE TABLE notes (deal INTEGER)",
            "INSERT INTO notes SELECT id FROM deals",
            "CREATE TABLE quotas (org_id INTEGER, amount INTEGER)",
            "INSERT INTO quotas VALUES (7, 700), (8, 800)",
            "CREATE TABLE stages (name TEXT)",
            "INSERT INTO stages VALUES ('won')",
        ):
            self.database.run(sql)
        self.write()

    def write(self, tables=(), **config):
        defaults = {
            "tenants": {"*": None, "acme": {"token": ["old", "new"]}},
            "auth": AUTH,
            "service": {"runs": "adhoc", "workers": 1, "origins": ["https://app.example.com"]},
            "datasources": {"app": {"url": self.database.url, "tables": TABLES | dict(tables)}},
        }
        return write_project(self.folder, PLANS, **defaults | config)

    def user(self, *who, **changes):
        return Asker(self.client, token_of(*who, **changes))
