import pytest

from tests.support.files import Uploads


@pytest.fixture
def uploads(tmp_path):
    # DuckDB could take such a path for a pattern.
    return Uploads(tmp_path / "data [2025] é")
