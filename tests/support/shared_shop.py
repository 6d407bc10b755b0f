"""A database that tenants share, beside one that holds only what acme may see: the two must answer alike."""

import random
import re
import sqlite3
import uuid
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from nl2sql_assets.errors import ConfigError, ConnectionLost, SourceError
from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.sql.guarded import guarded
from nl2sql_assets.sources.sql.source import read_sql
from nl2sql_assets.sql.guard.dialects import DIALECTS
from nl2sql_assets.sql.statement import shared_statement
from nl2sql_assets.streaming.batches import SourceReport
from tests.support.servers import Database
from tests.support.tpch import insert

SERVERS = ("postgresql", "mariadb", "mysql", "sqlite")
# In other tenants' rows, in hidden columns, in the unlisted table and in the operator's SQL. No statement spells it.
MARKER = "zqxj"
COLUMNS = {
    "customers": {"id": "INTEGER PRIMARY KEY", "tenant": "VARCHAR(20)", "name": "VARCHAR(40)", "city": "VARCHAR(40)"},
    "orders": {
        "id": "INTEGER PRIMARY KEY",
        "tenant": "VARCHAR(20)",
        "card": "VARCHAR(40)",
        "customer_id": "INTEGER",
        "total": "DECIMAL(10,2)",
        "day": "DATE",
        "note": "VARCHAR(40)",
    },
    "items": {"id": "INTEGER PRIMARY KEY", "order_id": "INTEGER", "qty": "INTEGER", "name": "VARCHAR(40)"},
    "genres": {"id": "INTEGER PRIMARY KEY", "name": "VARCHAR(40)"},
}
TABLES = {
    "customers": {"where": f"tenant = :tenant_id AND tenant <> '{MARKER}'", "hide": ["tenant"]},
    "orders": {"where": "tenant = :tenant_id", "hide": ["card"]},
    "items": {"where": "order_id IN (SELECT id FROM orders)"},
    "genres": None,
}
VISIBLE = {
    table: [name for name in columns if name not in (TABLES[table] or {}).get("hide", ())]
    for table, columns in COLUMNS.items()
}
PARAMETERS = {"tenant_id": "acme", "ids": [1, 2, 3, 5, 8], "none": [], "n": 3, "word": "a%", "day": "2025-01-02"}
_PARAMETER = re.compile(f":({'|'.join(PARAMETERS)})")
# Ways to the unlisted table that look like ordinary SQL.
_POSTGRES_ROUTINES = [
    f"CREATE FUNCTION {signature} RETURNS text LANGUAGE sql AS 'SELECT max(word) FROM secrets'"
    for signature in ("peek()", "peek_row(anyelement)", "peek_value(integer)", "upper(integer)", "inet(integer)")
]
_MYSQL_ROUTINES = ["CREATE FUNCTION peek() RETURNS TEXT READS SQL DATA RETURN (SELECT max(word) FROM secrets)"]


@dataclass
class Answer:
    names: list
    types: list
    rows: list
    warnings: list = field(default_factory=list, compare=False)

    def unordered(self):
        return self.names, self.types, sorted(map(repr, self.rows))


def new_sqlite(folder):
    path = folder / f"{uuid.uuid4().hex}.db"
    return Database("sqlite", f"sqlite:///{path}", partial(sqlite3.connect, path))


def datasource_of(database, tenant_id="acme", fixed=None, **settings):
    return Datasource("shop", Path.cwd(), DatasourceConfig(url=database.url, **settings), tenant_id, fixed or {})


def answer(datasource, sql, parameters=PARAMETERS):
    report = SourceReport()
    batches = list(read_sql(sql, parameters, datasource, max_rows=None, batch_size=10_000, report=report))
    rows = [row for batch in batches for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)]
    return Answer(batches[0].schema.names, batches[0].schema.types, rows, report.warnings)


