"""Two shops that differ only in what acme may not see. In the second, those values make conditions fail or warn.

Whatever acme asks, both must give the same rows, types, warnings and errors.
"""

import csv
import json
import random
import re
import tempfile
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from nl2sql_assets.errors import CombineError, ConfigError, ConnectionLost, SourceError
from nl2sql_assets.project.auth import User
from nl2sql_assets.project.folder import Project
from nl2sql_assets.sources.sql.source import read_sql
from nl2sql_assets.streaming.batches import SourceReport
from tests.support.files import Uploads
from tests.support.projects import write_project
from tests.support.random_sql import RandomSql, Relation
from tests.support.shared_shop import COLUMNS, PARAMETERS, datasource_of, schema_of
from tests.support.statements import Statements
from tests.support.tpch import insert

# One `where` of each common form. The database tests some of them late.
TABLES = {
    "customers": {"where": "tenant IN :own", "hide": ["tenant"]},
    "orders": {
        "where": "EXISTS (SELECT 1 FROM owners WHERE owners.tenant = orders.tenant AND owners.name = :tenant_id)",
        "hide": ["card"],
    },
    "items": {"where": "order_id IN (SELECT id FROM orders)"},
    "genres": {"shared": True},
}
# The same rules for a role. The user is called acme, and all the others work for the same tenant.
_BY_ROLE = {
    name: {"where": "id IS NOT NULL AND :tenant_id <> ''", "roles": {"manager": None, "rep": rule}}
    if "hide" in rule
    else rule
    for name, rule in TABLES.items()
}
_INDEXES = {"customers": ["name"], "orders": ["customer_id", "note", "day"], "items": ["order_id", "qty"]}
# Each is a number, JSON, a JSON path's index and a regular expression.
_MILD_TEXTS = ["1", "7", "12", "3", None]
_HARSH_TEXTS = ["n/a", "(", "{", "zq1", "zq2", "", "1e999", "99999999999999999999", "a\\"]
_HARSH_NUMBERS = [0, 0, -5, 2147483647, -2147483648]

# {n} stands for a number's column and {t} for a text's.
_RISKY = {
    "postgresql": """
        100 / {n} > 1; {n} * 100000 > 5; exp({n}) > 3; sqrt({n}) > 1; ln({n}) > 0; abs({n}) > 1; -{n} < 0; {n} + 1 > 2
        {t}::int > 1; CAST({t} AS numeric) > 1; {t}::json IS NOT NULL; '7' ~ {t}; {t} LIKE 'zq\\'; '7' LIKE {t}
        {n}::smallint > 0; substr({t}, 1, {n}) > ''; make_date(2025, {n} % 12 + 1, 1) > DATE '2025-01-01'
        {t} NOT ILIKE 'z_\\'; {t}::float8 > 1; chr({n}) > ''; CASE WHEN {n} < 1 THEN 1 / ({n} - {n}) END IS NULL
    """,
    "mysql": """
        100 / {n} > 1; exp({n}) > 3; ln({n}) > 0; {t} = 7; {t} > 2; {t} IN (1, 7); {t}; NOT {t}; {t} = {n}; {t} + 1 > 2
        CAST({t} AS SIGNED) > 1; CAST({t} AS DECIMAL(10,2)) > 1; json_extract({t}, '$') IS NULL; '7' REGEXP {t}
        {n} * 9223372036854 > 5; 100 DIV {n} > 1; pow({n}, 200) > 0; {t} BETWEEN 1 AND 5; cot({n}) > 0
        CAST({n} AS UNSIGNED) - 1 >= 0; {t} = :n; {t} IN :ids; 7 % {n} = 1; sec_to_time({n}) > 0
    """,
    "sqlite": """
        json_extract({t}, '$') IS NULL; json({t}) > ''; json_extract('[1]', '$[' || {t} || ']') IS NULL; {t} ->> '$' > 0
        abs({n} * 4294967296) > 1; length(zeroblob({n})) > 1
        '7' LIKE '7' ESCAPE substr({t} || 'x', 1, length({t}) / 3 + 1)
        json_type({t}) = 'integer'; json_array_length({t}) = 0; CASE WHEN {n} < 1 THEN json('{{') END IS NULL
    """,
    "files": """
        100 // {n} > 1; {n} * 100000 > 5; sqrt({n}) > 1; ln({n}) > 0; {t} > 2; {t} + 1 > 2; CAST({t} AS INTEGER) > 1
        {n} > '2'; typeof({t}) = 'BIGINT'; typeof({n}) <> 'VARCHAR'; {t} IN (1, 7); {t} = {n}
    """,
}
_RISKY["mariadb"] = _RISKY["mysql"]
# These cannot fail, and so reach the indexes.
_PLAIN = """
    {n} = 3; {n} = 0; {n} = 2147483647; {n} < 1; {n} BETWEEN -9 AND 4; {n} IN (0, 2, 13); {n} > 1.5
    {n} = '3'; {n} = {n}
    {t} = '7'; {t} = 'n/a'; {t} >= 'a'; {t} LIKE 'zq%'; {t} IN ('(', '1'); {t} IS NULL; {t} = {t}; {n} = :n; {n} IN :ids
"""
_ON_ORDERS = """
    day = '2025-02-09'; day > DATE '2025-06-01'; day < '1000-01-01'; day >= :day
    day BETWEEN '2025-01-01 10:00:00' AND '2025-04-01'; total > 50; total = 99999999.99; total < 0.001; total > 1e300
"""
# These fail or warn on any row that they meet, on one database or another.
_ALWAYS_RISKY = """
    day = 'soon'; day > '2025-02-30'; tenant > 2; CAST(tenant AS DECIMAL) > 1; 1 / (id - id) > 0; 1 / 0 > 0
    exp(999) > 0
    json_extract(tenant, '$') IS NULL; json_extract('{{', '$') IS NULL; (SELECT id FROM genres) = 1
"""


