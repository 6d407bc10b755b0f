import pytest
import sqlalchemy as sa

from nl2sql_assets.databases.connections import parse_url
from nl2sql_assets.storage.state.database import StateDatabase


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    """Of an empty state database of each kind."""
    if request.param == "sqlite":
        return sa.URL.create("sqlite", database=str(tmp_path / "state.db"))
    return parse_url(request.getfixturevalue("postgres").url, tmp_path, "state")


@pytest.fixture
def state(url):
    database = StateDatabase(url)
    yield database
    database.close()
