"""PostgreSQL's catalog is read on a connection that is kept for a moment."""

from nl2sql_assets import Engine
from nl2sql_assets.databases.postgres import idle
from tests.support.projects import write_project
from tests.support.servers import wait_until

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


def tables_on(folder, database, **settings):
    write_project(folder, datasources={"db": {"url": database.url, "tables": {"*": {"shared": True}}, **settings}})
    engine = Engine.load(folder)
    return lambda: list(engine.catalog("acme").datasources["db"].tables)


def idle_sessions(database):
    return database.run(f"SELECT pid {OTHERS} AND query = 'ROLLBACK'")


def test_a_kept_session_sees_changes_and_is_replaced_if_the_server_ends_it(tmp_path, postgres):
    tables = tables_on(tmp_path, postgres)
    assert tables() == []
    [kept] = idle_sessions(postgres)
    postgres.run("CREATE TABLE added (n int)")
    assert (tables(), idle_sessions(postgres)) == (["added"], [kept])
    postgres.run(f"SELECT pg_terminate_backend({kept[0]}, 5000)")
    assert tables() == ["added"]


def test_a_kept_session_ends_by_itself(tmp_path, postgres, monkeypatch):
    monkeypatch.setattr(idle, "_LIFE_SECONDS", 3)
    tables_on(tmp_path, postgres)()
    assert idle_sessions(postgres)
    wait_until(lambda: not idle_sessions(postgres), "its end", 30)


def test_none_is_kept_where_connections_are_counted(tmp_path, postgres):
    tables_on(tmp_path, postgres, max_concurrent=1)()
    assert [url for url in idle._idle if url.database in postgres.url] == []
