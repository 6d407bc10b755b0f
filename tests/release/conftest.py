import shutil
from pathlib import Path

import pytest


@pytest.fixture
def project(tmp_path):
    """A copy of the project that 42f8b71 stored."""
    return shutil.copytree(Path(__file__).parents[1] / "data" / "format_1_with_history", tmp_path / "project")
