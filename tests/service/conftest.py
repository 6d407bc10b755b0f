from contextlib import ExitStack

import pytest

from tests.support.browser import browser  # noqa: F401
from tests.support.service import serving


@pytest.fixture
def serve():
    """Serves a project folder until the test ends."""
    with ExitStack() as stack:
        yield lambda folder, **options: stack.enter_context(serving(folder, **options))
