"""A shop on PostgreSQL that tenants may ask about, and a tenant that asks over HTTP."""

from tests.support.gate import Gate
from tests.support.projects import write_project
from tests.support.servers import wait_until

TENANTS = ("acme", "globex", "initech")


def plan_of(sql, **more):
    return {"sub_queries": {"rows": {"datasource": "shop", "sql": sql}}, **more}


ORDERS = plan_of("SELECT id FROM orders ORDER BY id")
# Runs until the gate opens.
GATED = plan_of("SELECT n FROM gated")


def fill_shop(database):
    database.run("CREATE TABLE orders (id int PRIMARY KEY, tenant text, amount numeric(12, 2), card text)")
    database.run("INSERT INTO orders VALUES (1, 'acme', 19.99, 'x'), (2, 'acme', 0.01, 'y'), (3, 'globex', 5, 'z')")
    database.run(f"CREATE VIEW gated AS SELECT 1 AS n WHERE {Gate.PASSED}")


def write_shop(folder, url, service=None, datasources=None, **config):
    """Each tenant's token is its name."""
    tables = {"orders": {"where": "tenant = :tenant_id", "hide": ["card"]}, "gated": {"shared": True}}
    plans = {
        "orders": plan_of("SELECT id FROM orders WHERE id >= :least ORDER BY id", parameters={"least": 1}),
        "for_globex": {**ORDERS, "tenants": ["globex"]},
    }
    config = {"tenants": {name: {"token": name} for name in TENANTS}, **config}
    datasources = {"shop": {"url": url, "tables": tables}, "unguarded": {"url": url}, **(datasources or {})}
    service = {"runs": "adhoc", "workers": 2, **(service or {})}
    return write_project(folder, plans, datasources=datasources, service=service, **config)


def codes(body):
    return [error["code"] for error in body["errors"]]


def rows_of(status):
    assert status["state"] == "published", status
    [page] = status["results"].values()
    return page["rows"]


class Asker:
    def __init__(self, client, token):
        self.client, self.token = client, token

    def post(self, route, body=b"", **options):
        return self.client.post(f"/api/v1/{route}", body, self.token, **options)

    def get(self, route):
        return self.client.get(f"/api/v1/{route}", self.token)

    def submit(self, plan, request_id=None, wait_seconds=0, **more):
        return self.post("query", {"plan": plan, "request_id": request_id, "wait_seconds": wait_seconds, **more})

    def run(self, plan, request_id=None, **more):
        """The status at its end."""
        answer = self.submit(plan, request_id, 60, **more)
        assert answer.status in (200, 202), answer.text
        return self.end_of(answer.json()["request_id"])

    def status(self, request_id, wait_seconds=0):
        return self.get(f"query/{request_id}?wait_seconds={wait_seconds}").json()

    def end_of(self, request_id):
        wait_until(lambda: self.status(request_id, 60)["state"] not in ("queued", "running"), "its end", 300)
        return self.status(request_id)

    def cancel(self, request_id):
        return self.post(f"query/{request_id}/cancel")
