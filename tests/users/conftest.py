import pytest

from tests.support.browser import browser  # noqa: F401
from tests.support.service import Client, ServeCommand
from tests.support.users import Crm


@pytest.fixture
def crm(tmp_path):
    return Crm(tmp_path)


@pytest.fixture(scope="module")
def shared_crm(tmp_path_factory):
    crm = Crm(tmp_path_factory.mktemp("crm"))
    with ServeCommand(crm.folder) as crm.server:
        crm.client = Client(crm.server.port)
        yield crm


@pytest.fixture
def served(shared_crm):
    """One `serve` for all of a file's tests. A change to the config lasts for the test."""
    yield shared_crm
    shared_crm.write()
    assert "Traceback" not in shared_crm.server.log()
