"""Servers that are set up in ways of their own: replicated, pooled, or with row-level security."""

import uuid
from functools import partial

import pytest

from tests.support.api import records
from tests.support.servers import Database, connect_to_postgres

UPSERT = {"mode": "upsert", "key": ["id"]}
# One page that is inserted as it is, and one that is large enough to be staged.
SMALL, LARGE = [{"id": 0, "v": "a"}], [{"id": number, "v": "x" * 100} for number in range(1, 1000)]


@pytest.mark.parametrize("keys", [{}, UPSERT])
@pytest.mark.parametrize("table_comes_first", [False, True])
def test_our_tables_work_under_a_publication(postgres, write, keys, table_comes_first):
    if table_comes_first:
        write(postgres, SMALL, **keys)
    postgres.run("CREATE PUBLICATION everything FOR ALL TABLES")
    for value in "bc":
        write(postgres, [{"id": 0, "v": value}], **keys)
    assert postgres.run("SELECT v FROM t") == [("c",)]


def test_a_tables_own_replica_identity_stays(postgres, write):
    postgres.run("CREATE PUBLICATION everything FOR ALL TABLES; CREATE TABLE t (id integer PRIMARY KEY)")
    write(postgres, records(1), records(1), **UPSERT)
    assert postgres.run("SELECT relreplident FROM pg_class WHERE relname = 't'") == [("d",)]


@pytest.fixture
def demand_primary_keys(any_mysql):
    is_mariadb = "MariaDB" in any_mysql.run("SELECT version()")[0][0]
    setting = "innodb_force_primary_key" if is_mariadb else "sql_require_primary_key"
    yield partial(any_mysql.run, f"SET GLOBAL {setting} = ON")
    any_mysql.run(f"SET GLOBAL {setting} = OFF")


@pytest.mark.parametrize("keys", [{}, UPSERT])
def test_a_server_may_demand_primary_keys(any_mysql, demand_primary_keys, write, keys):
    write(any_mysql, records(1), table="earlier", **keys)
    demand_primary_keys()
    any_mysql.run("CREATE TABLE theirs (id integer PRIMARY KEY)")
    for table in ("new", "earlier", "theirs"):
        write(any_mysql, records(1), table=table, **keys)
        write(any_mysql, [{"id": 1, "late": 2}], table=table, **keys)
        (row,) = any_mysql.run(f"SELECT * FROM {table}")
        assert row == (1, "acme", "r1", "n", 2)


@pytest.fixture
def secured(postgres):
    """The table t, as an account that sees only the rows of the tenant in app.tenant."""
    role = f"writer_{uuid.uuid4().hex[:8]}"
    postgres.run(
        f"CREATE ROLE {role} LOGIN PASSWORD 'word';"
        "CREATE TABLE t (id bigint, v text, tenant_id text, request_id text, node_id text, UNIQUE (tenant_id, id));"
        f"GRANT ALL ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
        "CREATE POLICY own ON t USING (tenant_id = current_setting('app.tenant'))"
    )
    return Database("postgresql", f"postgresql://{role}:word@{postgres.url.partition('@')[2]}", None)


@pytest.mark.parametrize("keys", [{}, UPSERT])
def test_a_table_with_row_level_security(postgres, secured, write, keys):
    for tenant in ("acme", "globex", "acme"):
        write(secured, SMALL, LARGE, tenant=tenant, settings={"app.tenant": ":tenant_id"}, **keys)
    assert "insufficient privilege" in write.refused(secured, SMALL, settings={"app.tenant": "other"}, **keys)
    assert postgres.run("SELECT tenant_id, count(*) FROM t GROUP BY 1 ORDER BY 1") == [("acme", 1000), ("globex", 1000)]


def test_a_retry_whose_delete_no_policy_allows_adds_no_rows(postgres, secured, write):
    postgres.run("CREATE POLICY kept ON t AS RESTRICTIVE FOR DELETE USING (false)")
    write(secured, records(1), settings={"app.tenant": "acme"})
    assert "Add a DELETE policy" in write.refused(secured, records(2), settings={"app.tenant": "acme"})
    assert postgres.run("SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize("keys", [{}, UPSERT])
def test_a_pooled_session_keeps_nothing_of_ours_and_we_need_nothing_of_it(pgbouncer, write, keys):
    state = """
        SELECT current_setting('statement_timeout'), current_setting('extra_float_digits'),
            coalesce(current_setting('app.tenant', true), ''),
            (SELECT count(*) FROM pg_class WHERE relpersistence = 't'),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
    """
    before = pgbouncer.run(state)
    sink, sinks = write.attempt(pgbouncer, timeout=77, settings={"app.tenant": ":tenant_id"}, **keys)
    with sinks:
        for page in (SMALL, LARGE, LARGE):
            sinks.write(sink, write.as_batch(page))
            assert pgbouncer.run(state) == before
            pgbouncer.run("DISCARD ALL")
    assert pgbouncer.run("SELECT count(DISTINCT id) FROM t") == [(1000,)]


@pytest.mark.parametrize("keys", [{}, UPSERT])
def test_text_reaches_a_sql_ascii_database_in_the_urls_encoding(postgres, write, keys):
    name = f"ascii_{uuid.uuid4().hex[:8]}"
    postgres.run(f"CREATE DATABASE {name} ENCODING SQL_ASCII TEMPLATE template0")
    url = f"{postgres.url.rpartition('/')[0]}/{name}?client_encoding=latin1"
    database = Database("postgresql", url, partial(connect_to_postgres, url))
    write(database, [{"id": 0, "v": "é"}], [*LARGE, {"id": -1, "v": "é"}], **keys)
    assert database.run("SELECT v, octet_length(v) FROM t WHERE id <= 0") == [("é", 1)] * 2
    assert "has a character that" in write.refused(database, [{"id": 0, "v": "😀"}], **keys)
