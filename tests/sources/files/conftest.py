import pytest

from tests.support.files import Uploads
from tests.support.store_fixtures import minio  # noqa: F401


@pytest.fixture
def uploads(tmp_path):
    # DuckDB could take such a path for a pattern.
    return Uploads(tmp_path / "data [2025] é")
