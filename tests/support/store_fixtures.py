"""Fixtures for tests that run on each kind of store. The top conftest.py imports them."""

from functools import partial

import pytest

from tests.support.relay import Relay
from tests.support.s3 import Minio
from tests.support.stores import FourMethodStore, open_workspace

__all__ = ["any_project", "listable_project", "minio", "relayed_bucket", "workspace"]


@pytest.fixture(scope="session")
def minio(started):
    return started(Minio())


@pytest.fixture
def relayed_bucket(minio):
    """A relay to the S3 server, and the settings of a bucket behind it."""
    with Relay(minio.port) as relay:
        yield relay, {**minio.new_bucket(), "endpoint_url": f"http://127.0.0.1:{relay.port}"}


def _opener(request, folder):
    """Opens the project with any config, each time over the same store. Keywords of the store go in `store`."""
    if request.param == "four_methods":
        return partial(open_workspace, folder, given=FourMethodStore())
    settings = request.getfixturevalue("minio").new_bucket() if request.param == "s3" else {}
    return lambda store=None, **config: open_workspace(folder, {**settings, **(store or {})}, **config)


@pytest.fixture(params=["local", "s3"])
def listable_project(request, tmp_path):
    return _opener(request, tmp_path / "data [2025] é")


@pytest.fixture(params=["local", "s3", "four_methods"])
def any_project(request, tmp_path):
    return _opener(request, tmp_path / "data [2025] é")


@pytest.fixture
def workspace(any_project):
    return any_project()
