from functools import partial

import pytest

from tests.support.extracting import extract


@pytest.fixture(params=[True, False], ids=["fast", "generic"])
def read(request, tmp_path):
    """Extracts a query, on each path in turn."""
    return partial(extract, tmp_path, fast_path=request.param)
