import random
import re
import sqlite3
from contextlib import closing, suppress

import pyarrow as pa
import pytest

from nl2sql_assets.columns.names import unique_names
from nl2sql_assets.combine.lineage import result_lineage
from nl2sql_assets.combine.run import Settings, bind_combine
from nl2sql_assets.sql.lineage import source_tables, sub_query_lineage
from tests.support.combining import plan_of


def traced(sql, columns, dialect="postgres"):
    edges = sub_query_lineage(sql, dialect, columns)
    return {name: " ".join(sorted(".".join((*table, of)) for table, of in edges.get(name, ()))) for name in columns}


@pytest.mark.parametrize(
    ("sql", "dialect", "tables"),
    [
        ('SELECT * FROM Shop.Sales JOIN "Genre" USING (id), shop.sales', "postgres", [("shop", "sales"), ("Genre",)]),
        ("SELECT * FROM `Sales`, sales", "mysql", [("Sales",), ("sales",)]),
        ("SELECT * FROM [Sales], SALES WHERE a IN :list;", "sqlite", [("sales",)]),
        ("WITH Recent AS (SELECT * FROM sales) SELECT * FROM recent", "postgres", [("sales",)]),
        ("WITH sales AS (SELECT * FROM sales) SELECT * FROM sales", "postgres", [("sales",)]),
        ("WITH RECURSIVE n AS (SELECT 1 UNION SELECT 1 FROM n) SELECT * FROM n", "postgres", []),
        ("WITH n AS (SELECT 1 UNION SELECT 1 FROM n) SELECT * FROM n", "sqlite", []),
        ("SELECT (SELECT 1 FROM b) FROM generate_series(1, 2)", "postgres", [("b",)]),
        ("SELECT 1 FROM DUAL", "mysql", []),
        ("SELECT * FROM t", None, [("t",)]),
        ("SELECT * FROM t", "no_such_dialect", []),
        ("SELECT 'never closed", None, []),
        ("SELECT " + "(" * 3000 + "1" + ")" * 3000, None, []),
    ],
    ids=lambda value: str(value)[:40],
)
def test_source_tables(sql, dialect, tables):
    assert source_tables(sql, dialect) == tables


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT * FROM shop.t WHERE a = :a", {"a": "shop.t.a", "B": "shop.t.B"}),
        ('SELECT A AS X, "B", a + b, count(*) FROM T', {"x": "t.a", "B": "t.B", "?column?": "t.a t.b", "count": ""}),
        ("SELECT l.id, r.id FROM a l JOIN b r ON true", {"id": "a.id", "id_2": "b.id"}),
        ("SELECT id, * FROM t", {"id": "t.id", "id_2": "", "b": "t.b"}),
        ("SELECT *, id FROM t", {"id": "", "line_2": "t.line_2", "id_2": "t.id"}),
        ("SELECT * FROM t", {"line": "t.line", "line_2": "t.line_2"}),
        ("SELECT *, x + 1 FROM t", {"x": "t.x", "y": "t.y", "?column?": "t.x"}),
        ("WITH r AS (SELECT *, x + 1 AS n FROM t) SELECT * FROM r", {"x": "t.x", "y": "t.y", "n": "t.x"}),
        ("SELECT * FROM a UNION ALL SELECT * FROM b", {"x": "a.x"}),
        ("SELECT x FROM a UNION ALL SELECT y FROM b UNION SELECT z FROM c", {"x": "a.x b.y c.z"}),
        ("SELECT a.x, c.z, k FROM a JOIN b USING (j) LEFT JOIN c USING (k)", {"x": "a.x", "z": "c.z", "k": ""}),
        ("SELECT s.y FROM (SELECT * FROM a JOIN b ON a.x = b.z) s", {"y": ""}),
        ("SELECT id FROM a RIGHT JOIN b USING (id)", {"id": ""}),
        ("SELECT EXISTS (SELECT b.y FROM b) AS e, x FROM a", {"e": "", "x": "a.x"}),
        ("SELECT x, shop.t.y FROM shop.t WHERE z IN (SELECT 1 FROM u) ORDER BY 1", {"x": "shop.t.x", "y": "shop.t.y"}),
        ("SELECT 1 AS id, * FROM t", {"id": "", "id_2": "", "b": "t.b"}),
        ("SELECT a.*, b.n FROM a, b", {"x": "a.x", "y": "a.y", "n": "b.n"}),
        ("SELECT * FROM a JOIN b ON a.x = b.y", {"x": "a.x", "unsure": "", "y": "b.y"}),
        ("SELECT x, unsure FROM a JOIN b ON a.x = b.y", {"x": "a.x", "unsure": ""}),
        ("SELECT id FROM a LEFT JOIN b USING (id)", {"id": "a.id"}),
        ("SELECT * FROM a FULL JOIN b USING (id)", {"id": "a.id b.id", "unsure": ""}),
        ("SELECT b.y FROM (a JOIN b ON true)", {"y": "b.y"}),
        ("WITH c(p) AS (SELECT x * y FROM t), d AS (SELECT * FROM c) SELECT p AS q FROM d", {"q": "t.x t.y"}),
        ("SELECT p, z FROM t AS u(p)", {"p": "", "z": ""}),
        ("SELECT s.n FROM (SELECT * FROM t) s", {"n": "t.n"}),
        ("(SELECT x FROM a) UNION ALL SELECT y FROM b EXCEPT SELECT z FROM c", {"x": "a.x b.y"}),
        ("WITH RECURSIVE r AS (SELECT x FROM a UNION SELECT x + b.y FROM r, b) SELECT * FROM r", {"x": "a.x b.y"}),
        ("SELECT (SELECT max(b.y) + a.x FROM b) m, (SELECT unsure FROM b) n FROM a", {"m": "b.y", "n": ""}),
        ("SELECT l.n FROM a, LATERAL (SELECT a.x + 1 AS n) l", {"n": ""}),
        ("SELECT sum(x) OVER (PARTITION BY y) AS s, row_to_json(t) FROM t", {"s": "t.x t.y", "row_to_json": ""}),
        ("SELECT n FROM t, generate_series(1, 3) n", {"n": ""}),
        ("SELECT (t.address).* FROM t", {"street": ""}),
        ("VALUES (1)", {"column1": ""}),
        ("SELECT what the parser ?! does not know FROM", {"what": ""}),
    ],
)
def test_columns_are_traced_as_far_as_the_text_proves(sql, expected):
    assert traced(sql, list(expected)) == expected