def _choices(text):
    return [each.strip() for each in re.split("[;\n]", text) if each.strip()]


class RiskySql(RandomSql):
    """As RandomSql, with conditions that fail or warn on the second shop's hidden rows.

    Only a statement on one table gets a condition that also fails on acme's own rows. In a join, the order of work
    decides whether those rows are met, and the database chooses it by the size of its tables.
    """

    def statement(self):
        if self.sometimes(0.1):
            orders = [Relation("orders", ["id", "customer_id"], ["note"])]
            conditions = [self.filled(_PLAIN, orders), self.filled(_ALWAYS_RISKY, orders)]
            return f"SELECT id FROM orders WHERE {' AND '.join(self.chance.sample(conditions, 2))}"
        if self.sometimes(0.45):
            return super().statement()
        relations, source = self.sources([], {}, 0 if self.sometimes(0.8) else 1)
        conditions = [self.condition(relations, {}, self.pick([0, 0, 1])) for _ in range(self.pick([1, 2, 2, 3]))]
        number, text = self.column(relations, "numbers"), self.column(relations, "texts")
        risky = f"CASE WHEN {self.filled(_RISKY[self.server], relations)} THEN 1 END"
        selected, rest = self.pick(
            [
                (f"{number}, {text}", ""),
                (f"count(*), sum({number}), max({text})", ""),
                (f"{text}, count(*), avg({number})", f" GROUP BY {text}"),
                (f"{number} AS n", " ORDER BY 1 DESC LIMIT 3"),
                (f"{risky} AS r", " ORDER BY 1 LIMIT 3"),
                (f"DISTINCT {risky} AS r", ""),
                (f"{risky} AS r, count(*)", " GROUP BY 1"),
            ]
        )
        return f"SELECT {selected} FROM {source} WHERE {' AND '.join(conditions)}{rest}"

    def condition(self, relations, ctes, depth):
        if self.sometimes(0.35):
            return self.filled(_RISKY[self.server], relations)
        if self.sometimes(0.5):
            return self.filled(_PLAIN, relations)
        if (orders := [each for each in relations if "note" in each.texts]) and self.sometimes(0.4):
            return f"{self.pick(orders).alias}.{self.pick(_choices(_ON_ORDERS))}"
        return super().condition(relations, ctes, depth)

    def column(self, relations, kind):
        column = super().column(relations, kind)
        return self.column(relations, kind) if "tenant" in column.lower() else column

    def text(self, relations):
        return self.column(relations, "texts")

    def filled(self, templates, relations):
        template = self.pick(_choices(templates)).replace("{{", "{")
        # A sub-query's number may be a count of 0.
        tables = [each for each in relations if templates is _PLAIN or (each.numbers, each.texts) != (["id"], ["name"])]
        template = re.sub(r"\{n\}", lambda _: self.column(tables, "numbers") if tables else "3", template)
        return re.sub(r"\{t\}", lambda _: self.column(relations, "texts"), template)


