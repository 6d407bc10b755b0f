import gc
import os
import sqlite3
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, settings

from nl2sql_assets.orchestration.versions import is_tested
from tests.support.node import node_command
from tests.support.servers import (
    Database,
    MariaDb,
    NotInstalled,
    OracleMySql,
    PgBouncer,
    Postgres,
    Redis,
    find_program,
    new_duckdb,
)
from tests.support.store_fixtures import *  # noqa: F403
from tests.support.trino import Trino

os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
for inherited in ("NL2SQL_PROJECT", "DAGSTER_HOME"):
    os.environ.pop(inherited, None)

# As the command does: with so many libraries loaded, each full collection is slow.
gc.set_threshold(30_000)

# With no shrinking, which takes minutes where each example starts a query.
settings.register_profile(
    "seeded",
    phases=[Phase.explicit, Phase.generate],
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that need a server or take long")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out by --quick")
    config.addinivalue_line("markers", "embedded: of the fast path, which only tested versions of Dagster get")


def pytest_collection_modifyitems(config, items):
    if not is_tested():
        items[:] = [item for item in items if not item.get_closest_marker("embedded")]
    if config.option.quick:
        items[:] = [item for item in items if not _takes_long(item) and not _needs_a_server(item)]


def _takes_long(item):
    return item.get_closest_marker("slow") is not None


def _needs_a_server(item):
    return bool({"started", "browser"} & set(item.fixturenames))


@contextmanager
def _installed():
    """A missing program fails in CI and skips elsewhere."""
    try:
        yield
    except NotInstalled as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))


@pytest.fixture(scope="session")
def started(pytestconfig):
    """Starts a server for the rest of the session."""
    with ExitStack() as stack:

        def start(server):
            if pytestconfig.option.quick:
                pytest.skip("needs a server")
            with _installed():
                return stack.enter_context(server)

        yield start


@pytest.fixture
def mcp_client_in_node():
    with _installed():
        return node_command("mcp_client.js")


@pytest.fixture
def soffice():
    with _installed():
        return find_program("soffice", "apt-get install libreoffice-calc")


@pytest.fixture(scope="session")
def postgres_server(started):
    return started(Postgres())


@pytest.fixture(scope="session")
def mysql_server(started):
    return started(MariaDb())


@pytest.fixture(scope="session")
def oracle_mysql_server(started):
    return started(OracleMySql())


@pytest.fixture(scope="session")
def trino_server(started):
    return started(Trino())


@pytest.fixture(scope="session")
def pgbouncer_server(started, postgres_server):
    return started(PgBouncer(postgres_server))


@pytest.fixture(scope="session")
def redis_server(started):
    return started(Redis())


@pytest.fixture
def postgres(postgres_server):
    database = postgres_server.new_database()
    yield database
    # Each takes megabytes, and deleting hundreds of them at the end takes a minute.
    postgres_server.drop(database)


@pytest.fixture
def pgbouncer(pgbouncer_server, postgres):
    """The `postgres` fixture's database, through PgBouncer in transaction mode."""
    return pgbouncer_server.in_front_of(postgres)


@pytest.fixture
def mysql(mysql_server):
    """A database on MariaDB."""
    return mysql_server.new_database()


@pytest.fixture
def oracle_mysql(oracle_mysql_server):
    """A database on MySQL itself."""
    return oracle_mysql_server.new_database()


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "source.db"
    database = Database("sqlite", f"sqlite:///{path}", partial(sqlite3.connect, path))
    database.run("PRAGMA user_version = 1")
    return database


@pytest.fixture
def duck(tmp_path):
    return new_duckdb(tmp_path)


@pytest.fixture
def trino(trino_server):
    return trino_server.new_database()


@pytest.fixture(params=["postgres", "mysql", "sqlite"])
def database(request):
    """An empty database of each kind in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["postgres", "mysql", pytest.param("oracle_mysql", marks=pytest.mark.slow), "sqlite"])
def any_database(request):
    """As `database`, and on MySQL itself too."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["mysql", "oracle_mysql"])
def any_mysql(request):
    return request.getfixturevalue(request.param)