@pytest.mark.parametrize("dialect", ["sqlite", "mysql"])
def test_column_case_is_ignored_where_the_database_ignores_it(dialect):
    assert traced("SELECT NAME FROM (SELECT Name FROM t) s", ["Name"], dialect) == {"Name": "t.name"}


TABLES = {"a": ["id", "x", "id_2"], "b": ["y", "id"], "c": ["z"]}


def random_query(rng, depth, database):
    aliases = ["p", "q"][: rng.randint(1, 2)]

    def source():
        if depth and rng.random() < 0.5:
            sql = random_query(rng, depth - 1, database)
            # Only SQLite lets an inner query repeat a name, and which one wins then depends on the schema.
            with suppress(sqlite3.OperationalError):
                if not any(":" in column[0] for column in database.execute(f"SELECT * FROM ({sql})").description):
                    return f"({sql})"
        return rng.choice(list(TABLES))

    def name():
        return rng.choice(["id", "id", "id", "ID", "x", "y", "id_2"])

    def prefix():
        return rng.choice(["", *(f"{alias}." for alias in aliases)])

    def item():
        value = rng.choice([prefix() + name(), "'none'", f"{prefix()}{name()} || {prefix()}{name()}"])
        return rng.choice([f"{prefix()}*", value, f"{value} AS {name()}"])

    items = ", ".join(item() for _ in range(rng.randint(1, 3)))
    sources = " LEFT JOIN ".join(f"{source()} {alias}" for alias in aliases)
    join = rng.choice(["", " USING (id)", " ON p.id <> ''"]) if len(aliases) == 2 else ""
    # Its left side equals no right side, so that its row stays.
    excepted = f"SELECT y || '{depth}' AS y, id FROM b EXCEPT {{}}"
    shapes = ["{}", "{}", "WITH w AS ({}) SELECT * FROM w", "{} UNION ALL SELECT * FROM b", excepted]
    return rng.choice(shapes).format(f"SELECT {items} FROM {sources}{join}")


@pytest.mark.slow
def test_no_edge_is_invented():
    """Each cell holds its own address, so a query's output tells its true lineage."""
    rng, found = random.Random(1), 0
    with closing(sqlite3.connect(":memory:")) as database:
        for table, names in TABLES.items():
            cells = ", ".join(f"'<{table}.{name}>' AS {name}" for name in names)
            database.execute(f"CREATE TABLE {table} AS SELECT {cells}")
        for sql in (random_query(rng, 2, database) for _ in range(3000)):
            try:
                cursor = database.execute(sql)
            except sqlite3.OperationalError:
                continue
            stored, _ = unique_names([name for name, *_ in cursor.description])
            rows = cursor.fetchall()
            for values, (name, edges) in zip(
                zip(*rows, strict=True), traced(sql, stored, "sqlite").items(), strict=False
            ):
                # The right side of a join that found no match is NULL, and tells nothing.
                if None not in values:
                    assert set(edges.split()) <= set(re.findall("<(.*?)>", "".join(values))), (sql, stored, name)
                found += bool(edges)
    assert found > 1000


INPUTS = {"l": ["id", "name", "n"], "r": ["key", "name", "m"]}
PAIR = {"left": "l", "right": "r", "keys": {"id": "key"}}


