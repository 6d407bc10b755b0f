import pytest

from nl2sql_assets import Engine
from tests.support.projects import write_project

PLAN = {
    "parameters": {"least": 1},
    "sub_queries": {
        "numbers": {"datasource": "db", "sql": "SELECT n FROM numbers WHERE tenant = :tenant_id AND n >= :least"},
        "names": {"datasource": "db", "sql": "SELECT n, name FROM names"},
    },
    "combine": {"named": {"join": {"left": "numbers", "right": "names", "keys": ["n"]}}},
}


class Shop:
    """A project with one plan, `p`, that joins two tables of one SQLite file."""

    rows = [[1, "one"], [2, "two"]]

    def __init__(self, folder, database):
        self.folder, self.database = folder, database
        database.run(
            "CREATE TABLE numbers AS SELECT 'acme' tenant, 1 n UNION SELECT 'acme', 2 UNION SELECT 'globex', 3"
        )
        database.run("CREATE TABLE names AS SELECT 1 n, 'one' name UNION SELECT 2, 'two' UNION SELECT 3, 'three'")
        self.write()

    def write(self, numbers=(), names=(), plan=(), db=(), **config):
        """Write the project again, with keys laid over its sub-queries, plan, datasource and config."""
        changes = {"numbers": dict(numbers), "names": dict(names)}
        queries = {name: query | changes[name] for name, query in PLAN["sub_queries"].items()}
        self.plan = PLAN | {"sub_queries": queries} | dict(plan)
        write_project(
            self.folder, {"p": self.plan}, datasources={"db": {"url": self.database.url, **dict(db)}}, **config
        )

    @property
    def engine(self):
        return Engine.load(self.folder)

    def read(self, request_id, tenant="acme"):
        return self.engine.results(tenant).page(request_id, "named").rows

    def break_names(self):
        self.database.run("ALTER TABLE names RENAME TO hidden")

    def mend_names_and_change_numbers(self):
        self.database.run("ALTER TABLE hidden RENAME TO names")
        self.database.run("DELETE FROM numbers")


@pytest.fixture
def shop(tmp_path, sqlite):
    return Shop(tmp_path / "data [2025] é", sqlite)
