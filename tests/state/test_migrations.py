import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nl2sql_assets.databases.connections import create_engine
from nl2sql_assets.errors import StoreError
from nl2sql_assets.storage.state import tables
from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.migrations import VERSION

RELEASED = Path(__file__).parents[1] / "data" / "format_1" / "stored" / "state.db"
OPENS = """
import sys, sqlalchemy as sa
from nl2sql_assets.storage.state.database import StateDatabase
with StateDatabase(sa.make_url(sys.argv[1])).reading():
    assert "alembic" not in sys.modules
"""


@pytest.fixture
def released(url):
    """An engine on a database with the first release's tables and rows."""
    engine, metadata = create_engine(url, writable=True), sa.MetaData()
    with sa.create_engine(f"sqlite:///file:{RELEASED}?immutable=1&uri=true").connect() as source:
        metadata.reflect(source)
        with engine.begin() as target:
            for table in metadata.sorted_tables:
                for column in table.columns:
                    column.type = column.type.as_generic()
                table.create(target)
                for row in source.execute(table.select()).mappings():
                    target.execute(table.insert(), dict(row))
    return engine


def version_of(engine):
    with engine.connect() as connection:
        return connection.scalar(tables.version.select())


def test_a_migrated_database_is_like_a_new_one_and_keeps_its_rows(released, state):
    assert version_of(released) == 1
    with state.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        for table in tables.metadata.sorted_tables:
            key = sa.inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert key == [column.name for column in table.primary_key]
        rows = connection.execute(tables.requests.select().order_by("request_id")).all()
    assert [(row.request_id, row.state) for row in rows] == [("failed", None), ("published", None)]
    assert version_of(released) == VERSION


def test_a_migration_that_fails_changes_nothing(released, state):
    with released.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE stored_totals (in_the_way INTEGER)")
    with pytest.raises(StoreError, match="stored_totals"), state.reading():
        pass
    assert version_of(released) == 1
    assert "state" not in [column["name"] for column in sa.inspect(released).get_columns("requests")]


@pytest.mark.parametrize("existing", [True, False])
def test_several_processes_open_it_at_once(request, url, existing):
    def open_and_write(number):
        together.wait()
        with StateDatabase(url).transaction() as connection:
            connection.execute(tables.nodes.insert().values(tenant_id="t", request_id="r", node_id=number, state="x"))

    if existing:
        request.getfixturevalue("released")
    context = multiprocessing.get_context("fork")
    together = context.Barrier(4)
    processes = [context.Process(target=open_and_write, args=(number,)) for number in "abcd"]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    with StateDatabase(url).reading() as connection:
        assert sorted(connection.scalars(sa.select(tables.nodes.c.node_id))) == list("abcd")


def test_a_later_version_is_refused(released, state):
    with released.begin() as connection:
        connection.execute(tables.version.update().values(version=VERSION + 1))
    with pytest.raises(StoreError, match="Upgrade"), state.reading():
        pass


def test_an_up_to_date_database_needs_no_alembic(tmp_path):
    url = f"sqlite:///{tmp_path / 'state.db'}"
    with StateDatabase(sa.make_url(url)).reading():
        subprocess.run([sys.executable, "-c", OPENS, url], check=True)