class TwinDatabases:
    def __init__(self, mild, harsh, *, by_role=False):
        self._databases, self._by_role = (mild, harsh), by_role
        for database, is_harsh in ((mild, False), (harsh, True)):
            for table, rows in _rows(is_harsh).items():
                columns = COLUMNS[table]
                database.run(f"CREATE TABLE {table} ({', '.join(map(' '.join, columns.items()))})")
                insert(database, table, [[row[name] for name in columns] for row in rows])
                for column in _INDEXES.get(table, ()):
                    database.run(f"CREATE INDEX {table}_{column} ON {table} ({column})")
            database.run("CREATE TABLE owners (name VARCHAR(20), tenant VARCHAR(20))")
            insert(database, "owners", [("acme", "acme"), ("acme", "acme2"), ("globex", "globex")])
            database.run(f"ANALYZE TABLE {', '.join(COLUMNS)}, owners" if database.kind == "mysql" else "ANALYZE")

    def outcomes(self, sql):
        return [self._outcome(database, sql) for database in self._databases]

    def _outcome(self, database, sql):
        datasource = datasource_of(database, fixed={"own": ["acme", "acme2"]}, tables=TABLES, timeout_seconds=30)
        if self._by_role:
            datasource = _as_a_rep(database)
        report, schema = SourceReport(), schema_of(database)

        def read():
            text = sql.replace("{schema}", schema)
            batches = list(read_sql(text, PARAMETERS, datasource, max_rows=None, batch_size=10**6, report=report))
            rows = [row for batch in batches for row in zip(*(each.to_pylist() for each in batch.columns), strict=True)]
            return [(field.name, str(field.type)) for field in batches[0].schema], rows, report.warnings

        kind, told = _told(read)
        return kind, told.replace(schema, "{schema}") if database.kind == "mysql" else told


class TwinWarehouses:
    """On DuckDB or Trino, which only statements can read."""

    def __init__(self, mild, harsh, folder: Path):
        self._shops = []
        for database, is_harsh in ((mild, False), (harsh, True)):
            owners = [{"name": "acme", "tenant": "acme"}, {"name": "globex", "tenant": "globex"}]
            for table, rows in {**_rows(is_harsh), "owners": owners}.items():
                _create_in_a_warehouse(database, table, rows)
            tenants = {"acme": {"parameters": {"own": ["acme", "acme2"]}}, "globex": None}
            datasources = {"shop": {"url": database.url, "tables": TABLES}}
            self._shops.append(
                Statements(write_project(folder / str(is_harsh), tenants=tenants, datasources=datasources), PARAMETERS)
            )

    def outcomes(self, sql):
        def read(shop):
            result = shop.answer(shop.split(sql.replace("{schema}", "shop"), 3))
            return list(zip(result.table.column_names, result.types, strict=True)), result.rows, []

        return [_told(lambda shop=shop: read(shop)) for shop in self._shops]


def _create_in_a_warehouse(database, table, rows):
    columns = COLUMNS.get(table, {"name": "VARCHAR", "tenant": "VARCHAR"})
    types = {name: kind.removesuffix(" PRIMARY KEY") for name, kind in columns.items()}

    def literal(value, kind):
        return "NULL" if value is None else f"CAST('{value}' AS {kind})"

    values = (", ".join(literal(row[name], kind) for name, kind in types.items()) for row in rows)
    database.run(f"CREATE TABLE {table} ({', '.join(map(' '.join, types.items()))})")
    database.run(f"INSERT INTO {table} VALUES ({'), ('.join(values)})")


@cache
def _as_a_rep(database):
    tables = json.loads(json.dumps(_BY_ROLE).replace("name = :tenant_id", "name = :user_id"))
    auth = {"secret": "unused", "claims": {"tenant": "org", "parameters": {"own": "teams"}}}
    with tempfile.TemporaryDirectory() as folder:
        datasources = {"shop": {"url": database.url, "tables": tables, "timeout_seconds": 30}}
        project = Project(write_project(Path(folder), tenants={"*": None}, auth=auth, datasources=datasources))
    user = User("acme", ("rep",), {"own": ["acme", "acme2"]})
    return project.datasource(project.caller("any", user=user), "shop")


