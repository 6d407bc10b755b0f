from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.asking import Asker, fill_shop, write_shop
from tests.support.gate import Gate
from tests.support.service import Client, ServeCommand


@pytest.fixture(scope="session")
def shop(postgres_server):
    database = postgres_server.new_database()
    fill_shop(database)
    return database


@pytest.fixture
def gate(shop):
    with closing(Gate(shop)) as gate:
        yield gate
    gate.wait_for(0)


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory, shop):
    with ServeCommand(write_shop(tmp_path_factory.mktemp("shop"), shop.url)) as server:
        yield server


@pytest.fixture
def service(shared_service, shop):
    """One `serve` for all of a file's tests, as its workers take seconds to start. `configure` lasts for the test."""
    client, folder = Client(shared_service.port), shared_service.project
    changes = []

    def configure(url=shop.url, **config):
        changes.append(write_shop(folder, url, **config))

    yield SimpleNamespace(
        server=shared_service,
        folder=folder,
        client=client,
        configure=configure,
        acme=Asker(client, "acme"),
        globex=Asker(client, "globex"),
    )
    if changes:
        write_shop(folder, shop.url)
    assert "Traceback" not in shared_service.log()
