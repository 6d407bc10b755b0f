import pytest

from tests.support.shared_shop import SERVERS, SharedShop, new_sqlite

_FIXTURES = {"postgresql": "postgres_server", "mariadb": "mysql_server", "mysql": "oracle_mysql_server"}


@pytest.fixture(scope="session", params=SERVERS)
def server(request):
    return request.param


@pytest.fixture(scope="session")
def new_database(server, request, tmp_path_factory):
    if server == "sqlite":
        return lambda: new_sqlite(tmp_path_factory.mktemp("guard"))
    return request.getfixturevalue(_FIXTURES[server]).new_database


@pytest.fixture(scope="session")
def shop(new_database):
    return SharedShop(new_database(), new_database())