def plan_with(**nodes):
    return plan_of(nodes, INPUTS)


def bound_columns(plan):
    schemas = {name: pa.schema(dict.fromkeys(columns, pa.int64())) for name, columns in INPUTS.items()}
    return INPUTS | {name: schema.names for name, schema in bind_combine(plan, schemas, Settings({"least": 1})).items()}


def worded(edges, columns):
    return {name: " ".join(sorted(map(".".join, edges.get(name, ())))) for name in columns}


JOINED = {"name": "l.name", "n": "l.n", "name_right": "r.name", "m": "r.m"}


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"join": PAIR}, {"id": "l.id r.key", **JOINED}),
        ({"join": {**PAIR, "how": "left"}}, {"id": "l.id", **JOINED}),
        ({"join": {**PAIR, "how": "right"}}, {"id": "r.key", **JOINED}),
        ({"join": {**PAIR, "how": "anti"}}, {"id": "l.id", "name": "l.name", "n": "l.n"}),
        (
            {"compare": PAIR},
            {"id": "l.id r.key", "change": "l.id l.n l.name r.key r.m r.name", "name": "l.name", "name_right": "r.name"}
            | {"n": "l.n", "n_right": "", "m": "", "m_right": "r.m"},
        ),
        (
            {"sql": "SELECT * FROM l JOIN r ON l.id = r.key"},
            {"id": "l.id", "name": "l.name", "n": "l.n", "key": "r.key", "name_2": "r.name", "m": "r.m"},
        ),
        ({"union": ["l", "r"]}, {"id": "l.id", "name": "l.name r.name", "n": "l.n", "key": "r.key", "m": "r.m"}),
        ({"sql": "SELECT n * m AS p, r.name FROM l JOIN r ON id = key"}, {"p": "l.n r.m", "name": "r.name"}),
        ({"sql": "SELECT sum(n), count(*) FROM l WHERE n > :least"}, {"sum(n)": "l.n", "count_star()": ""}),
        ({"sql": "SELECT * EXCLUDE (id) RENAME (n AS k) FROM l"}, {"name": "l.name", "k": "l.n"}),
        ({"sql": "SELECT * REPLACE (id + 1 AS n) FROM l"}, {"id": "l.id", "name": "l.name", "n": "l.id"}),
        ({"sql": "SELECT n FROM l UNION ALL BY NAME SELECT m FROM r"}, {"n": "l.n", "m": ""}),
        (
            {"sql": "SELECT n, name FROM l UNION ALL BY NAME SELECT name, m AS n FROM r"},
            {"n": "l.n r.m", "name": "l.name r.name"},
        ),
    ],
)
def test_combine_nodes(node, expected):
    plan = plan_with(out=node)
    columns = bound_columns(plan)
    assert columns["out"] == list(expected)
    lineage = result_lineage(plan, columns)
    assert worded(lineage["out"], expected) == expected


def test_lineage_runs_through_inner_nodes_and_covers_only_terminals():
    plan = plan_with(top={"sql": "SELECT label AS t FROM inner_"}, inner_={"sql": "SELECT name AS label FROM l"})
    lineage = result_lineage(plan, {**INPUTS, "inner_": ["label"], "top": ["t"]})
    assert lineage == {"r": {name: {("r", name)} for name in INPUTS["r"]}, "top": {"t": {("l", "name")}}}


def test_columns_that_are_missing_or_do_not_fit_give_no_edges():
    plan = plan_with(out={"join": PAIR})
    assert result_lineage(plan, {}) == result_lineage(plan, {**INPUTS, "out": ["id"]}) == {"out": {}}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT L.NAME, N * m AS Total FROM L JOIN r ON id = key", {"name": "l.name", "Total": "l.n r.m"}),
        (
            "SELECT * FROM l JOIN r USING (name)",
            {"id": "l.id", "name": "l.name", "n": "l.n", "key": "r.key", "m": "r.m"},
        ),
        ("FROM l SELECT n + :least AS More", {"More": "l.n"}),
        ("SELECT name, sum(n) FROM l GROUP BY ALL", {"name": "l.name", "sum(n)": "l.n"}),
    ],
)
def test_duckdbs_names_match_in_any_case(sql, expected):
    plan = plan_with(out={"sql": sql})
    lineage = result_lineage(plan, bound_columns(plan))
    assert worded(lineage["out"], expected) == expected


def test_sql_that_is_very_long_or_doubles_its_columns_is_not_traced():
    assert traced("SELECT x FROM t WHERE x IN (" + "1, " * 10_000 + "1)", ["x"]) == {"x": ""}
    doubling = ", ".join(f"c{n + 1} AS (SELECT *, * FROM c{n})" for n in range(40))
    assert traced(f"WITH {doubling} SELECT x FROM c40", ["x"]) == {"x": ""}
