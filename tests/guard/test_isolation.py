"""What only a real server can show: names that it resolves in its own way, its errors and its plans."""

import pyarrow as pa
import pytest

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.errors import ConfigError, SourceError
from nl2sql_assets.sources.sql.visibility import visible_tables
from tests.support import tpch
from tests.support.shared_shop import MARKER, TABLES, Answer, answer, datasource_of, plan_of, schema_of


def only(*servers):
    return pytest.mark.parametrize("server", servers, indirect=True)


def visible(datasource):
    return {".".join(table.path): table for table in visible_tables(datasource)}


def ids(database, sql="SELECT id FROM orders", parameters=None, **settings):
    return sorted(row[0] for row in answer(datasource_of(database, **settings), sql, parameters or {}).rows)


@pytest.mark.parametrize(
    ("template", "hidden", "missing"),
    [
        ("SELECT * FROM {}", "secrets", "secrels"),
        ("SELECT {} FROM orders", "card", "cart"),
        ("SELECT id FROM orders o WHERE o.{} > ''", "card", "cart"),
        ("SELECT 1 FROM orders a JOIN orders b USING ({})", "card", "cart"),
    ],
)
def test_hidden_looks_like_missing(shop, template, hidden, missing):
    refusals = [shop.ask(template.format(name)) for name in (hidden, missing)]
    assert isinstance(refusals[0], ConfigError | SourceError)
    assert hidden in str(refusals[0])
    assert repr(refusals[0]).replace(hidden, missing) == repr(refusals[1])


def test_a_row_has_no_secret_columns(shop):
    for name in ("rowid", "_rowid", "o._rowid_", "ctid", "o.tableoid"):
        assert not isinstance(shop.ask(f"SELECT {name} FROM orders o"), Answer)


def test_where_takes_no_value_from_the_plan(shop):
    tables = {"orders": {"where": "tenant = :tenant_id AND id IN :own -- the tenant's"}}
    hostile = {"tenant_id": f"{MARKER}1", "own": [2, 4]}
    sql = "SELECT id FROM orders WHERE id NOT IN :own"
    assert ids(shop.shared, sql, hostile, tables=tables, fixed={"own": [1, 2, 3, 4]}) == [1, 3]
    with pytest.raises(ConfigError, match="not fixed for this tenant"):
        ids(shop.shared, sql, hostile, tables=tables)
    with pytest.raises(ConfigError, match="cannot start with nl2sql_fixed_"):
        ids(shop.shared, sql, hostile | {"nl2sql_fixed_own": [2, 4]}, tables=tables, fixed={"own": [1]})


def test_an_input_sways_no_where(shop):
    tables = {"orders": {"where": "id IN :own"}}
    inputs = {"own": Keys("other.id", pa.array([1, 2, 4])), "notes": Keys("other.note", pa.array(["') OR 1 -- \\"]))}
    sql = "SELECT id FROM orders WHERE id IN :own OR note IN :notes"
    assert ids(shop.shared, sql, inputs, tables=tables, fixed={"own": [1, 3]}) == [1]


@pytest.mark.parametrize("column", [f"{MARKER}_owner", f"orders.{MARKER}_owner", f'"{MARKER}_owner"'])
def test_a_misspelt_where_never_means_a_column_of_the_plan(shop, column):
    if shop.kind == "mysql":
        column = column.replace('"', "`")
    for inner in ("SELECT max(note) FROM orders", "WITH o AS (SELECT note FROM orders) SELECT max(note) FROM o"):
        sql = f"SELECT ({inner}) FROM (SELECT 'acme' AS {MARKER}_owner) AS orders"
        with pytest.raises(SourceError, match="cannot read 'orders' as its entry") as raised:
            ids(shop.shared, sql, tables={"orders": {"where": f"{column} = :tenant_id"}})
        assert MARKER not in str(raised.value)


@pytest.mark.parametrize("where", [f"{MARKER} (", f"id IN (SELECT id FROM {MARKER})", f"'{MARKER}", f"1; {MARKER}"])
def test_errors_do_not_show_the_operators_sql(shop, where):
    with pytest.raises((SourceError, ConfigError), match="operator must") as raised:
        ids(shop.shared, tables={"orders": {"where": where}})
    assert MARKER not in str(raised.value)