class TwinFolders:
    """The same tables as files in a folder that tenants share, one of each format."""

    def __init__(self, folder: Path):
        self._shops = []
        for is_harsh in (False, True):
            uploads = Uploads(folder / f"harsh_{is_harsh}")
            tables = {
                "customers": {"where": "tenant IN :own", "hide": ["tenant"]},
                "orders": {"where": "tenant = :tenant_id AND total >= 0", "hide": ["card"]},
                "items": {"where": "tenant = :tenant_id OR tenant = 'acme2'", "hide": ["tenant"]},
                "genres": {"shared": True},
            }
            tenants = {"acme": {"parameters": {"own": ["acme", "acme2"]}}, "globex": None}
            uploads.configure({"tenants": tenants}, files="uploads/acme", tables=tables)
            _write_files(uploads, _rows(is_harsh), is_harsh)
            self._shops.append(uploads)

    def outcomes(self, sql):
        def read(uploads):
            result = uploads.read(sql.replace("{schema}.", ""), parameters=PARAMETERS)
            return list(result.types.items()), result.rows, result.warnings

        return [_told(lambda uploads=uploads: read(uploads)) for uploads in self._shops]


def _told(read):
    """What became of a statement, and all that its tenant learns."""
    try:
        columns, rows, warnings = read()
    except ConnectionLost:
        raise
    except ConfigError as refusal:
        return "refused", str(refusal)
    except (SourceError, CombineError) as failure:
        return "failed", str(failure)
    return "warned" if warnings else "answered", repr((columns, sorted(map(repr, rows)), warnings))


def _write_files(uploads, rows, is_harsh):
    chance = random.Random(3)
    for row in (row for table in rows.values() for row in table if is_harsh and row["tenant"] == "globex"):
        # A file's cell can hold anything.
        spoilt = chance.choice(sorted(row.keys() - {"tenant"}))
        row[spoilt] = chance.choice(["n/a", 1.2345, "31.12.2024", "Total", "#N/A"])
    with uploads.path("orders.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(COLUMNS["orders"]))
        writer.writeheader()
        writer.writerows(rows["orders"])
    for row in rows["items"]:
        if is_harsh and row["tenant"] == "globex":
            row["coupon"] = {"code": 1}
    uploads.put("items.jsonl", "".join(json.dumps(row) + "\n" for row in rows["items"]))
    names = list(COLUMNS["customers"])
    uploads.put_workbook("customers.xlsx", Sheet=[names, *([row[name] for name in names] for row in rows["customers"])])
    pq.write_table(pa.Table.from_pylist(rows["genres"]).drop_columns("tenant"), uploads.path("genres.parquet"))


def _rows(is_harsh):
    own, other = random.Random(1), random.Random(2)

    def table(count, fill):
        """Acme has the odd ids. The others' ids differ between the two shops, as does their number."""
        others = [0, -4, 2, 6, 2147483647, -2147483648, *range(20, 60, 2)] if is_harsh else range(2, 2 * count, 2)
        rows = [fill(own, False) | {"id": n, "tenant": "acme"} for n in range(1, 2 * count, 2)]
        rows += [fill(other, is_harsh) | {"id": n, "tenant": "globex"} for n in others]
        return sorted(rows, key=lambda row: row["id"] % 20)

    def text(chance, harsh):
        return chance.choice(_HARSH_TEXTS if harsh else _MILD_TEXTS)

    def number(chance, harsh):
        return chance.choice([*_HARSH_NUMBERS, 3] if harsh else range(1, 12))

    def order(chance, harsh):
        return {
            "card": text(other, is_harsh),
            "customer_id": number(chance, harsh),
            "total": chance.choice([0, 99999999.99, -1] if harsh else [0.25, 19.99, 75.5]),
            "day": chance.choice(["1000-01-01", "9999-12-31"] if harsh else ["2025-02-09", "2025-07-01"]),
            "note": text(chance, harsh),
        }

    def item(chance, harsh):
        # An item is acme's if its order is.
        order_id = chance.randrange(1, 12, 2) if chance is own else chance.choice([2, 6, 0, 8])
        return {"order_id": order_id, "qty": number(chance, harsh), "name": text(chance, harsh)}

    return {
        "customers": table(5, lambda chance, harsh: {"name": text(chance, harsh), "city": text(chance, harsh)}),
        "orders": table(6, order),
        "items": table(7, item),
        "genres": [{"id": n, "tenant": "acme", "name": text(own, False)} for n in range(1, 5)],
    }
