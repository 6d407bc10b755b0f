import shutil
from pathlib import Path

import pytest

STORED = {"0.1.0": "format_1_with_history", "0.2.0": "state_2"}


@pytest.fixture(params=STORED)
def release(request):
    return request.param


@pytest.fixture
def project(release, tmp_path):
    """A copy of the project that the release stored."""
    return shutil.copytree(Path(__file__).parents[1] / "data" / STORED[release], tmp_path / "project")