def test_an_error_on_a_row_does_not_show_the_row(shop):
    failing = {
        "postgresql": "note::int = 1",
        "sqlite": "json_extract('{}', note) IS NULL",
        "mysql": "id + 18446744073709551615 > 0",
    }
    tables = {"orders": {"where": f"(SELECT max(id) FROM secrets WHERE id <= orders.id) > 0 AND note LIKE '{MARKER}%'"}}
    with pytest.raises(SourceError, match="left out") as raised:
        ids(shop.shared, f"SELECT id FROM orders WHERE {failing[shop.kind]}", tables=tables)
    assert MARKER not in str(raised.value)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"orders": {"hide": ["crad"]}}, "hides a column that the table does not have"),
        ({"ordres": {"where": "1 = 0"}, "*": None}, "'ordres'.*matches no table"),
        ({"orders": {"where": "1 = 0"}, "{schema}.orders": None}, "the same table"),
    ],
)
def test_a_mistake_in_the_rules_shows_nothing(shop, tables, message):
    tables = {name.replace("{schema}", schema_of(shop.shared)): rule for name, rule in tables.items()}
    with pytest.raises(ConfigError, match=message):
        ids(shop.shared, tables=tables)


def test_the_star_is_every_other_table(shop):
    tables = {"ORDERS": {"where": "id < 3", "hide": ["CARD"]}, "*": None}
    assert ids(shop.shared, tables=tables) == [1, 2]
    assert ids(shop.shared, "SELECT id FROM secrets", tables=tables) == [1]
    assert "card" not in answer(datasource_of(shop.shared, tables=tables), "SELECT * FROM orders").names
    for catalog in ("pg_class", "sqlite_master", "information_schema.tables", "mysql.user"):
        with pytest.raises(ConfigError, match="no table"):
            ids(shop.shared, f"SELECT 1 FROM {catalog}", tables=tables)


def test_filters_use_the_indexes(new_database, server):
    database = new_database()
    database.run("CREATE TABLE events (id INTEGER PRIMARY KEY, tenant VARCHAR(20), kind INTEGER, note VARCHAR(20))")
    tpch.insert(database, "events", [(n, f"t{n % 200}", n, "x") for n in range(4000)])
    database.run("CREATE INDEX by_tenant ON events (tenant)")
    database.run("CREATE INDEX by_kind ON events (kind)")
    database.run("ANALYZE TABLE events" if database.kind == "mysql" else "ANALYZE")
    datasource = datasource_of(database, "t7", tables={"events": {"where": "tenant = :tenant_id"}})
    used = plan_of(database, server, datasource, "SELECT a.note FROM events a, events b WHERE b.kind = 207")
    assert "by_tenant" in used
    assert "by_kind" in used


def test_the_catalog_shows_what_queries_see(new_database):
    database = new_database()
    for columns in (
        "owners (id INTEGER PRIMARY KEY)",
        "cards (number INTEGER PRIMARY KEY, bank TEXT)",
        "shops (id INTEGER, region INTEGER, PRIMARY KEY (region, id))",
        """sales (id INTEGER PRIMARY KEY, owner INTEGER, card INTEGER, shop INTEGER, region INTEGER, parent INTEGER,
            FOREIGN KEY (owner) REFERENCES owners (id), FOREIGN KEY (card) REFERENCES cards (number),
            FOREIGN KEY (region, shop) REFERENCES shops (region, id), FOREIGN KEY (parent) REFERENCES sales (id))""",
    ):
        database.run(f"CREATE TABLE {columns}")
    database.run("CREATE VIEW banks AS SELECT bank FROM cards")
    tables = {
        "sales": {"hide": ["parent"], "description": "One row a sale."},
        "cards": {"hide": ["number"]},
        **dict.fromkeys(["shops", "banks", "absent"]),
    }
    found = visible(datasource_of(database, tables=tables))
    assert list(found) == ["banks", "cards", "sales", "shops"]
    assert [column.name for column in found["sales"].columns] == ["id", "owner", "card", "shop", "region"]
    assert [found[name].description for name in ("sales", "banks")] == ["One row a sale.", None]
    assert found["shops"].primary_key == ("region", "id")
    assert [(column.name, column.declared.lower()) for column in found["cards"].columns] == [("bank", "text")]
    assert len(visible(datasource_of(database, tables={"*": None}))) == 5


