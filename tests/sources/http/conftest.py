import traceback

import pytest

from nl2sql_assets.errors import SourceError
from nl2sql_assets.sources.http import client
from tests.support.api import MARKER, Api, Reader


@pytest.fixture
def api():
    with Api() as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, recorded and not taken."""
    taken = []
    monkeypatch.setattr(client, "sleep", taken.append)
    return taken


@pytest.fixture
def read(api, tmp_path):
    return Reader(api.url, tmp_path)


@pytest.fixture
def failure(read):
    """The message that a sub-query fails with. Nothing that would be logged of it may hold the marker."""

    def fail(kind=SourceError, **keys):
        with pytest.raises(kind) as raised:
            read(**keys)
        assert type(raised.value) is kind
        assert MARKER not in "".join(traceback.format_exception(raised.value)) + str(read.events)
        return str(raised.value)

    return fail
