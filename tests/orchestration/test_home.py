"""A Dagster home is made whole or not at all."""

import itertools
import sqlite3
from contextlib import closing

import dagster as dg
import pytest
import sqlalchemy as sa

from nl2sql_assets.orchestration.defs.storage import home_of
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project
from tests.support.projects import write_project

pytestmark = [pytest.mark.slow, pytest.mark.embedded]

STATEMENTS_DONE = [1, 15, 30, 45]


def interrupt_creation(project, statements):
    created = itertools.count()

    def interrupt(connection, cursor, statement, *_):
        if statement.split()[0] == "CREATE" and next(created) == statements:
            raise KeyboardInterrupt

    sa.event.listen(sa.Engine, "before_cursor_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            open_instance(project)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", interrupt)


def sqlite_schema(home):
    found = set()
    for path in home.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            found |= {(path.relative_to(home), name) for (name,) in database.execute("SELECT name FROM sqlite_master")}
    return found


def postgres_schema(database):
    return database.run(
        """SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace
           UNION SELECT version_num FROM alembic_version UNION SELECT name FROM secondary_indexes ORDER BY 1"""
    )


@pytest.mark.parametrize("statements", STATEMENTS_DONE)
def test_an_interrupted_first_start_leaves_no_half_made_sqlite_storage(tmp_path, statements):
    project = Project(write_project(tmp_path / "project"))
    interrupt_creation(project, statements)
    open_instance(project).dispose()
    (tmp_path / "plain").mkdir()
    dg.DagsterInstance.local_temp(str(tmp_path / "plain")).dispose()
    assert sqlite_schema(home_of(project)) == sqlite_schema(tmp_path / "plain") != set()


@pytest.mark.parametrize("statements", STATEMENTS_DONE)
def test_an_interrupted_first_start_leaves_no_half_made_postgres_storage(tmp_path, postgres_server, statements):
    ours, plain = postgres_server.new_database(), postgres_server.new_database()
    project = Project(write_project(tmp_path / "project", execution={"instance_url": ours.url}))
    interrupt_creation(project, statements)
    open_instance(project).dispose()
    storage = {
        "postgres": {
            "postgres_url": sa.make_url(plain.url).set(drivername="postgresql+psycopg2").render_as_string(False)
        }
    }
    with dg.instance_for_test({"storage": storage}):
        assert postgres_schema(ours) == postgres_schema(plain)