@only("postgresql")
def test_postgres_reaches_no_function_of_the_databases_own(shop):
    for sql in (
        "SELECT upper(1)",
        "SELECT o.peek_row FROM orders o",
        "SELECT (SELECT max(o.peek_row) FROM orders o) FROM (SELECT 1 AS peek_row) o",
        "SELECT g.peek_value FROM generate_series(1, 1) g",
        "SELECT peek_value.peek_value FROM generate_series(1, 1) peek_value (n)",
        "SELECT t.regclass FROM unnest(ARRAY['secrets']) t",
        "SELECT btrim.regclass FROM trim('secrets'), (SELECT 1 FROM (SELECT 1) btrim) decoy",
        'VALUES (1) ORDER BY "*VALUES*".peek_row',
    ):
        assert isinstance(answer(datasource_of(shop.shared), sql), Answer)
        refusal = shop.ask(sql)
        assert not isinstance(refusal, Answer), sql
        assert not shop.leaks(refusal)


@only("postgresql")
def test_a_type_before_a_parameter_calls_no_function(shop):
    assert shop.leaks(answer(datasource_of(shop.shared), "SELECT inet :n"))
    assert "cannot cast type integer to inet" in str(shop.ask("SELECT inet :n"))


@only("postgresql")
def test_group_by_does_not_tell_a_hidden_key_from_a_missing_column(shop):
    for name in ("id", "di"):
        sql = f"SELECT note, 1 AS {name} FROM orders GROUP BY {name}"
        with pytest.raises(SourceError, match="must appear in the GROUP BY"):
            ids(shop.shared, sql, tables={"orders": {"hide": ["id"]}})


@only("sqlite")
@pytest.mark.parametrize("module", ["fts4", "fts5"])
def test_the_star_leaves_out_what_stores_a_restricted_virtual_table(new_database, module):
    database = new_database()
    database.run(f"CREATE VIRTUAL TABLE Docs USING {module} (id, low, high)")
    database.run("CREATE TABLE docs_archive (id)")
    tables = {"docs": {"where": "id = 1"}, "*": None}
    assert list(visible(datasource_of(database, tables=tables))) == ["Docs", "docs_archive"]
    with pytest.raises(ConfigError, match="no table"):
        ids(database, "SELECT 1 FROM docs_content", tables=tables)


@only("sqlite", "mariadb", "mysql")
def test_a_broken_view_is_left_out(new_database):
    database = new_database()
    for sql in ("TABLE kept (id INT)", "TABLE gone (id INT)", "VIEW broken AS SELECT id FROM gone"):
        database.run(f"CREATE {sql}")
    database.run("CREATE VIEW sound AS SELECT id FROM kept")
    database.run("DROP TABLE gone")
    assert list(visible(datasource_of(database, tables={"*": None}))) == ["kept", "sound"]
    with pytest.raises(ConfigError, match="no table 'broken'"):
        ids(database, "SELECT * FROM broken", tables={"*": None})


@only("postgresql", "mariadb", "mysql")
def test_listed_functions_may_be_called(shop):
    sql = f"SELECT PEEK(), {schema_of(shop.shared)}.peek()"
    datasource = datasource_of(shop.shared, tables=TABLES, functions=["peek", f"{schema_of(shop.shared)}.peek"])
    assert answer(datasource, sql).rows == [(f"{MARKER} unlisted",) * 2]