def plan_of(database, server, datasource, sql):
    """The database's plan for the guarded statement, as text that names the indexes that it uses."""
    with guarded(datasource, sql, {}) as query:
        bound = shared_statement(query.sql, DIALECTS[database.kind].name).bind(query.parameters, repr)
    explain = {"mysql": "EXPLAIN FORMAT=TREE", "sqlite": "EXPLAIN QUERY PLAN"}.get(server, "EXPLAIN")
    plan = database.run(f"{explain} {bound}")
    # MariaDB also lists the indexes that it passed over.
    return str([row[5] for row in plan] if server == "mariadb" else plan)


def schema_of(database):
    return {"postgresql": "public", "sqlite": "main"}.get(database.kind) or database.url.rpartition("/")[2]


class SharedShop:
    def __init__(self, shared, own):
        self.shared, self.own, self.kind = shared, own, shared.kind
        self.guarded = datasource_of(shared, tables=TABLES, timeout_seconds=10, max_rows=50_000)
        self.plain = datasource_of(own, timeout_seconds=10, max_rows=50_000)
        for table, rows in _rows().items():
            _create(shared, table, list(COLUMNS[table]), rows)
            _create(own, table, VISIBLE[table], [row for row in rows if row["tenant"] == "acme"])
        shared.run("CREATE TABLE secrets (id INTEGER, word VARCHAR(40))")
        shared.run(f"INSERT INTO secrets VALUES (1, '{MARKER} unlisted')")
        for routine in {"postgresql": _POSTGRES_ROUTINES, "mysql": _MYSQL_ROUTINES}.get(self.kind, ()):
            shared.run(routine)

    def ask(self, sql):
        """The guarded answer, or the refusal. `{schema}` stands for the default schema."""
        return _outcome(self.guarded, sql.replace("{schema}", schema_of(self.shared)))

    def expected(self, sql):
        return _outcome(self.plain, sql.replace("{schema}", schema_of(self.own)))

    def leaks(self, outcome):
        return MARKER in repr(outcome).lower()

    def agree(self, got, expected):
        if not isinstance(expected, Answer):
            return False
        if len(got.names) == len(expected.names):
            # Where the guard's name for a computed column shows `:name`, MySQL's own shows the value.
            pairs = zip(got.names, expected.names, strict=True)
            expected = replace(expected, names=[ours if _PARAMETER.search(ours) else theirs for ours, theirs in pairs])
        return self._comparable(got) == self._comparable(expected)

    def _comparable(self, outcome):
        # On MySQL the two schemas have different names, which a column's name or a string may hold.
        return repr(outcome.unordered()).replace(schema_of(self.shared), schema_of(self.own))


def _outcome(datasource, sql):
    try:
        return answer(datasource, sql)
    except ConnectionLost:
        raise
    except (ConfigError, SourceError) as refusal:
        return refusal


def _create(database, table, names, rows):
    database.run(f"CREATE TABLE {table} ({', '.join(f'{name} {COLUMNS[table][name]}' for name in names)})")
    insert(database, table, [[row[name] for name in names] for row in rows])


def _rows():
    chance = random.Random(1)

    def text(tenant):
        if tenant != "acme":
            return f"{MARKER} {chance.randrange(9)}"
        return chance.choice(["ada", "bo", "it's", "a%b", "a\\b", "oslo", None])

    def owners(count):
        return [(number, chance.choice(["acme", "acme", f"{MARKER}1"])) for number in range(1, count + 1)]

    orders = owners(12)
    return {
        "customers": [{"id": n, "tenant": who, "name": text(who), "city": text(who)} for n, who in owners(8)],
        "orders": [
            {
                "id": n,
                "tenant": who,
                "card": f"{MARKER} card",
                # Some of acme's orders point at another tenant's customer, and the other way round.
                "customer_id": chance.choice([None, *range(1, 9)]),
                "total": f"{chance.randrange(1, 400) / 4:.2f}",
                "day": f"2025-{n:02}-{n + 7:02}",
                "note": text(who),
            }
            for n, who in orders
        ],
        "items": [
            {"id": n, "tenant": who, "order_id": order, "qty": chance.choice([None, 1, 2, 3]), "name": text(who)}
            for n, (order, who) in enumerate(chance.choices(orders, k=14), 1)
        ],
        "genres": [{"id": n, "tenant": "acme", "name": text("acme")} for n in range(1, 5)],
    }