@only("postgresql")
def test_postgres_schemas_partitions_operators_and_comments(new_database):
    database = new_database()
    database.run("""
        CREATE SCHEMA billing;
        CREATE TABLE billing.lines (id int PRIMARY KEY, doc json, label text);
        CREATE TABLE orders (id int, tenant text) PARTITION BY LIST (tenant);
        CREATE TABLE orders_rest PARTITION OF orders DEFAULT;
        INSERT INTO orders VALUES (1, 'acme'), (2, 'globex');
        INSERT INTO billing.lines VALUES (1, '{}', 'a'), (2, '{}', 'b');
        COMMENT ON TABLE orders IS 'Orders.'; COMMENT ON COLUMN orders.id IS 'Its number.';
        CREATE FUNCTION glue(text, text) RETURNS text LANGUAGE sql AS 'SELECT max(tenant) FROM orders';
        CREATE OPERATOR + (LEFTARG = text, RIGHTARG = text, FUNCTION = glue);
    """)
    tables = {"orders": {"where": "tenant = :tenant_id"}, "billing.lines": {"where": "id = 2"}, "*": None}
    grouped = "SELECT billing.lines.id, label, count(doc) FROM billing.lines GROUP BY id"
    assert ids(database, grouped, tables=tables) == [2]
    for sql in ("SELECT * FROM orders_rest", "SELECT * FROM lines", 'SELECT * FROM "billing.lines"'):
        with pytest.raises(ConfigError, match="no table"):
            ids(database, sql, tables=tables)
    with pytest.raises(ConfigError, match=r"operator \+ of its own"):
        ids(database, "SELECT tenant + tenant FROM orders", tables=tables)
    assert ids(database, "SELECT id + 1 FROM orders", tables=tables, functions=["glue"]) == [2]
    found = visible(datasource_of(database, tables=tables))
    assert list(found) == ["billing.lines", "orders"]
    assert (found["orders"].description, found["orders"].columns[0].description) == ("Orders.", "Its number.")


@only("postgresql")
def test_the_manuals_set_up_under_row_level_security(new_database):
    database = new_database()
    role = f"asker_{database.url[-12:]}"
    database.run(f"""
        CREATE TABLE orders (id int, tenant text, card text);
        INSERT INTO orders VALUES (1, 'acme', 'a'), (2, 'globex', 'b');
        CREATE ROLE {role};
        GRANT SELECT (id, tenant) ON orders TO {role};
        ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own_rows ON orders FOR SELECT TO {role} USING (tenant = current_setting('app.tenant'));
    """)
    settings = {"role": role, "app.tenant": ":tenant_id"}
    datasource = datasource_of(database, tables={"orders": None}, settings=settings)
    assert answer(datasource, "SELECT * FROM orders").rows == [(1, "acme")]


@only("mariadb", "mysql")
def test_mysql_modes_invisible_columns_and_stored_functions(new_database):
    database = new_database()
    database.run("CREATE TABLE orders (id INT, at TIMESTAMP NULL, pin INT INVISIBLE DEFAULT 7, card INT INVISIBLE)")
    database.run("INSERT INTO orders (id, at) VALUES (1, '2025-01-01 12:00:00')")
    database.run("CREATE FUNCTION nvl2(a INT, b INT, c INT) RETURNS INT DETERMINISTIC RETURN 7")
    tables = {"orders": {"hide": ["card"]}}
    assert answer(datasource_of(database, tables=tables), "SELECT * FROM orders").names == ["id", "at"]
    with pytest.raises(SourceError, match="Unknown column 'pin'"):
        ids(database, "SELECT pin FROM orders", tables=tables)
    with pytest.raises(ConfigError, match="'nvl2' is not allowed"):
        ids(database, "SELECT nvl2(1, 2, 3)", tables=tables)

    database.url += "?sql_mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT&timezone=Asia/Tokyo"
    guarded_source = datasource_of(database, tables=tables)
    sql = r"""WITH o AS (SELECT * FROM orders) SELECT "id" AS id, 'a\\b' || 'c', at FROM o"""
    assert answer(guarded_source, sql) == answer(datasource_of(database), sql)
    smuggled = r"SELECT 'a\', pin FROM orders -- ' AS text"
    assert answer(datasource_of(database), smuggled).rows == [("a\\", 7)]
    assert answer(guarded_source, smuggled).rows == [("a', pin FROM orders -- ",)]
